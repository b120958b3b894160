"""Where a stage can be computed: in any loop that encloses every read of it."""

from collections.abc import Iterator, Mapping, Sequence

from refcomp.ir.nodes import Node
from refcomp.ir.traversal import loads
from refcomp.te.computation import ComputeOp
from refcomp.te.recurrence import ScanOp, with_item
from refcomp.te.schedule.schemes import Attachment, Scheme, Schemes
from refcomp.te.tensor import Operation, Tensor, dependency_order

Subscripts = tuple[Node | None, ...]  # None stands for the whole of a dimension


def reads_of(scheme: Scheme) -> Iterator[tuple[Tensor, int, Subscripts]]:
    """Each read by a stage: the tensor, how many loops are around the read, and its subscripts."""
    op = scheme.op
    if isinstance(op, ComputeOp):
        each_term = (*op.values, op.reduction.where) if op.reduction else op.values
        up_front = op.expressions[len(each_term) :]  # the first value, and the ranges
        for nodes, depth in ((each_term, len(scheme.leaves)), (up_front, scheme.reduction_depth)):
            yield from ((load.source, depth, load.indices) for load in loads(*nodes))
    elif isinstance(op, ScanOp):
        for init, update, time in zip(op.init, op.update, op.order.dimensions, strict=True):
            whole: Subscripts = (None,) * init.ndim
            yield init, 0, whole
            part = (*(axis.symbol for axis in op.axis), *whole[len(op.axis) :])
            yield update, len(scheme.leaves), with_item(part, time, op.now)
    else:
        yield from ((tensor, 0, (None,) * tensor.ndim) for tensor in op.input_tensors)


def attachments_of(schemes: Schemes, order: Sequence[Operation]) -> dict[Operation, Attachment]:
    """What the user attached, and in each scan's loop, whatever depends on its state."""
    attachments: dict[Operation, Attachment] = {}
    steps = {
        state.op: Attachment(key, key.scan_axis, key.origin)
        for key in order
        if isinstance(key, ScanOp)
        for state in key.state_placeholder
    }
    for key in order:
        scheme = schemes[key]
        found = [steps[t.op] for t in scheme.op.input_tensors if t.op in steps]
        if step := next((step for step in found if step.parent is not key), None):
            steps[key] = step
        if attachment := scheme.attachment or step:
            attachments[key] = attachment
    return attachments


def legal_sites(schemes: Schemes, producer: Operation) -> list[tuple[Operation, int]]:
    """The loops that enclose every read of `producer`: each a stage, and a position in it."""
    order = dependency_order(schemes, lambda op: schemes[op].op.input_tensors)
    attachments = attachments_of(schemes, order)
    holders, paths = {producer}, []
    for key in order:
        depths = [depth for tensor, depth, _ in reads_of(schemes[key]) if tensor.op in holders]
        if depths and schemes[key].inlined:
            holders.add(key)
        elif depths:
            paths.append(_loops_around(schemes, attachments, key, min(depths)))
    return [sites[0] for sites in zip(*paths, strict=False) if len(set(sites)) == 1]


def _loops_around(
    schemes: Schemes, attachments: Mapping[Operation, Attachment], key: Operation, depth: int
) -> list[tuple[Operation, int]]:
    """The first `depth` loops of a stage and all those outside it, outermost first."""
    path = [(key, position) for position in reversed(range(depth))]
    while attachment := attachments.get(key):
        key = attachment.parent
        position = None if schemes[key].inlined else schemes[key].position(attachment.axis)
        if position is not None:
            path += [(key, outer) for outer in range(position, -1, -1)]
    return path[::-1]


def describe_sites(schemes: Schemes, producer: Operation) -> str:
    """A sentence that lists where `producer` can be computed."""
    sites = [
        f"compute_at(s[{key.name}], {schemes[key].leaves[position].name})"
        for key, position in legal_sites(schemes, producer)
    ]
    return f"The legal sites are: {', '.join(['compute_root()', *sites])}"
