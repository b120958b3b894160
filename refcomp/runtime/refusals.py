"""Why a plan refuses some inputs, in the model's own terms: its inputs, its nodes and its sizes.

These sentences hold no values, so a library and a C project have them as constants.
"""

from refcomp.ir.algebra import polynomial
from refcomp.ir.algebra.facts import slack
from refcomp.ir.guards import Guard
from refcomp.ir.nodes import ZERO, Call, Const, Node, Var
from refcomp.runtime.plans import Dimension, Plan, Read, as_node, walk_steps


def refusal(plan: Plan, step: Guard | Dimension) -> str:
    """What a guard, or a dimension of an input, asks for."""
    if isinstance(step, Dimension):
        where = _where(plan, as_node(step.size))
        return f"axis {step.axis} of the input {step.entry.name!r} must be {step.size}{where}"
    start = "".join(f"{part}: " for part in (step.label, step.reason) if part)
    if len(step.condition.vars) == 1 and (limit := _limit(step.condition)):
        (var,) = step.condition.vars
        return f"{start}{var.name}, {origin(plan, var)}, must be {limit}"
    return f"{start}the model needs {step.condition}{_where(plan, step.condition)}"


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
        case Call("eq" | "ne" as op, (Var(), Const(n)) | (Const(n), Var())):
            return f"{'other than ' * (op == 'ne')}{n}"
        case Call("eq", (a, b)) if ZERO in (a, b):
            match a if b is ZERO else b:
                case Call("floormod", (Var(), Const(n))):
                    return f"a multiple of {n}"
    claim = slack(condition) or polynomial(0)
    match [(monomial, slope) for monomial, slope in claim.terms.items() if monomial]:
        case [((Var(),), slope)]:
            rest = claim.terms.get((), 0)
            return f"at least {-(rest // slope)}" if slope > 0 else f"at most {rest // -slope}"
    return None
