"""LLVM IR text to machine code or PTX. The only file that touches llvmlite."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite.binding as llvm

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
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1))
    builder.getModulePassManager().run(module, builder)
    return module


def machine_code(text: str) -> Callable[[int, int, int], None]:
    """The kernel as a callable, which releases the GIL while it runs."""
    features = _host_features().flatten()
    machine = llvm.Target.from_default_triple().create_target_machine(
        cpu=processor(), features=features, opt=2, jit=True
    )
    engine = llvm.create_mcjit_compiler(_optimized(text, machine), machine)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    function: Any = signature(engine.get_function_address("kernel"))
    function.engine = engine  # the code lives as long as its engine
    return function


def ptx(text: str) -> str:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple("nvptx64-nvidia-cuda")
    machine = target.create_target_machine(cpu=GPU_ARCHITECTURE, features=PTX_VERSION, opt=2)
    return machine.emit_assembly(_optimized(text, machine))
