"""The one rewrite over a graph of tensor expressions, which every graph pass uses.

A pass is a rule that replaces an operation by another, whose results have the same shapes. To store
a result in another form, transposed for example, the rule gives a *view*: a stage that only reads
the new form back in the old shape. Marked as `dissolving`, the view is inlined into its readers, so
they read the new form and the view costs nothing.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from refcomp.ir.algebra import polynomial, simplify
from refcomp.ir.nodes import Const, Load, Node
from refcomp.ir.traversal import redirect, substitute
from refcomp.kernels.scheduling.accesses import facts_of, volume
from refcomp.lowering.inlining import Inliner
from refcomp.te import ComputeOp, ExternOp, IterVar, Operation, ScanOp, Tensor
from refcomp.te.tensor import dependency_order

# Takes an operation as it was, and the same reading the new graph.
Rule = Callable[[Operation, Operation], Operation]
_DISSOLVING = "dissolving"
_log: ContextVar[list[dict[Tensor, Tensor]] | None] = ContextVar("log", default=None)


@contextmanager
def logging_rewrites() -> Iterator[list[dict[Tensor, Tensor]]]:
    """A list, to which each `rebuild` adds the new tensor that stands for each old one."""
    log: list[dict[Tensor, Tensor]] = []
    token = _log.set(log)
    try:
        yield log
    finally:
        _log.reset(token)


def operations(outputs: Sequence[Tensor]) -> list[Operation]:
    """All that `outputs` need, producers first."""
    return dependency_order(tensor.op for tensor in outputs)


def readers_of(order: Sequence[Operation]) -> Mapping[Operation, list[Operation]]:
    readers = defaultdict(list)
    for op in order:
        for source in dict.fromkeys(tensor.op for tensor in op.input_tensors):
            readers[source].append(op)
    return readers


def recurrent(order: Sequence[Operation]) -> set[Operation]:
    """The steps of scans. One of their axes is time, and they must stay computations."""
    scans = [op for op in order if isinstance(op, ScanOp)]
    return {op for scan in scans for op in (*scan.cell, *(t.op for t in scan.update))}


def nodes_of(op: Operation) -> tuple[str, ...]:
    """The nodes of the model whose work `op` does."""
    return op.attrs.get("nodes") or ((op.attrs["node"],) if "node" in op.attrs else ())


def define(
    name: str, extents: Sequence[int | Node], element: Callable[..., Node], like: Operation
) -> Tensor:
    """A stage that does part of the work of `like`. `element` takes and gives bare nodes."""
    axes = [
        IterVar(f"i{n}", "spatial", Const(extent) if isinstance(extent, int) else extent)
        for n, extent in enumerate(extents)
    ]
    value = element(*(axis.symbol for axis in axes))
    return ComputeOp(name, axes, [value], attrs=like.attrs).output(0)


def view_of(stored: Operation, like: ComputeOp, indices: Sequence[Node]) -> ComputeOp:
    """`like`, as the elements of `stored` at `indices`, which are in terms of its axes."""
    values = [Load(tensor, indices) for tensor in stored.outputs]
    return ComputeOp(like.name, like.axis, values)  # its readers do none of the work of `like`


def dissolving(op: ComputeOp) -> ComputeOp:
    """`op`, to be expanded into each computation that reads it."""
    return ComputeOp(op.name, op.axis, op.values, tag=_DISSOLVING, attrs=op.attrs)


def simplified(op: ComputeOp, change: Callable[[Node], Node]) -> ComputeOp:
    """`op` with `change` applied, and its subscripts simplified within the ranges of its axes."""
    facts, terms = facts_of(op), set(op.values)
    if all(isinstance(axis.extent, Const) for axis in op.reduce_axis):
        terms.update(op.expressions)
    else:  # that the range is not empty is a fact only for its terms
        terms.difference_update(op.expressions[len(op.values) + 1 :])
    return op.rewritten(lambda x: simplify(change(x), facts) if x in terms else change(x))


def split_axis(op: ComputeOp, axis: IterVar, factor: int) -> tuple[ComputeOp, list[IterVar]]:
    """`op` with two axes in place of one that starts at 0, and whose extent `factor` divides."""
    extents = volume([axis.extent]) // factor, factor
    parts = [IterVar(f"{axis.name}{n}", axis.kind, Const(size)) for n, size in enumerate(extents)]
    value = {axis.symbol: (polynomial(parts[0].symbol) * factor + parts[1].symbol).node()}

    def cut(axes: Sequence[IterVar]) -> tuple[IterVar, ...]:
        return tuple(part for old in axes for part in (parts if old is axis else [old]))

    reduction = op.reduction and replace(op.reduction, axes=cut(op.reduce_axis))
    dtypes = [tensor.dtype for tensor in op.outputs]
    split = ComputeOp(op.name, cut(op.axis), op.values, reduction, dtypes, op.tag, op.attrs)
    return simplified(split, lambda node: substitute(node, value)), parts


def reading(op: Operation, sources: Mapping[Tensor, Tensor]) -> Operation:
    """`op` on other tensors."""
    if all(sources.get(tensor, tensor) is tensor for tensor in op.input_tensors):
        return op
    if isinstance(op, ComputeOp):
        return op.rewritten(lambda node: redirect(node, sources))
    assert isinstance(op, ExternOp | ScanOp)
    return op.reading([sources.get(tensor, tensor) for tensor in op.input_tensors])


def rebuild(
    outputs: Sequence[Tensor], rule: Rule, deferred: Collection[Operation] = ()
) -> list[Tensor]:
    """The graph with each operation passed through `rule`, producers first.

    `deferred` operations will dissolve, and what they read is expanded only in their last reader.
    Otherwise each link of a chain would copy all the links before it.
    """
    new: dict[Tensor, Tensor] = {}
    dissolved: dict[Operation, ComputeOp] = {}
    inliner = Inliner(dissolved)

    def expanded(node: Node) -> Node:
        inliner.growth = 0
        return inliner.expand(node) or node

    for old in operations(outputs):
        op = reading(old, new)
        absorbed = [tensor.op for tensor in op.input_tensors if tensor.op in dissolved]
        if absorbed and isinstance(op, ComputeOp):
            nodes = [node for part in (*absorbed, op) for node in nodes_of(part)]
            op = op.rewritten(lambda node: node) if old in deferred else simplified(op, expanded)
            op.attrs["nodes"] = tuple(dict.fromkeys(nodes))
        op = rule(old, op)
        if isinstance(op, ComputeOp) and op.tag == _DISSOLVING:
            op.tag, dissolved[op] = "", op  # where it is an output, it stays as a plain stage
        new.update(zip(old.outputs, op.outputs, strict=True))
    if (log := _log.get()) is not None:
        log.append(new)
    return [new[tensor] for tensor in outputs]
