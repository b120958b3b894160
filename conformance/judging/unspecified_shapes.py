"""The results of which the standard leaves even the shape open, or gives two shapes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from refcomp.conformance.judging.uses import Use
from refcomp.kernels.operators.window import sliding


def _no_axes(use: Use) -> Any:
    axes = use.inputs[1] if use.given(1) else use.node.attributes.get("axes")
    return axes is not None and not np.size(axes) and 1 in use.x.shape


def _rounded_size(use: Use) -> Any:
    attributes, position = use.node.attributes, 1 if use.node.opset < 11 else 2
    scales = use.inputs[position] if use.given(position) else attributes.get("scales", ())
    if not np.size(scales):
        return False
    axes = attributes.get("axes", range(use.x.ndim))
    exact = np.take(use.x.shape, axes) * np.asarray(scales, np.float64)
    if attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize" and use.given(1):
        start, end = use.inputs[1].reshape(2, -1) if use.inputs[1].size else (0, 1)
        exact = exact * (end - start)
    return (np.floor(exact) != np.take(use.y.shape, axes)).any()


def _dropped_window(use: Use) -> Any:
    attributes = use.node.attributes
    if use.node.opset >= 22 or not attributes.get("ceil_mode"):
        return False
    strides, dilations, pads = map(attributes.get, ("strides", "dilations", "pads"))
    sizes, padding = use.x.shape[2:], attributes.get("auto_pad", "NOTSET")
    windows = sliding(sizes, attributes["kernel_shape"], strides, dilations, pads, padding, 1)
    return padding == "NOTSET" and any(w.reach < w.before + w.size + w.after for w in windows)


def _negative_padding(use: Use) -> Any:
    attributes = use.node.attributes
    padding = attributes.get("auto_pad", "NOTSET")
    if not padding.startswith("SAME") and "output_shape" not in attributes:
        return False
    unpadded = use.rerun(*use.inputs, auto_pad="NOTSET", pads=None, output_shape=None)[0]
    return np.greater(use.y.shape, unpadded.shape).any()


def _undecided_boxes(use: Use) -> Any:
    scores = np.sort(use.inputs[1])
    at_threshold = use.given(4) and (scores == use.inputs[4].item()).any()
    return at_threshold or np.isnan(scores).any() or (scores[..., 1:] == scores[..., :-1]).any()


def _unordered(use: Use) -> Any:
    return np.isnan(use.x).any() or len(set(np.signbit(use.x[use.x == 0]))) > 1


_RULES: list[tuple[str, str, Callable[[Use], Any]]] = [
    ("Squeeze", "an empty list of axes", _no_axes),
    ("Resize Upsample", "the size that these scales give", _rounded_size),
    ("MaxPool AveragePool LpPool", "a window that starts past the data", _dropped_window),
    ("ConvTranspose", "an output larger than the taps reach", _negative_padding),
    ("NonMaxSuppression", "a score that is NaN, tied, or at the threshold", _undecided_boxes),
    ("Unique", "whether NaNs, or zeros of both signs, are one value", _unordered),
]
_BY_OPERATOR = {name: (reason, rule) for names, reason, rule in _RULES for name in names.split()}


def shape_silence(use: Use) -> str | None:
    """The matter that leaves the shapes of this node's results open, if there is one."""
    reason, rule = _BY_OPERATOR.get(use.node.op_type, (None, lambda use: False))
    return reason if rule(use) else None
