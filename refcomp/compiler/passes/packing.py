"""Lays out each constant operand in the order in which its kernel will read it.

For a tile 64 columns wide,   W[o, c, y, x]   becomes   P[o // 64, y, x, c, o % 64]
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from refcomp import oracle, te
from refcomp.compiler.passes.constant_folding import let_go
from refcomp.compiler.rewrite import define, operations, readers_of, rebuild, split_axis
from refcomp.ir import dtypes
from refcomp.ir.algebra import polynomial, simplify
from refcomp.ir.nodes import TRUE, ZERO, Call, Const, Load, Node, Select
from refcomp.ir.traversal import loads, replace_loads, substitute, walk
from refcomp.kernels.scheduling.accesses import Accesses, offset_of, siblings, volume
from refcomp.kernels.scheduling.contractions import term_order
from refcomp.kernels.scheduling.groups import best_tiles
from refcomp.kernels.scheduling.rule_context import Machine, ceildiv
from refcomp.kernels.scheduling.tiles import Tile, operands
from refcomp.runtime.aligned_arrays import aligned_empty
from refcomp.te import ComputeOp, IterVar, Operation, Tensor
from refcomp.te.tensor import ConstantOp

_MOST_GROWTH = 4
_STREAMS = 4
_STREAMED = 1 << 18  # bytes; smaller weights are read before a second stream is up to speed
# Layers that share weights share the copy too, and so do a model's several plans.
_packed: WeakValueDictionary[Hashable, Tensor] = WeakValueDictionary()
_arrays: WeakValueDictionary[Hashable, NDArray[Any]] = WeakValueDictionary()  # which outlast those


def elements_of(load: Load, accesses: Accesses, axes: Sequence[IterVar]) -> NDArray[Any] | None:
    """What a load of a constant gives as `axes` run, as a view; None if its steps are uneven."""
    if not isinstance(load.source.op, ConstantOp) or not all(accesses.sizes.values()):
        return None
    offset, value = polynomial(offset_of(load, accesses.facts)), load.source.op.value
    steps = [offset.terms.get((axis.symbol,), 0) for axis in axes]
    is_linear = offset.terms.keys() <= {(), *((axis.symbol,) for axis in axes)}
    low, high = accesses.facts.interval(offset)
    if not is_linear or low < 0 or high >= value.size or accesses.is_ragged:
        return None
    if not _are_fixed(axes):
        return None
    raw = value.reshape(-1).view(f"u{value.itemsize}")[offset.constant :]
    shape, strides = [accesses.sizes[axis] for axis in axes], [s * value.itemsize for s in steps]
    return as_strided(raw, shape, strides, writeable=False).view(value.dtype)


def _are_fixed(axes: Sequence[IterVar]) -> bool:
    return all(axis.start is ZERO and isinstance(axis.extent, Const) for axis in axes)


def derived(
    source: Tensor, elements: NDArray[Any], make: Callable[..., NDArray[Any]], *options: int
) -> Tensor:
    """The constant `make(elements, *options)`, where `elements` is a view of `source`."""
    key = source, elements.ctypes.data, elements.shape, elements.strides, make, options
    if (found := _packed.get(key)) is None:
        if (array := _arrays.get(key)) is None:
            array = _arrays[key] = make(elements, *options)
        found = _packed[key] = te.constant(array, source.name)
    return found


def pack_constants(outputs: Sequence[Tensor], machine: Machine, strict: bool) -> list[Tensor]:
    readers, still_read = readers_of(operations(outputs)), set(outputs)

    def rule(old: Operation, op: Operation) -> Operation:
        still_read.update((new := with_packed(op)).input_tensors)
        for tensor in set(op.input_tensors) - still_read:
            if readers[tensor.op][-1:] == [old]:
                let_go(tensor.op)
        return new

    def with_packed(op: Operation) -> Operation:
        if not isinstance(op, ComputeOp) or not any(_is_matrix(t) for t in op.input_tensors):
            return op
        accesses = Accesses(op)
        changes: dict[Node, Node] = {}
        if tiles := best_tiles(accesses, machine, may_lay_out=True):
            tile = tiles[0]
            batch = [axis for axis in op.axis if axis is not tile.column]
            terms = term_order(accesses, tile, may_reorder=not strict)
            axes = [*batch, tile.column, *terms]
            if _wants_streams(accesses, tile, terms[-1]):
                op, (outer, inner) = split_axis(op, terms[-1], _STREAMS)
                axes, accesses = [inner, *axes[:-1], outer], Accesses(op)
            wanted = operands(accesses)
            for group in siblings(accesses.loads):
                if group[0] in wanted and tile.column.symbol in group[0].vars:
                    even = [_gathered(load, accesses) for load in group]
                    packed = _repacked(even, accesses, axes, tile.width)
                    changes.update(zip(group, packed, strict=True))
        elif accesses.spatial:
            last = accesses.spatial[-1]
            axes = [*(axis for axis in op.axis if axis is not last), last, *op.reduce_axis]
            for load in accesses.loads:
                if load is not accesses.largest() and (accesses.stride(load, last) or 0) > 1:
                    (changes[load],) = _repacked([load], accesses, axes, accesses.sizes[last])

        def repack(node: Node) -> Node:
            return replace_loads(node, lambda x: changes.get(simplify(x, accesses.facts), x))

        return op.rewritten(repack) if changes else op

    return rebuild(outputs, rule)


def _wants_streams(accesses: Accesses, tile: Tile, term: IterVar) -> bool:
    """Whether to deal the terms out among several stretches of memory.

    With one row, all the time goes to reading weights, and memory delivers a few streams at once
    faster than one.
    """
    vectors = [x for x in accesses.loads if tile.column.symbol in x.vars]
    size = accesses.elements(tile.vector) * dtypes.itemsize(tile.vector.dtype)
    is_thin = accesses.is_open(*tile.rows) or volume(a.extent for a in tile.rows) <= 2
    is_even = _are_fixed([term]) and accesses.sizes[term] % _STREAMS == 0
    is_one = len(vectors) == len(accesses.reduce) == 1 and isinstance(
        vectors[0].source.op, ConstantOp
    )
    return is_one and is_thin and is_even and size >= _STREAMED


def _repacked(
    group: Sequence[Load], accesses: Accesses, axes: Sequence[IterVar], width: int
) -> Sequence[Node]:
    """`axes` are the batch, the column and the terms; the column is cut into panels.

    The loads of `group` are siblings, and each gets a stretch of its own: memory delivers a few
    streams at once faster than one.
    """
    axes = [axis for axis in axes if axis.symbol in group[0].vars]
    views = [elements_of(load, accesses, axes) for load in group]
    if (elements := views[0]) is None or any(view is None for view in views):
        return group
    if len(group) > 1:
        steps = set(np.diff([view.ctypes.data for view in views if view is not None]).tolist())
        if len(steps) > 1 or len({load.source for load in group}) > 1:
            return [_repacked([load], accesses, axes, width)[0] for load in group]
        raw = elements.view(f"u{elements.itemsize}")
        shape, strides = (len(group), *raw.shape), (steps.pop(), *raw.strides)
        elements = as_strided(raw, shape, strides, writeable=False).view(elements.dtype)
    position = max(n for n, axis in enumerate(axes) if axis.kind == "spatial")
    packed = derived(group[0].source, elements, in_panels, position + (len(group) > 1), width)
    indices: list[Node] = [axis.symbol for axis in axes]
    column = indices[position]
    indices[position], lane = (Call(op, column, Const(width)) for op in ("floordiv", "floormod"))
    if len(group) == 1:
        return [Load(packed, [*indices, lane])]
    return [Load(packed, [Const(n), *indices, lane]) for n in range(len(group))]


def _gathered(load: Load, accesses: Accesses) -> Load:
    """An operand that is a constant read in uneven steps, as one that is read in even steps."""
    op = accesses.op
    axes = [axis for axis in (*op.axis, *op.reduce_axis) if axis.symbol in load.vars]
    is_fixed = isinstance(load.source.op, ConstantOp) and loads(load) == [load]
    is_always_read = load in walk(accesses.terms[0], enter=lambda n: not isinstance(n, Select))
    if not (is_fixed and is_always_read) or accesses.terms[1] is not TRUE:
        return load
    if (
        elements_of(load, accesses, axes) is not None
        or not _are_fixed(axes)
        or load.vars - {a.symbol for a in axes}
    ):
        return load
    if accesses.elements(load) > _MOST_GROWTH * load.source.op.value.size:
        return load
    symbols = [axis.symbol for axis in axes]

    def element(*at: Node) -> Node:
        return substitute(load, dict(zip(symbols, at, strict=True)))

    gathered = define(load.source.name, [axis.extent for axis in axes], element, op)
    return Load(te.constant(oracle.evaluate(gathered), gathered.name), symbols)


def _is_matrix(tensor: Tensor) -> bool:
    return isinstance(tensor.op, ConstantOp) and sum(n > 1 for n in tensor.op.value.shape) > 1


def in_panels(elements: NDArray[Any], position: int, width: int) -> NDArray[Any]:
    """A panel at a time, so that a transposing copy stays in the cache."""
    shape = list(elements.shape)
    shape[position] = ceildiv(shape[position], width)
    result = aligned_empty((*shape, width), elements.dtype)
    columns, panels = np.moveaxis(elements, position, -1), np.moveaxis(result, position, 0)
    for number, panel in enumerate(panels):
        part = columns[..., number * width : (number + 1) * width]
        panel[..., : part.shape[-1]], panel[..., part.shape[-1] :] = part, 0
    return result
