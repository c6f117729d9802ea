"""A stand-in for CuPy, so that whole solves go through the GPU's code on a machine without one.

Its arrays refuse, as CuPy's do, to mix with the host's or to turn into them. Its modules keep the real PTX, and run the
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


def _bare(thing, strict=True):
    """With each array of the device's as the NumPy array that it holds."""
    if isinstance(thing, DeviceArray):
        return thing._held
    if isinstance(thing, tuple | list):
        return type(thing)(_bare(each, strict) for each in thing)
    if isinstance(thing, dict):
        return {key: _bare(each, strict) for key, each in thing.items()}
    if strict and isinstance(thing, np.ndarray) and thing.ndim:
        raise TypeError("an array of the host's was used on the device")
    return thing


def _wrapped(result):
    if isinstance(result, tuple):
        return tuple(map(_wrapped, result))
    return DeviceArray(np.asarray(result)) if isinstance(result, np.ndarray | np.generic) else result


def on_device(function):
    return lambda *arguments, **options: _wrapped(function(*_bare(arguments), **_bare(options)))


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    """No subclass of ndarray, since NumPy converts those without asking. A reduction gives an array too."""

    FACTS = "shape dtype size ndim nbytes itemsize flags strides tolist item"
    METHODS = "all any argmax argmin astype clip copy cumsum dot fill max mean min ravel reshape sum swapaxes take view"

    def __init__(self, held):
        self._held = held

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return on_device(getattr(ufunc, method))(*inputs, **options)

    def __array_function__(self, function, types, arguments, options):
        return on_device(function)(*arguments, **options)

    def __getattr__(self, name):
        if name in self.FACTS.split():
            return getattr(self._held, name)
        if name in self.METHODS.split():
            return on_device(getattr(self._held, name))
        raise AttributeError(f"an array of the device's has no {name}")

    def __getitem__(self, index):
        return _wrapped(self._held[_bare(index, strict=False)])

    def __setitem__(self, index, value):
        self._held[_bare(index, strict=False)] = _bare(value)

    def __len__(self):
        return len(self._held)

    def __bool__(self):
        return bool(self._held)

    def __float__(self):
        return float(self._held)

    def __int__(self):
        return int(self._held)

    @property
    def T(self):
        return DeviceArray(self._held.T)

    @property
    def data(self):
        return SimpleNamespace(ptr=self._held.ctypes.data)

    def get(self):
        return self._held.copy()

    def set(self, array):
        assert type(array) is np.ndarray and (array.shape, array.dtype) == (self.shape, self.dtype)
        self._held[...] = array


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

    set_attribute(native, "ptx", ptx)
    card = {"MultiProcessorCount": 3, "SingleToDoublePrecisionPerfRatio": 2}
    functions = "zeros empty empty_like eye stack where isnan isfinite matmul maximum"
    device = SimpleNamespace(attributes=card, compute_capability="90", use=lambda: None)
    cupy = SimpleNamespace(
        assembled=[],
        asarray=lambda array: array if isinstance(array, DeviceArray) else DeviceArray(np.array(array)),
        asnumpy=lambda array: np.array(_bare(array, strict=False)),
        linalg=SimpleNamespace(inv=on_device(np.linalg.inv)),
        get_default_memory_pool=lambda: SimpleNamespace(free_bytes=lambda: 0),
        cuda=SimpleNamespace(
            Module=Module,
            Device=lambda number=0: device,
            is_available=lambda: True,
            get_current_stream=lambda: SimpleNamespace(synchronize=lambda: None),
            driver=SimpleNamespace(occupancyMaxActiveBlocksPerMultiprocessor=lambda function, threads, shared: 1),
            runtime=SimpleNamespace(memGetInfo=lambda: (free, free), getDeviceCount=lambda: 1),
        ),
        **{name: on_device(getattr(np, name)) for name in functions.split()},
    )
    return cupy


if __name__ == "__main__":  # dp itself, with the stand-in
    from dpcli.cli import main

    sys.modules["cupy"] = stand_in()
    main()
