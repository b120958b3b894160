"""Activation functions, their gated forms, and Dropout."""

import math
from collections.abc import Callable

from refcomp import te
from refcomp.ir import dtypes
from refcomp.kernels.operators.alignment import check_broadcasts_to, scalar
from refcomp.kernels.operators.arithmetic import OVERFLOW, clamp, define_unary
from refcomp.kernels.operators.noise import REPEATS, dropped
from refcomp.kernels.operators.operands import check_choice
from refcomp.kernels.operators.pointwise import pointwise
from refcomp.kernels.registry import operator
from refcomp.kernels.static import require, same_shape, value_of
from refcomp.te import Expr, Tensor

_NAN_STAYS = "NaN gives NaN."


def _softplus(x: Expr) -> Expr:
    """`log(1 + exp(x))`, arranged so that nothing overflows."""
    return te.log1p(te.exp(-abs(x))) + clamp(x, 0, None)


def _exact_gelu(x: Expr) -> Expr:
    return 0.5 * x * (1 + te.erf(x * math.sqrt(0.5)))


def _tanh_gelu(x: Expr) -> Expr:
    return 0.5 * x * (1 + te.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _gelu_formula(approximate: str) -> Callable[[Expr], Expr]:
    check_choice(approximate, ("none", "tanh"), "approximate")
    return _tanh_gelu if approximate == "tanh" else _exact_gelu


def _swish(x: Expr, alpha: float) -> Expr:
    return x * te.sigmoid(x if alpha == 1 else alpha * x)


def _elu(x: Expr, alpha: float) -> Expr:
    return te.if_then_else(x < 0, alpha * te.expm1(x), x)


def _leaky(x: Expr, slope: Expr | float) -> Expr:
    return te.if_then_else(x < 0, slope * x, x)


define_unary("Relu", lambda x: clamp(x, 0, None), 6, _NAN_STAYS)
define_unary("Sigmoid", te.sigmoid, 6)
define_unary("Softplus", _softplus, 1)
define_unary("Softsign", lambda x: x / (1 + abs(x)), 1)
define_unary("Mish", lambda x: x * te.tanh(_softplus(x)), 18)
define_unary("HardSwish", lambda x: x * clamp(x * (1 / 6) + 0.5, 0, 1), 14)


@operator("Gelu", 20)
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    """`x` times the normal distribution function of `x`. `approximate` is "none" or "tanh"."""
    return pointwise(_gelu_formula(approximate), x, name="gelu")


@operator("Swish", 24)
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return pointwise(_swish, x, alpha, name="swish")


@operator("LeakyRelu", 6)
def leaky_relu(x: Tensor, *, alpha: float = 0.009999999776482582) -> Tensor:
    return pointwise(_leaky, x, alpha, name="leaky_relu")


@operator("PRelu", 7, (OVERFLOW,))
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    check_broadcasts_to(slope, x, "slope")
    return pointwise(_leaky, x, slope, name="prelu")


@operator("Elu", 6)
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return pointwise(_elu, x, alpha, name="elu")


@operator("Selu", 6)
def selu(
    x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Tensor:
    return pointwise(lambda v: gamma * _elu(v, alpha), x, name="selu")


@operator("Celu", 12)
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return pointwise(
        lambda v: te.if_then_else(v < 0, alpha * te.expm1(v / alpha), v), x, name="celu"
    )


@operator("HardSigmoid", 6, (_NAN_STAYS,))
def hard_sigmoid(x: Tensor, *, alpha: float = 0.20000000298023224, beta: float = 0.5) -> Tensor:
    return pointwise(lambda v: clamp(alpha * v + beta, 0, 1), x, name="hard_sigmoid")


@operator("ThresholdedRelu", 10)
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return pointwise(lambda v: te.if_then_else(v > alpha, v, 0), x, name="thresholded_relu")


@operator("Shrink", 9, ("Integers are shrunk in float64, then truncated and saturated.",))
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    def shrunk(value: Expr) -> Expr:
        real = value if dtypes.is_float(value.dtype) else value.astype("float64")
        above = te.if_then_else(real > lambd, real - bias, 0)
        return te.if_then_else(real < -lambd, real + bias, above)

    return pointwise(shrunk, x, name="shrink")


def _gated(activation: Callable[[Expr], Expr], gate: Tensor, value: Tensor, name: str) -> Tensor:
    are_alike = same_shape(gate.shape, value.shape)
    require(are_alike, f"the gate {gate.shape} and the value {value.shape} need the same shape")
    return pointwise(lambda a, b: activation(a) * b, gate, value, name=name)


@operator("SwiGLU", 28)
def swiglu(a: Tensor, b: Tensor, *, alpha: float = 1.0) -> Tensor:
    return _gated(lambda gate: _swish(gate, alpha), a, b, "swiglu")


@operator("GeGLU", 29)
def geglu(a: Tensor, b: Tensor, *, approximate: str = "none") -> Tensor:
    return _gated(_gelu_formula(approximate), a, b, "geglu")


def _keep_all(x: Tensor, mask_dtype: str) -> tuple[Tensor, Tensor]:
    return x, te.compute(x.shape, lambda *_: te.const(1, mask_dtype), name="mask")


_FULL_MASK = ("The mask is all ones at inference.",)


@operator("Dropout", 7, _FULL_MASK)
def dropout_with_float_mask(x: Tensor, *, ratio: float = 0.5) -> tuple[Tensor, Tensor]:
    return _keep_all(x, x.dtype)


@operator("Dropout", 10, _FULL_MASK)
def dropout_by_attribute(x: Tensor, *, ratio: float = 0.5) -> tuple[Tensor, Tensor]:
    return _keep_all(x, "bool")


@operator("Dropout", 12, REPEATS)
def dropout(
    x: Tensor,
    ratio: Tensor | None = None,
    training_mode: Tensor | None = None,
    *,
    seed: int = 0,
    draw: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    if training_mode is not None and value_of(scalar(training_mode, "training_mode")):
        return dropped(x, ratio, seed, draw)
    return _keep_all(x, "bool")
