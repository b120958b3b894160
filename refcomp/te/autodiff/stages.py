"""What a compute or a scatter owes to the elements that it reads."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from refcomp.errors import UnsupportedError
from refcomp.ir import dtypes
from refcomp.ir.algebra import Polynomial
from refcomp.ir.nodes import Call, Const, Load, Node, cast
from refcomp.te.autodiff.derivatives import Adjoint, adjoints_of_loads
from refcomp.te.autodiff.reductions import Combined, Place, plain_operations, sharing
from refcomp.te.autodiff.transposition import Share
from refcomp.te.computation import ComputeOp, compute_nodes
from refcomp.te.expr import Expr, IterVar
from refcomp.te.reducers import Reducer
from refcomp.te.scatters import ScatterOp, scattered
from refcomp.te.tensor import Tensor

Adjoints = Mapping[Tensor, Tensor]
Change = Callable[[Expr, Place], Expr]


def _shares(
    axes: Sequence[IterVar], seeds: Sequence[tuple[Node, Adjoint]], varied: Collection[Tensor]
) -> Iterator[Share]:
    return (Share(tuple(axes), *pair) for pair in adjoints_of_loads(seeds, varied))


def _where(condition: Node, adjoint: Adjoint) -> Adjoint:
    return Adjoint((condition, *adjoint.conditions), adjoint.value)


def shares_of_compute(op: ComputeOp, adjoints: Adjoints, varied: Collection[Tensor]) -> list[Share]:
    """A reduction must have `plain_operations`."""
    place = [axis.symbol for axis in op.axis]
    outputs = [tensor for tensor in op.outputs if tensor in adjoints]
    if not (reduction := op.reduction):
        seeds = [(op.values[t.value_index], Adjoint((), Load(adjoints[t], place))) for t in outputs]
        return [*_shares(op.axis, seeds, varied)]
    operations, terms, firsts = plain_operations(reduction.combiner), [], []
    assert operations
    for tensor in outputs:
        term, first = op.values[tensor.value_index], reduction.init[tensor.value_index]

        def reduce(
            reducer: Reducer, change: Change, term: Node = term, first: Node = first
        ) -> Tensor:
            value, init = (change(Expr(node), place).node for node in (term, first))
            again = replace(reduction, combiner=reducer.combiner([value.dtype]), init=(init,))
            return ComputeOp(f"{op.name}_{reducer.kind}", op.axis, [value], again).output(0)

        share = sharing(Combined(operations[tensor.value_index], tensor, adjoints[tensor], reduce))
        terms.append((term, _where(reduction.where, share(term, place))))
        firsts.append((first, share(first, place)))
    return [*_shares((*op.axis, *op.reduce_axis), terms, varied), *_shares(op.axis, firsts, varied)]


def shares_of_scatter(op: ScatterOp, adjoint: Tensor, varied: Collection[Tensor]) -> list[Share]:
    updates, result = op.updates, op.output(0)
    elements = [IterVar(f"i{n}", "spatial", extent) for n, extent in enumerate(result.extents)]
    element = [axis.symbol for axis in elements]

    def first(place: Place) -> Node:
        return Load(op.base, place) if isinstance(op.base, Tensor) else op.base

    def reduce(reducer: Reducer, change: Change) -> Tensor:
        name, value = f"{op.name}_{reducer.kind}", change(Expr(updates.value), updates.indices).node
        base = compute_nodes(result.extents, lambda *at: change(Expr(first(at)), at).node, name)
        combiner = reducer.combiner([dtypes.accumulator(value.dtype)])
        return scattered(
            name, result.extents, base, replace(updates, value=value, combiner=combiner)
        )

    if updates.combiner is None:
        of_update, of_base = _last_to_write(op, adjoint, element)
    elif operations := plain_operations(updates.combiner):
        share = sharing(Combined(operations[0], result, adjoint, reduce))
        of_update, of_base = share(updates.value, updates.indices), share(first(element), element)
    else:
        raise UnsupportedError(f"it scatters with the reducer {updates.combiner.name}")
    return [
        *_shares(updates.axes, [(updates.value, _where(updates.where, of_update))], varied),
        *_shares(elements, [(first(element), of_base)], varied),
    ]


def _last_to_write(op: ScatterOp, adjoint: Tensor, element: Place) -> tuple[Adjoint, Adjoint]:
    """The adjoints of an update and of the base: all goes to the one whose value stayed."""
    updates, number = op.updates, Polynomial()
    for axis in updates.axes:
        number = number * axis.extent + axis.symbol
    own = cast((number + 1).node(), "int64")
    writers = scattered(f"{op.name}_last", adjoint.extents, None, replace(updates, value=own))

    def if_written_by(writer: Node, place: Place) -> Adjoint:
        return Adjoint((Call("eq", Load(writers, place), writer),), Load(adjoint, place))

    return if_written_by(own, updates.indices), if_written_by(Const(0, "int64"), element)
