"""Why a plan refuses some inputs, in the model's own terms: its inputs, its nodes and its sizes.

These sentences hold no values, so a library and a C project have them as constants.
"""

from bisect import bisect_left
from itertools import pairwise

from refcomp.ir.constants import value_at
from refcomp.ir.guards import Guard
from refcomp.ir.nodes import ZERO, Call, Const, Node, Var
from refcomp.ir.traversal import walk
from refcomp.runtime.plans import Dimension, Plan, Read, as_node, walk_steps

_PROBES = {*range(-2, 34), *(2**power + n for power in range(6, 34) for n in (-1, 0, 1))}


def refusal(plan: Plan, step: Guard | Dimension) -> str:
    """What a guard, or a dimension of an input, asks for."""
    if isinstance(step, Dimension):
        where = _where(plan, as_node(step.size))
        return f"axis {step.axis} of the input {step.entry.name!r} must be {step.size}{where}"
    condition, label = step.condition, step.label and f"{step.label}: "
    why = f"{step.reason}: " if step.reason else ""
    if len(condition.vars) == 1 and (limit := _limit(condition)):
        (var,) = condition.vars
        why = "" if var in plan.bindings else why  # the limit of an input says it all
        return f"{label}{why}{var.name}, {origin(plan, var)}, must be {limit}"
    return f"{label}{why}the model needs {condition}{_where(plan, condition)}"


def origin(plan: Plan, var: Var) -> str:
    """Where a size comes from."""
    if given := plan.bindings.get(var):
        return f"axis {given.axis} of the input {given.entry.name!r}"
    for step in walk_steps(plan.steps):
        if isinstance(step, Read) and step.var is var:
            return f"a size that {step.key.rpartition(' #')[0]} finds in its data"
    for entry, _ in plan.outputs:
        if var in entry.shape:
            return f"axis {entry.shape.index(var)} of the output {entry.name!r}"
    return "a size that a loop or a branch decides"


def by_age(node: Node) -> list[Var]:
    """The variables of an expression, in the order in which they were made."""
    return sorted(node.vars, key=lambda var: var.serial)


def _where(plan: Plan, node: Node) -> str:
    origins = " and ".join(f"{var.name} is {origin(plan, var)}" for var in by_age(node))
    return f", where {origins}" if origins else ""


def _limit(condition: Node) -> str | None:
    """A condition on one size in words, if it is of a simple kind."""
    match condition:
        case Call("ne", (Var(), Const(n)) | (Const(n), Var())):
            return f"other than {n}"
        case Call("eq", (a, b)) if ZERO in (a, b):
            match a if b is ZERO else b:
                case Call("floormod", (Var(), Const(n))):
                    return f"a multiple of {n}"
    return _as_range(condition)


def _as_range(condition: Node) -> str | None:
    """`n == min(n, 512)` is "at most 512". Trying values finds that, whatever the formula."""
    (var,) = condition.vars

    def holds(value: int) -> bool:
        return bool(value_at(condition, {var: value}))

    constants = (node.value for node in walk(condition) if isinstance(node, Const))
    probes = sorted({*_PROBES, *(abs(value) + n for value in constants for n in (-1, 0, 1))})
    edges = [  # each is the first value with another verdict
        low + bisect_left(range(low, high), True, key=lambda n: holds(n) != holds(low))
        for low, high in pairwise(probe for probe in probes if probe < 2**62)
        if holds(low) != holds(high)
    ]
    match holds(probes[0]), *edges:
        case True, end:
            return f"at most {end - 1}"
        case False, start:
            return f"at least {start}"
        case False, start, end:
            return f"from {start} to {end - 1}" if end - 1 > start else str(start)
    return None
