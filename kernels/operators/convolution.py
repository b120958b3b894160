"""Convolution, on floats and on quantised integers."""

from collections.abc import Sequence
from typing import Any

from refcomp import te
from refcomp.errors import ExprError
from refcomp.kernels.operators.alignment import is_single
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
    times,
)
from refcomp.kernels.registry import operator
from refcomp.kernels.static import is_certain, require, same_shape, shape_of
from refcomp.te import Expr, Tensor


def kernel_of(x: Tensor, w: Tensor, kernel_shape: Ints) -> tuple[int, ...]:
    """The spatial shape of the weights, which must agree with the attribute that repeats it."""
    kernel = spatial_shape(w)
    if w.ndim != x.ndim:
        raise ExprError(f"the input {x} and the weights {w} must have one rank")
    if kernel_shape:
        agrees = same_shape(kernel_shape, kernel)
        require(agrees, lambda: f"kernel_shape is {list(kernel_shape)}, but the weights are {w}")
    return tuple(map(int, kernel))


def check_groups(x: Tensor, w: Tensor, groups: int) -> None:
    """The weights must be (filters, channels / groups, ...), with whole groups of filters."""
    filters, depth = shape_of(w)[:2]
    require(
        groups >= 1 and (filters % groups == 0) & (depth * groups == shape_of(x)[1]),
        lambda: (
            f"the weights {w} do not fit the input {x} in {groups} groups: they must be "
            "(filters, channels / groups, ...), with filters a multiple of groups"
        ),
    )


def convolve(x: Tensor, w: Tensor, windows: Sequence[Window], groups: int = 1) -> Tensor:
    """The sum of products at the heart of every convolution. Each filter reads only its group."""
    check_groups(x, w, groups)
    filters, depth = shape_of(w)[:2]
    source = padded(x, windows)
    c, taps = te.reduce_axis((0, depth), "c"), tap_axes(windows)

    def element(n: Expr, o: Expr, *at: Expr) -> Any:
        group = o if is_certain(filters == groups) else o // (filters // groups)
        channel = c if groups == 1 else times(group, depth) + c
        term = source(n, channel, *positions(windows, at, taps)) * w(o, c, *taps)
        return te.sum(term, axis=[c, *taps])

    attrs = {
        "strides": tuple(window.stride for window in windows),
        "dilations": tuple(window.dilation for window in windows),
        "groups": groups,
    }
    shape = (x.shape[0], filters, *counts(windows))
    result: Tensor = te.compute(shape, element, "conv", tag="convolution", attrs=attrs)
    return result


def biased(y: Tensor, bias: Tensor | None) -> Tensor:
    """`y` plus one number for each channel."""
    if bias is None:
        return y
    require(
        same_shape(shape_of(bias), shape_of(y)[1:2]),
        lambda: f"the bias {bias} needs one value for each of {y.shape[1]} output channels",
    )
    result: Tensor = te.compute(
        y.shape, lambda n, o, *at: y(n, o, *at) + bias[o].astype(y.dtype), "biased"
    )
    return result


@operator("Conv", unspecified=("Padding is multiplied like data: an infinite weight gives NaN.",))
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    kernel = kernel_of(x, w, kernel_shape)
    windows = sliding(spatial_shape(x), kernel, strides, dilations, pads, auto_pad)
    return narrowed(biased(convolve(widened(x), widened(w), windows, group), bias), x.dtype)


def _parameter(values: Tensor, channel: Expr | None = None, channels: Any = 1) -> Expr:
    """A scale or a zero point: the only one, or that of `channel`."""
    shape = shape_of(values)
    if values.ndim <= 1 and is_single(values):
        return values(*[0] * values.ndim)
    allowed = "a scalar" if channel is None else f"a scalar, or have {channels} values"
    fits = same_shape(shape, (channels,))
    require(fits, f"the quantisation parameter {values} must be {allowed}")
    return values[channel]


def _centred(x: Tensor, zero_point: Tensor | None, per_filter: bool) -> Tensor:
    def element(first: Expr, *rest: Expr) -> Expr:
        value = x(first, *rest).astype("int32")
        if zero_point is None:
            return value
        zero = _parameter(zero_point, first, x.shape[0]) if per_filter else _parameter(zero_point)
        return value - zero.astype("int32")

    result: Tensor = te.compute(x.shape, element, "centred")
    return result


@operator("ConvInteger", since=10)
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero_point: Tensor | None = None,
    w_zero_point: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    kernel = kernel_of(x, w, kernel_shape)
    windows = sliding(spatial_shape(x), kernel, strides, dilations, pads, auto_pad)
    x, w = _centred(x, x_zero_point, per_filter=False), _centred(w, w_zero_point, per_filter=True)
    return convolve(x, w, windows, group)


@operator(
    "QLinearConv",
    since=10,
    unspecified=("The sum is rescaled in float32, and a tie rounds to even.",),
)
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    products = conv_integer(
        x,
        w,
        x_zero_point,
        w_zero_point,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    total, filters = biased(products, bias), w.shape[0]
    scale = te.compute(
        (filters,),
        lambda o: _parameter(x_scale) * _parameter(w_scale, o, filters) / _parameter(y_scale),
        "scale",
    )

    def element(n: Expr, o: Expr, *at: Expr) -> Expr:
        steps = te.round(total(n, o, *at).astype("float32") * scale[o])
        return (steps + _parameter(y_zero_point).astype("float32")).astype(y_zero_point.dtype)

    result: Tensor = te.compute(total.shape, element, "requantised")
    return result
