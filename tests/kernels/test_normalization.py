"""Normalisations: their stability, and the forms that only older opsets have."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from refcomp import ExprError, UnsupportedError
from tests.onnx_cases.single_node import run_node

ONES, ZEROS = np.ones(2, np.float32), np.zeros(2, np.float32)


def floats(values):
    return np.array(values, np.float32)


def test_a_large_mean_does_not_cancel_the_variance():
    x = floats([[99999, 100001]])
    y, mean, inverse = run_node("LayerNormalization", [x, ONES], outputs=3, epsilon=0.0)
    assert (y.tolist(), mean.tolist(), inverse.tolist()) == ([[-1, 1]], [[100000]], [[1]])


@pytest.mark.parametrize("operator", ["LayerNormalization", "RMSNormalization"])
def test_half_precision_squares_do_not_overflow(operator):
    x = np.array([-1000, 1000], np.float16)
    assert_array_equal(run_node(operator, [x, ONES.astype(np.float16)])[0], [-1, 1])


def test_batch_normalization_infers_from_the_given_statistics_whatever_the_momentum():
    inputs = [floats([[3, 5]]), ONES, ZEROS, ONES, 4 * ONES]
    (y,) = run_node("BatchNormalization", inputs, 9, epsilon=0.0, momentum=0.5)
    assert_array_equal(y, [[1, 2]])


def test_non_spatial_batch_normalization_has_parameters_for_each_position():
    x, mean = np.zeros((1, 2, 3), np.float32), np.arange(6, dtype=np.float32).reshape(2, 3)
    inputs = [x, mean * 0 + 1, mean * 0, mean, mean * 0 + 1]
    assert_array_equal(run_node("BatchNormalization", inputs, 7, spatial=0, epsilon=0.0), [[-mean]])


def test_a_vector_is_a_batch_with_one_channel():
    inputs = [floats([1, 3]), *floats([[2], [1], [0], [1]])]
    outputs = run_node("BatchNormalization", inputs, outputs=3, training_mode=1, momentum=0.5)
    for actual, expected in zip(outputs, ([-1, 3], [1], [1]), strict=True):
        assert_allclose(actual, floats(expected), rtol=1e-4, strict=True)


def test_training_before_opset_14_is_refused():
    with pytest.raises(UnsupportedError, match="opset 14"):
        run_node("BatchNormalization", [floats([[1, 2]]), *[ONES] * 4], 9, outputs=5)


def test_old_group_normalization_scales_by_group():
    inputs = [floats([[0, 2, 5, 1]]), floats([1, 10]), floats([0, 1])]
    (y,) = run_node("GroupNormalization", inputs, 18, num_groups=2, epsilon=0.0)
    assert_array_equal(y, [[-1, 1, 11, -9]])


def test_a_zero_norm_gives_zeros():
    (y,) = run_node("LpNormalization", [floats([[0, 0], [3, -1]])], p=1)
    assert_array_equal(y, [[0, 0], [0.75, -0.25]])


def test_an_even_lrn_window_reaches_further_up_than_down():
    (y,) = run_node("LRN", [floats([[[1], [2], [3]]])], size=2, alpha=2.0, beta=1.0, bias=0.0)
    assert_allclose(y.ravel(), [1 / 5, 2 / 13, 3 / 9], rtol=1e-6)


@pytest.mark.parametrize(
    ("operator", "attributes", "message"),
    [
        ("InstanceNormalization", {}, r"the scale has shape \(2,\), but needs \(3,\)"),
        ("GroupNormalization", {"num_groups": 2}, "must divide the 3 channels"),
        ("LayerNormalization", {}, "must broadcast"),
    ],
)
def test_parameters_that_do_not_fit_are_explained(operator, attributes, message):
    with pytest.raises(ExprError, match=message):
        run_node(operator, [np.ones((1, 3, 4), np.float32), ONES, ONES], **attributes)
