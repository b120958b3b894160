"""Mixtures of experts: each token goes through the few networks that its router likes best."""

import math
from typing import Any

from refcomp import te
from refcomp.errors import UnsupportedError
from refcomp.kernels.operators.activations import gelu, swish
from refcomp.kernels.operators.gathering import gather_elements
from refcomp.kernels.operators.matmul import grouped_matmul
from refcomp.kernels.operators.microsoft import contrib_operator, refuse_inputs
from refcomp.kernels.operators.microsoft.block_quantization import dequantized_rows
from refcomp.kernels.operators.operands import check_choice, check_rank
from refcomp.kernels.operators.pointwise import pointwise
from refcomp.kernels.operators.precision import narrowed, widened
from refcomp.kernels.operators.reductions import reduce_sum
from refcomp.kernels.operators.reshaping import reshaped, unsqueeze
from refcomp.kernels.operators.slicing import SlicePositions, sliced
from refcomp.kernels.operators.softmax import softmax
from refcomp.kernels.operators.sorting import top_k
from refcomp.kernels.registry import onnx_operator
from refcomp.kernels.static import as_size, shape_of
from refcomp.te import Expr, Tensor

_PLAIN: dict[str, Any] = {
    "identity": lambda x: x,
    "relu": lambda x: onnx_operator("Relu")(x),
    "gelu": lambda x: gelu(x, approximate="tanh"),
    "silu": swish,
}
_UNSPECIFIED = (
    "router_probs holds the inputs of a softmax. Of equal ones, the first is chosen.",
    "gelu is the approximation by tanh.",
)


def _swiglu(x: Tensor, fusion: int, alpha: float, beta: float, limit: float) -> Tensor:
    """Each row holds the gates and the values: in turns if `fusion` is 1, or as two halves."""
    if fusion not in (1, 2):
        raise UnsupportedError(f"swiglu is not implemented with the swiglu_fusion {fusion}")
    half = as_size(shape_of(x)[1] // 2)
    spans = (
        SlicePositions(n, half, 2) if fusion == 1 else SlicePositions(n * half, half)
        for n in range(2)
    )

    def gated(gate: Expr, value: Expr) -> Expr:
        gate, value = te.min(gate, limit), te.max(te.min(value, limit), -limit)
        return gate * te.sigmoid(alpha * gate) * (value + beta)

    return pointwise(gated, *(sliced(x, {1: span}) for span in spans), name="swiglu")


@contrib_operator("MoE", unspecified=_UNSPECIFIED)
def mixture_of_experts(
    x: Tensor,
    router_probs: Tensor,
    up: Tensor,
    up_bias: Tensor | None,
    down: Tensor,
    down_bias: Tensor | None = None,
    fc3_experts_weights: Tensor | None = None,
    fc3_experts_bias: Tensor | None = None,
    *,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    k: int = 1,
    normalize_routing_weights: int = 0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
) -> Tensor:
    refuse_inputs(fc3_experts_weights=fc3_experts_weights, fc3_experts_bias=fc3_experts_bias)
    check_choice(activation_type, (*_PLAIN, "swiglu"), "activation_type")
    check_rank(router_probs, "router_probs", 2)
    (*outer, width), scores = shape_of(x), widened(router_probs)
    tokens = as_size(math.prod(outer))
    best, chosen = top_k(scores, k)
    if normalize_routing_weights:
        shares = softmax(best, [1])
    else:
        shares = gather_elements(softmax(scores, [1]), chosen, axis=1)

    hidden = grouped_matmul(reshaped(widened(x), (tokens, width)), up, chosen, up_bias, transB=1)
    hidden = reshaped(hidden, (tokens * k, shape_of(hidden)[2]))
    if activation_type == "swiglu":
        hidden = _swiglu(hidden, swiglu_fusion, activation_alpha, activation_beta, swiglu_limit)
    else:
        hidden = _PLAIN[activation_type](hidden)
    each = grouped_matmul(hidden, down, reshaped(chosen, (tokens * k, 1)), down_bias, transB=1)
    weighted = reshaped(each, (tokens, k, width)) * unsqueeze(shares, [2])
    return narrowed(reshaped(reduce_sum(weighted, [1], False), shape_of(x)), x.dtype)


@contrib_operator(
    "QMoE",
    unspecified=(
        *_UNSPECIFIED,
        "The tokens keep their precision.",
        "normalize_routing_weights is obeyed, though ONNX Runtime's CPU always normalises.",
    ),
)
def quantized_mixture_of_experts(
    x: Tensor,
    router_probs: Tensor,
    up: Tensor,
    up_scales: Tensor,
    up_bias: Tensor | None,
    down: Tensor,
    down_scales: Tensor,
    down_bias: Tensor | None = None,
    fc3_experts_weights: Tensor | None = None,
    fc3_scales: Tensor | None = None,
    fc3_experts_bias: Tensor | None = None,
    up_zero_points: Tensor | None = None,
    down_zero_points: Tensor | None = None,
    fc3_zero_points: Tensor | None = None,
    router_weights: Tensor | None = None,
    *,
    accuracy_level: int = 0,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    block_size: int = 0,
    expert_weight_bits: int = 4,
    k: int = 1,
    normalize_routing_weights: int = 0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
) -> Tensor:
    refuse_inputs(router_weights=router_weights)
    check_choice(expert_weight_bits, (2, 4, 8), "expert_weight_bits")

    def weights(packed: Tensor, scales: Tensor, zero_points: Tensor | None) -> Tensor:
        check_rank(packed, "the experts' weights", 3)
        if not block_size:
            refuse_inputs(**{"zero_points without a block_size": zero_points})
        experts, rows, stored = map(int, packed.shape)
        shape = experts * rows, stored * 8 // expert_weight_bits
        matrix = dequantized_rows(
            packed, scales, zero_points, shape, expert_weight_bits, block_size or shape[1]
        )
        return reshaped(matrix, (experts, rows, shape[1]))

    return mixture_of_experts(
        *(x, router_probs, weights(up, up_scales, up_zero_points), up_bias),
        *(weights(down, down_scales, down_zero_points), down_bias),
        *(fc3_experts_weights, fc3_experts_bias),
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        activation_type=activation_type,
        k=k,
        normalize_routing_weights=normalize_routing_weights,
        swiglu_fusion=swiglu_fusion,
        swiglu_limit=swiglu_limit,
    )
