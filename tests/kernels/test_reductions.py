"""Reductions, softmaxes, running totals and losses at the edges."""

import math

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

from refcomp import ExprError, RefcompError
from tests.onnx_cases.single_node import run_node


def floats(values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("values", [[2, nan], [nan, 2]])
@pytest.mark.parametrize("operator", ["ReduceMax", "ReduceMin"])
def test_nan_wins_wherever_it_stands(operator, values):
    assert_array_equal(run_node(operator, [floats(values)])[0], [nan])


@pytest.mark.parametrize(
    ("operator", "expected"),
    [
        *(("ReduceSum", 0), ("ReduceProd", 1), ("ReduceMax", -inf), ("ReduceMin", inf)),
        *(("ReduceL2", 0), ("ReduceLogSum", -inf), ("ReduceLogSumExp", -inf), ("ReduceMean", nan)),
    ],
)
def test_an_empty_reduction_gives_its_identity(operator, expected):
    (result,) = run_node(operator, [np.zeros((2, 0), "f"), [-1]], keepdims=0)
    assert_array_equal(result, floats([expected] * 2), strict=True)


@pytest.mark.parametrize(
    ("operator", "expected"), [("ReduceSumSquare", [4, 9]), ("ReduceL2", [2, 3])]
)
def test_without_axes_a_composite_reduction_still_does_its_other_steps(operator, expected):
    assert_array_equal(run_node(operator, [floats([-2, 3])], noop_with_empty_axes=1)[0], expected)


def test_log_sum_exp_is_right_at_the_extremes():
    x = floats([[1000, 1000], [-inf, -inf], [inf, 0]])
    (result,) = run_node("ReduceLogSumExp", [x, [1]], keepdims=0)
    assert_allclose(result, [1000 + math.log(2), -inf, inf])


def test_sums_that_overflow_the_dtype_do_not_spoil_a_mean_or_a_norm():
    assert run_node("ReduceMean", [np.full(4, 60000, np.float16)])[0] == 60000
    assert run_node("ReduceL2", [np.array([3000, 4000], np.float16)])[0] == 5000
    assert run_node("ReduceMean", [np.array([-(2**31), 1 - 2**31], np.int32)])[0] == 1 - 2**31


@pytest.mark.parametrize(("last", "expected"), [(0, [1, 1, 0]), (1, [2, 3, 3])])
def test_argmax_breaks_ties_by_position_and_prefers_nan(last, expected):
    x = floats([[1, 5, 5, 0], [9, nan, 1, nan], [-inf] * 4])
    (result,) = run_node("ArgMax", [x], axis=-1, keepdims=0, select_last_index=last)
    assert_array_equal(result, expected)


def test_argmin_of_an_empty_axis_is_an_error():
    with pytest.raises(ExprError, match="empty"):
        run_node("ArgMin", [np.zeros((0, 2), "f")])


@pytest.mark.parametrize(("opset", "expected"), [(11, 0.125), (13, 0.25)])
def test_softmax_means_what_its_opset_says(opset, expected):
    assert_array_equal(run_node("Softmax", [np.zeros((1, 2, 4), "f")], opset)[0], expected)


def test_old_hardmax_marks_one_element_of_all_the_trailing_axes():
    (result,) = run_node("Hardmax", [floats([[[0, 1], [7, 7]]])], 11)
    assert_array_equal(result, [[[0, 0], [1, 0]]])


def test_log_softmax_keeps_a_tiny_log_probability():
    (result,) = run_node("LogSoftmax", [floats([[0, -30], [5, 5]])])
    assert_allclose(result, [[-math.exp(-30), -30], [-math.log(2)] * 2], rtol=1e-6)


@pytest.mark.parametrize(
    ("exclusive", "reverse", "expected"),
    [(0, 0, [2, 6, 24]), (1, 0, [1, 2, 6]), (0, 1, [24, 12, 4]), (1, 1, [12, 4, 1])],
)
def test_running_products_in_each_direction(exclusive, reverse, expected):
    (result,) = run_node("CumProd", [[[2, 3, 4]], -1], exclusive=exclusive, reverse=reverse)
    assert_array_equal(result, [expected])


def test_a_narrow_running_sum_does_not_stall():
    assert run_node("CumSum", [np.ones(3000, np.float16), 0])[0][-1] == 3000


def test_an_ignored_label_may_be_out_of_range():
    inputs = [floats([[-1, -2], [-3, -4]]), [1, -100], floats([1, 3])]
    assert run_node("NegativeLogLikelihoodLoss", inputs, ignore_index=-100)[0] == 2
    with pytest.raises(RefcompError, match="-100"):
        run_node("NegativeLogLikelihoodLoss", inputs)
