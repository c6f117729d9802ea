"""LLVM IR text to machine code or PTX. The only file that touches llvmlite."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from dpcli.jit.cache import cached

SPEED_LEVEL = 1
"""Of the optimizer. The tracer has already shared and folded what a higher level would look for."""
GPU_ARCHITECTURE = "sm_70"
"""The oldest GPU that the PTX runs on; the driver compiles it for the one at hand."""

PTX_VERSION = "+ptx81"
"""The first that allows more than 4 kB of kernel parameters. It came with CUDA 12.1."""


@cache
def _host_features() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_host_cpu_features()


def processor() -> str:
    return llvm.get_host_cpu_name()


def vector_bits() -> int:
    features = _host_features()
    return 512 if features.get("avx512f") else 256 if features.get("avx2") else 128


def _optimized(text: str, machine: Any) -> Any:
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=SPEED_LEVEL))
    builder.getModulePassManager().run(module, builder)
    return module


def _recipe(text: str, triple: str, options: dict[str, Any]) -> str:
    return f"{llvmlite.__version__} {llvm.llvm_version_info} {SPEED_LEVEL} {triple} {options}\n{text}"


def machine_code(text: str) -> Callable[[int, int, int], None]:
    """The kernel as a callable, which releases the GIL while it runs."""
    options = {"features": _host_features().flatten(), "cpu": processor(), "opt": 2, "jit": True}
    machine = llvm.Target.from_default_triple().create_target_machine(**options)
    code = cached(_recipe(text, machine.triple, options), lambda: machine.emit_object(_optimized(text, machine)))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    function: Any = signature(address := engine.get_function_address("kernel"))
    function.address, function.keeps_alive = address, (engine, code)
    return function


def ptx(text: str) -> str:
    triple, options = "nvptx64-nvidia-cuda", {"cpu": GPU_ARCHITECTURE, "features": PTX_VERSION, "opt": 2}

    def build() -> bytes:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        machine = llvm.Target.from_triple(triple).create_target_machine(**options)
        return machine.emit_assembly(_optimized(text, machine)).encode()

    return cached(_recipe(text, triple, options), build).decode()
