"""Reading a tensor between its elements: the taps around a coordinate, and their weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from refcomp import te
from refcomp.kernels.static import Size, is_certain, is_empty, larger, shape_of
from refcomp.te import Expr, Tensor

# How far each filter reaches on either side, in elements.
RADIUS = {"nearest": 0.5, "linear": 1, "cubic": 2}
PADDING_MODES = ("zeros", "border", "reflection")

_FAR = 2.0**40  # beyond any tensor, and leaves room for arithmetic in int64


def cubic_near(distance: Any, a: float) -> Any:
    """Keys's cubic filter, at a distance of up to 1."""
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def cubic_far(distance: Any, a: float) -> Any:
    """Keys's cubic filter, at a distance between 1 and 2."""
    return a * (distance - 1) * (distance - 2) * (distance - 2)


def clamped(value: Expr, low: Any, high: Any) -> Expr:
    """The nearest value in `[low, high]`. NaN stays NaN."""
    return te.min(te.max(value, low), high)


def tap_index(coordinate: Expr, tap: Any, mode: str) -> Expr:
    """The element that a tap reads. It may be outside the tensor."""
    bounded = clamped(coordinate, -_FAR, _FAR)
    if mode == "nearest":
        return te.round(bounded).astype("int64")
    return te.floor(bounded).astype("int64") + (tap + 1 - RADIUS[mode])


def tap_weight(coordinate: Expr, tap: Any, mode: str) -> Expr:
    """The weight of a tap of the linear or the cubic filter."""
    fraction = coordinate - te.floor(coordinate)
    if mode == "linear":
        return te.if_then_else(tap == 0, 1 - fraction, fraction)
    distance = te.abs(fraction - (tap - 1).astype(coordinate.dtype))
    inner = (tap == 1) | (tap == 2)
    return te.if_then_else(inner, cubic_near(distance, -0.75), cubic_far(distance, -0.75))


@dataclass(frozen=True)
class Sampler:
    """A filter, and what it finds outside the tensor.

    A reflection is about the centres of the end elements with `align_corners`, and otherwise
    about their outer edges.
    """

    mode: str = "linear"
    padding: str = "zeros"
    align_corners: int = 0

    def _brought_inside(self, index: Expr, size: Size) -> Expr:
        if self.padding == "zeros":
            return index
        if self.padding == "border" or is_certain(size == 1):
            return clamped(index, 0, size - 1)
        period = 2 * size - 2 if self.align_corners else 2 * size
        mirror = period if self.align_corners else period - 1
        return te.min(index % period, mirror - index % period)

    def _tables(self, coordinates: Tensor, size: Size) -> tuple[Tensor, Tensor]:
        """The index and the weight of each tap, which every channel then shares."""
        shape = (*coordinates.shape, int(2 * RADIUS[self.mode]))

        def index(*at: Expr) -> Expr:
            return self._brought_inside(tap_index(coordinates(*at[:-1]), at[-1], self.mode), size)

        def weight(*at: Expr) -> Expr:
            return tap_weight(coordinates(*at[:-1]), at[-1], self.mode)

        return te.compute(shape, index, "tap_index"), te.compute(shape, weight, "tap_weight")

    def sample(self, x: Tensor, coordinates: Sequence[Tensor]) -> Tensor:
        """`x` of (batch, channels, *spatial) at some points, as (batch, channels, *points).

        There are `coordinates` for each spatial axis, of shape (batch, groups, *points). Each
        group is for an equal share of the channels.
        """
        _, channels, *sizes = shape_of(x)
        _, groups, *points = shape_of(coordinates[0])
        share, zero = larger(channels // groups, 1), te.const(0, x.dtype)
        tables = list(map(self._tables, coordinates, sizes))
        taps = [te.reduce_axis((0, index.shape[-1]), "tap") for index, _ in tables]

        def element(n: Expr, c: Expr, *at: Expr) -> Any:
            if is_empty(sizes):
                return zero
            point = (n, 0 if groups == 1 else c // share, *at)
            chosen = [0] * len(taps) if self.mode == "nearest" else taps
            place = [index(*point, tap) for (index, _), tap in zip(tables, chosen, strict=True)]
            bounds = [(p >= 0) & (p < size) for p, size in zip(place, sizes, strict=True)]
            if self.padding != "zeros":  # then only an empty axis has nothing to read
                bounds = [size > 0 for size in sizes]
            inside, term = te.all(*bounds), x(n, c, *place)
            if self.mode == "nearest":
                return te.if_then_else(inside, term, zero)
            for (_, weight), tap in zip(tables, taps, strict=True):
                term = term * weight(*point, tap)
            return te.sum(term, axis=taps, where=inside)

        return te.compute((x.shape[0], channels, *points), element, "sampled")
