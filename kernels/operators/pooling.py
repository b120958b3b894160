"""Pools: the maximum, mean or norm of each window, or of each whole channel."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refcomp import te
from refcomp.errors import ExprError
from refcomp.ir import dtypes
from refcomp.kernels.operators.arithmetic import clamp
from refcomp.kernels.operators.precision import narrowed, widened
from refcomp.kernels.operators.window import (
    Ints,
    Window,
    counts,
    padded,
    positions,
    sliding,
    spatial_shape,
    tap_axes,
)
from refcomp.kernels.registry import operator
from refcomp.kernels.static import Size, is_certain, is_constant, shape_of, tabulated, value_of
from refcomp.te import Expr, Tensor
from refcomp.te.broadcasting import elementwise
from refcomp.te.functions import extreme

NAN_WINS = "A window that holds NaN gives NaN."
_LAST_WINDOW = (
    "With ceil_mode, no window starts past the data. That is against the text before opset 22, "
    "but it is what the models of those opsets mean."
)


def _pooled(x: Tensor, windows: Sequence[Window], reducer: Callable[..., Any], fill: Any) -> Tensor:
    source, taps = padded(x, windows, fill), tap_axes(windows)
    result: Tensor = te.compute(
        (*x.shape[:2], *counts(windows)),
        lambda n, c, *at: reducer(source(n, c, *positions(windows, at, taps)), axis=taps),
        "pool",
        tag="pool",
    )
    return result


def _whole(x: Tensor) -> list[Window]:
    """One window that covers each spatial axis."""
    return [Window(size, size, count=1) for size in spatial_shape(x)]


def _maximum(x: Tensor, windows: Sequence[Window]) -> Tensor:
    return _pooled(x, windows, te.max, extreme(x.dtype, upper=False))


def _flattened(at: Sequence[Any], sizes: Sequence[Size]) -> Any:
    flat = at[0].astype("int64")
    for index, size in zip(at[1:], sizes[1:], strict=True):
        flat = flat * size + index.astype("int64")
    return flat


def _argmax(x: Tensor, largest: Tensor, windows: Sequence[Window], column_major: int) -> Tensor:
    """Where in the flattened `x` each window first has its `largest`."""
    sizes, taps = spatial_shape(x), tap_axes(windows)
    source, volume = padded(x, windows), math.prod(sizes)

    def first(n: Expr, c: Expr, *at: Expr) -> Any:
        in_padded = positions(windows, at, taps)
        place = [p - w.before for p, w in zip(in_padded, windows, strict=True)]
        inside = [(p >= 0) & (p < size) for p, size in zip(place, sizes, strict=True)]
        value = source(n, c, *in_padded)
        wins = value == largest(n, c, *at)
        if dtypes.is_float(x.dtype):
            wins |= te.isnan(value)
        return te.min(_flattened(place, sizes), axis=taps, where=te.all(*inside, wins))

    in_channel = te.compute(largest.shape, first, "first_largest")

    def index(n: Expr, c: Expr, *at: Expr) -> Expr:
        found = flat = in_channel(n, c, *at)
        if column_major:
            place = [found // math.prod(sizes[a + 1 :]) % size for a, size in enumerate(sizes)]
            flat = _flattened(place[::-1], sizes[::-1])
        whole = _flattened((n, c, flat), (1, shape_of(x)[1], volume))
        return te.if_then_else(found < volume, whole, -1)

    result: Tensor = te.compute(largest.shape, index, "indices")
    return result


@operator(
    "MaxPool",
    unspecified=(
        NAN_WINS,
        "Of equal maxima, the index is that of the first in row-major order.",
        "A window that holds only padding gives the dtype's lowest value, at index -1.",
        _LAST_WINDOW,
    ),
)
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
    num_outputs: int = 1,
) -> Any:
    windows = sliding(spatial_shape(x), kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    largest = _maximum(x, windows)
    return largest if num_outputs == 1 else (largest, _argmax(x, largest, windows, storage_order))


def _taps_counted(window: Window, include_pad: int, placement: Expr) -> Size:
    """How many taps of a placement count. Those that `ceil_mode` puts past the pads never do."""
    end = window.before + window.size
    first, end = (0, end + window.after) if include_pad else (window.before, end)
    if is_certain(first <= 0) and is_certain(window.reach <= end):
        return window.kernel

    def taps_before(position: Size) -> Expr:
        distance = position - window.position(placement, 0)
        return clamp((distance + window.dilation - 1) // window.dilation, 0, window.kernel)

    return taps_before(end) - taps_before(first)


def _mean(x: Tensor, windows: Sequence[Window], include_pad: int = 0) -> Tensor:
    total = _pooled(widened(x), windows, te.sum, 0)

    def counted(*at: Expr) -> Expr:
        by_axis = map(_taps_counted, windows, [include_pad] * len(at), at)
        return te.cast(math.prod(by_axis), total.dtype)

    taps = tabulated(te.compute(counts(windows), counted, "taps"))
    if is_constant(taps) and len(np.unique(value_of(taps))) == 1:
        taps = value_of(taps).flat[0].item()
    return narrowed(elementwise(lambda a, b: a / b, total, taps, name="mean"), x.dtype)


@operator(
    "AveragePool",
    unspecified=("The mean of a window with no taps that count is NaN.", _LAST_WINDOW),
)
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    windows = sliding(spatial_shape(x), kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return _mean(x, windows, count_include_pad)


def _norm(x: Tensor, windows: Sequence[Window], p: float) -> Tensor:
    if p <= 0:
        raise ExprError(f"the norm's p must be positive, but is {p}")
    special: dict[float, Any] = {1: (te.abs, lambda v: v), 2: (lambda v: v * v, te.sqrt)}
    power, root = special.get(p, (lambda v: te.abs(v) ** p, lambda v: v ** (1 / p)))
    total = _pooled(elementwise(power, widened(x), name="power"), windows, te.sum, 0)
    return narrowed(total if p == 1 else elementwise(root, total, name="root"), x.dtype)


@operator("LpPool", since=2, unspecified=(_LAST_WINDOW,))
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    p: int = 2,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    windows = sliding(spatial_shape(x), kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return _norm(x, windows, p)


@operator("GlobalMaxPool", unspecified=(NAN_WINS, "An empty channel gives minus infinity."))
def global_max_pool(x: Tensor) -> Tensor:
    return _maximum(x, _whole(x))


@operator("GlobalAveragePool", unspecified=("The mean of an empty channel is NaN.",))
def global_average_pool(x: Tensor) -> Tensor:
    return _mean(x, _whole(x))


@operator("GlobalLpPool", since=2)
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return _norm(x, _whole(x), p)
