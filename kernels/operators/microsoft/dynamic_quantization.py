"""Layers with weights of eight bits, whose results are floats."""

from refcomp import te
from refcomp.kernels.operators.alignment import check_broadcasts_to
from refcomp.kernels.operators.microsoft import contrib_operator
from refcomp.kernels.operators.microsoft.fusions import plus
from refcomp.kernels.operators.operands import check_rank, check_shape
from refcomp.kernels.operators.pointwise import pointwise
from refcomp.kernels.operators.precision import narrowed, widened
from refcomp.kernels.operators.quantization import (
    dequantize_linear,
    dynamic_quantize_linear,
    matmul_integer,
)
from refcomp.kernels.operators.recurrent import Floats, Names, lstm
from refcomp.kernels.operators.reshaping import moved, reshaped
from refcomp.kernels.static import shape_of
from refcomp.te import Tensor


def rescaled(total: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    """The real value, in float32, of a sum of products of codes."""
    scale = pointwise(te.multiply, widened(a_scale), b_scale, name="scale")
    check_broadcasts_to(scale, total, "the product of the scales")
    return pointwise(te.multiply, total.astype("float32"), scale, name="rescaled")


@contrib_operator("MatMulIntegerToFloat", unspecified=("Both scales broadcast to the result.",))
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    total = matmul_integer(a, b, a_zero_point, b_zero_point)
    return narrowed(plus(rescaled(total, a_scale, b_scale), bias), a_scale.dtype)


@contrib_operator(
    "DynamicQuantizeMatMul", unspecified=("A is quantised as by DynamicQuantizeLinear.",)
)
def dynamic_quantize_matmul(
    a: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    codes, scale, zero_point = dynamic_quantize_linear(a)
    return matmul_integer_to_float(codes, b, scale, b_scale, zero_point, b_zero_point, bias)


def _gate_weights(codes: Tensor, scale: Tensor, zero_point: Tensor, what: str) -> Tensor:
    """As LSTM wants them. There is a scale for each direction, or for each of its gates."""
    check_rank(codes, what, 3)
    directions, depth, gates = shape_of(codes)
    for parameter in (scale, zero_point):
        check_shape(parameter, f"each parameter of {what}", (directions, gates)[: scale.ndim])
    if scale.ndim == 1:
        return moved(dequantize_linear(codes, scale, zero_point, axis=0), 2, 1)
    rows = reshaped(moved(codes, 2, 1), (directions * gates, depth))
    parameters = (reshaped(each, (directions * gates,)) for each in (scale, zero_point))
    return reshaped(dequantize_linear(rows, *parameters, axis=0), (directions, gates, depth))


@contrib_operator(
    "DynamicQuantizeLSTM",
    unspecified=("Only the weights are quantised: the input and the state keep their precision.",),
)
def dynamic_quantize_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    sequence_lens: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peepholes: Tensor | None,
    w_scale: Tensor,
    w_zero_point: Tensor,
    r_scale: Tensor,
    r_zero_point: Tensor,
    *,
    activation_alpha: Floats = None,
    activation_beta: Floats = None,
    activations: Names = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> tuple[Tensor, ...]:
    return lstm(
        x,
        _gate_weights(w, w_scale, w_zero_point, "W"),
        _gate_weights(r, r_scale, r_zero_point, "R"),
        *(bias, sequence_lens, initial_h, initial_c, peepholes),
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        activations=activations,
        clip=clip,
        direction=direction,
        hidden_size=hidden_size,
        input_forget=input_forget,
    )
