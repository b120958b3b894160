"""Nodes that read an image between its pixels: Resize, the grids and regions of interest."""

from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.strategies import DrawFn

from refcomp.conformance.cases.registry import NodeCase, generates
from refcomp.conformance.cases.values import FLAG, arrays, one_in, optional_attributes, shapes
from refcomp.ir import dtypes

# Each is exact in float32, so that it is beyond doubt which coordinates are ties.
_SCALES = (2.0, 1.0, 0.5, 3.0, 1.5, 0.75, 0.25, 1.25)
_TRANSFORMATIONS = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
_ROUNDINGS = st.sampled_from(("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"))


def _image(draw: DrawFn, dtype: str, rank: int = 2) -> Any:
    shape = (*draw(shapes(2, 2, 1, 3)), *draw(shapes(rank, rank, 2, 9, max_elements=100)))
    return draw(arrays(dtype, shape, -8, 8))


def _filter_attributes(draw: DrawFn, opset: int, dtype: str) -> dict[str, Any]:
    blends = dtypes.is_float(dtype)  # the standard does not say how a blend of integers rounds
    mode = draw(st.sampled_from(("nearest", "linear", "cubic"))) if blends else "nearest"
    crops = ["tf_crop_and_resize"] * blends
    kinds = (*_TRANSFORMATIONS, *crops, *["half_pixel_symmetric"] * (opset >= 19))
    options: dict[str, Any] = {"coordinate_transformation_mode": st.sampled_from(kinds)}
    if mode == "nearest":
        options["nearest_mode"] = _ROUNDINGS
    elif opset >= 18:
        options["antialias"] = FLAG
    if mode == "cubic":
        options |= {"cubic_coeff_a": st.sampled_from((-0.75, -0.5)), "exclude_outside": FLAG}
    return {"mode": mode, **draw(optional_attributes(**options))}


@generates("Upsample")
def _upsample(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    x = _image(draw, dtype)
    scales = [1.0, 1.0, *(float(draw(st.integers(1, 3))) for _ in range(2))]
    if opset < 9:
        return NodeCase([x], {"scales": scales})
    return NodeCase([x, np.array(scales, "float32")], constant=(1,))


@generates("Resize")
def _resize(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    if opset < 11:  # only whole factors had one meaning then
        return _upsample(draw, opset, dtype)
    x, attributes = _image(draw, dtype), _filter_attributes(draw, opset, dtype)
    factors = [draw(st.sampled_from([s for s in _SCALES if s * n >= 1])) for n in x.shape[2:]]
    scales, axes = np.array([1, 1, *factors], "float32"), [0, 1, 2, 3]
    targets = (scales * x.shape).astype("int64")
    if opset >= 18 and draw(one_in(3)):
        axes = attributes["axes"] = draw(st.sampled_from(([2, 3], [3, 2], [-1], [-2, 3])))
    absent = np.zeros(0, "float32") if opset < 13 else None
    roi = absent
    if attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        starts, ends = st.sampled_from((0, 0.25, -0.25)), st.sampled_from((1, 0.75, 1.25))
        box = np.array([[0, 0, draw(starts), draw(starts)], [1, 1, draw(ends), draw(ends)]])
        roi = box[:, axes].ravel().astype("float32")
        attributes |= draw(optional_attributes(extrapolation_value=st.just(7.0)))
    elif draw(st.booleans()):
        return NodeCase([x, roi, scales[axes]], attributes, constant=(1, 2))
    elif "axes" in attributes:
        policies = st.sampled_from(("stretch", "not_larger", "not_smaller"))
        attributes |= draw(optional_attributes(keep_aspect_ratio_policy=policies))
    return NodeCase([x, roi, absent, targets[axes]], attributes, constant=(1, 2, 3))


@generates("GridSample", varies="T1")
def _grid_sample(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    rank = 3 if opset >= 20 and draw(one_in(4)) else 2
    x, prefix = _image(draw, dtype, rank), "bi" * (opset < 20)
    modes = ("nearest", f"{prefix}linear", f"{prefix}cubic")[: 5 - rank]
    paddings = st.sampled_from(("zeros", "border", "reflection"))
    attributes = draw(optional_attributes(padding_mode=paddings, align_corners=FLAG))
    attributes["mode"] = draw(st.sampled_from(modes)) if dtypes.is_float(dtype) else "nearest"
    shape = (len(x), *draw(shapes(rank, rank, 1, 5)), rank)
    # Odd sixty-fourths are exact in every float, and seldom halfway between two pixels.
    grid = (2 * draw(arrays("int8", shape, -48, 47)).astype("float32") + 1) / 64
    return NodeCase([x, grid.astype(dtype if dtypes.is_float(dtype) else "float32")], attributes)


@generates("AffineGrid")
def _affine_grid(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    batch, image = draw(st.integers(1, 3)), draw(shapes(2, 3, 2, 9))
    theta = draw(arrays(dtype, (batch, len(image), len(image) + 1), -2, 2))
    attributes = draw(optional_attributes(align_corners=FLAG))
    return NodeCase([theta, np.array((batch, 1, *image), "int64")], attributes, constant=(1,))


@generates("RoiAlign")
def _roi_align(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    x, count = _image(draw, dtype), draw(st.integers(1, 4))
    corners = draw(arrays("int32", (count, 2), 1, 4)) / 2
    boxes = np.hstack([corners, corners + draw(arrays("int32", (count, 2), 1, 9)) / 2])
    bins, scale = st.sampled_from((1, 2, 4)), st.sampled_from((1.0, 0.5))
    options: dict[str, st.SearchStrategy[object]]
    options = {"sampling_ratio": st.integers(0, 2), "spatial_scale": scale}
    if opset >= 16:
        shifts = st.sampled_from(("half_pixel", "output_half_pixel"))
        options["coordinate_transformation_mode"] = shifts
    attributes = draw(optional_attributes(output_height=bins, output_width=bins, **options))
    images = draw(arrays("int64", (count,), 0, len(x) - 1))
    return NodeCase([x, boxes.astype(dtype), images], attributes)
