"""`check`: build a schedule, run it, and compare what it writes with the oracle.

`prepare_trials` does the oracle's share of the work once, and `run_trials` holds any number of
functions to it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from refcomp.checking.program_inputs import (
    MOST_POINTS,
    REAL_NUMBERS,
    SMALL_INTEGERS,
    Feeds,
    InputSampler,
    Style,
)
from refcomp.errors import ArgumentError, ExprError, MismatchError
from refcomp.ir import dtypes
from refcomp.lowering.custom_passes import Pass
from refcomp.lowering.parameters import is_output
from refcomp.oracle import Comparison, Expectation, compare, expect, tightened
from refcomp.oracle.feeds import as_array
from refcomp.oracle.scalars import Array, convert
from refcomp.te import Tensor
from refcomp.te.expr import Variable
from refcomp.te.tensor import ConstantOp

_MARGIN = 256  # elements of poison on each side of an array, which a stray store would change
_ENOUGH = 0.9  # the share of the results that should be decided and finite


@dataclass(frozen=True, eq=False)
class Trial:
    """A value for each input and size in `feeds`, and what each output must then hold."""

    label: str
    args: Sequence[Any]
    feeds: Feeds
    expectations: dict[Tensor, Expectation]


@dataclass(frozen=True)
class CheckReport:
    """A check that passed: the comparison of each output, under the label of each trial."""

    sizes: dict[str, int]
    comparisons: dict[str, list[Comparison]]

    @property
    def largest_error(self) -> float:
        """The largest difference from the oracle in any decided element."""
        return max(c.largest_error for found in self.comparisons.values() for c in found)

    def __str__(self) -> str:
        lines = [f"  on {label}, {c}" for label, found in self.comparisons.items() for c in found]
        return "\n".join([f"agrees with the oracle{_with_sizes(self.sizes)}", *lines])

    __repr__ = __str__


def check(
    schedule: Any,
    args: Sequence[Any],
    target: Any = "numba",
    sizes: Mapping[Any, int] | None = None,
    inputs: Mapping[Any, Any] | None = None,
    seed: int = 0,
    strict: bool = False,
    passes: Sequence[Pass] | None = None,
) -> CheckReport:
    """Build `schedule` and compare it with the oracle. Raises `MismatchError` if they differ.

    It runs on small integers, where most results must be exact, and then on real numbers.
    `sizes` fixes symbolic sizes and `inputs` fixes inputs, by object or by name. The rest are
    drawn from `seed`. `passes` is as in `lower`.
    """
    from refcomp.lowering.entry_points import build

    function = build(schedule, args, target=target, strict=strict, passes=passes)
    return run_trials(function, prepare_trials(args, sizes, inputs, seed, strict))


def prepare_trials(
    args: Sequence[Any],
    sizes: Mapping[Any, int] | None = None,
    inputs: Mapping[Any, Any] | None = None,
    seed: int = 0,
    strict: bool = False,
    allowances: Mapping[str, float] | None = None,
    most_points: int = MOST_POINTS,
) -> list[Trial]:
    """Inputs for a function of `args`, with the oracle's results. The options are `check`'s."""
    outputs = [arg for arg in args if isinstance(arg, Tensor) and is_output(arg)]
    if not outputs:
        raise ArgumentError("there is nothing to check: the arguments must include an output")
    given = {arg: arg.op.value for arg in args if isinstance(getattr(arg, "op", None), ConstantOp)}
    sampler = InputSampler(args, given, seed, most_points)
    sources = [arg for arg in args if arg not in set(outputs)]
    given |= resolved("sizes", sizes, sampler.variables)
    given |= resolved("inputs", inputs, list(dict.fromkeys([*sources, *sampler.variables])))

    def trial(label: str, styles: Sequence[Style], chosen: Feeds) -> Trial:
        """The first of `styles` that says enough, or else the one that says most."""
        drawn = [arg for arg in sources if arg not in given and arg not in chosen]
        found: list[Trial] = []
        errors: list[ArgumentError] = []
        for style in styles if drawn else styles[:1]:
            for draw in sampler.draws(drawn, chosen, style):
                feeds = chosen | draw | given
                try:
                    certain = expect(outputs, feeds, strict, allowances)
                except ArgumentError as error:
                    errors.append(error)
                    continue
                results = dict(zip(outputs, tightened(outputs, feeds, certain), strict=True))
                found.append(Trial(label if drawn else "the given inputs", args, feeds, results))
                break
            if found and _informative(found[-1]) >= _ENOUGH:
                break
        if not found:
            hint = ". No random input was in range; pass inputs={...}" if drawn else ""
            raise ArgumentError(f"{errors[-1]}{hint}") from errors[-1]
        return max(found, key=_informative)

    refusals = []
    for chosen in sampler.size_choices():
        try:
            first = trial("small integers", SMALL_INTEGERS, chosen)
        except ExprError as error:
            refusals.append(error)
            continue
        if all(arg in given or arg in chosen for arg in sources):
            return [first]
        return [first, trial("real numbers", REAL_NUMBERS, chosen)]
    if len(refusals) == 1:
        raise refusals[0]
    raise ExprError(f"{refusals[0]}. No default size avoids this; pass sizes={{...}}")


def resolved(option: str, values: Mapping[Any, Any] | None, known: Sequence[Any]) -> Feeds:
    """`values`, with each name replaced by the one of `known` that it names."""
    if not isinstance(values, Mapping | None):
        raise ArgumentError(f"{option} must be a dict, not a {type(values).__name__}")
    feeds = {}
    for key, value in (values or {}).items():
        found = [x for x in known if x is key or (isinstance(key, str) and x.name == key)]
        if len(found) != 1:
            names = ", ".join(x.name for x in known) or "there are none"
            raise ArgumentError(f"{key!r} must name exactly one of the {option}: {names}")
        (arg,) = found
        feeds[arg] = as_array(arg.name, arg.dtype, value) if isinstance(arg, Tensor) else value
    return feeds


def _informative(trial: Trial) -> float:
    """The least share, over the outputs, of elements that are decided and finite."""
    telling = [~e.undecided & np.isfinite(e.value) for e in trial.expectations.values()]
    return min((float(np.mean(x)) for x in telling if x.size), default=1.0)


def run_trials(function: Callable[..., object], trials: Sequence[Trial]) -> CheckReport:
    """Check anything that is called as a built module is. Raises `MismatchError` if it fails."""
    feeds = trials[0].feeds
    extents = {v for t in trials[0].args for e in getattr(t, "extents", ()) for v in e.vars}
    sizes = {v.name: int(n) for v, n in feeds.items() if getattr(v, "symbol", None) in extents}
    comparisons = {}
    for trial in trials:
        try:
            comparisons[trial.label] = _run(function, trial)
        except MismatchError as error:
            raise MismatchError(f"on {trial.label}{_with_sizes(sizes)}, {error}") from None
    return CheckReport(sizes, comparisons)


def _with_sizes(sizes: Mapping[str, int]) -> str:
    return f" ({', '.join(f'{name} = {size}' for name, size in sizes.items())})" if sizes else ""


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def _poisons(dtype: str) -> list[Array]:
    """Two different values. No result can equal both, so an element left unwritten always shows."""
    values = (np.nan, -1.5) if dtypes.is_float(dtype) else (0x5A5A5A5A5A5A5A5B, 0)
    return [convert(np.array(value), dtype) for value in values]


def _call(function: Callable[..., object], trial: Trial, turn: int) -> dict[Tensor, Array]:
    """The outputs of one call, for which all memory but the inputs starts as poison."""
    values: dict[Any, Any] = {}
    untouchable = []
    for arg in trial.args:
        if isinstance(arg, Variable):
            values[arg] = np.asarray(trial.feeds[arg]).item()
            continue
        model = trial.expectations[arg].value if arg in trial.expectations else trial.feeds[arg]
        memory = np.full(model.size + 2 * _MARGIN, _poisons(arg.dtype)[turn])
        values[arg] = memory[_MARGIN:-_MARGIN].reshape(model.shape)
        parts = {"before the start of": memory[:_MARGIN], "past the end of": memory[-_MARGIN:]}
        if arg not in trial.expectations:
            values[arg][...] = model
            parts["to its input"] = values[arg]
        untouchable += [(f"{where} {arg.name}", part, part.copy()) for where, part in parts.items()]
    function(*(values[arg] for arg in trial.args))
    for where, part, before in untouchable:
        if not np.array_equal(_bits(part), _bits(before)):
            raise MismatchError(f"the function wrote {where}")
    return {output: values[output] for output in trial.expectations}


def _run(function: Callable[..., object], trial: Trial) -> list[Comparison]:
    runs = [_call(function, trial, turn) for turn in range(2)]
    comparisons = []
    for output, expectation in trial.expectations.items():
        first, second = (run[output] for run in runs)
        one, other = map(_bits, _poisons(output.dtype))
        unwritten = (_bits(first) == one) & (_bits(second) == other)
        if unwritten.any():
            index = [int(n) for n in np.unravel_index(np.argmax(unwritten), first.shape)]
            raise MismatchError(
                f"{output.name}{index or ''} was never written; "
                f"{unwritten.sum()} of {first.size} elements were not"
            )
        comparisons.append(compare(first, expectation, output.name))
        comparisons[-1].require()
        if not np.array_equal(_bits(first), _bits(second)):
            compare(second, expectation, output.name).require()
    return comparisons
