"""Nodes that normalise: by batch, instance, group, layer, norm or neighbouring channels."""

from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.strategies import DrawFn
from numpy.typing import NDArray

from refcomp.conformance.cases.registry import NodeCase, generates
from refcomp.conformance.cases.values import (
    Shape,
    arrays,
    axes,
    axis,
    broadcastable_to,
    optional_attributes,
    shapes,
)

_EPSILON = st.sampled_from((0.5, 2.0**-7, 2.0**-12))


def _data(draw: DrawFn, dtype: str, shape: Shape) -> NDArray[Any]:
    """Values whose variance may be small enough for the default epsilon to matter."""
    spread = draw(st.sampled_from((4, 4, 0.125 if dtype == "float16" else 2.0**-7)))
    return draw(arrays(dtype, shape, -spread, spread))


def _parameters(draw: DrawFn, dtype: str, shape: Shape, count: int) -> list[NDArray[Any]]:
    return [draw(arrays(dtype, shape, -3, 3)) for _ in range(count)]


@generates("BatchNormalization")
def batch(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    shape = draw(shapes(min_rank=2, max_rank=5, min_size=1))
    variance = draw(arrays(dtype, shape[1:2], 0, 4))
    inputs = [_data(draw, dtype, shape), *_parameters(draw, dtype, shape[1:2], 3), variance]
    momentum = st.sampled_from((0.5, 0.875))
    attributes = draw(optional_attributes(epsilon=_EPSILON, momentum=momentum))
    if opset >= 14 and draw(st.integers(0, 3)) == 3:
        return NodeCase(inputs, {**attributes, "training_mode": 1}, num_outputs=3)
    return NodeCase(inputs, attributes)


@generates("InstanceNormalization")
def instance(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    shape = draw(shapes(min_rank=3, max_rank=5, min_size=1))
    inputs = [_data(draw, dtype, shape), *_parameters(draw, dtype, shape[1:2], 2)]
    return NodeCase(inputs, draw(optional_attributes(epsilon=_EPSILON)))


@generates("GroupNormalization")
def group(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    groups = draw(st.integers(1, 4))
    count, size, *spatial = draw(shapes(min_rank=2, min_size=1, max_elements=1024))
    x = _data(draw, dtype, (count, groups * size, *spatial))
    parameters = _parameters(draw, dtype, (groups * size if opset >= 21 else groups,), 2)
    attributes = draw(optional_attributes(epsilon=_EPSILON))
    return NodeCase([x, *parameters], {"num_groups": groups, **attributes})


def _over_trailing_axes(draw: DrawFn, dtype: str, count: int, num_outputs: int) -> NodeCase:
    shape = draw(shapes(min_rank=1, min_size=1))
    attributes = draw(optional_attributes(axis=axis(len(shape)), epsilon=_EPSILON))
    normalized = draw(broadcastable_to(shape[attributes.get("axis", -1) :], min_rank=1))
    inputs = [_data(draw, dtype, shape), *_parameters(draw, dtype, normalized, count)]
    return NodeCase(inputs, attributes, num_outputs)


@generates("LayerNormalization")
def layer(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    return _over_trailing_axes(draw, dtype, draw(st.integers(1, 2)), draw(st.integers(1, 3)))


@generates("RMSNormalization")
def root_mean_square(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    return _over_trailing_axes(draw, dtype, 1, 1)


@generates("MeanVarianceNormalization")
def mean_variance(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    shape = draw(shapes(min_rank=1, min_size=2))
    default_fits = len(shape) == 4 and draw(st.booleans())
    attributes: dict[str, Any] = {} if default_fits else {"axes": draw(axes(len(shape), False))}
    if opset >= 29:
        attributes |= draw(optional_attributes(epsilon=_EPSILON))
    else:
        dtype = "float32"  # for any other, ONNX's checker rejects the operator's function body
    # A ramp keeps each variance clear of zero, where the result is 0 / 0 in all but name.
    ramp = np.indices(shape).sum(axis=0) % 2 * 4 - 2
    return NodeCase([(draw(arrays(dtype, shape, -1, 1)) + ramp).astype(dtype)], attributes)


@generates("LpNormalization")
def by_norm(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    shape = draw(shapes(min_rank=1))
    attributes = draw(optional_attributes(axis=axis(len(shape)), p=st.integers(1, 2)))
    return NodeCase([draw(arrays(dtype, shape, -4, 4))], attributes)


@generates("LRN")
def local_response(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    shape = draw(shapes(min_rank=4, min_size=1) | shapes(min_rank=3, max_rank=5, min_size=1))
    factor = st.sampled_from((0.5, 1.0, 2.0))
    attributes = draw(optional_attributes(alpha=factor, beta=factor, bias=factor))
    size = draw(st.sampled_from((3, 5, 1, 2, 4)))
    return NodeCase([draw(arrays(dtype, shape, -8, 8))], {"size": size, **attributes})
