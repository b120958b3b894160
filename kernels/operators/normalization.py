"""Normalisations. A variance takes two passes, since `E[x^2] - E[x]^2` cancels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from refcomp import te
from refcomp.errors import ExprError, UnsupportedError
from refcomp.ir import dtypes
from refcomp.kernels.operators.alignment import along, check_broadcasts_to, scalar
from refcomp.kernels.operators.axes import normal_axes, normal_axis
from refcomp.kernels.operators.operands import check_choice, check_rank, element_type
from refcomp.kernels.operators.pointwise import pointwise
from refcomp.kernels.operators.precision import narrowed, widened
from refcomp.kernels.operators.reductions import (
    reduce_l1,
    reduce_l2,
    reduce_mean,
    squared,
)
from refcomp.kernels.operators.reshaping import squeeze
from refcomp.kernels.registry import operator
from refcomp.kernels.static import require, same_shape, shape_of
from refcomp.te import Expr, Tensor

EPSILON = 9.999999747378752e-06  # an attribute is a float32, and so is its default
_MOMENTUM = 0.8999999761581421


class _Moments(NamedTuple):
    """`mean` and `variance` keep the reduced axes, with extent 1."""

    mean: Tensor
    deviation: Tensor
    variance: Tensor


def _moments(x: Tensor, axes: Sequence[int]) -> _Moments:
    x = widened(x)
    mean = reduce_mean(x, axes, True)
    deviation = pointwise(te.subtract, x, mean, name="deviation")
    return _Moments(mean, deviation, reduce_mean(squared(deviation), axes, True))


def _inverse_root(variance: Tensor, epsilon: float) -> Tensor:
    return pointwise(lambda v: te.rsqrt(v + epsilon), widened(variance), name="inverse_deviation")


def _affine(x: Tensor, scale: Tensor, bias: Tensor | None, dtype: str) -> Tensor:
    check_broadcasts_to(scale, x, "the scale")
    if bias is None:
        return pointwise(te.multiply, x, scale, name="scaled", dtype=dtype)
    check_broadcasts_to(bias, x, "the bias")
    return pointwise(lambda v, s, b: v * s + b, x, scale, bias, name="affine", dtype=dtype)


def _stashed(x: Tensor, stash_type: int) -> Tensor:
    """`x` in the type that `stash_type` gives to the first stage, the standardisation."""
    dtype = element_type(stash_type)
    if not dtypes.is_float(dtype):
        raise ExprError(f"stash_type must name a float type, but names {dtype}")
    return narrowed(x, dtype)


@operator("LayerNormalization", 17)
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = EPSILON,
    stash_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    stashed = _stashed(x, stash_type)
    mean, deviation, variance = _moments(stashed, range(normal_axis(axis, x.ndim), x.ndim))
    inverse = _inverse_root(variance, epsilon)
    normalized = pointwise(te.multiply, deviation, inverse, name="normalized", dtype=x.dtype)
    y = _affine(normalized, scale, bias, x.dtype)
    return y, narrowed(mean, stashed.dtype), narrowed(inverse, stashed.dtype)


@operator("RMSNormalization", 23)
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = EPSILON, stash_type: int = 1
) -> Tensor:
    x = _stashed(x, stash_type)
    mean_square = reduce_mean(squared(x), range(normal_axis(axis, x.ndim), x.ndim), True)
    inverse = _inverse_root(mean_square, epsilon)
    normalized = pointwise(te.multiply, x, inverse, name="normalized", dtype=scale.dtype)
    return _affine(normalized, scale, None, scale.dtype)


def _per_channel(parameter: Tensor, x: Tensor, role: str) -> Tensor:
    """A vector `x` is a batch with one channel."""
    return along(parameter, x, 1, role) if x.ndim > 1 else scalar(parameter, role)


def _by_channel(
    deviation: Tensor, variance: Tensor, scale: Tensor, bias: Tensor, epsilon: float, dtype: str
) -> Tensor:
    """The scale joins the inverse deviation first: once a channel, and not once an element."""
    inverse, scale = _inverse_root(variance, epsilon), _per_channel(scale, deviation, "the scale")
    factor = pointwise(te.multiply, inverse, scale, name="factor")
    return _affine(deviation, factor, _per_channel(bias, deviation, "the bias"), dtype)


@operator("InstanceNormalization", 6)
def instance_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = EPSILON
) -> Tensor:
    check_rank(x, "the input", 2, or_more=True)
    _, deviation, variance = _moments(x, range(2, x.ndim))
    return _by_channel(deviation, variance, scale, bias, epsilon, x.dtype)


@operator("BatchNormalization", 14)
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = EPSILON,
    momentum: float = _MOMENTUM,
    training_mode: int = 0,
) -> Any:
    check_rank(x, "the input", 1, or_more=True)
    centre, spread = _per_channel(mean, x, "the mean"), _per_channel(variance, x, "the variance")
    if not training_mode:
        deviation = pointwise(te.subtract, widened(x), centre, name="deviation")
        return _by_channel(deviation, spread, scale, bias, epsilon, x.dtype)
    axes = [axis for axis in range(x.ndim) if axis != 1]
    batch = _moments(x, axes)

    def running(old: Tensor, current: Tensor) -> Tensor:
        return pointwise(
            lambda before, now: before * momentum + now * (1 - momentum),
            old,
            squeeze(current, axes),
            name="running",
        )

    y = _by_channel(batch.deviation, batch.variance, scale, bias, epsilon, x.dtype)
    return y, running(mean, batch.mean), running(variance, batch.variance)


@operator("BatchNormalization", 7)
def batch_normalization_by_outputs(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = EPSILON,
    momentum: float = _MOMENTUM,
    spatial: int = 1,
    num_outputs: int = 1,
) -> Any:
    """With `spatial=0` the parameters span the axes after the channels too, as their shape says."""
    if num_outputs > 1:
        raise UnsupportedError(
            "before opset 14 the standard does not define the outputs of BatchNormalization in "
            "training; use opset 14 with training_mode=1"
        )
    return batch_normalization(x, scale, bias, mean, variance, epsilon=epsilon)


def _standardized_groups(x: Tensor, num_groups: int, epsilon: float, dtype: str) -> Tensor:
    check_rank(x, "the input", 2, or_more=True)
    batch, channels, *spatial = shape_of(x)
    require(
        num_groups >= 1 and channels % num_groups == 0,
        f"num_groups is {num_groups}, but must divide the {channels} channels",
    )
    size = channels // num_groups
    grouped = te.compute(
        (batch, num_groups, size, *spatial),
        lambda n, g, c, *rest: x(n, g * size + c, *rest),
        name="grouped",
    )
    mean, _, variance = _moments(grouped, range(2, grouped.ndim))
    inverse = _inverse_root(variance, epsilon)

    def by_channel(statistic: Tensor) -> Any:
        return te.compute(
            (batch, channels, *[1] * len(spatial)),
            lambda n, c, *rest: statistic(n, c // size, 0, *rest),
            name="by_channel",
        )

    statistics = by_channel(mean), by_channel(inverse)
    return pointwise(lambda v, m, r: (v - m) * r, x, *statistics, name="normalized", dtype=dtype)


@operator("GroupNormalization", 21)
def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = EPSILON,
    stash_type: int = 1,
) -> Tensor:
    normalized = _standardized_groups(_stashed(x, stash_type), num_groups, epsilon, x.dtype)
    scale, bias = _per_channel(scale, x, "the scale"), _per_channel(bias, x, "the bias")
    return _affine(normalized, scale, bias, x.dtype)


@operator("GroupNormalization", 18)
def group_normalization_scaled_by_group(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = EPSILON
) -> Tensor:
    normalized = _standardized_groups(x, num_groups, epsilon, x.dtype)
    channels = shape_of(x)[1]

    def repeated(parameter: Tensor, role: str) -> Tensor:
        require(
            same_shape(shape_of(parameter), (num_groups,)),
            f"before opset 21 {role} needs shape ({num_groups},), one value for each group, "
            f"but has {parameter.shape}",
        )
        size = channels // num_groups
        vector = te.compute((channels,), lambda c: parameter[c // size], name="repeated")
        return _per_channel(vector, x, role)

    return _affine(normalized, repeated(scale, "the scale"), repeated(bias, "the bias"), x.dtype)


@operator("MeanVarianceNormalization", 9)
def mean_variance_normalization(
    x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 9.999999717180685e-10
) -> Tensor:
    _, deviation, variance = _moments(x, normal_axes(axes or range(x.ndim), x.ndim))
    spread = pointwise(lambda v: te.sqrt(v) + epsilon, variance, name="spread")
    return pointwise(te.div, deviation, spread, name="normalized", dtype=x.dtype)


@operator("LpNormalization", 1)
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    check_choice(p, (1, 2), "p")
    reduce = reduce_l1 if p == 1 else reduce_l2
    norm = reduce(widened(x), [normal_axis(axis, x.ndim)], True)
    return pointwise(lambda v, n: te.if_then_else(n == 0, 0, v / n), x, norm, name="normalized")


@operator("LRN", 1)
def local_response_normalization(
    x: Tensor,
    *,
    size: int,
    alpha: float = 9.999999747378752e-05,
    beta: float = 0.75,
    bias: float = 1.0,
) -> Tensor:
    check_rank(x, "the input", 2, or_more=True)
    if size < 1:
        raise ExprError(f"size is {size}, but must be at least 1")
    squares, k = squared(x), te.reduce_axis((0, size), name="k")

    def window(n: Expr, c: Expr, *rest: Expr) -> Any:
        neighbour = c + k - (size - 1) // 2
        inside = (neighbour >= 0) & (neighbour < x.shape[1])
        return te.sum(squares(n, neighbour, *rest), axis=k, where=inside)

    total = te.compute(x.shape, window, name="square_sum")
    return pointwise(lambda v, s: v / (bias + alpha / size * s) ** beta, x, total, name="lrn")
