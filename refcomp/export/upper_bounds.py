"""A plan for static memory: each block is as large as the upper bounds of the sizes can make it.

A guard follows each step that gives a bounded size its value, so no run needs more.
"""

import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from refcomp.compiler.arena import place_tensors
from refcomp.errors import ArgumentError
from refcomp.ir.algebra.intervals import Interval, hull, interval_of
from refcomp.ir.dtypes import MAX_SIZE
from refcomp.ir.guards import Guard
from refcomp.ir.nodes import ONE, ZERO, Call, Const, Node, Var, conjuncts
from refcomp.runtime.plans import (
    Assign,
    Branch,
    Copy,
    Entry,
    Loop,
    Output,
    Plan,
    Read,
    Reserve,
    Size,
    Step,
    Steps,
    as_node,
    assigned_in,
    walk_steps,
)
from refcomp.runtime.refusals import origin

_ENDLESS = 2**4096  # stands for no bound, and dwarfs any product of sizes that have one
_ADVICE = 'Give each as in upper_bounds={{{name!r}: 100}} or --upper-bounds "{name}:100"'
_LABEL = "an upper bound of this project"


class UpperBounds:
    """`ranges` has the values that each size of `plan` can take, given `bounds` by name."""

    def __init__(self, plan: Plan, bounds: Mapping[str, int], advice: str = _ADVICE) -> None:
        self._plan, self._advice = plan, advice
        variables = sorted({*plan.bindings, *assigned_in(plan.steps)}, key=lambda var: var.serial)
        named = {var.name: var for var in variables}
        for name, bound in bounds.items():
            if name not in named:
                raise ArgumentError(
                    f"the model has no open size {name!r}; it has {', '.join(named) or 'none'}"
                )
            if not hasattr(bound, "__index__") or not 0 <= bound <= MAX_SIZE:
                raise ArgumentError(f"the bound of {name} must be from 0 to {MAX_SIZE}: {bound!r}")
        self._bounds = {named[name]: operator.index(bound) for name, bound in bounds.items()}
        self.ranges = {var: self._clipped(var, (-_ENDLESS, _ENDLESS)) for var in variables}
        self._follow_assignments()

    def static_plan(self) -> Plan:
        """All its offsets and reserves are numbers, and each output has a block to itself."""
        plan = _with_own_outputs(self._plan)
        reserves = [step for step in walk_steps(plan.steps) if isinstance(step, Reserve)]
        sizes = [size for step in reserves if not _is_placers(step) for _, size in step.blocks]
        self.require([*sizes, *(entry.size for entry in plan.made)])
        steps = (*self._guards(plan.bindings), *self._bounded(plan.steps))
        return place_tensors(replace(plan, steps=steps), lambda entry: self._most(entry.size))

    def require(self, sizes: Iterable[Size]) -> None:
        """Name each variable that leaves one of these without a limit."""
        missing: set[Var] = set()
        for size in {size for size in sizes if _is_endless((0, self._most(size)))}:
            suspects = {var for var in as_node(size).vars if _is_endless(self.ranges[var])}
            small = self.ranges | dict.fromkeys(suspects, (0, 1))
            alone = {v: interval_of(as_node(size), small | {v: self.ranges[v]}) for v in suspects}
            missing |= {var for var in suspects if _is_endless(alone[var])} or suspects
        if ordered := [var for var in self.ranges if var in missing]:
            lines = "".join(f"\n  {var.name}, {origin(self._plan, var)}" for var in ordered)
            raise ArgumentError(
                f"a C project never allocates, so it needs an upper bound for:{lines}\n"
                + self._advice.format(name=ordered[0].name)
            )

    def _most(self, size: Size) -> int:
        return max(interval_of(as_node(size), self.ranges)[1], 0)

    def _clipped(self, var: Var, interval: Interval) -> Interval:
        most = self._bounds.get(var, _ENDLESS)
        return max(interval[0], -most if _is_signed(var) else 0), min(interval[1], most)

    def _follow_assignments(self) -> None:
        """Ranges grow until they hold every value. One that keeps growing has no end of its own."""
        values: dict[Var, list[Node]] = defaultdict(list)
        limits: dict[Node, Node] = {}
        for step in walk_steps(self._plan.steps):
            for var, value in step.values if isinstance(step, Assign) else ():
                values[var].append(value)
            for part in conjuncts(step.condition) if isinstance(step, Loop) else ():
                if isinstance(part, Call) and part.op == "lt":
                    limits[part.args[0]] = part.args[1]
        self.ranges |= dict.fromkeys(values, (0, 0))
        rounds, before = 0, None
        while self.ranges != before:
            rounds, before = rounds + 1, dict(self.ranges)
            for var, given in values.items():
                found = hull(before[var], *(interval_of(value, before) for value in given))
                if found != before[var] and rounds > len(values):
                    found = -_ENDLESS, _ENDLESS
                if var in limits and {*given} <= {ZERO, Call("add", var, ONE)}:  # it counts turns
                    found = 0, self._most(limits[var])
                self.ranges[var] = self._clipped(var, found)

    def _guards(self, variables: Iterable[Var]) -> Iterator[Guard]:
        for var in (var for var in self._bounds if var in variables):
            yield Guard(Call("le", var, Const(self._bounds[var])), _LABEL)
            if _is_signed(var):
                yield Guard(Call("le", Const(-self._bounds[var]), var), _LABEL)

    def _bounded(self, steps: Steps) -> Iterator[Step]:
        for step in steps:
            match step:
                case Guard(Call("le", (Var() as var, Const(n)))) if self.ranges[var][1] <= n:
                    pass  # its bound says more
                case Reserve(blocks) if not _is_placers(step):
                    yield Reserve(tuple((home, self._most(size)) for home, size in blocks))
                case Reserve():
                    pass
                case Branch(condition, body, orelse):
                    yield Branch(condition, (*self._bounded(body),), (*self._bounded(orelse),))
                case Loop(condition, body):
                    yield Loop(condition, (*self._bounded(body),))
                case Read() | Assign():
                    yield from (step, *self._guards(assigned_in((step,))))
                case _:
                    yield step


def _is_signed(var: Var) -> bool:
    """Some values that data gives are no sizes, such as where a slice starts."""
    return not var.bounds or var.bounds[0] < 0


def _is_endless(interval: Interval) -> bool:
    return max(map(abs, interval)) ** 2 > _ENDLESS


def _is_placers(step: Reserve) -> bool:
    """Whether `place_tensors` wrote it, and so will write it again."""
    return any(isinstance(home, int) for home, _ in step.blocks)


def _with_own_outputs(plan: Plan) -> Plan:
    """An output is copied if it repeats another tensor, or if its block may be larger than it."""
    taken, steps, outputs = {*plan.inputs, *plan.params}, list(plan.steps), []
    for entry, source in plan.outputs:
        if source in taken or (isinstance(entry.size, int) and source.size != entry.size):
            copy = Entry(entry.name, entry.dtype, entry.shape)
            steps += [Reserve(((copy, source.size),)), Copy(source, copy)]
            source = copy
        taken.add(source)
        outputs.append(Output(entry, source))
    return replace(plan, steps=tuple(steps), outputs=tuple(outputs))
