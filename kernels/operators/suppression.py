"""NonMaxSuppression: the best boxes of each class that do not overlap a better one too much."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp import te
from refcomp.kernels.operators.operands import check_choice, check_rank, only_element
from refcomp.kernels.operators.reshaping import flattened, reshaped
from refcomp.kernels.operators.selection import true_positions
from refcomp.kernels.operators.sorting import sorted_positions, variable
from refcomp.kernels.registry import operator
from refcomp.kernels.static import require, same_shape, shape_of
from refcomp.te import Expr, Tensor, loops


def _corners(boxes: Tensor, centred: bool) -> tuple[Tensor, Tensor]:
    """The least and the greatest coordinate of each box along each of the two axes."""

    def ends(image: Expr, box: Expr, axis: Expr) -> tuple[Expr, Expr]:
        first, second = boxes[image, box, axis], boxes[image, box, axis + 2]
        if centred:
            return first - second / 2, first + second / 2
        return te.min(first, second), te.max(first, second)

    shape = (*boxes.shape[:2], 2)
    low = te.compute(shape, lambda *at: ends(*at)[0], name="low_corner")
    return low, te.compute(shape, lambda *at: ends(*at)[1], name="high_corner")


def _greedy_loops(ins: list[loops.BufferHandle], outs: list[loops.BufferHandle]) -> None:
    (low, high, area, order, eligible, most, threshold), (kept,) = ins, outs
    images, classes, total = order.shape

    def overlaps(image: Expr, a: Expr, b: Expr) -> Expr:
        height, width = (
            te.min(high[image, a, axis], high[image, b, axis])
            - te.max(low[image, a, axis], low[image, b, axis])
            for axis in range(2)
        )
        shared = height * width
        ratio = shared / (area[image, a] + area[image, b] - shared)
        return te.all(height > 0, width > 0, ratio > threshold[()])

    with loops.for_range(0, images, "image") as image, loops.for_range(0, classes, "kind") as kind:
        chosen, count = loops.allocate((total,), "int64", "chosen"), variable(0, "int64", "count")
        with loops.for_range(0, total, "rank") as rank:
            box = loops.let(order[image, kind, rank], "box")
            free = variable(eligible[image, kind, box] & (count[()] < most[()]), "bool", "free")
            rival = variable(0, "int64", "rival")
            with loops.while_(free[()] & (rival[()] < count[()])):
                free[()] = ~overlaps(image, box, chosen[rival[()]])
                rival[()] += 1
            kept[image, kind, rank] = free[()]
            with loops.if_(free[()]):
                chosen[count[()]] = box
                count[()] += 1


def _greedy_numpy(*arrays: NDArray[Any]) -> NDArray[Any]:
    low, high, area, order, eligible, most, threshold = arrays
    kept = np.zeros(order.shape, bool)
    for image, kind in np.ndindex(order.shape[:2]):
        boxes = order[image, kind]
        lows, highs, areas = low[image, boxes], high[image, boxes], area[image, boxes]
        alive = eligible[image, kind, boxes]
        for _ in range(int(most)):
            if not alive.any():
                break
            best = alive.argmax()
            kept[image, kind, best], alive[best] = True, False
            with np.errstate(all="ignore"):
                sides = np.minimum(highs, highs[best]) - np.maximum(lows, lows[best])
                shared = sides.prod(axis=1)
                ratios = shared / (areas + areas[best] - shared)
            alive &= ~((sides > 0).all(axis=1) & (ratios > threshold))
    return kept


@operator(
    "NonMaxSuppression",
    since=10,
    unspecified=(
        "A box whose score is NaN is removed. Against the text, and as in onnx.reference, so is "
        "one whose score equals score_threshold.",
        "Of two boxes with one score, the earlier is taken first.",
        "The rows are ordered by batch, then by class, then by falling score.",
    ),
)
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: Any = None,
    iou_threshold: Any = None,
    score_threshold: Any = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    check_choice(center_point_box, (0, 1), "center_point_box")
    check_rank(scores, "scores", 3)
    images, classes, total = sizes = shape_of(scores)
    fits = same_shape(shape_of(boxes), (images, total, 4))
    require(fits, f"boxes are {boxes.shape}, but scores call for {(images, total, 4)}")

    def scalar(operand: Any, what: str, dtype: str) -> Tensor:
        value = only_element(0 if operand is None else operand, what, dtype)
        return te.compute((), lambda: value, name=what)

    def is_eligible(*at: Expr) -> Expr:
        if score_threshold is None:
            return ~te.isnan(scores(*at))
        return scores(*at) > only_element(score_threshold, "score_threshold", scores.dtype)

    low, high = _corners(boxes, bool(center_point_box))
    side = high - low
    area = te.compute((images, total), lambda *at: side(*at, 0) * side(*at, 1), name="area")
    keys = reshaped(scores, (images * classes, total, 1))
    order = reshaped(sorted_positions(keys, total, descending=True), sizes)
    inputs = [
        *(low, high, area, order, te.compute(sizes, is_eligible, name="eligible")),
        scalar(max_output_boxes_per_class, "max_output_boxes_per_class", "int64"),
        scalar(iou_threshold, "iou_threshold", boxes.dtype),
    ]
    kept = te.extern(sizes, inputs, _greedy_loops, "suppress", "bool", reference=_greedy_numpy)
    offsets, ranked = true_positions(flattened(kept)), flattened(order)

    def selected(n: Expr, column: Expr) -> Expr:
        image, kind = offsets[n] // math.prod(sizes[1:]), offsets[n] // total % classes
        return te.if_then_else(
            column < 2, te.if_then_else(column < 1, image, kind), ranked[offsets[n]]
        )

    return te.compute((*offsets.shape, 3), selected, name="selected")
