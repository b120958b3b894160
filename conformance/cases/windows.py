"""Nodes that slide a window: convolutions and pools."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from hypothesis import strategies as st
from hypothesis.strategies import DrawFn

from refcomp.conformance.cases.quantization import BYTE, scales
from refcomp.conformance.cases.registry import NodeCase, generates
from refcomp.conformance.cases.values import (
    FLAG,
    Shape,
    arrays,
    is_real,
    one_in,
    optional_attributes,
    real_sizes,
    shapes,
    sizes,
    with_outlier,
)

_RANKS = st.sampled_from((1, 2, 2, 2, 3))
_AUTO_PADS = st.sampled_from(("VALID", "SAME_UPPER", "SAME_LOWER"))
_LONGEST_SIDE = {1: 65, 2: 9, 3: 3}
_MOST_WEIGHTS = 80_000


@dataclass(frozen=True)
class Geometry:
    """An image, a window that fits in it, and the attributes that say how the window moves."""

    image: Shape
    kernel: Shape
    attributes: dict[str, Any]

    def positions(self) -> Shape:
        """How many places the window takes along each axis, with explicit padding."""
        rank = len(self.image)
        strides, dilations = (self.attributes.get(k, [1] * rank) for k in ("strides", "dilations"))
        pads = self.attributes.get("pads", [0] * 2 * rank)
        return tuple(
            (size + sum(pads[n::rank]) - (self.kernel[n] - 1) * dilations[n] - 1) // strides[n] + 1
            for n, size in enumerate(self.image)
        )


def _each(rank: int, least: int, greatest: int) -> st.SearchStrategy[list[int]]:
    return st.lists(st.integers(least, greatest), min_size=rank, max_size=rank)


def geometry(draw: DrawFn, operator: str, opset: int, rank: int | None = None) -> Geometry:
    """Any geometry that the operator has attributes for. Every window covers some of the image."""
    known, rank = onnx.defs.get_schema(operator, opset).attributes, rank or draw(_RANKS)
    kernel = draw(_each(rank, 1, 5 - rank) | st.just([3] * rank))
    options = {"strides": _each(rank, 1, 3), "dilations": _each(rank, 1, 2)}
    attributes = draw(optional_attributes(**{k: v for k, v in options.items() if k in known}))
    dilations = attributes.get("dilations", [1] * rank)
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    image = tuple(span - 1 + draw(sizes(1, _LONGEST_SIDE[rank])) for span in spans)
    if rank < 3 and is_real(draw) and draw(one_in(4)):
        image = (*image[:-1], draw(real_sizes(270)))
    if "auto_pad" in known and draw(one_in(4)):
        attributes["auto_pad"] = draw(_AUTO_PADS)
        if attributes["auto_pad"] != "VALID" and "strides" in attributes:
            # With a longer stride the standard's formula can ask for a negative padding.
            attributes["strides"] = list(map(min, attributes["strides"], spans))
        return Geometry(image, tuple(kernel), attributes)
    if not draw(one_in(3)):
        attributes["pads"] = [draw(st.integers(0, size - 1)) for size in kernel * 2]
    if "ceil_mode" in known:
        attributes |= draw(optional_attributes(ceil_mode=FLAG))
    return Geometry(image, tuple(kernel), attributes)


def _convolution(draw: DrawFn, operator: str, opset: int) -> tuple[Shape, Shape, dict[str, Any]]:
    """The shapes of the input and the weights, and the attributes."""
    window, group = geometry(draw, operator, opset), draw(st.sampled_from((1, 1, 1, 2, 3, 8)))
    most = 17 if group == 1 and len(window.image) < 3 else 2
    channels, filters = draw(sizes(1, most)), draw(sizes(1, most))
    if math.prod(window.image) <= 150 and is_real(draw):
        room = _MOST_WEIGHTS // math.prod(window.kernel)
        if group == 8:  # depthwise
            group, channels, filters = draw(real_sizes(270)), 1, 1
        elif group == 1:
            channels = draw(real_sizes(min(room // 16, 1100)))
            filters = draw(real_sizes(min(room // channels, 270)))
            channels, filters = draw(st.permutations((channels, filters)))
    attributes = window.attributes | draw(optional_attributes(kernel_shape=st.just(window.kernel)))
    if group > 1:
        attributes["group"] = group
    x = (draw(st.integers(1, 2)), group * channels, *window.image)
    return x, (group * filters, channels, *window.kernel), attributes


def _weighted(draw: DrawFn, dtype: str, x: Shape, weights: Shape, filters: int) -> list[Any]:
    listed = [x, weights, (filters,)][: 2 + draw(FLAG)]
    return [draw(arrays(dtype, shape, -3, 3)) for shape in listed]


@generates("Conv")
def _conv(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    x, weights, attributes = _convolution(draw, "Conv", opset)
    return NodeCase(_weighted(draw, dtype, x, weights, weights[0]), attributes)


@generates("ConvTranspose")
def _conv_transpose(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    (batch, channels, *image), weights, attributes = _convolution(draw, "ConvTranspose", opset)
    group, strides = attributes.get("group", 1), attributes.get("strides", [1] * len(image))
    image = [min(size, 6) for size in image]
    if "pads" in attributes:  # the output must not be cropped away
        attributes["pads"] = [
            min(p, n // 2) for p, n in zip(attributes["pads"], image * 2, strict=True)
        ]
    if opset < 11:  # the text had two rules for an odd padding
        attributes.pop("auto_pad", None)
    if "auto_pad" not in attributes and draw(st.booleans()):
        attributes["output_padding"] = [draw(st.integers(0, stride - 1)) for stride in strides]
    own = (channels, weights[0] // group, *weights[2:])
    return NodeCase(_weighted(draw, dtype, (batch, channels, *image), own, weights[0]), attributes)


@generates("ConvInteger")
def _conv_integer(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    (x, weights, attributes), other = _convolution(draw, "ConvInteger", opset), draw(BYTE)
    zero_points = [draw(arrays(code, ()) | st.none()) for code in (dtype, other)]
    return NodeCase(
        [draw(arrays(dtype, x)), draw(arrays(other, weights)), *zero_points], attributes
    )


@generates("QLinearConv")
def _qlinear_conv(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    x, weights, attributes = _convolution(draw, "QLinearConv", opset)
    other, per_filter = draw(st.just(dtype) | BYTE), weights[: draw(FLAG)]
    step = np.array(draw(st.sampled_from((2.0, 64.0, 300.0, 1024.0))), np.float32)
    inputs = [draw(arrays(dtype, x)), scales(draw, "float32", ()), draw(arrays(dtype, ()))]
    inputs += [draw(arrays(other, weights)), scales(draw, "float32", per_filter)]
    inputs += [np.full(per_filter, draw(arrays(other, ()))), step, draw(arrays(dtype, ()))]
    return NodeCase([*inputs, draw(st.none() | arrays("int32", weights[:1]))], attributes)


@generates("DeformConv")
def _deform_conv(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    window = geometry(draw, "DeformConv", opset, rank=2)
    batch, group, offset_group, filters = (draw(st.integers(1, 2)) for _ in range(4))
    channels, taps = group * offset_group, offset_group * math.prod(window.kernel)
    x, weights = (batch, channels, *window.image), (group * filters, offset_group, *window.kernel)
    data, kernel, *bias = _weighted(draw, dtype, x, weights, weights[0])
    offsets = draw(arrays("int32", (batch, 2 * taps, *window.positions()), -6, 6)) / 4
    mask = draw(st.none() | arrays(dtype, (batch, taps, *window.positions()), 0, 1))
    attributes = {**window.attributes, "group": group, "offset_group": offset_group}
    return NodeCase([data, kernel, offsets.astype(dtype), *(bias or [None]), mask], attributes)


@generates("Col2Im")
def _columns_to_image(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    window = geometry(draw, "Col2Im", opset, rank=draw(st.sampled_from((2, 2, 3))))
    batch, channels = draw(st.integers(1, 2)), draw(st.integers(1, 3))
    shape = (batch, channels * math.prod(window.kernel), math.prod(window.positions()))
    columns = draw(arrays("int32", shape, 0, 1 if dtype in ("bool", "int8", "uint8") else 4))
    lists = [np.array(extents, "int64") for extents in (window.image, window.kernel)]
    return NodeCase([columns.astype(dtype), *lists], window.attributes, constant=(1, 2))


def _pool(draw: DrawFn, operator: str, opset: int, dtype: str, **options: Any) -> NodeCase:
    window = geometry(draw, operator, opset)
    shape = (draw(st.integers(1, 2)), draw(sizes(1, 17 if len(window.image) < 3 else 3)))
    if math.prod(window.image) <= 150 and is_real(draw):
        shape = (1, draw(real_sizes(270)))
    x = with_outlier(draw, draw(arrays(dtype, (*shape, *window.image), -100, 100)))
    attributes = window.attributes | draw(optional_attributes(**options))
    return NodeCase([x], {"kernel_shape": window.kernel, **attributes})


@generates("MaxPool")
def _max_pool(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    if opset < 8 or not draw(one_in(3)):
        return _pool(draw, "MaxPool", opset, dtype)
    case = _pool(draw, "MaxPool", opset, dtype, storage_order=FLAG)
    return NodeCase(case.inputs, case.attributes, num_outputs=2)


@generates("AveragePool")
def _average_pool(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    return _pool(draw, "AveragePool", opset, dtype, count_include_pad=FLAG)


@generates("LpPool")
def _lp_pool(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    case = _pool(draw, "LpPool", opset, dtype, p=st.integers(1, 3))
    return NodeCase([(np.asarray(case.inputs[0]) / 32).astype(dtype)], case.attributes)


def _image(draw: DrawFn, dtype: str) -> Any:
    return with_outlier(draw, draw(arrays(dtype, draw(shapes(3, 5, min_size=1)), -2, 2)))


@generates("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    return NodeCase([_image(draw, dtype)])


@generates("GlobalLpPool")
def _global_lp_pool(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    return NodeCase([_image(draw, dtype)], draw(optional_attributes(p=st.integers(1, 3))))


@generates("MaxUnpool")
def _max_unpool(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    x = draw(arrays(dtype, draw(shapes(3, 4, min_size=1, max_size=4))))
    kernel = draw(_each(x.ndim - 2, 1, 3))
    shuffled = np.random.default_rng(draw(st.integers(0, 99))).permutation(
        x.size * math.prod(kernel)
    )
    indices = shuffled[: x.size].reshape(x.shape)
    return NodeCase([x, indices], {"kernel_shape": kernel, "strides": kernel})
