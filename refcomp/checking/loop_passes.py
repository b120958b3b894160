"""`verify`: run the loop IR after every pass against the oracle, and name the first that is wrong.

The checked interpreter runs the IR at any stage, and also traps races and unwritten reads. A
program too large for it is compiled after each pass instead, until the target's own passes begin.
"""

import difflib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from refcomp.checking.schedules import CheckReport, Trial, prepare_trials, run_trials
from refcomp.errors import ArgumentError, ExprError, MismatchError
from refcomp.ir.nodes import Var
from refcomp.ir.statements import Function
from refcomp.lowering import pipeline, trip_counts
from refcomp.lowering.builders import build_function
from refcomp.lowering.custom_passes import Pass, pass_name
from refcomp.lowering.interpreter import Trap, interpret
from refcomp.lowering.passes.masks import mask_conditionals
from refcomp.lowering.passes.narrow_formats import stored
from refcomp.lowering.subscript_checks import check_subscripts
from refcomp.lowering.target import Target
from refcomp.runtime.arguments import Bound
from refcomp.runtime.module import Module
from refcomp.te.expr import Variable

_MOST_INTERPRETED = 150_000  # loads and stores; every pass that changes the IR runs them 4 times
_FREE_POINTS = 2**12
_LONGEST_DIFF = 60  # lines


@dataclass(frozen=True)
class Verification:
    """A verification that passed: what became of each pass, and the built function's report."""

    verdicts: tuple[tuple[str, str], ...]
    report: CheckReport

    def __str__(self) -> str:
        width = max(len(name) for name, _ in self.verdicts)
        lines = [f"{name:{width}}  {verdict}" for name, verdict in self.verdicts]
        return "\n".join([*lines, f"the built function {self.report}"])

    __repr__ = __str__


def verify(
    schedule: Any,
    args: Sequence[Any],
    target: Any = "numba",
    sizes: Mapping[Any, int] | None = None,
    inputs: Mapping[Any, Any] | None = None,
    seed: int = 0,
    strict: bool = False,
    passes: Sequence[Pass] | None = None,
) -> Verification:
    """`check`, with the same options, after every pass.

    `MismatchError` names the first pass whose result is wrong, and shows what it changed.
    """
    target, common = Target.parse(target), pipeline.common_passes(passes)
    original = pipeline.with_variants(schedule, args, strict=strict)
    trials = prepare_trials(args, sizes, inputs, seed, strict, most_points=_FREE_POINTS)
    is_small = _accesses(original, trials[0]) <= _MOST_INTERPRETED
    is_masked = False  # once it is, both arms of a conditional run

    def runner(function: Function) -> Module:
        if is_small:
            return _interpreted(function, original, eager=is_masked)
        return build_function(check_subscripts(function), Target.parse("numba"), strict)

    how = "agrees, interpreted" if is_small else "agrees, compiled"
    _require(lambda: runner(original), trials, "the loops are wrong before any pass")
    verdicts = [("the schedule's loops", how)]

    def run(function: Function, steps: Sequence[Pass]) -> Function:
        nonlocal is_masked
        for step in steps:
            name, before = pass_name(step), function
            is_masked |= step is mask_conditionals
            try:
                function = step(before)
            except ExprError as error:
                raise MismatchError(f"{_blame(name)}: {error}") from error
            if function != before or step is mask_conditionals:
                _require(lambda f=function: runner(f), trials, _blame(name), (before, function))  # type: ignore[misc]
            verdicts.append((name, how if function != before else "changed nothing"))
        return function

    lowered = run(original, common)
    own = pipeline.native_passes(target, strict) if target.traits.is_native else []
    if is_small:
        run(lowered, own)
    else:
        verdicts += [(pass_name(step), "too large to interpret; checked below") for step in own]
    blame = "every pass that was run alone is right, but the built function is not"
    report = _require(lambda: build_function(lowered, target, strict, args), trials, blame)
    return Verification(tuple(verdicts), report)


def _blame(name: str) -> str:
    return f"{name} is the first pass to break the program"


def _accesses(function: Function, trial: Trial) -> int:
    variables = (x for x in trial.feeds if isinstance(x, Variable) and x.symbol.dtype == "index")
    facts = trip_counts.facts_at({x.symbol: int(trial.feeds[x]) for x in variables})
    return trip_counts.accesses(function.body, facts)


def _require(
    make: Callable[[], Module], trials: Sequence[Trial], blame: str, change: Sequence[Function] = ()
) -> CheckReport:
    # The oracle has accepted these inputs, so a check that fails at run time is a fault too.
    try:
        return run_trials(make(), trials)
    except (MismatchError, Trap, ArgumentError) as error:
        raise MismatchError("\n".join([f"{blame}: {error}", *_difference(change)])) from None


def _difference(change: Sequence[Function]) -> list[str]:
    if not change:
        return []
    before, after = (str(function).splitlines() for function in change)
    lines = list(difflib.unified_diff(before, after, "before", "after", lineterm=""))
    return lines if len(lines) <= _LONGEST_DIFF else [*lines[:_LONGEST_DIFF], "..."]


def _interpreted(function: Function, original: Function, eager: bool) -> Module:
    """`function` with the parameters of `original`, of which it may take narrow ones as bits."""

    def run(bound: Bound) -> None:
        values: dict[Any, Any] = dict(bound.sizes)
        for param, old, value in zip(function.params, original.params, bound.values, strict=True):
            as_bits = isinstance(param, Var) and param.dtype != old.dtype
            values[param] = stored(value, old.dtype) if as_bits else value
        interpret(function, values, eager=eager)

    return Module(original, run, {})
