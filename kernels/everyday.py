"""The everyday operators, with the names and arguments that NumPy and PyTorch users expect.

Each is a thin spelling of the ONNX definition, so there is still one definition of each.
"""

from collections.abc import Sequence

import numpy as np

from refcomp.errors import ExprError
from refcomp.ir import dtypes
from refcomp.kernels.operators import (
    convolution,
    cumulative,
    gathering,
    normalization,
    padding,
    pooling,
    reductions,
    reshaping,
    slicing,
)
from refcomp.kernels.operators import einsum as contraction
from refcomp.kernels.operators.axes import normal_axes, normal_axis
from refcomp.kernels.operators.matmul import gemm
from refcomp.kernels.operators.operands import check_rank
from refcomp.kernels.registry import onnx_operator
from refcomp.kernels.static import Size
from refcomp.te import Expr, Tensor

Axes = int | Sequence[int] | None
Sizes = int | Sequence[int]


def _apply(name: str, x: Tensor, **attributes: int) -> Tensor:
    """An operator that is defined only on floats."""
    if not dtypes.is_float(x.dtype):
        raise ExprError(f"{name} needs floats, but {x.name} is {x.dtype}; use astype('float32')")
    result: Tensor = onnx_operator(name)(x, **attributes)
    return result


def _listed(values: Sizes, count: int = 1) -> list[Size]:
    return [values] * count if isinstance(values, int | np.integer | Expr) else list(values)


def _axes(axis: Axes, x: Tensor) -> tuple[int, ...]:
    return normal_axes(range(x.ndim) if axis is None else _listed(axis), x.ndim)


def dense(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`: `x` is (..., inputs) and `weight` is (outputs, inputs)."""
    return gemm(x, weight, bias, transB=1)


def einsum(equation: str, *operands: Tensor) -> Tensor:
    """Einstein summation, as `numpy.einsum`. The operands are contracted two at a time."""
    return contraction.einsum(*operands, equation=equation)


def _pads(x: Tensor, margins: Sizes) -> list[int]:
    """Top, left, bottom and right, from one number, two or four."""
    check_rank(x, "a batch of images", 4)
    listed = _listed(margins, 2)
    return listed * 2 if len(listed) == 2 else listed


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlation of (N, C, H, W) images with (filters, C / groups, h, w) weights.

    `padding` is one number, (height, width), or (top, left, bottom, right).
    """
    strides, dilations, pads = _listed(stride, 2), _listed(dilation, 2), _pads(x, padding)
    return convolution.conv(
        x, weight, bias, strides=strides, dilations=dilations, pads=pads, group=groups
    )


def max_pool2d(
    x: Tensor,
    kernel_size: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
) -> Tensor:
    """The maximum of each window of (N, C, H, W) images. `stride` defaults to the window."""
    largest: Tensor = pooling.max_pool(
        x,
        kernel_shape=_listed(kernel_size, 2),
        strides=_listed(kernel_size if stride is None else stride, 2),
        pads=_pads(x, padding),
        ceil_mode=ceil_mode,
    )
    return largest


def avg_pool2d(
    x: Tensor,
    kernel_size: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window of (N, C, H, W) images. `stride` defaults to the window."""
    return pooling.average_pool(
        x,
        kernel_shape=_listed(kernel_size, 2),
        strides=_listed(kernel_size if stride is None else stride, 2),
        pads=_pads(x, padding),
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
    )


def relu(x: Tensor) -> Tensor:
    """`max(x, 0)`. NaN stays NaN."""
    result: Tensor = onnx_operator("Relu")(x)
    return result


def sigmoid(x: Tensor) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return _apply("Sigmoid", x)


def silu(x: Tensor) -> Tensor:
    """`x * sigmoid(x)`."""
    return _apply("Swish", x)


def tanh(x: Tensor) -> Tensor:
    """The hyperbolic tangent of each element."""
    return _apply("Tanh", x)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """`exp(x) / sum(exp(x))` along `axis`, computed without overflow."""
    return _apply("Softmax", x, axis=axis)


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, computed without underflow."""
    return _apply("LogSoftmax", x, axis=axis)


def _stash_type(x: Tensor) -> int:
    """ONNX's numbers for float64 and float32: its default would normalise doubles as floats."""
    return 11 if x.dtype == "float64" else 1


def layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> Tensor:
    """Standardise over `axis` and all later axes, then scale and shift."""
    return normalization.layer_normalization(
        x, scale, bias, axis=axis, epsilon=epsilon, stash_type=_stash_type(x)
    )[0]


def rms_norm(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5) -> Tensor:
    """Divide by the root mean square over `axis` and all later axes, then scale."""
    return normalization.rms_normalization(
        x, scale, axis=axis, epsilon=epsilon, stash_type=_stash_type(x)
    )


def batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    """Standardise each channel (axis 1) by the given statistics, then scale and shift."""
    y: Tensor = normalization.batch_normalization(x, scale, bias, mean, variance, epsilon=epsilon)
    return y


def sum(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The sum over one axis, several, or all. It has the dtype of `x`."""
    return reductions.reduce_sum(x, _axes(axis, x), keepdims)


def mean(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The mean over one axis, several, or all. It has the dtype of `x`."""
    return reductions.reduce_mean(x, _axes(axis, x), keepdims)


def max(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The maximum over one axis, several, or all. NaN wins."""
    return reductions.reduce_max(x, _axes(axis, x), keepdims)


def min(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The minimum over one axis, several, or all. NaN wins."""
    return reductions.reduce_min(x, _axes(axis, x), keepdims)


def argmax(x: Tensor, axis: int, *, keepdims: bool = False) -> Tensor:
    """The int64 index of the first maximum along `axis`."""
    return reductions.best_position(x, [normal_axis(axis, x.ndim)], keepdims)


def argmin(x: Tensor, axis: int, *, keepdims: bool = False) -> Tensor:
    """The int64 index of the first minimum along `axis`."""
    return reductions.best_position(x, [normal_axis(axis, x.ndim)], keepdims, largest=False)


def cumsum(x: Tensor, axis: int) -> Tensor:
    """The running sum along `axis`."""
    return cumulative.cumulative_sum(x, axis)


def transpose(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    """`x` with its axes in the given order, or reversed."""
    return reshaping.transpose(x, perm=None if axes is None else normal_axes(axes, x.ndim))


def reshape(x: Tensor, shape: Sizes) -> Tensor:
    """The same elements in another shape, in which one size may be -1."""
    return reshaping.reshape(x, _listed(shape), allowzero=1)


def concatenate(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """The tensors joined along an existing axis."""
    return slicing.concat(*tensors, axis=axis)


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """The slices of `x` at `indices` along `axis`. A negative index counts from the end."""
    return gathering.gather(x, indices, axis=axis)


def pad(
    x: Tensor, widths: int | Sequence[Sizes], *, mode: str = "constant", value: float = 0
) -> Tensor:
    """`x` with margins. `widths` is one number, (before, after), or such a pair for each axis.

    `mode` is "constant", "edge", "reflect" or "wrap", as in `numpy.pad`.
    """
    try:
        pairs = np.broadcast_to(np.asarray(widths), (x.ndim, 2))
    except ValueError:
        raise ExprError(f"widths is {widths}; give (before, after) for {x.ndim} axes") from None
    return padding.pad(x, pairs.T.ravel(), value, mode=mode)
