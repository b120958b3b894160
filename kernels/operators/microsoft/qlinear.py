"""The QLinear family: a standard operator between codes and codes, with a scale for each."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from refcomp import te
from refcomp.kernels.operators.activations import leaky_relu
from refcomp.kernels.operators.alignment import scalar
from refcomp.kernels.operators.convolution import qlinear_conv
from refcomp.kernels.operators.logic import where
from refcomp.kernels.operators.microsoft import contrib_operator
from refcomp.kernels.operators.microsoft.dynamic_quantization import rescaled
from refcomp.kernels.operators.microsoft.fusions import plus
from refcomp.kernels.operators.operands import check_rank
from refcomp.kernels.operators.pointwise import pointwise
from refcomp.kernels.operators.pooling import average_pool, global_average_pool, max_pool
from refcomp.kernels.operators.quantization import (
    dequantize_linear,
    encode,
    matmul_integer,
    quantize_linear,
)
from refcomp.kernels.operators.reshaping import moved
from refcomp.kernels.operators.slicing import concat
from refcomp.kernels.operators.window import Ints
from refcomp.kernels.registry import onnx_operator
from refcomp.te import Expr, Tensor
from refcomp.te.broadcasting import elementwise

_IN_FLOAT = ("The real values are computed in float32, and a tie rounds to even.",)


@contrib_operator("QuantizeLinear")
def quantize(x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1) -> Tensor:
    return quantize_linear(x, scale, zero, axis=axis)


@contrib_operator("DequantizeLinear")
def dequantize(x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1) -> Tensor:
    return dequantize_linear(x, scale, zero, axis=axis)


def _real(codes: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    return dequantize_linear(codes, scalar(scale, "a scale"), zero and scalar(zero, "a zero point"))


def _coded(real: Tensor, scale: Tensor, zero: Tensor | None, dtype: str) -> Tensor:
    def code(value: Expr, step: Expr, offset: Expr | None) -> Expr:
        return encode(value / step, offset, dtype)

    parameters = scalar(scale, "the result's scale"), zero and scalar(zero, "its zero point")
    return elementwise(code, real, *parameters, name="quantize")


def _on_channels(function: Callable[[Tensor], Tensor], x: Tensor, channels_last: int) -> Tensor:
    """`function`, which wants the channels on axis 1."""
    last = x.ndim - 1
    return moved(function(moved(x, last, 1)), 1, last) if channels_last else function(x)


def _define_binary(name: str, formula: Callable[[Expr, Expr], Expr]) -> None:
    @contrib_operator(name, unspecified=_IN_FLOAT)
    def binary(
        a: Tensor,
        a_scale: Tensor,
        a_zero: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Tensor | None,
        y_scale: Tensor,
        y_zero: Tensor | None = None,
    ) -> Tensor:
        y = pointwise(formula, _real(a, a_scale, a_zero), _real(b, b_scale, b_zero), name="real")
        return _coded(y, y_scale, y_zero, a.dtype)


_define_binary("QLinearAdd", te.add)
_define_binary("QLinearMul", te.multiply)


def _between(function: Callable[[Tensor], Tensor], x: Tensor, *parameters: Any) -> Tensor:
    """`parameters` are the scale and the zero point of `x`, and then those of the result."""
    x_scale, x_zero, y_scale, y_zero = parameters if len(parameters) != 3 else (*parameters, None)
    return _coded(function(_real(x, x_scale, x_zero)), y_scale, y_zero, x.dtype)


@contrib_operator("QLinearSigmoid", unspecified=_IN_FLOAT)
def qlinear_sigmoid(*inputs: Tensor) -> Tensor:
    return _between(onnx_operator("Sigmoid"), *inputs)


@contrib_operator("QLinearLeakyRelu", unspecified=_IN_FLOAT)
def qlinear_leaky_relu(*inputs: Tensor, alpha: float = 0.009999999776482582) -> Tensor:
    return _between(lambda x: leaky_relu(x, alpha=alpha), *inputs)


@contrib_operator("QLinearSoftmax", unspecified=_IN_FLOAT)
def qlinear_softmax(*inputs: Tensor, opset: int, axis: int = -1) -> Tensor:
    return _between(lambda x: onnx_operator("Softmax", opset)(x, axis=axis), *inputs)


@contrib_operator("QLinearGlobalAveragePool", unspecified=_IN_FLOAT)
def qlinear_global_average_pool(*inputs: Tensor, channels_last: int = 0) -> Tensor:
    return _between(lambda x: _on_channels(global_average_pool, x, channels_last), *inputs)


@contrib_operator("QLinearAveragePool", unspecified=_IN_FLOAT)
def qlinear_average_pool(
    *inputs: Tensor,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    pool = partial(average_pool, kernel_shape=kernel_shape, auto_pad=auto_pad, ceil_mode=ceil_mode)
    pool = partial(pool, count_include_pad=count_include_pad, pads=pads, strides=strides)
    return _between(lambda x: _on_channels(pool, x, channels_last), *inputs)


@contrib_operator("QLinearConcat", unspecified=_IN_FLOAT)
def qlinear_concat(y_scale: Tensor, y_zero: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    parts = zip(inputs[::3], inputs[1::3], inputs[2::3], strict=True)
    return concat(*(_coded(_real(*x), y_scale, y_zero, y_zero.dtype) for x in parts), axis=axis)


@contrib_operator("QLinearWhere", unspecified=_IN_FLOAT)
def qlinear_where(condition: Tensor, *inputs: Tensor) -> Tensor:
    x, y, (scale, zero) = _real(*inputs[:3]), _real(*inputs[3:6]), inputs[6:]
    return _coded(where(condition, x, y), scale, zero, zero.dtype)


@contrib_operator("QGemm", unspecified=_IN_FLOAT)
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    check_rank(a, "A", 2)
    check_rank(b, "B", 2)
    a, b = moved(a, 1, 0) if transA else a, moved(b, 1, 0) if transB else b
    total = plus(matmul_integer(a, b, a_zero, b_zero), c, "C")
    y = rescaled(total, scalar(a_scale, "a_scale") * alpha, b_scale)
    return y if y_scale is None else _coded(y, y_scale, y_zero, (y_zero or a).dtype)


@contrib_operator("QLinearConv", unspecified=_IN_FLOAT)
def qlinear_conv_in_any_layout(
    x: Tensor,
    *others: Tensor,
    auto_pad: str = "NOTSET",
    channels_last: int = 0,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    conv = partial(qlinear_conv, auto_pad=auto_pad, dilations=dilations, group=group)
    conv = partial(conv, kernel_shape=kernel_shape, pads=pads, strides=strides)
    return _on_channels(lambda image: conv(image, *others), x, channels_last)


@contrib_operator("NhwcMaxPool")
def max_pool_with_channels_last(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    pool = partial(max_pool, kernel_shape=kernel_shape, auto_pad=auto_pad, ceil_mode=ceil_mode)
    return _on_channels(partial(pool, dilations=dilations, pads=pads, strides=strides), x, True)
