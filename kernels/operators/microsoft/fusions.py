"""A product, a convolution or a bias, and the activation that follows it, in one node."""

from collections.abc import Sequence
from typing import Any

from refcomp import te
from refcomp.errors import UnsupportedError
from refcomp.kernels.operators.activations import gelu, swish
from refcomp.kernels.operators.alignment import check_broadcasts_to
from refcomp.kernels.operators.convolution import conv
from refcomp.kernels.operators.matmul import gemm, matmul
from refcomp.kernels.operators.microsoft import contrib_operator
from refcomp.kernels.operators.pointwise import pointwise
from refcomp.kernels.operators.precision import narrowed, widened
from refcomp.kernels.operators.reshaping import moved
from refcomp.kernels.operators.window import Ints
from refcomp.kernels.registry import onnx_operator
from refcomp.te import Tensor

# The standard operators that a node may end with, and their attributes in the order given.
_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}


def plus(x: Tensor, addend: Tensor | None, role: str = "the bias") -> Tensor:
    """`x` and an optional input that broadcasts to it. A sum of narrow floats is left wide."""
    if addend is None:
        return widened(x)
    check_broadcasts_to(addend, x, role)
    return pointwise(te.add, widened(x), addend, name="add")


def _activated(x: Tensor, name: str, listed: Sequence[float] = (), **named: float | None) -> Tensor:
    if not name:
        return x
    if name not in _ACTIVATIONS:
        raise UnsupportedError(f"the activation {name} is not implemented")
    given = named | dict(zip(_ACTIVATIONS[name], listed, strict=False))
    attributes = {key: given[key] for key in _ACTIVATIONS[name] if given.get(key) is not None}
    result: Tensor = onnx_operator(name, 6 if name == "Clip" else None)(x, **attributes)
    return result


@contrib_operator("Gelu")
def exact_gelu(x: Tensor) -> Tensor:
    return gelu(x)


@contrib_operator("BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return narrowed(gelu(plus(x, bias)), x.dtype)


@contrib_operator("FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return narrowed(gelu(plus(x, bias), approximate="tanh"), x.dtype)


@contrib_operator("QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.7020000219345093) -> Tensor:
    return swish(x, alpha=alpha)


@contrib_operator("TransposeMatMul")
@contrib_operator("FusedMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def arranged(x: Tensor, rows_first: int, flipped: int) -> Tensor:
        if x.ndim < 2:
            return x
        x = moved(x, 0, x.ndim - 2) if rows_first else x
        return moved(x, x.ndim - 1, x.ndim - 2) if flipped else x

    y = matmul(arranged(widened(a), transBatchA, transA), arranged(widened(b), transBatchB, transB))
    return narrowed(y if alpha == 1 else y * alpha, a.dtype)


@contrib_operator("FusedGemm")
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    y = gemm(widened(a), b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    named = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return narrowed(_activated(y, activation, (), **named), a.dtype)


@contrib_operator("FusedConv", unspecified=("Z is added before the activation.",))
def fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    z: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    steps: dict[str, Any] = {"dilations": dilations, "pads": pads, "strides": strides}
    y = conv(
        widened(x), w, bias, auto_pad=auto_pad, group=group, kernel_shape=kernel_shape, **steps
    )
    return narrowed(_activated(plus(y, z, "Z"), activation, activation_params), x.dtype)
