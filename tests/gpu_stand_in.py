"""A stand-in for CuPy, so that whole solves go through the GPU's code on a machine without one.

Its arrays refuse, as CuPy's do, to mix with the host's. Its modules assemble the real PTX with ptxas, and then run the
same LLVM function on the CPU, one thread after another.
"""

import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np

from dpcli.jit import native

WHEEL = next(Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/ptxas"), None)
PTXAS = shutil.which("ptxas") or WHEEL
REGISTERS = ("tid", "ntid", "ctaid", "nctaid")


def assemble(ptx):
    """What ptxas says of the kernel's registers and stack."""
    with TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        command = [PTXAS, "-v", "-arch=sm_90", "kernel.ptx", "-o", "kernel.cubin"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def _bare(*things):
    for thing in things:
        if type(thing) is np.ndarray and thing.ndim:
            raise TypeError("an array of the host's was used on the device")
    return tuple(thing.view(np.ndarray) if isinstance(thing, DeviceArray) else thing for thing in things)


class DeviceArray(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        if "out" in options:
            options["out"] = _bare(*options["out"])
        return np.asarray(getattr(ufunc, method)(*_bare(*inputs), **options)).view(DeviceArray)

    def __setitem__(self, index, value):
        super().__setitem__(index, *_bare(value))

    @property
    def data(self):
        return SimpleNamespace(ptr=self.view(np.ndarray).ctypes.data)

    @property
    def ctypes(self):
        raise TypeError("an array of the device's was given to the CPU")

    def get(self):
        return np.array(self)

    def set(self, array):
        assert type(array) is np.ndarray and (array.shape, array.dtype) == (self.shape, self.dtype)
        self.view(np.ndarray)[...] = array


class Function:
    ptr = 1

    def __init__(self, text):
        self.kinds = [each.split()[0] for each in re.search(r"@kernel\((.*?)\)", text)[1].split(", ")]
        text = re.sub(r"declare i32 @llvm\.nvvm.*", "", text).replace(' syncscope("device")', "")
        text = re.sub(r"call i32 @llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.x\(\)", r"add i32 %\1, 0", text)
        registers = "".join(f"i32 %{name}, " for name in REGISTERS)
        text = text.replace("ptx_kernel void @kernel(", f"internal void @thread({registers}")
        kinds = ["i32"] * len(REGISTERS) + self.kinds
        loads = [
            f"%p{k} = getelementptr i64, ptr %slots, i64 {k}\n%a{k} = load {kind}, ptr %p{k}"
            for k, kind in enumerate(kinds)
        ]
        call = f"call void @thread({', '.join(f'{kind} %a{k}' for k, kind in enumerate(kinds))})"
        wrapper = ["define void @kernel(ptr %slots, i64 %b, i64 %e) {", *loads, call, "ret void", "}"]
        self.run = native.machine_code("\n".join([text, *wrapper]))

    def __call__(self, grid, block, arguments):
        assert [each.itemsize for each in arguments] == [4 if kind == "float" else 8 for kind in self.kinds]
        raw = b"".join(each.tobytes().ljust(8, b"\0") for each in arguments)
        slots = np.append([0, block[0], 0, grid[0]], np.frombuffer(raw, np.int64))
        address = slots.ctypes.data
        for slots[2] in reversed(range(grid[0])):
            for slots[0] in range(block[0]):
                self.run(address, 0, 0)


def stand_in(set_attribute=setattr, free=8e9):
    """The module. Its `assembled` lists the PTX of each kernel that was loaded."""
    sources, real_ptx = {}, native.ptx

    def ptx(text):
        sources[code := real_ptx(text)] = text
        return code

    class Module:
        def load(self, image):
            self.text = sources[image.decode()]
            cupy.assembled.append(image.decode())

        def get_function(self, name):
            assert name == "kernel"
            return Function(self.text)

    def on_device(function):
        return lambda *arguments: np.asarray(function(*_bare(*arguments))).view(DeviceArray)

    set_attribute(native, "ptx", ptx)
    device = SimpleNamespace(attributes={"MultiProcessorCount": 3}, compute_capability="90", use=lambda: None)
    cupy = SimpleNamespace(
        assembled=[],
        asarray=lambda array: array if isinstance(array, DeviceArray) else np.array(array).view(DeviceArray),
        asnumpy=np.array,
        matmul=np.matmul,
        maximum=np.maximum,
        get_default_memory_pool=lambda: SimpleNamespace(free_bytes=lambda: 0),
        cuda=SimpleNamespace(
            Module=Module,
            Device=lambda number=0: device,
            is_available=lambda: True,
            get_current_stream=lambda: SimpleNamespace(synchronize=lambda: None),
            driver=SimpleNamespace(occupancyMaxActiveBlocksPerMultiprocessor=lambda function, threads, shared: 1),
            runtime=SimpleNamespace(memGetInfo=lambda: (free, free), getDeviceCount=lambda: 1),
        ),
        **{name: on_device(getattr(np, name)) for name in ("zeros", "empty", "where", "isnan", "isfinite")},
    )
    return cupy


if __name__ == "__main__":  # dp itself, with the stand-in
    from dpcli.cli import main

    sys.modules["cupy"] = stand_in()
    main()
