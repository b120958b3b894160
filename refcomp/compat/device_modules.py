"""The two halves of a module for a GPU, which classic scripts save, load and link apart.

The host's half is the same function compiled for the CPU, so that it also works alone.
"""

import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from refcomp.errors import ArgumentError, ScheduleError, UnsupportedError
from refcomp.ir.statements import Function
from refcomp.lowering import entry_points
from refcomp.lowering.codegen.source import annotation
from refcomp.lowering.gpu.unbinding import without_bindings
from refcomp.lowering.passes.narrow_types import emulate_narrow_types
from refcomp.lowering.target import Target
from refcomp.runtime.devices.module import DeviceModule
from refcomp.runtime.devices.programs import DeviceProgram
from refcomp.runtime.module import Module
from refcomp.te import Schedule


def on_the_cpu(function: Function, schedule: Any, args: Any) -> Module:
    """Native code with the threads as loops, or with none if they meet; else the interpreter."""
    host = Target.parse("numba")
    with suppress(UnsupportedError):
        return entry_points.build(function, target=host)
    if isinstance(schedule, Schedule):
        with suppress(ScheduleError, UnsupportedError):
            return entry_points.build(without_bindings(schedule), list(args), host, function.name)
    return entry_points.build(function, target="interp")


def has_device(target: Target) -> bool:
    """If not, this says so once."""
    return bool(target.device) or _say_that_there_is_none(target.kind)


@cache
def _say_that_there_is_none(kind: str) -> bool:
    print(f'refcomp: there is no GPU here, so the target "{kind}" runs on the CPU', file=sys.stderr)
    return False


@dataclass(frozen=True)
class DeviceSource:
    """Saved device code, whose `form` is "cl" or "ptx"."""

    text: str
    form: str

    def get_source(self, fmt: str = "") -> str:
        return self.text

    def linked(self, hosts: list[Module]) -> list[Module]:
        """`hosts`, with the one that this is the code of on the device. PTX is never run."""
        if self.form != "cl":
            return hosts
        program, target = DeviceProgram.of(self.text), Target.parse("opencl")
        owner = next((host for host in hosts if _belongs(program, host.function)), None)
        if owner is None:
            raise ArgumentError(
                f"this device code is for {program.name}({', '.join(program.signature)}), "
                "and the module has no such function"
            )
        # The values of constants are in the host's code, where only that can reach them.
        has_constants = "*" in "".join(program.signature[len(owner.function.params) :])
        if has_constants or not has_device(target):
            return hosts
        on_device = DeviceModule(owner.function, {"cl": self.get_source}, target.open_device)
        return [on_device if host is owner else host for host in hosts]


def _belongs(program: DeviceProgram, function: Function) -> bool:
    types = tuple(map(annotation, emulate_narrow_types(function).params))
    return program.name == function.name and program.signature[: len(types)] == types
