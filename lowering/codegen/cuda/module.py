"""What `build` returns for the target "cuda"."""

from functools import cache

from refcomp.ir.statements import Function
from refcomp.lowering.codegen.cuda.ptx import compile_ptx
from refcomp.lowering.codegen.cuda.source import generate
from refcomp.lowering.codegen.device_code import device_module
from refcomp.lowering.target import Target
from refcomp.runtime.devices.device import Device
from refcomp.runtime.module import Module

_ARCHITECTURE = "sm_90"  # of PTX, unless the target names another


def build_cuda(function: Function, target: Target, strict: bool, args: object = None) -> Module:
    """Generate the source, which is "py" or "ptx". Numba compiles it at the first call."""
    text = generate(function, strict).text
    architecture = target.cpu if target.cpu.startswith("sm_") else _ARCHITECTURE
    ptx = cache(lambda: compile_ptx(text, architecture))
    return device_module(function, target, {"py": lambda: text, "ptx": ptx})


@cache
def open_device() -> Device:
    """The GPU or the simulator. Only this imports numba-cuda."""
    from refcomp.lowering.codegen.cuda.device import Cuda

    return Cuda()
