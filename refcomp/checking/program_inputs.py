"""Sizes and random inputs for a check: awkward enough to find faults, and legal for the program."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from refcomp.ir import dtypes
from refcomp.ir.nodes import Load, Node
from refcomp.ir.traversal import loads, walk
from refcomp.oracle.arithmetic import Arithmetic
from refcomp.oracle.expressions import Scope
from refcomp.oracle.feeds import bind
from refcomp.oracle.scalars import Array, convert
from refcomp.te import ComputeOp, ExternOp, IterVar, Operation, Tensor
from refcomp.te.expr import ScalarVar, Variable
from refcomp.te.scatters import ScatterOp
from refcomp.te.tensor import dependency_order

Feeds = dict[Any, Any]
Shape = tuple[int, ...]
Style = Callable[["np.random.Generator", Shape], Array]

# The later styles are for programs that the earlier ones would drive to NaN or to overflow.
SMALL_INTEGERS: tuple[Style, ...] = (
    lambda random, shape: random.integers(-4, 5, shape),
    lambda random, shape: random.integers(1, 4, shape),
    lambda random, shape: (
        random.choice([-1, 1], shape) * (random.random(shape) * max(shape, default=1) < 2)
    ),
)
REAL_NUMBERS: tuple[Style, ...] = (
    lambda random, shape: random.standard_normal(shape),
    lambda random, shape: random.uniform(0.1, 1, shape),
    lambda random, shape: random.standard_normal(shape) / math.sqrt(max((1, *shape))),
    lambda random, shape: random.uniform(0.1, 1, shape) / max((1, *shape)),
)

# No split divides a prime, and sizes that differ show a mix-up between them.
_PRIMES = (263, 131, 83, 71, 67, 43, 37, 29, 23, 19, 17, 13, 11, 7, 5, 3, 2)
MOST_POINTS = 2**19  # of a stage, where the sizes are free
_SMALL_SCALARS = (3, 1, 0)


class InputSampler:
    """Chooses whatever the caller has not `given`, for the program behind `args`."""

    def __init__(
        self, args: Sequence[Any], given: Feeds, seed: int, most_points: int = MOST_POINTS
    ) -> None:
        self._most_points = most_points
        self.args, self.given, self._random = args, given, np.random.default_rng(seed)
        self._tensors = [arg for arg in args if isinstance(arg, Tensor)]
        self._ops = dependency_order(tensor.op for tensor in self._tensors)
        extents = [extent for op in self._ops for t in op.outputs for extent in t.extents]
        sizes = [node.handle for node in walk(*extents) if isinstance(node, ScalarVar)]
        scalars = [arg for arg in args if isinstance(arg, Variable) and arg not in sizes]
        self.variables = [*sizes, *scalars]
        self._sizes = sizes
        self._counts = [var for var in scalars if var.symbol.dtype == dtypes.INDEX]

    def size_choices(self) -> Iterator[Feeds]:
        """Values for the sizes and the integer scalars, best first. A program may refuse some."""
        scope = bind(self.given, Arithmetic())
        known = {v: scope.number(v.symbol) for v in self._sizes if v.symbol in scope.variables}
        free = [size for size in self._sizes if size not in known]
        counts = [var for var in self._counts if var not in self.given]
        choices = [known | dict(zip(free, row, strict=True)) for row in _size_rows(len(free))]
        choices = [
            choice | dict.fromkeys(counts, count)
            for count in (_SMALL_SCALARS if counts else [0])
            for choice in choices
        ]
        yield from sorted(choices, key=self._drawbacks)

    def _scope(self, sizes: Feeds) -> Scope:
        return bind(
            {var: self.given[var] for var in self._counts if var in self.given} | sizes,
            Arithmetic(),
        )

    def _drawbacks(self, sizes: Feeds) -> tuple[bool, int]:
        """An empty tensor checks nothing, and a large iteration space takes long."""
        scope, points = self._scope(sizes), 0
        for op in self._ops:
            summed = [axis.extent for axis in getattr(op, "reduce_axis", ())]
            fixed = [e for e in summed if not e.reads and e.vars <= scope.variables.keys()]
            points = max(points, math.prod(map(scope.number, (*op.output(0).extents, *fixed))))
        return any(0 in scope.shape(t) for t in self._tensors), max(points, self._most_points)

    def shapes(self, sizes: Feeds) -> dict[Tensor, Shape]:
        """The shape of each tensor argument."""
        scope = self._scope(sizes)
        return {tensor: scope.shape(tensor) for tensor in self._tensors}

    def draws(
        self,
        inputs: Sequence[Any],
        sizes: Feeds,
        style: Style,
        shapes: Mapping[Tensor, Shape] | None = None,
    ) -> Iterator[Feeds]:
        """Values for `inputs`. In each draw after the first, those behind subscripts are tamer."""
        shapes = shapes or self.shapes(sizes)
        limits = _subscript_limits(self._ops, self._scope(sizes))
        feeds = {x: self._draw(x.dtype, shapes.get(x, ()), style) for x in inputs}
        indexing = [x for x in inputs if x in limits]
        if not indexing:
            yield feeds
            return
        for attempt, (start, share) in enumerate(((-1, 1), (0, 1), (1, 1), (0, 4), (1, 4), (0, 0))):
            for x in indexing:
                if attempt or not dtypes.is_float(x.dtype):
                    stop = max(limits[x] // share, start + 1, 1) if share else 1
                    values = self._random.integers(-stop if start < 0 else start, stop, shapes[x])
                    feeds[x] = convert(np.asarray(values), x.dtype)
            yield dict(feeds)

    def _draw(self, dtype: str, shape: Shape, style: Style) -> Array:
        values = np.asarray(style(self._random, shape))
        if dtype == "bool":
            values = np.asarray(self._random.random(shape) < 0.5)
        elif dtypes.is_integer(dtype) and style is REAL_NUMBERS[0]:
            values = np.asarray(self._random.integers(0, 2**64, shape, np.uint64))  # these wrap
        elif dtypes.is_unsigned(dtype):
            values = np.asarray(np.abs(values))
        with np.errstate(all="ignore"):
            return convert(values, dtype)


def _size_rows(count: int) -> list[tuple[int, ...]]:
    """Falling and rising runs of primes, then equal sizes for programs that assume as much."""
    runs = [(_PRIMES[start:] + (2,) * count)[:count] for start in range(len(_PRIMES))]
    rows = [row for run in runs for row in (run, run[::-1])]
    return list(dict.fromkeys([*rows, *((size,) * count for size in (37, 7, 64, 12, 1))]))


def _subscript_limits(ops: Sequence[Operation], scope: Scope) -> Mapping[Any, int]:
    """Each tensor that a subscript or a range depends on, and the least extent that it indexes."""
    limits: dict[Any, int] = {}

    def limit(tensors: Sequence[Any], extent: int) -> None:
        for tensor in tensors:
            limits[tensor] = min(limits.get(tensor, extent), extent)

    def read_by(*nodes: Node) -> list[Any]:
        return [load.source for load in loads(*nodes)]

    def limit_subscripts(nodes: Sequence[Node], axes: Sequence[IterVar]) -> None:
        for load in loads(*nodes):
            for index, extent in zip(load.indices, load.source.extents, strict=True):
                used = [axis for axis in axes if axis.symbol in index.vars]
                ranges = [node for axis in used for node in (axis.start, axis.extent)]
                limit(read_by(index, *ranges), scope.number(extent))

    for op in reversed(ops):
        if isinstance(op, ComputeOp):
            limit_subscripts(op.expressions, op.reduce_axis)
        elif isinstance(op, ScatterOp):
            place = Load(op.output(0), op.updates.indices)
            limit_subscripts((place, *op.updates.expressions), op.updates.axes)
        elif isinstance(op, ExternOp):
            extents = [n for t in (*op.input_tensors, *op.outputs) for n in scope.shape(t)]
            integers = [t for t in op.input_tensors if dtypes.is_integer(t.dtype)]
            limit(integers, max(extents, default=1))
        for tensor in limits.keys() & op.outputs:
            limit(op.input_tensors, limits[tensor])
    return limits
