"""Each ONNX node as layers of Core ML's neural network, or the reason why it cannot be one.

A converter reads every attribute that is not at its default, through its keywords, or raises.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from refcomp.errors import UnsupportedError
from refcomp.graph.offloading.patterns import Match, Operand
from refcomp.graph.operator_lookup import attributes_for
from refcomp.kernels.operators.window import Window, sliding

_RANKS = range(1, 6)
_LARGEST = float(np.finfo(np.float32).max)


class CoreMLLayer(NamedTuple):
    """A call of `NeuralNetworkBuilder.add_<kind>`. An input of None is the layer before."""

    kind: str
    inputs: Sequence[Operand | None]
    options: dict[str, Any]


Layers = list[CoreMLLayer]


def convert(match: Match) -> Layers:
    """The layers of one node, of which the last gives its result."""
    converter, (result, *others) = CONVERTERS[match.node.op_type], match.outputs
    _require(not others, "only its first output can be computed")
    keywords = inspect.signature(converter).parameters.keys()
    attributes = attributes_for(match.node, keywords)
    unread = sorted(attributes.keys() - keywords)
    _require(not unread, f"the attribute {', '.join(unread)} has no counterpart")
    _check_tensor(result)
    layers = converter(match, **attributes)
    read = [operand for layer in layers for operand in layer.inputs if operand]
    for operand in read:
        _check_tensor(operand)
    for operand in filter(None, match.inputs):
        _require(operand in read or operand.constant is not None, _not_constant(operand))
    return layers


def _require(holds: object, reason: str) -> None:
    if not holds:
        raise UnsupportedError(reason)


def _not_constant(operand: Operand) -> str:
    return f"{operand.name!r} must be a constant"


def _check_tensor(x: Operand) -> None:
    _require(x.dtype == "float32", f"{x.name!r} is {x.dtype}, not float32")
    rank = len(x.shape) or int(x.constant is not None)
    _require(rank in _RANKS and all(x.shape), f"{x.name!r} is empty, or not of rank 1 to 5")


def _constant(match: Match, position: int, default: Any = None) -> Any:
    operand = match.inputs[position] if position < len(match.inputs) else None
    if operand is None:
        return default
    _require(operand.constant is not None, _not_constant(operand))
    return operand.constant


def _one(kind: str, match: Match, **options: Any) -> Layers:
    return [CoreMLLayer(kind, match.inputs[:1], options)]


def _binary(kind: str, match: Match, /) -> Layers:
    return [CoreMLLayer(f"{kind}_broadcastable", match.inputs, {})]


def _activation(function: str, match: Match, /) -> Layers:
    return _one("activation", match, non_linearity=function)


def _leaky_relu(match: Match, /, alpha: float = 0.01) -> Layers:
    return _one("activation", match, non_linearity="LEAKYRELU", params=[alpha])


def _clip(match: Match, /, min: float = -_LARGEST, max: float = _LARGEST) -> Layers:
    low, high = (np.ravel(_constant(match, n, end))[0] for n, end in ((1, min), (2, max)))
    _require(low <= high, "its min is above its max")
    return _one("clip", match, min_value=float(low), max_value=float(high))


def _matmul(match: Match, /) -> Layers:
    _require(all(len(x.shape) > 1 for x in match.inputs), "an operand is a vector")
    return [CoreMLLayer("batched_mat_mul", match.inputs, {})]


def _gemm(
    match: Match, /, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Layers:
    weights = alpha * (_constant(match, 1) if transB else _constant(match, 1).T)
    bias = np.atleast_2d(beta * _constant(match, 2, np.float32(0)))
    _require(not transA, "transA is set")
    _require(len(bias) == 1, "its bias differs from row to row")
    outputs, inputs = weights.shape
    sizes = {"input_channels": inputs, "output_channels": outputs}
    bias = np.broadcast_to(bias[0], outputs)
    return _one("inner_product", match, W=weights, b=bias, has_bias=True, **sizes)


def _softmax(match: Match, /, axis: int | None = None) -> Layers:
    (x,) = match.inputs
    if match.node.opset >= 13:
        return _one("softmax_nd", match, axis=-1 if axis is None else axis)
    rows = math.prod(x.shape[: 1 if axis is None else axis])  # it was over all the axes from there
    return [
        *_one("reshape_static", match, output_shape=(rows, math.prod(x.shape) // rows)),
        CoreMLLayer("softmax_nd", [None], {"axis": 1}),
        CoreMLLayer("reshape_static", [None], {"output_shape": x.shape}),
    ]


def _unsqueeze(match: Match, /, axes: Any = None) -> Layers:
    rank = len(match.outputs[0].shape)
    return _one("expand_dims", match, axes=sorted(int(a) % rank for a in _constant(match, 1, axes)))


def _flatten(match: Match, /, axis: int = 1) -> Layers:
    is_inner = 0 < axis < len(match.inputs[0].shape)
    return _one("flatten_to_2d", match, axis=axis) if is_inner else _reshape(match)


def _reshape(match: Match, /, allowzero: int = 0, axes: Any = None) -> Layers:
    """Whatever the attributes say shows in the shape of the result."""
    return _one("reshape_static", match, output_shape=match.outputs[0].shape)


def _transpose(match: Match, /, perm: Sequence[int] = ()) -> Layers:
    return _one("transpose", match, axes=list(perm or range(len(match.inputs[0].shape))[::-1]))


def _concat(match: Match, /, axis: int) -> Layers:
    _require(len(match.inputs) > 1, "it has one input")
    return [CoreMLLayer("concat_nd", match.inputs, {"axis": axis})]


def _mean(
    match: Match, /, axes: Any = (), keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Layers:
    listed = [int(axis) for axis in _constant(match, 1, axes)]
    if not listed and noop_with_empty_axes:
        return _reshape(match)
    listed = listed or list(range(len(match.inputs[0].shape)))
    return _one("reduce_mean", match, axes=listed, keepdims=bool(keepdims))


def _image_size(match: Match) -> tuple[int, ...]:
    _require(len(shape := match.inputs[0].shape) == 4, "only images of two dimensions are taken")
    return shape[2:]


def _batch_norm(
    match: Match, /, epsilon: float = 1e-5, momentum: float = 0, spatial: int = 1
) -> Layers:
    _image_size(match)
    _require(spatial, "spatial is 0")
    values: dict[str, NDArray[Any]] = {
        name: _constant(match, n) for n, name in enumerate(("gamma", "beta", "mean", "variance"), 1)
    }
    return _one("batchnorm", match, channels=len(values["mean"]), epsilon=epsilon, **values)


def _geometry(rows: Window, columns: Window) -> dict[str, int]:
    """Padding is always explicit, and as wide as the last window needs, whatever the mode was."""
    bottom, right = (max(w.reach - w.before - w.size, 0) for w in (rows, columns))
    return {
        **{"height": rows.kernel, "width": columns.kernel},
        **{"stride_height": rows.stride, "stride_width": columns.stride},
        **{"padding_top": rows.before, "padding_bottom": bottom},
        **{"padding_left": columns.before, "padding_right": right},
    }


def _conv(
    match: Match,
    /,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Layers:
    size, weights, bias = _image_size(match), _constant(match, 1), _constant(match, 2)
    windows = sliding(size, weights.shape[2:], strides, dilations, pads, auto_pad)
    options = {"output_channels": weights.shape[0], "kernel_channels": weights.shape[1]}
    options |= {"W": weights.transpose(2, 3, 1, 0), "b": bias, "has_bias": bias is not None}
    options |= {"groups": group, "dilation_factors": [w.dilation for w in windows]}
    return _one("convolution", match, border_mode="valid", **_geometry(*windows), **options)


def _pool(
    kind: str,
    match: Match,
    /,
    kernel_shape: Any = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Any = None,
    pads: Any = None,
    storage_order: int = 0,
    strides: Any = None,
) -> Layers:
    size = _image_size(match)
    windows = sliding(size, kernel_shape or size, strides, dilations, pads, auto_pad, ceil_mode)
    _require(all(w.span == w.kernel for w in windows), "Core ML's pools have no dilation")
    overhang = [w.reach - w.before - w.size for w in windows]
    is_empty = any(max(w.before, end) >= w.kernel for w, end in zip(windows, overhang, strict=True))
    _require(not is_empty, "a window holds only padding")
    counts_pads = count_include_pad and any(w.before or w.after for w in windows)
    passes_pads = any(end > w.after for w, end in zip(windows, overhang, strict=True))
    _require(not (counts_pads and passes_pads), "it counts its pads, but not what ceil_mode adds")
    options = {"exclude_pad_area": not counts_pads, "is_global": kernel_shape is None}
    return _one(
        "pooling", match, layer_type=kind, padding_type="VALID", **_geometry(*windows), **options
    )


CONVERTERS: dict[str, Callable[..., Layers]] = {
    "Add": partial(_binary, "add"),
    "Sub": partial(_binary, "subtract"),
    "Mul": partial(_binary, "multiply"),
    "Div": partial(_binary, "divide"),
    **{name: partial(_activation, name.upper()) for name in ("Relu", "Sigmoid", "Tanh")},
    "LeakyRelu": _leaky_relu,
    "Clip": _clip,
    "MatMul": _matmul,
    "Gemm": _gemm,
    "Softmax": _softmax,
    "Unsqueeze": _unsqueeze,
    "Flatten": _flatten,
    **dict.fromkeys(("Reshape", "Squeeze", "Identity"), _reshape),
    "Transpose": _transpose,
    "Concat": _concat,
    "ReduceMean": _mean,
    "BatchNormalization": _batch_norm,
    "Conv": _conv,
    **dict.fromkeys(("MaxPool", "GlobalMaxPool"), partial(_pool, "MAX")),
    **dict.fromkeys(("AveragePool", "GlobalAveragePool"), partial(_pool, "AVERAGE")),
}
