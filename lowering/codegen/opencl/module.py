"""What `build` returns for the target "opencl"."""

from refcomp.ir.statements import Function
from refcomp.lowering.codegen.device_code import device_module
from refcomp.lowering.codegen.opencl.source import generate
from refcomp.lowering.target import Target
from refcomp.runtime.devices.opencl import open_device
from refcomp.runtime.module import Module

__all__ = ["build_opencl", "open_device"]


def build_opencl(function: Function, target: Target, strict: bool, args: object = None) -> Module:
    """The source needs no device. One that is here compiles it at once, or says what it lacks."""
    text = generate(function, strict).text
    module = device_module(function, target, {"cl": lambda: text})
    if target.device:
        _ = module.compiled
    return module
