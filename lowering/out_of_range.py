"""Decides, for each definition, what to do about reads that may be out of range.

This looks at the user's own operations and not at the schedule, so the verdict is the same under
every schedule. A read that is not proved safe is, in this order of preference:

    certainly out of range      an ExprError now
    a matter of sizes alone     one assertion on entry
    anything else               checked each time that it happens
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from refcomp.errors import ExprError
from refcomp.ir.algebra import Facts, Relaxation, polynomial, simplify
from refcomp.ir.nodes import FALSE, TRUE, ZERO, Call, Load, Node, Select, Var, conjunction, negation
from refcomp.ir.statements import Assert
from refcomp.ir.traversal import loads, substitute
from refcomp.lowering.subscript_checks import (
    Doubt,
    check_statements,
    doubts,
    own_ranges,
    with_checks,
)
from refcomp.te import ComputeOp, ExternOp, Operation, ScanOp
from refcomp.te.recurrence import with_item
from refcomp.te.schedule.schemes import Scheme, Schemes, root_axes

Domain = list[tuple[Var, Node, Node]]  # each axis with its start and stop, outermost first
_CORNERS = 64


def check_ranges(schemes: Schemes, facts: Facts) -> tuple[dict[Operation, Scheme], list[Assert]]:
    """The schemes with checks in their operations, and what must be asserted on entry."""
    definitions = list(dict.fromkeys(p.definition for p in schemes.values() if p.definition))
    assertions = {}
    for tensor in (tensor for op in definitions for tensor in op.outputs):
        extra = [tensor.op.scan_axis.extent] if isinstance(tensor.op, ScanOp) else []
        for extent in (*tensor.extents, *extra):
            if not facts.le(0, extent):
                holds = simplify(Call("le", ZERO, extent), facts)
                assertions[holds] = f"these sizes give {tensor.name} the negative extent {extent}"
                facts = facts.assuming(holds)

    scans = {op: scan for scan in definitions if isinstance(scan, ScanOp) for op in scan.cell}
    unsafe = set()
    for op in definitions:
        if isinstance(op, ComputeOp):
            for doubt, domain in _doubts(op, scans.get(op), facts):
                if (condition := _settle(op, doubt, domain, facts)) is None:
                    unsafe.add(op)
                else:
                    assertions[condition] = f"with these sizes, {_describe(op, doubt)}"

    checked = dict(schemes)
    for key, scheme in schemes.items():
        if isinstance(op := scheme.op, ExternOp):
            statements = check_statements(op.statements, facts, op.name)
            buffers = op.input_buffers, op.output_buffers
            op = ExternOp(op.name, op.input_tensors, *buffers, statements, op.reference)
            checked[key] = replace(scheme, op=op)
        elif isinstance(op, ComputeOp) and scheme.definition in unsafe:
            checked[key] = _with_checks(scheme, op, scans.get(scheme.definition), facts)
    return checked, [Assert(condition, message) for condition, message in assertions.items()]


def _domain(op: ComputeOp, scan: ScanOp | None) -> Domain:
    """In a step of `scan`, time leaves out the rows that are given."""
    ranges = {a: (a.start, a.extent) for a in (*op.axis, *op.reduce_axis)}
    for member in scan.cell if scan else ():
        for axis in root_axes(member)[scan.time[member] :][:1]:  # type: ignore[union-attr]
            if axis in ranges:
                ranges[axis] = scan.first_computed, scan.scan_axis.extent  # type: ignore[union-attr]
    return [(a.symbol, start, (polynomial(start) + n).node()) for a, (start, n) in ranges.items()]


def _inside(domain: Domain, facts: Facts) -> Facts:
    for var, start, stop in domain:
        facts = facts.within(var, start, stop)
    return facts


def _evaluations(op: ComputeOp, domain: Domain) -> Iterable[tuple[Node, Domain]]:
    """Each expression of `op`, with the axes over which it is evaluated."""
    if not (reduction := op.reduction):
        yield from ((value, domain) for value in op.values)
        return
    yield from ((value, domain[: len(op.axis)]) for value in reduction.init)
    for depth, axis in enumerate(op.reduce_axis, len(op.axis)):
        yield from ((bound, domain[:depth]) for bound in (axis.start, axis.extent))
    yield reduction.where, domain
    for value in op.values:
        yield (
            value if reduction.where is TRUE else Select(reduction.where, value, reduction.where),
            domain,
        )


def _doubts(op: ComputeOp, scan: ScanOp | None, facts: Facts) -> Iterable[tuple[Doubt, Domain]]:
    whole = _domain(op, scan)
    if scan and scan.scan_axis.extent is not ZERO:
        _check_recurrence(op, scan, whole, facts)
    for node, domain in _evaluations(op, whole):
        if node.reads and not any(facts.le(stop, start) for _, start, stop in domain):
            yield from ((doubt, domain) for doubt in doubts(node, _inside(domain, facts)))


def _check_recurrence(op: ComputeOp, scan: ScanOp, domain: Domain, facts: Facts) -> None:
    """Each step of a scan may read only finished rows."""
    rule = f"{op.origin}: {op.name} is a step of the scan {scan.name}, so"
    if not op.axis or op.axis[scan.time[op]].extent is not scan.rows:
        raise ExprError(f"{rule} one of its axes must be time, of extent {scan.rows}")
    now = op.axis[scan.time[op]].symbol
    for load in (load for load in loads(*op.expressions) if load.source.op in scan.cell):
        if (
            not load.indices
            or simplify(load.indices[scan.time[load.source.op]], Facts()) is not now
        ):
            raise ExprError(f"{rule} it can read only the current row of {load.source.name}")

    def limits(load: Load) -> Sequence[tuple[Node, Node]]:
        if load.source not in scan.state_placeholder:
            return own_ranges(load)
        return with_item(own_ranges(load), scan.time[load.source.op], finished)

    finished = ((polynomial(now) + 1).node(), scan.rows) if scan.order.reverse else (ZERO, now)
    for node, axes in _evaluations(op, domain):
        for doubt in doubts(node, _inside(axes, facts), limits):
            state = doubt.load.source
            if state in scan.state_placeholder and doubt.dimension == scan.time[state.op]:
                last = (polynomial(finished[1]) - 1).node()
                raise ExprError(f"{rule} {doubt.load} must be a row from {finished[0]} to {last}")


def _describe(op: ComputeOp, doubt: Doubt) -> str:
    source = doubt.load.source
    return (
        f"{op.name} reads {doubt.load} out of range: "
        f"dimension {doubt.dimension} of {source.name} has extent {source.extents[doubt.dimension]}"
    )


def _settle(op: ComputeOp, doubt: Doubt, domain: Domain, facts: Facts) -> Node | None:
    """The condition on sizes under which the read is safe, if that is all that it depends on."""
    inside = _inside(domain, facts)
    index = simplify(doubt.load.indices[doubt.dimension], inside)
    extent = doubt.load.source.extents[doubt.dimension]

    def is_within(low: Node, high: Node) -> Node:
        return conjunction(Call("le", ZERO, low), Call("lt", high, extent))

    ends = _exact_ends(index, domain, facts) if not doubt.conditions else None
    for value in ends or _corner_values(index, doubt.conditions, domain, inside):
        if simplify(is_within(value, value), inside) is FALSE:
            raise ExprError(
                f"{op.origin}: {_describe(op, doubt)}, and the subscript reaches {value}. "
                "Guard the read with te.if_then_else, or change the shape"
            )
    if ends is None:
        return None
    runs = conjunction(*(Call("lt", start, stop) for _, start, stop in domain))
    return simplify(Call("or", negation(runs), is_within(*ends)), facts)


def _exact_ends(index: Node, domain: Domain, facts: Facts) -> list[Node] | None:
    """The least and greatest value of an index that is linear in the axes of a box."""
    axes = {var for var, _, _ in domain}
    bounds = [bound for _, start, stop in domain for bound in (start, stop)]
    if index.reads or any(bound.reads or bound.vars & axes for bound in bounds):
        return None
    moving = [[a for a in monomial if a.vars & axes] for monomial in polynomial(index).terms]
    used = [atom for atoms in moving for atom in atoms]
    if any(len(atoms) > 1 for atoms in moving) or len(set(used) & axes) < len(used):
        return None
    for atom in used:
        least, greatest = facts.interval(polynomial(index).linear_in(atom)[0])  # type: ignore[index]
        if least < 0 < greatest:
            return None
    relaxation = Relaxation(facts)
    for axis in domain:
        relaxation.relax(*axis)
    return [end.node() for end in relaxation.bounds(index)]


def _corner_values(
    index: Node, conditions: Sequence[Node], domain: Domain, facts: Facts
) -> Iterable[Node]:
    """The values of `index` at those corners of the domain where the read certainly happens."""
    happens = conjunction(*conditions, *(Call("lt", start, stop) for _, start, stop in domain))
    if index.reads or happens.reads:
        return
    choices = [(1, 0) if var in index.vars | happens.vars else (0,) for var, _, _ in domain]
    for corner in itertools.islice(itertools.product(*choices), _CORNERS):
        point: dict[Var, Node] = {}
        for (var, start, stop), at_end in zip(domain, corner, strict=True):
            point[var] = substitute((polynomial(stop) - 1).node() if at_end else start, point)
        if simplify(substitute(happens, point), facts) is TRUE:
            yield simplify(substitute(index, point), facts)


def _with_checks(scheme: Scheme, op: ComputeOp, scan: ScanOp | None, facts: Facts) -> Scheme:
    """`scheme` with a check on each doubtful subscript of its present operation."""
    assert scheme.definition
    name = scheme.definition.attrs.get("node", scheme.definition.name)
    checked: dict[Node, Node] = {}
    # An expression that serves twice keeps the checks of the use with the fewest facts.
    for node, domain in sorted(_evaluations(op, _domain(op, scan)), key=lambda pair: -len(pair[1])):
        checked[node] = with_checks(node, _inside(domain, facts), name)
        if op.reduction and isinstance(node, Select) and node.if_false is op.reduction.where:
            checked.setdefault(node.if_true, checked[node].args[1])
    return scheme.rewritten(lambda node: checked[node])
