"""Pools over regions of interest. A region's size is data, and so is the length of its loops."""

from collections.abc import Sequence
from typing import Any

from refcomp import te
from refcomp.errors import ExprError
from refcomp.kernels.operators.interpolation import clamped, tap_index, tap_weight
from refcomp.kernels.operators.operands import check_choice, check_rank, check_shape
from refcomp.kernels.operators.precision import widened
from refcomp.kernels.operators.window import per_axis, spatial_shape
from refcomp.kernels.registry import operator
from refcomp.kernels.static import Size, shape_of
from refcomp.te import Expr, IterVar, Tensor


def _count_regions(x: Tensor, rois: Tensor, columns: int) -> Size:
    check_rank(x, "the input", 4)
    check_rank(rois, "the regions", 2)
    count = shape_of(rois)[0]
    check_shape(rois, "the regions", (count, columns))
    return count


class _Bins:
    """Along one axis, each region cut into `count` bins, with `samples` points in each bin."""

    def __init__(
        self, corners: Tensor, column: int, count: int, size: Size, ratio: int, half_pixel: bool
    ) -> None:
        def width(r: Expr) -> Any:
            length = corners[r, column + 2] - corners[r, column]
            return (length if half_pixel else te.max(length, 1)) / count

        def samples(r: Expr) -> Any:
            return ratio or te.max(te.ceil(self.width[r]).astype("int32"), 0)

        regions, shift = corners.shape[:1], 0.5 if half_pixel else 0
        self.size, self.ratio = size, ratio
        self.start = te.compute(regions, lambda r: corners[r, column] - shift, "region_start")
        self.width = te.compute(regions, width, "bin_width")
        self.samples = te.compute(regions, samples, "bin_samples")

    def read(self, r: Expr, number: Expr) -> tuple[list[IterVar], Expr, Expr, Expr]:
        """Axes over a bin's samples and their two taps; a tap's index, weight and presence."""
        sample = te.reduce_axis((0, self.ratio or self.samples[r]), "sample")
        tap, dtype = te.reduce_axis((0, 2), "tap"), self.width.dtype
        within = (sample.astype(dtype) + 0.5) * self.width[r] / self.samples[r]
        point = self.start[r] + number * self.width[r] + within
        nearby = clamped(point, 0, self.size - 1)
        index = te.min(tap_index(nearby, tap, "linear"), self.size - 1)
        present = (point >= -1) & (point <= self.size)
        return [sample, tap], index, tap_weight(nearby, tap, "linear"), present


_ROI_ALIGN = (
    "A sample up to one pixel outside the image reads the border, and one further out is zero.",
    "The mode max takes the largest weighted tap, not the largest sample, as ONNX's own case does.",
    "Without half_pixel a region is at least one pixel wide. A bin with no samples gives zero.",
)


@operator("RoiAlign", since=16, unspecified=_ROI_ALIGN)
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    shifts = ("half_pixel", "output_half_pixel")
    check_choice(coordinate_transformation_mode, shifts, "coordinate_transformation_mode")
    check_choice(mode, ("avg", "max"), "mode")
    regions = _count_regions(x, rois, 4)
    check_shape(batch_indices, "batch_indices", (regions,))
    bins = per_axis("the output's height and width", (output_height, output_width), 2, 1)
    if sampling_ratio < 0:
        raise ExprError(f"sampling_ratio is {sampling_ratio}, but must be 0 or more")
    source, corners = widened(x), widened(rois) * spatial_scale
    half_pixel = coordinate_transformation_mode == "half_pixel"
    rows, columns = (
        _Bins(corners, 1 - axis, bins[axis], size, sampling_ratio, half_pixel)
        for axis, size in enumerate(spatial_shape(x))
    )

    def combined(r: Expr, c: Expr, i: Expr, j: Expr) -> Any:
        taps: list[Any] = [rows.read(r, i), columns.read(r, j)]
        axes, place, weights, present = zip(*taps, strict=True)
        term = weights[0] * weights[1] * source(batch_indices[r], c, *place)
        combine = te.sum if mode == "avg" else te.max
        return combine(te.if_then_else(te.all(*present), term, 0), axis=[*axes[0], *axes[1]])

    total = te.compute((regions, x.shape[1], *bins), combined, "roi_samples")

    def element(r: Expr, *at: Expr) -> Expr:
        samples = rows.samples[r].astype(total.dtype) * columns.samples[r]
        value = total(r, *at) / samples if mode == "avg" else total(r, *at)
        return te.if_then_else(samples > 0, value, 0).astype(x.dtype)

    return te.compute(total.shape, element, "roi_align")


@operator("RoiAlign", since=10, unspecified=_ROI_ALIGN)
def roi_align_10(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    return roi_align(
        x,
        rois,
        batch_indices,
        coordinate_transformation_mode="output_half_pixel",
        mode=mode,
        output_height=output_height,
        output_width=output_width,
        sampling_ratio=sampling_ratio,
        spatial_scale=spatial_scale,
    )


def _bin_edges(corners: Tensor, column: int, count: int, size: Size) -> tuple[Tensor, Tensor]:
    """Along one axis, the first pixel of each bin of each region, and how many pixels it has."""

    def edge(r: Expr, number: Expr, round_up: int) -> Expr:
        start = corners[r, column].astype("int64")
        length = te.max(corners[r, column + 2] - start + 1, 1)
        return clamped(start + (number * length + round_up) // count, 0, size)

    shape = (corners.shape[0], count)
    first = te.compute(shape, lambda r, i: edge(r, i, 0), "bin_start")
    return first, te.compute(
        shape, lambda r, i: edge(r, i + 1, count - 1) - first[r, i], "bin_size"
    )


@operator(
    "MaxRoiPool",
    unspecified=(
        "As in Fast R-CNN, corners are inclusive and round half away from zero.",
        "A bin has every pixel that it touches. An empty bin gives zero; one with NaN gives NaN.",
    ),
)
def max_roi_pool(
    x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Tensor:
    regions, bins = _count_regions(x, rois, 5), per_axis("pooled_shape", pooled_shape, 2, 1)
    boxes = widened(rois)

    def corner(r: Expr, column: Expr) -> Expr:
        scaled = boxes[r, column + 1] * spatial_scale
        return (scaled + te.copysign(0.5, scaled)).astype("int32")

    corners = te.compute((regions, 4), corner, "corners")
    (top, height), (left, width) = (
        _bin_edges(corners, 1 - axis, bins[axis], size)
        for axis, size in enumerate(spatial_shape(x))
    )

    def largest(r: Expr, c: Expr, i: Expr, j: Expr) -> Any:
        down, across = te.reduce_axis((0, height[r, i]), "y"), te.reduce_axis((0, width[r, j]), "x")
        pixel = x[boxes[r, 0].astype("int64"), c, top[r, i] + down, left[r, j] + across]
        return te.max(pixel, axis=[down, across])

    pooled = te.compute((regions, x.shape[1], *bins), largest, "roi_max")
    return te.compute(
        pooled.shape,
        lambda r, c, i, j: te.if_then_else(height[r, i] * width[r, j] > 0, pooled[r, c, i, j], 0),
        "max_roi_pool",
    )
