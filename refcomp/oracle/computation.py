"""One `te.compute`, evaluated tile by tile so that no temporary outgrows a budget."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce

import numpy as np

from refcomp.ir.dot_products import spelt_out
from refcomp.ir.dtypes import INDEX, is_float
from refcomp.ir.nodes import TRUE, Call, Node
from refcomp.oracle.arithmetic import Value
from refcomp.oracle.expressions import Environment, EvaluationOrder, Scope
from refcomp.oracle.grid import Progression, boxes, tile_shape
from refcomp.oracle.tree_reduction import PartialReduction, fold, merge
from refcomp.te.computation import ComputeOp
from refcomp.te.expr import AxisVar, IterVar

# The most elements in one temporary. Matrix products want large tiles, the rest a warm cache.
TILE = 2**17
MATRIX_TILE = 2**22
_MOST_FACTORS = 64

Box = Sequence[range]


def _is_ragged(axis: IterVar) -> bool:
    bounds = (axis.start, axis.extent)
    return any(n.reads or any(isinstance(var, AxisVar) for var in n.vars) for n in bounds)


class Computation:
    """The evaluation of an operation without a reduction."""

    def __init__(self, op: ComputeOp, scope: Scope) -> None:
        self.op, self.scope, self.arithmetic = op, scope, scope.arithmetic
        self.where = op.attrs.get("node") or f"{op.name} ({op.origin})"
        self.rank = len(op.axis)
        self.nodes = [*map(spelt_out, op.values)] if op.reduction else op.values

    @cached_property
    def _values(self) -> EvaluationOrder:
        return EvaluationOrder(*self.nodes)

    def fill(self, memories: Sequence[Value], region: Box) -> None:
        """Compute the elements of each output that lie in `region`."""
        tile = tile_shape([len(r) for r in region], [set(range(self.rank))], TILE)
        for box in boxes(region, tile):
            self._store(memories, box, self._frame(box).run(self._values))

    def _frame(self, box: Box) -> Environment:
        frame = Environment(self.scope, self.where, [len(r) for r in box])
        for dimension, axis in enumerate(self.op.axis):
            frame.bound[axis.symbol] = Progression(box[dimension].start, {dimension: 1})
        return frame

    def _store(self, memories: Sequence[Value], box: Box, values: Sequence[Value]) -> None:
        region = tuple(slice(r.start, r.stop) for r in box)
        for memory, value in zip(memories, values, strict=True):
            self.arithmetic.store(memory, region, value)


class Reducing(Computation):
    """The evaluation of a reduction. Its axes follow the spatial ones, and count from 0.

    A ragged axis, whose range depends on earlier axes or on data, runs as far as it does anywhere,
    and is masked.
    """

    def __init__(self, op: ComputeOp, scope: Scope) -> None:
        super().__init__(op, scope)
        assert op.reduction is not None
        self.reduction = op.reduction
        self._types = [value.dtype for value in op.values]
        self._summed = tuple(range(self.rank, self.rank + len(op.reduce_axis)))
        self._ragged = {
            axis.symbol: EvaluationOrder(axis.start, axis.extent)
            for axis in op.reduce_axis
            if _is_ragged(axis)
        }
        self._init, self._condition = (
            EvaluationOrder(*op.reduction.init),
            EvaluationOrder(op.reduction.where),
        )
        self._identities = EvaluationOrder(*op.reduction.combiner.identities)
        self._operations = _operations(op)
        self._factors = None
        unmasked = op.reduction.where is TRUE and not self._ragged
        if unmasked and self._operations == ["add"] and (factors := _factors(self.nodes[0])):
            self._factors = EvaluationOrder(*factors)

    def fill(self, memories: Sequence[Value], region: Box) -> None:
        if not all(region):
            return
        space = self.space(region)
        if not (self._factors and self._fill(memories, space, self._factors)):
            self._fill(memories, space, None)

    def space(self, region: Box) -> Box:
        """`region`, and then the range of each reduce axis."""
        space = list(region)
        for axis in self.op.reduce_axis:
            space.append(range(self._longest(axis, space)))
        return space

    def _dimensions(self, *nodes: Node) -> set[int]:
        axes = (*self.op.axis, *self.op.reduce_axis)
        return {d for d, axis in enumerate(axes) if any(axis.symbol in n.vars for n in nodes)}

    def _longest(self, axis: IterVar, outer: Box) -> int:
        if axis.symbol not in self._ragged:
            return max(self.scope.number(axis.extent), 0)
        bounds = [node for program in self._ragged.values() for node in program.roots]
        used = self._dimensions(*bounds, *self._ragged) & set(range(len(outer)))
        longest = 0
        for box in boxes(outer, tile_shape([len(r) for r in outer], [used], TILE)):
            frame, active = self._enter(box)
            extent = self.arithmetic.nominal(frame.run(self._ragged[axis.symbol], active)[1])
            counted = True if active is None else self.arithmetic.nominal(active)
            longest = max(longest, int(np.max(extent * counted)))
        return longest

    def _both(self, mask: Value, other: Value) -> Value:
        return other if mask is None else self.arithmetic.call("and", "bool", mask, other)

    def _enter(self, box: Box) -> tuple[Environment, Value]:
        """A frame with the axes of `box` bound, and the mask of its points that are in range."""
        frame, active = self._frame(box), None
        for dimension, axis in zip(range(self.rank, len(box)), self.op.reduce_axis, strict=False):
            count = Progression(box[dimension].start, {dimension: 1})
            if axis.symbol in self._ragged:
                start, extent = frame.run(self._ragged[axis.symbol], active)
                counts = frame.value(count)
                active = self._both(active, self.arithmetic.call("lt", INDEX, counts, extent))
                frame.bound[axis.symbol] = self.arithmetic.call("add", INDEX, start, counts)
                if axis.start.reads or axis.extent.reads:
                    frame.from_data.add(axis.symbol)
            else:
                frame.bound[axis.symbol] = count.plus(
                    Progression(self.scope.number(axis.start), {})
                )
        return frame, active

    def _fill(self, memories: Sequence[Value], space: Box, factors: EvaluationOrder | None) -> bool:
        """False if the arithmetic turned down the `factors` of a sum of products."""
        extents, rank = [max(len(r), 1) for r in space], self.rank
        if factors:
            footprints = [*(self._dimensions(factor) for factor in factors.roots), set(range(rank))]
            tile = tile_shape(extents, footprints, MATRIX_TILE)
        else:
            tile = tile_shape(extents, [set(range(len(space)))], TILE)
        for outer in boxes(space[:rank], tile[:rank]):
            first = self._frame([*outer, *[range(1)] * len(self._summed)])
            inner = [(*outer, *box) for box in boxes(space[rank:], tile[rank:])]
            if self._operations:
                results = self._separately(first, inner, factors)
            else:
                results = self._jointly(first, inner)
            if results is None:
                return False
            rounded = [
                self.arithmetic.move(
                    self.arithmetic.cast(value, dtype, tensor.dtype), self._spatial
                )
                for value, dtype, tensor in zip(results, self._types, self.op.outputs, strict=True)
            ]
            self._store(memories, outer, rounded)
        return True

    def _spatial(self, array: Value) -> Value:
        return array.reshape(array.shape[: self.rank])

    def _spread(self, value: Value, shape: tuple[int, ...]) -> Value:
        return self.arithmetic.move(value, partial(np.broadcast_to, shape=shape))

    def terms(self, box: Box) -> tuple[Environment, list[Value], Value]:
        """The frame of `box`, the terms in it, and the mask of those that count."""
        frame, active = self._enter(box)
        if self.reduction.where is not TRUE:
            active = self._both(active, frame.run(self._condition, active)[0])
        return frame, frame.run(self._values, active), active

    def _separately(
        self, first: Environment, inner: Sequence[Box], factors: EvaluationOrder | None
    ) -> list[Value] | None:
        """Reduce values that are each a plain sum, product, minimum or maximum."""
        arithmetic, kinds = self.arithmetic, list(zip(self._operations, self._types, strict=True))
        starts = first.run(self._init)
        totals = [arithmetic.subtotal(*kind, starts[n], ()) for n, kind in enumerate(kinds)]
        for box in inner:
            if factors:
                frame = self._enter(box)[0]
                values = frame.run(factors)
                sums = [
                    arithmetic.products(self._types[0], a, b, frame.shape, self.rank)
                    for a, b in zip(values[::2], values[1::2], strict=True)
                ]
                if any(found is None for found in sums):
                    return None
                parts = [reduce(partial(arithmetic.join, *kinds[0]), sums)]
            else:
                frame, terms, active = self.terms(box)
                if active is not None:
                    pairs = zip(self._types, terms, frame.run(self._identities), strict=True)
                    terms = [arithmetic.select(dtype, active, *pair) for dtype, *pair in pairs]
                parts = [
                    arithmetic.subtotal(*kind, self._spread(terms[n], frame.shape), self._summed)
                    for n, kind in enumerate(kinds)
                ]
            totals = [arithmetic.join(*kind, totals[n], parts[n]) for n, kind in enumerate(kinds)]
        return [arithmetic.total(*kind, totals[n]) for n, kind in enumerate(kinds)]

    def _jointly(self, first: Environment, inner: Sequence[Box]) -> list[Value]:
        """Reduce with a combiner of the user's own."""
        total = PartialReduction(first.run(self._init), None, 1)
        for box in inner:
            frame, terms, active = self.terms(box)
            flat = (*frame.shape[: self.rank], math.prod(frame.shape[self.rank :]))

            def lined_up(array: Value, frame: Environment = frame, flat: Value = flat) -> Value:
                return np.broadcast_to(array, frame.shape).reshape(flat)

            part = PartialReduction(terms, active, 1).moved(self.arithmetic, lined_up)
            part = fold(self._combine, self.arithmetic, self._types, part, flat[-1])
            part = part.moved(self.arithmetic, lambda array: array.reshape(first.shape))
            total = merge(self._combine, self.arithmetic, self._types, total, part)
        return total.values

    @cached_property
    def _combiner(self) -> EvaluationOrder:
        return EvaluationOrder(*self.reduction.combiner.results)

    def _combine(self, left: list[Value], right: list[Value], terms: int) -> list[Value]:
        combiner = self.reduction.combiner
        scope = replace(self.scope, arithmetic=self.arithmetic.folding(terms))
        frame = Environment(scope, self.where, ())
        frame.bound.update(zip((*combiner.left, *combiner.right), (*left, *right), strict=True))
        return frame.run(self._combiner)


def _factors(term: Node) -> list[Node]:
    """The two of a product; or, since integers add exactly, those of each of a few in a sum."""
    factors: list[Node] = []
    pending = [term]
    while pending and len(factors) + len(pending) < _MOST_FACTORS:
        match pending.pop():
            case Call("mul", pair):
                factors += pair
            case Call("add", pair) if not is_float(term.dtype):
                pending += pair
            case _:
                return []
    return [] if pending else factors


def _operations(op: ComputeOp) -> list[str]:
    """The operation that reduces each value, if each is reduced on its own by a single one."""
    assert op.reduction is not None
    combiner = op.reduction.combiner
    operations: list[str] = []
    for left, right, result in zip(combiner.left, combiner.right, combiner.results, strict=True):
        match result:
            case Call("add" | "mul" | "min" | "max" as name, args) if set(args) == {left, right}:
                operations.append(name)
            case _:
                return []
    return operations


def computation(op: ComputeOp, scope: Scope) -> Computation:
    """What evaluates `op`."""
    return Reducing(op, scope) if op.reduction else Computation(op, scope)
