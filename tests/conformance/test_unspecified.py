"""Where the standard does not decide, a back end that differs from refcomp is not blamed."""

import numpy as np
import pytest

from refcomp.conformance import Case
from refcomp.conformance.cases.model import node_model
from refcomp.conformance.cases.registry import NodeCase
from refcomp.conformance.judging.reference import bound_case
from refcomp.conformance.judging.slack import Tolerances
from refcomp.conformance.judging.verdicts import judge

f32, i32, i64 = np.float32, np.int32, np.int64
ROW, ONE, CELL = f32([[[1, 2, 3, 4]]]), f32([[[1]]]), np.ones((1, 4, 1), f32)
BOXES, HEAD = f32([[[0, 0, 1, 1], [2, 2, 3, 3]]]), np.ones((1, 1, 2, 1), f32)
POOL, SAME = {"kernel_shape": [1], "strides": [2], "ceil_mode": 1}, {"auto_pad": "SAME_UPPER"}
CROP = {"coordinate_transformation_mode": "tf_crop_and_resize", "mode": "linear"}


def use(*inputs, opset=None, outputs=1, **attributes):
    return NodeCase([x if x is None else np.asarray(x) for x in inputs], attributes, outputs), opset


def lstm(length=1, **attributes):
    return use(ONE, CELL, CELL, None, i32([length]), outputs=2, hidden_size=1, **attributes)


# Each operator with a use that the standard leaves open, and one nearby that it decides.
PAIRS = [
    ("Cast", use(f32([8]), to=22), use(f32([7]), to=22)),
    ("Squeeze", use(ONE, i64([])), use(ONE, [0])),
    ("Resize", *(use(np.ones(10, f32), None, f32([s]), mode="linear") for s in (0.7, 0.75))),
    ("Resize", *(use(f32([1, 2]), f32([0, end]), f32([2]), **CROP) for end in (0.5, 1))),
    ("MaxPool", use(ROW, opset=12, **POOL), use(ROW, opset=22, **POOL)),
    ("ConvTranspose", use(ROW, ONE, strides=[2], **SAME), use(ROW, ROW, strides=[2], **SAME)),
    ("NonMaxSuppression", *(use(BOXES, f32([[[1, score]]]), [2]) for score in (1, 2))),
    ("Unique", use(f32([0, -0.0])), use(f32([0, 0]))),
    ("LSTM", lstm(0), lstm(clip=1.0)),
    ("LSTM", lstm(input_forget=1), lstm()),
    ("Clip", use(f32([np.inf]), opset=13), use(f32([np.inf]), opset=12)),
    ("BitShift", *(use(*np.uint8([[1], [8]]), opset=n, direction="LEFT") for n in (11, 28))),
    ("BitCast", use(np.uint8([2]), to=9), use(np.uint8([1]), to=9)),
    ("Gather", use(ROW, [-1], opset=9), use(ROW, [-1], opset=11)),
    ("ReverseSequence", use(ROW, [-1]), use(ROW, [1])),
    ("Pad", *(use(f32([1, 2, 3]), [cut, 1], mode="wrap") for cut in (-1, 0))),
    ("MaxUnpool", *(use(ROW[..., :2], [[[0, n]]], kernel_shape=[1]) for n in (0, 1))),
    ("TensorScatter", *(use(HEAD, HEAD, [start]) for start in (1, 0))),
    ("Attention", *(use(HEAD, HEAD, HEAD, [[True]], opset=n) for n in (24, 23))),
    ("AffineGrid", *(use(f32([np.eye(2, 3)]), [1, 1, n, 2], align_corners=1) for n in (1, 2))),
    ("Dropout", *(use(ROW, f32(0.5), training) for training in (True, False))),
    ("Bernoulli", use(f32([0.5])), None),
]


def verdict_on_another_result(operator, node, opset):
    reference = bound_case(Case(*node_model(operator, node, opset), "float32"), Tolerances())
    *others, last = (x.copy() for x in reference.arrays)
    last.flat[0] = not last.flat[0]
    return judge([*others, last], reference, "abc"[: node.num_outputs]).verdict


@pytest.mark.parametrize(("operator", "left_open", "decided"), PAIRS)
def test_only_what_is_left_open_is_undecided(operator, left_open, decided):
    assert verdict_on_another_result(operator, *left_open) == "undecided"
    assert not decided or verdict_on_another_result(operator, *decided) == "mismatch"
