"""Matrix products, Einsum and Det against NumPy, and the shape of the stages that they build."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from refcomp import ExprError, kernels, te
from refcomp.te.tensor import dependency_order
from tests.onnx_cases.single_node import run_node


def whole(*shapes):
    rng = np.random.default_rng(0)
    return [rng.integers(-4, 5, shape).astype(np.float32) for shape in shapes]


@pytest.mark.parametrize(
    "shapes",
    [
        *(((3,), (3,)), ((3,), (2, 3, 4)), ((2, 4, 3), (3,)), ((2, 1, 4, 3), (5, 3, 1))),
        *(((2, 0), (0, 3)), ((0, 2), (2, 3)), ((1, 1), (1, 1))),
    ],
)
def test_matmul_is_numpys(shapes):
    a, b = whole(*shapes)
    assert_array_equal(run_node("MatMul", [a, b])[0], a @ b, strict=True)


def test_the_contracted_axis_does_not_broadcast():
    with pytest.raises(ExprError, match="1 and 3, must be equal"):
        run_node("MatMul", whole((2, 1), (3, 2)))


def test_half_precision_products_are_not_rounded_one_by_one():
    a, b = np.array([[300, 300]], np.float16), np.array([[300], [-299]], np.float16)
    assert run_node("MatMul", [a, b])[0] == 300


def test_gemm_ignores_c_when_beta_is_zero():
    a, b = whole((3, 2), (4, 3))
    (y,) = run_node("Gemm", [a, b, np.float32("nan")], transA=1, transB=1, alpha=2.0, beta=0.0)
    assert_array_equal(y, 2 * a.T @ b.T)


def test_integer_gemm_is_exact_beyond_float64():
    assert run_node("Gemm", [[[2**60]], [[1]], [1]], alpha=2.0, beta=3.0)[0].item() == 2**61 + 3


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ii", [(3, 3)]),
        ("bA", [(2, 3)]),
        ("...ii -> ...i", [(2, 3, 3)]),
        ("i...j,j...->...i", [(2, 1, 4, 3), (3, 5, 4)]),
        ("ij,jk", [(2, 1), (3, 4)]),
        (",i", [(), (3,)]),
        ("ab,cd,bc,e->da", [(2, 3), (4, 5), (3, 4), (2,)]),
        ("ij,jk", [(2, 0), (0, 3)]),
    ],
)
def test_einsum_is_numpys(equation, shapes):
    inputs = whole(*shapes)
    (result,) = run_node("Einsum", inputs, equation=equation)
    assert_array_equal(result, np.einsum(equation, *inputs), strict=True)


def test_einsum_contracts_two_at_a_time_and_avoids_outer_products():
    result = kernels.einsum("ij,kl,jk->il", *(te.placeholder((8, 8)) for _ in range(3)))
    stages = [op for op in dependency_order([result.op]) if isinstance(op, te.ComputeOp)]
    assert [(len(op.axis), len(op.reduce_axis)) for op in stages] == [(2, 1), (2, 1)]


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        *(("ij,jk", "disagree"), ("ii,jk", "disagree"), ("ij", "1 terms"), ("i,jk", "not fit")),
        *(("ij,kl->ii", "occur once"), ("ij,kl->z", "occur once"), ("i1,jk", "must be letters")),
    ],
)
def test_a_bad_equation_is_explained(equation, message):
    with pytest.raises(ExprError, match=message):
        kernels.einsum(equation, te.placeholder((2, 3)), te.placeholder((4, 5)))


def test_determinants_of_permuted_singular_and_empty_matrices():
    matrices = np.array([[[0, 2], [3, 0]], [[1, 2], [2, 4]], [[1, np.nan], [0, 1]]], np.float32)
    assert_allclose(run_node("Det", [matrices])[0], [-6, 0, np.nan])
    assert run_node("Det", [np.zeros((0, 0), np.float32)])[0] == 1
