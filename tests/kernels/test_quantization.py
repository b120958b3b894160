"""Quantisation: ties, saturation, and how scales and zero points line up with the data."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from refcomp import ExprError
from tests.onnx_cases.single_node import run_node

ONE = np.float32(1)


def test_ties_go_to_even_before_the_zero_point_is_added():
    x = np.array([0.5, 1.5, 2.5, 1e12, -np.inf], np.float32)
    assert_array_equal(run_node("QuantizeLinear", [x, ONE, np.int8(1)])[0], [1, 3, 3, 127, -128])


def test_dequantising_does_not_wrap_in_the_type_of_the_codes():
    (y,) = run_node("DequantizeLinear", [np.array([0, 255], np.uint8), ONE, np.uint8(200)])
    assert_array_equal(y, [-200, 55])


def test_the_last_block_may_be_short():
    x, scale = np.ones((1, 5), np.int8), np.array([[1, 2, 3]], np.float32)
    (y,) = run_node("DequantizeLinear", [x, scale], axis=-1, block_size=2)
    assert_array_equal(y, [[1, 1, 2, 2, 3]])
    with pytest.raises(ExprError, match=r"need \(1, 2\)"):
        run_node("DequantizeLinear", [x, scale], axis=-1, block_size=3)


def test_dynamic_quantisation_of_zeros_has_scale_one():
    y, scale, zero_point = run_node("DynamicQuantizeLinear", [np.zeros(2, "f")], outputs=3)
    assert (y.tolist(), scale, zero_point) == ([0, 0], 1, 0)


def test_a_vector_of_zero_points_goes_by_row_on_the_left_and_by_column_on_the_right():
    a, b = np.array([[1, 2], [3, 4]], np.uint8), np.array([[5, -6], [7, 8]], np.int8)
    rows, columns = np.array([1, 200], np.uint8), np.array([-100, 3], np.int8)
    expected = (a.astype(int) - rows[:, None]) @ (b.astype(int) - columns)
    assert_array_equal(run_node("MatMulInteger", [a, b, rows, columns])[0], expected)


@pytest.mark.parametrize(("b_shape", "expected"), [((2, 1), [[2], [8]]), ((2,), [2, 8])])
def test_a_quantised_product_is_scaled_by_row(b_shape, expected):
    zero, scales = np.uint8(0), np.array([1, 4], np.float32)
    left = [np.ones((2, 2), np.uint8), scales, np.zeros(2, np.uint8)]
    (y,) = run_node("QLinearMatMul", [*left, np.ones(b_shape, np.uint8), ONE, zero, ONE, zero])
    assert y.tolist() == expected
