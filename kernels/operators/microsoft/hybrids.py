"""The layers of hybrid language models, which carry a state in place of some of their attention."""

from refcomp import te
from refcomp.kernels.operators.activations import swish
from refcomp.kernels.operators.microsoft import contrib_operator, refuse_inputs
from refcomp.kernels.operators.microsoft.fusions import plus
from refcomp.kernels.operators.normalization import EPSILON, rms_normalization
from refcomp.kernels.operators.operands import check_choice, check_rank, check_shape
from refcomp.kernels.operators.pointwise import pointwise
from refcomp.kernels.operators.precision import narrowed, widened
from refcomp.kernels.operators.reshaping import reshaped
from refcomp.kernels.operators.streaming import causal_conv_with_state, linear_attention
from refcomp.kernels.registry import onnx_operator
from refcomp.kernels.static import quotient, shape_of
from refcomp.te import Tensor

# The standard has since adopted these two.
contrib_operator("CausalConvWithState")(causal_conv_with_state)
contrib_operator("LinearAttention")(linear_attention)


@contrib_operator("LinearAttentionGate")
def linear_attention_gate(
    a: Tensor, dt_bias: Tensor, decay_scale: Tensor, b: Tensor | None = None
) -> tuple[Tensor, ...]:
    rate = onnx_operator("Softplus")(plus(a, dt_bias, "dt_bias"))
    decay = pointwise(te.multiply, rate, decay_scale, name="decay", dtype=a.dtype)
    return (decay,) if b is None else (decay, pointwise(te.sigmoid, b, name="beta"))


@contrib_operator("GatedRMSNorm")
def gated_rms_normalization(
    x: Tensor, scale: Tensor, gate: Tensor, *, activation: str = "silu", epsilon: float = EPSILON
) -> Tensor:
    check_choice(activation, ("silu", "swish", "sigmoid"), "activation")
    check_rank(scale, "the scale", 1)
    check_shape(gate, "the gate", shape_of(x))
    (*outer, packed), (width,) = shape_of(x), shape_of(scale)
    groups = reshaped(x, (*outer, quotient(packed, width), width))
    y = reshaped(rms_normalization(groups, widened(scale), epsilon=epsilon), shape_of(x))
    opening = onnx_operator("Sigmoid") if activation == "sigmoid" else swish
    return pointwise(te.multiply, y, opening(widened(gate)), name="gated", dtype=x.dtype)


@contrib_operator("GatedAdd")
def gated_add(x: Tensor, y: Tensor, gate: Tensor, gate_weight: Tensor | None = None) -> Tensor:
    refuse_inputs(gate_weight=gate_weight)
    check_shape(gate, "the gate", (*shape_of(x)[:-1], 1))
    return narrowed(plus(x, pointwise(te.multiply, y, gate, name="gated"), "Y"), x.dtype)
