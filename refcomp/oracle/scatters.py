"""A scatter, evaluated as reductions: the updates of each element are the terms of one."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from operator import itemgetter

import numpy as np

from refcomp.errors import ArgumentError
from refcomp.ir.nodes import TRUE, Const, Load
from refcomp.oracle.arithmetic import Value
from refcomp.oracle.computation import TILE, Reducing
from refcomp.oracle.expressions import Environment, EvaluationOrder, Scope
from refcomp.oracle.grid import boxes, tile_shape
from refcomp.oracle.scalars import Array
from refcomp.te.computation import ComputeOp
from refcomp.te.expr import IterVar
from refcomp.te.reduction import Combiner, Reduction
from refcomp.te.scatters import ScatterOp
from refcomp.te.tensor import Tensor, placeholder


def scatter(op: ScatterOp, scope: Scope) -> Value:
    """The value of a scatter."""
    arithmetic, result = scope.arithmetic, op.output(0)
    shape, combiner = scope.shape(result), op.updates.combiner
    if isinstance(op.base, Tensor):
        base = scope.tensors[op.base]
    else:
        (base,) = Environment(scope, op.name, ()).run(EvaluationOrder(op.base))
    memory = arithmetic.allocate((math.prod(shape),), result.dtype)
    arithmetic.store(memory, (slice(None),), arithmetic.move(base, partial(_flat, shape=shape)))

    batches = list(_batches(op, scope, shape))
    places = np.concatenate([np.zeros(0, np.int64), *(batch[0] for batch in batches)])
    values, done = arithmetic.allocate(places.shape, result.dtype), 0
    for part, value, _ in batches:
        arithmetic.store(values, (slice(done, done := done + len(part)),), value)
    order = np.argsort(places, kind="stable")
    elements, firsts, counts = np.unique(places[order], return_index=True, return_counts=True)
    if combiner is None:
        last = itemgetter(order[firsts + counts - 1])
        arithmetic.store(memory, (elements,), arithmetic.move(values, last))
    else:  # Elements with about as many updates go together, so that little of a table is padding.
        widths = 1 << np.frexp(counts - 1)[1].astype(np.int64)
        for width in np.unique(widths):
            chosen, columns = widths == width, np.arange(width)
            present = columns < counts[chosen, None]
            terms = arithmetic.move(
                values, itemgetter(order[firsts[chosen, None] + columns * present])
            )
            starts = arithmetic.move(memory, itemgetter(elements[chosen]))
            totals = _reduced(combiner, scope, starts, terms, present)
            arithmetic.store(memory, (elements[chosen],), totals)
    found = arithmetic.stored(arithmetic.move(memory, lambda x: x.reshape(shape)), result.dtype)
    return arithmetic.gathered(found, result.dtype, [x for batch in batches for x in batch[2]])


def _flat(array: Array, shape: Sequence[int]) -> Array:
    return np.broadcast_to(array, shape).reshape(-1)


def _batches(
    op: ScatterOp, scope: Scope, shape: tuple[int, ...]
) -> Iterator[tuple[Array, Value, list[Value]]]:
    """The updates in order: their flat places, their values, and a summary of what decided them.

    If rounding could move or drop an update, nothing is known of the result.
    """
    arithmetic, updates = scope.arithmetic, op.updates
    nothing = Combiner(op.name, "custom", (), (), (), ())
    terms = ComputeOp(
        op.name,
        (),
        (updates.value, *updates.indices),
        Reduction(nothing, updates.axes, updates.where, ()),
        attrs=op.attrs,
    )
    terms.origin = op.origin
    walker = Reducing(terms, scope)
    space = walker.space(())
    for box in boxes(space, tile_shape([len(r) for r in space], [set(range(len(space)))], TILE)):
        frame, (value, *indices), active = walker.terms(box)
        mask = np.array(True) if active is None else arithmetic.nominal(active)
        taken = np.flatnonzero(_flat(mask, frame.shape))

        def listed(array: Array, shape: Sequence[int] = frame.shape, taken: Array = taken) -> Array:
            return _flat(array, shape)[taken]

        places = np.zeros(len(taken), np.int64)
        for dimension, (index, extent) in enumerate(zip(indices, shape, strict=True)):
            found = listed(arithmetic.nominal(index))
            if (wrong := np.flatnonzero((found < 0) | (found >= extent))).size:
                point = np.unravel_index(taken[wrong[0]], frame.shape)
                origin = frame.origin_of(updates.indices[dimension], point, frame.shape)
                raise ArgumentError(
                    f"{walker.where} writes at {found[wrong[0]]} in dimension {dimension}, out of "
                    f"range: its shape is {shape}{origin}"
                )
            places = places * extent + found
        deciding = [*indices, *([] if active is None else [active])]
        summary = [arithmetic.move(x, np.max) for x in deciding]
        yield places, arithmetic.move(value, listed), summary


def _reduced(
    combiner: Combiner, scope: Scope, starts: Value, terms: Value, present: Array
) -> Value:
    """Each of `starts`, combined with those `terms` of its row that are `present`."""
    (rows, width), dtype = present.shape, combiner.results[0].dtype
    i, k = IterVar("i", "spatial", Const(rows)), IterVar("k", "reduce", Const(width))
    first, table = placeholder((rows,), dtype), placeholder(present.shape, dtype)
    mask, at = placeholder(present.shape, "bool"), (i.symbol, k.symbol)
    where = TRUE if present.all() else Load(mask, at)
    reduction = Reduction(combiner, (k,), where, (Load(first, at[:1]),))
    inner = Scope(scope.arithmetic, scope.variables, {first: starts, table: terms, mask: present})
    totals = scope.arithmetic.allocate((rows,), dtype)
    Reducing(ComputeOp("", [i], [Load(table, at)], reduction), inner).fill([totals], [range(rows)])
    return totals
