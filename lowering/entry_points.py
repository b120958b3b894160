"""`lower` and `build`: from a schedule to loops, and from either to something callable."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from refcomp.errors import ArgumentError
from refcomp.ir.statements import Function
from refcomp.lowering import pipeline
from refcomp.lowering.builders import build_function
from refcomp.lowering.custom_passes import Pass
from refcomp.lowering.target import Target
from refcomp.runtime.garbage_collector import collecting_seldom
from refcomp.runtime.module import Module
from refcomp.runtime.progress import progress_bar


def lower(
    schedule: Any,
    args: Sequence[Any],
    name: str = "main",
    strict: bool = False,
    simple_mode: bool = True,
    passes: Sequence[Pass] | None = None,
) -> Function:
    """The loops that `schedule` stands for. `simple_mode` is accepted for classic scripts.

    `passes` run in place of `refcomp.lowering.DEFAULT_PASSES`.
    """
    return pipeline.lower(schedule, args, name, strict, passes)


def build(
    schedule: Any,
    args: Sequence[Any] | None = None,
    target: str | Target = "numba",
    name: str = "main",
    strict: bool = False,
    passes: Sequence[Pass] | None = None,
) -> Module:
    """Compile a schedule with its arguments, or a function from `lower` or `te.loops.function`.

    `strict` turns off fused multiply-adds and approximations, and refuses to reorder a float
    reduction. A function keeps its own name unless another is given. `passes` is as in `lower`.
    """
    target = Target.parse(target)
    is_lowered = isinstance(schedule, Function)
    if is_lowered and args is not None:
        raise ArgumentError("a lowered function has its own arguments; call build(f, target=...)")
    if not is_lowered and args is None:
        raise ArgumentError("build needs a schedule's inputs and outputs: build(s, [A, B, C])")
    with progress_bar(), collecting_seldom():
        if args is None:
            named = schedule if name == "main" else replace(schedule, name=name)
            function = pipeline.admit(named, passes)
        else:
            function = lower(schedule, args, name, strict, passes=passes)
        return build_function(function, target, strict, args)
