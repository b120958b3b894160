"""Classification losses. Axis 1 of the scores is the class; the labels have the other axes."""

from collections.abc import Callable
from typing import Any

from refcomp import te
from refcomp.kernels.operators.operands import check_choice, check_rank
from refcomp.kernels.operators.pointwise import pointwise, wide
from refcomp.kernels.operators.precision import narrowed, widened
from refcomp.kernels.operators.reductions import reduce_sum
from refcomp.kernels.operators.softmax import log_softmax
from refcomp.kernels.registry import operator
from refcomp.kernels.static import require, same_shape
from refcomp.te import Expr, Tensor

_UNSPECIFIED = (
    "A label out of range is an error, unless it is the ignored one.",
    "A mean counts only the labels that are not ignored, and is NaN if there are none.",
)


@operator("NegativeLogLikelihoodLoss", 12, _UNSPECIFIED)
def negative_log_likelihood(
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Tensor:
    check_choice(reduction, ("none", "sum", "mean"), "reduction")
    check_rank(scores, "the scores", 2, or_more=True)
    require(
        same_shape(labels.shape, (scores.shape[0], *scores.shape[2:])),
        f"the labels {labels.shape} need the shape {scores.shape} without axis 1",
    )
    if weights is not None:
        fits = same_shape(weights.shape, scores.shape[1:2])
        require(fits, f"the weights {weights.shape} need the shape {scores.shape[1:2]}")
    one = wide(te.const(1, scores.dtype))

    def weight(*at: Expr) -> Expr:
        return one if weights is None else wide(weights[labels[at]])

    def loss(*at: Expr) -> Expr:
        return -wide(scores(at[0], labels[at], *at[1:])) * weight(*at)

    def per_label(value: Callable[..., Expr]) -> Any:
        def element(*at: Expr) -> Expr:
            # An ignored label may be out of range; the arm that reads at it is not evaluated.
            ignored = False if ignore_index is None else labels[at] == ignore_index
            return te.if_then_else(ignored, 0, value(*at))

        return te.compute(labels.shape, element, name=value.__name__)

    axes = () if reduction == "none" else range(labels.ndim)
    total = reduce_sum(per_label(loss), axes, False)
    if reduction != "mean":
        return narrowed(total, scores.dtype)
    total_weight = reduce_sum(per_label(weight), axes, False)
    return pointwise(te.div, total, total_weight, name="mean_loss", dtype=scores.dtype)


@operator("SoftmaxCrossEntropyLoss", 12, _UNSPECIFIED)
def softmax_cross_entropy(
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> tuple[Tensor, Tensor]:
    check_rank(scores, "the scores", 2, or_more=True)
    logarithms = log_softmax(widened(scores), [1])
    loss = negative_log_likelihood(
        logarithms, labels, weights, ignore_index=ignore_index, reduction=reduction
    )
    return narrowed(loss, scores.dtype), narrowed(logarithms, scores.dtype)
