"""Operators that read an image at coordinates which are data: grids and deformed kernels."""

import math
from functools import partial
from typing import Any

from refcomp import te
from refcomp.errors import ExprError
from refcomp.ir import dtypes
from refcomp.kernels.operators.convolution import biased, check_groups, convolve, kernel_of
from refcomp.kernels.operators.interpolation import PADDING_MODES, RADIUS, Sampler
from refcomp.kernels.operators.operands import check_choice, check_rank, check_shape, listed_sizes
from refcomp.kernels.operators.precision import narrowed, widened
from refcomp.kernels.operators.reshaping import reshaped, unravel
from refcomp.kernels.operators.window import Ints, counts, sliding, spatial_shape
from refcomp.kernels.registry import operator
from refcomp.kernels.static import Size, larger, require, shape_of, tabulated
from refcomp.te import Expr, Tensor

_GRID_SAMPLE = (
    "Padding applies to each tap of the filter; the coordinate itself is never clamped.",
    "A coordinate that is not finite gives NaN, zero or an element at the border.",
)


@operator("GridSample", since=20, unspecified=_GRID_SAMPLE)
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    check_choice(mode, RADIUS, "mode")
    check_choice(padding_mode, PADDING_MODES, "padding_mode")
    sizes = spatial_shape(x)
    check_rank(grid, "the grid", x.ndim)
    batch, points = shape_of(x)[0], shape_of(grid)[1:-1]
    check_shape(grid, "the grid", (batch, *points, len(sizes)))
    dtype = "float64" if "float64" in (x.dtype, grid.dtype) else "float32"

    def coordinate(axis: int, n: Expr, _: Expr, *at: Expr) -> Expr:
        # The grid lists the last axis first, and runs from -1 to 1.
        shifted = grid(n, *at, len(sizes) - 1 - axis).astype(dtype) + 1
        span = sizes[axis] - 1 if align_corners else sizes[axis]
        scaled = shifted * (span / 2 if isinstance(span, int) else span.astype(dtype) / 2)
        return scaled if align_corners else scaled - 0.5

    coordinates = [
        te.compute((batch, 1, *points), partial(coordinate, axis), "coordinate")
        for axis in range(len(sizes))
    ]
    source = x
    if mode != "nearest":
        source = narrowed(x, dtype if dtypes.is_float(x.dtype) else "float64")
    return narrowed(Sampler(mode, padding_mode, align_corners).sample(source, coordinates), x.dtype)


@operator("GridSample", since=16, unspecified=_GRID_SAMPLE)
def grid_sample_16(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
) -> Tensor:
    check_choice(mode, ("bilinear", "nearest", "bicubic"), "mode")
    mode = mode.removeprefix("bi")
    return grid_sample(x, grid, align_corners=align_corners, mode=mode, padding_mode=padding_mode)


@operator(
    "AffineGrid",
    since=20,
    unspecified=("With align_corners, the only point of an axis of size 1 lies at -1.",),
)
def affine_grid(theta: Tensor, size: Any, *, align_corners: int = 0) -> Tensor:
    shape = listed_sizes(size, "size")
    if len(shape) not in (4, 5):
        raise ExprError(f"size must be (N, C, H, W) or (N, C, D, H, W), but is {shape}")
    batch, _, *sizes = shape
    rank, matrix = len(sizes), widened(theta)
    check_shape(theta, "theta", (batch, rank, rank + 1))

    def centres(count: Size) -> Tensor:
        def centre(i: Expr) -> Expr:
            steps = larger(count - 1, 1) if align_corners else count
            return ((2 * i.astype("float64") + (0 if align_corners else 1)) / steps - 1).astype(
                matrix.dtype
            )

        return tabulated(te.compute((count,), centre, "centres"))

    lines = [centres(count) for count in sizes]

    def element(n: Expr, *at: Expr) -> Expr:
        value = matrix[n, at[-1], rank]
        for axis, line in enumerate(lines):
            value = value + matrix[n, at[-1], rank - 1 - axis] * line[at[axis]]
        return value.astype(theta.dtype)

    return te.compute((batch, *sizes, rank), element, "affine_grid")


@operator("DeformConv", since=19)
def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    offset_group: int = 1,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    """Each tap is sampled into a channel of its own, which leaves a pointwise convolution."""
    kernel = kernel_of(x, w, kernel_shape)
    check_groups(x, w, group)
    windows = sliding(spatial_shape(x), kernel, strides, dilations, pads)
    (batch, channels), (filters, depth) = shape_of(x)[:2], shape_of(w)[:2]
    rank, taps, outputs = len(kernel), math.prod(kernel), counts(windows)
    divides = offset_group >= 1 and channels % offset_group == 0
    require(divides, f"offset_group is {offset_group}, but must divide the {channels} channels")
    check_shape(offset, "the offsets", (batch, offset_group * taps * rank, *outputs))
    shifts = widened(offset)

    def coordinate(axis: int, n: Expr, g: Expr, tap: Expr, *at: Expr) -> Expr:
        window = windows[axis]
        regular: Expr = window.position(at[axis], unravel(tap, kernel)[axis]) - window.before
        return regular.astype(shifts.dtype) + shifts(n, (g * taps + tap) * rank + axis, *at)

    coordinates = [
        te.compute((batch, offset_group, taps, *outputs), partial(coordinate, axis), "coordinate")
        for axis in range(rank)
    ]
    columns = samples = Sampler().sample(widened(x), coordinates)
    if mask is not None:
        check_shape(mask, "the mask", (batch, offset_group * taps, *outputs))
        share = channels // offset_group
        columns = te.compute(
            samples.shape,
            lambda n, c, k, *at: samples(n, c, k, *at) * mask(n, c // share * taps + k, *at),
            "masked",
        )
    columns = reshaped(columns, (batch, channels * taps, *outputs))
    weights = reshaped(widened(w), (filters, depth * taps, *[1] * rank))
    y = convolve(columns, weights, sliding(outputs, [1] * rank), group)
    return narrowed(biased(y, bias), x.dtype)
