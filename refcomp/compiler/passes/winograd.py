"""Winograd's form of a 3x3 convolution, which needs fewer multiplications.

A tile of m x m results depends on (m + 2) x (m + 2) inputs. Read the inputs and the filter as
polynomials: evaluate both at m + 2 points along each axis, multiply the values, and interpolate.
The multiplication is then a batch of matrix products over the channels:

    Y = At [ sum over channels of (G w Gt) * (Bt d B) ] A

It rounds more than the direct form, and a NaN or an infinity spreads to its whole tile.
`strict` turns it off.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp import te
from refcomp.compiler.passes.fusion import fuse_if_changed
from refcomp.compiler.passes.packing import derived, elements_of
from refcomp.compiler.rewrite import define, operations, rebuild, recurrent, view_of
from refcomp.ir.algebra import Facts, polynomial, simplify
from refcomp.ir.nodes import TRUE, ZERO, Call, Const, Load, Node, Select, conjunction
from refcomp.ir.traversal import substitute
from refcomp.kernels.scheduling.accesses import Accesses, likely
from refcomp.kernels.scheduling.rule_context import Machine
from refcomp.te import ComputeOp, Expr, IterVar, Operation, Tensor
from refcomp.te.expr import from_index

# For each m, the points besides infinity. Those near 1 in size lose the fewest digits.
_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
# Costs, in vector multiply-adds for each vector of elements.
_FROM_MEMORY = 12  # a weight, which no cache holds from one run to the next
_TRANSFORM = 22  # an element of a transformed tile, on its way in or out


@dataclass(frozen=True)
class _Convolution:
    """`data` is read at `place + tap` for each pair in `windows`."""

    op: ComputeOp
    data: Load
    filters: Tensor
    weights: NDArray[Any]  # (tap, tap, channel, filter)
    batch: list[IterVar]
    windows: list[tuple[IterVar, IterVar]]
    channel: IterVar

    def tiles(self, m: int) -> list[Node]:
        """How many tiles lie along each axis but the last."""
        ends = [(polynomial(place.extent) + m - 1).node() for place, _ in self.windows]
        along = [simplify(Call("floordiv", end, Const(m)), Facts()) for end in ends]
        return [*(axis.extent for axis in self.batch), *along]

    def cost(self, m: int) -> float:
        """With m = 1, of the direct form."""
        channels, filters = self.weights.shape[2:]
        tiles = math.prod(map(likely, self.tiles(m)))
        each = channels * filters * (max(tiles, _FROM_MEMORY) + _FROM_MEMORY / 4)
        return (m + 2) ** 2 * (each + (m > 1) * _TRANSFORM * tiles * (channels + filters))


def use_winograd(outputs: Sequence[Tensor], machine: Machine) -> list[Tensor]:
    steps, lanes = recurrent(operations(outputs)), machine.target.vector_bytes // 4

    def rule(old: Operation, op: Operation) -> Operation:
        found = _recognised(op) if isinstance(op, ComputeOp) and old not in steps else None
        if not found or min(found.weights.shape[2:]) < lanes:
            return op
        m = min((1, *_POINTS), key=found.cost)
        return op if m == 1 else _transformed(found, m)

    return fuse_if_changed(outputs, rebuild(outputs, rule))


def _recognised(op: ComputeOp) -> _Convolution | None:
    reduction = op.reduction
    if not reduction or reduction.combiner.kind != "sum" or len(op.reduce_axis) != 3:
        return None
    if len(op.axis) < 3:
        return None
    if reduction.where is not TRUE or reduction.init != reduction.combiner.identities:
        return None
    accesses = Accesses(op)
    match accesses.terms[0]:
        case Call("mul", (Load() as data, Load() as weight)) if op.output(0).dtype == "float32":
            pass
        case _:
            return None
    *places, column = op.axis
    windows = [
        (place, tap)
        for place in places
        for tap in op.reduce_axis
        if tap.extent is Const(3) and _slides(data, place, tap)
    ]
    channels = [r for r in op.reduce_axis if all(r is not tap for _, tap in windows)]
    if len(windows) != 2 or len(channels) != 1 or column.symbol in data.vars:
        return None
    weights = elements_of(weight, accesses, [*(tap for _, tap in windows), *channels, column])
    if weights is None or not np.isfinite(weight.source.op.value).all():
        return None
    batch = [axis for axis in places if all(axis is not place for place, _ in windows)]
    return _Convolution(op, data, weight.source, weights, batch, windows, channels[0])


def _slides(data: Load, place: IterVar, tap: IterVar) -> bool:
    """Whether the load depends on the two only through their sum."""
    together = {place.symbol: Call("add", place.symbol, tap.symbol), tap.symbol: ZERO}
    moved = [polynomial(substitute(index, together)).node() for index in data.indices]
    return place.symbol in data.vars and moved == list(data.indices)


def matrices(m: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """`At`, `G` and `Bt`. The last point is infinity, where a polynomial is its leading term."""
    points = np.array(_POINTS[m], np.float64)

    def evaluation(terms: int) -> NDArray[Any]:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    # Lagrange's basis, with its denominators moved to the filter so that the rest is exact.
    others = [np.delete(points, n) for n in range(len(points))]
    basis = [np.append(np.poly(roots)[::-1], 0) for roots in others] + [np.poly(points)[::-1]]
    scales = [np.prod(point - roots) for point, roots in zip(points, others, strict=True)] + [1]
    return evaluation(m).T, evaluation(3) / np.array(scales)[:, None], np.array(basis)


def _times(matrix: NDArray[Any], row: Node, element: Callable[[Node], Node]) -> Node:
    """Element `row` of `matrix` times a vector, with a formula of its own for each row."""

    def formula(coefficients: NDArray[Any]) -> Node:
        used = sorted(np.flatnonzero(coefficients), key=lambda n: coefficients[n] != 1)
        terms = [(element(Const(int(n))), Const(coefficients[n], "float32")) for n in used]
        return reduce(
            partial(Call, "add"), [x if c.value == 1 else Call("mul", x, c) for x, c in terms]
        )

    result = formula(matrix[-1])
    for number in reversed(range(len(matrix) - 1)):
        result = Select(Call("eq", row, Const(number)), formula(matrix[number]), result)
    return result


def _filter_values(weights: NDArray[Any], m: int) -> NDArray[Any]:
    """`G w Gt`, as `[a, b, filter, channel]`: weights in that order need no copy."""
    by_filter, transform = weights.swapaxes(2, 3), matrices(m)[1]
    values = np.kron(transform, transform).astype(np.float32) @ by_filter.reshape(9, -1)
    return values.reshape(m + 2, m + 2, *by_filter.shape[2:])


def _transformed(found: _Convolution, m: int) -> ComputeOp:
    op, tiles, side = found.op, found.tiles(m), m + 2
    channels, filters = found.weights.shape[2:]
    output_matrix, _, input_matrix = matrices(m)

    def data(tile: Sequence[Node], within: Sequence[Node], channel: Node) -> Node:
        values = {axis.symbol: index for axis, index in zip(found.batch, tile, strict=False)}
        values[found.channel.symbol], inside = channel, []
        for (place, tap), number, offset in zip(found.windows, tile[-2:], within, strict=True):
            at = (polynomial(number) * m + offset).node()
            values |= {place.symbol: at, tap.symbol: ZERO}
            if any(coefficient % m for coefficient in polynomial(place.extent).terms.values()):
                inside.append(Call("lt", at, (polynomial(place.extent) + 2).node()))
        element = substitute(found.data, values)
        return Select(conjunction(*inside), element, Const(0, "float32")) if inside else element

    def rows(*at: Node) -> Node:
        *tile, x, a, c = at
        return _times(input_matrix, a, lambda y: data(tile, (y, x), c))

    half = define("input_rows", [*tiles, side, side, channels], rows, op)

    def columns(a: Node, b: Node, *at: Node) -> Node:
        return _times(input_matrix, b, lambda x: Load(half, [*at[:-1], x, a, at[-1]]))

    values = define("input_values", [side, side, *tiles, channels], columns, op)

    weights = derived(found.filters, found.weights, _filter_values, m)
    c = te.reduce_axis((0, channels), "c")

    def product(a: Expr, b: Expr, *at: Expr) -> Expr:
        *tile, o = at
        return te.sum(values(a, b, *tile, c) * weights[a, b, o, c], axis=c)

    products = te.compute(
        (side, side, *map(from_index, tiles), filters), product, "products", attrs=op.attrs
    )

    def result_rows(*at: Node) -> Node:
        *tile, b, y, o = at
        return _times(output_matrix, y, lambda a: Load(products, [a, b, *tile, o]))

    partial_result = define("output_rows", [*tiles, side, m, filters], result_rows, op)

    def result(*at: Node) -> Node:
        *tile, y, x, o = at
        return _times(output_matrix, x, lambda b: Load(partial_result, [*tile, b, y, o]))

    tiled = define("output_tiles", [*tiles, m, m, filters], result, op)
    places = [place.symbol for place, _ in found.windows]
    parts = [Call(name, place, Const(m)) for name in ("floordiv", "floormod") for place in places]
    return view_of(tiled.op, op, [*(a.symbol for a in found.batch), *parts, op.axis[-1].symbol])
