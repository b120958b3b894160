"""The functions of the language on whole tensors, and small powers."""

import numpy as np
import pytest

import refcomp as rc
from refcomp import te

n = te.var("n")
X, B = te.placeholder((n, 3), name="X"), te.placeholder((3,), name="B")
FEEDS = {X: np.float32([[0.5, -2, 3], [1, 4, -0.25]]), B: np.float32([1, 2, 3])}


@pytest.mark.parametrize(
    ("formula", "in_numpy"),
    [
        (lambda x, b: te.exp(x) * te.sigmoid(b), lambda x, b: np.exp(x) / (1 + np.exp(-b))),
        (lambda x, b: te.atan2(x, b), np.atan2),
        (lambda x, b: te.max(x, b, 2.5), lambda x, b: np.maximum(np.maximum(x, b), 2.5)),
        (lambda x, b: 2**x + abs(x) ** b, lambda x, b: 2**x + abs(x) ** b),
        (lambda x, b: te.cast(x, dtype="int32"), lambda x, b: x.astype("int32")),
        (
            lambda x, b: te.if_then_else((x > 0) & ~(x >= b), x, n),
            lambda x, b: np.where((x > 0) & (x < b), x, 2),
        ),
    ],
)
def test_functions_take_whole_tensors_which_broadcast(formula, in_numpy):
    np.testing.assert_allclose(rc.evaluate(formula(X, B), FEEDS), in_numpy(*FEEDS.values()), 1e-6)


def test_a_tensor_of_no_dimensions_is_a_tensor_outside_a_body_and_an_element_within():
    scale = te.placeholder(())
    root, inverse = te.sqrt(scale), te.compute((2,), lambda i: te.rsqrt(scale))
    assert [x.tolist() for x in rc.evaluate([root, inverse], {scale: np.float32(4)})] == [
        2,
        [0.5] * 2,
    ]
    assert inverse.op.input_tensors == (scale,)


def test_python_cannot_branch_on_a_comparison_of_tensors():
    with pytest.raises(rc.ExprError, match="cannot branch"):
        max(X, B)


@pytest.mark.parametrize("exponent", [-2, -1, 1, 2, 2.0, 3, 4])
def test_a_small_power_is_a_product(exponent):
    power = X**exponent
    assert "pow" not in str(power.op.body)
    np.testing.assert_allclose(rc.evaluate(power, FEEDS), FEEDS[X] ** np.float32(exponent), 3e-7)


def test_an_integer_has_small_powers():
    assert rc.evaluate(te.compute((4,), lambda i: (i - 1) ** 3)).tolist() == [-1, 0, 1, 8]


def test_two_sizes_of_one_name_are_told_apart():
    with pytest.raises(
        rc.ExprError, match=r"do not broadcast\. There are 2 different te.var named n"
    ):
        X + te.placeholder((te.var("n"), 3))
