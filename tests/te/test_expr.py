"""`Expr` among Python's own operators, and the value of each operation on every target."""

import numpy as np
import pytest

import refcomp as rc
from refcomp import te
from tests.running import elementwise

nan, inf = np.nan, np.inf


@pytest.mark.parametrize(
    "body",
    [
        lambda A, i: A[i] if i == 0 else 0.0,
        lambda A, i: A[i] if i != 0 else 0.0,
        lambda A, i: 0 < i < 3,
        lambda A, i: i > 0 and i < 3,
        lambda A, i: not i < 3,
        lambda A, i: max(A[i], 0),
    ],
)
def test_python_cannot_branch_on_an_element(body):
    A = te.placeholder((4,))
    with pytest.raises(rc.ExprError, match=r"te\.if_then_else"):
        te.compute((4,), lambda i: body(A, i))


K, ONE = te.reduce_axis((0, 3), "k"), te.placeholder((), "int32")


@pytest.mark.parametrize(
    "body",
    [
        lambda i, j: 1.0 if i == j else 0.0,
        lambda i, j: 1.0 if i != j else 0.0,
        lambda i, j: float(i in (j, j)),
        lambda i, j: float((i, j) == (j, i)),
        lambda i, j: te.sum(1.0 if i == K else 0.0, axis=K),
        lambda i, j: 1.0 if i == ONE else 0.0,
        lambda i, j: 1.0 if i == np.array(1) else 0.0,
        lambda i, j: te.comm_reducer(lambda x, y: x if x == y else 0, lambda _: 0)(i, axis=K),
    ],
)
def test_python_cannot_compare_axes_in_a_definition(body):
    with pytest.raises(rc.ExprError, match=r"te\.if_then_else"):
        te.compute((3, 3), body)


def test_python_warns_when_a_definition_branches_on_a_scalar_argument():
    alpha = te.var("alpha", "float32")
    with pytest.warns(UserWarning, match=r"te\.if_then_else"):
        te.compute((3,), lambda i: 1.0 if alpha == 0 else alpha)


def test_equality_in_python_is_identity_but_constants_compare_by_value():
    n, twin = te.var("n"), te.var("n")
    A = te.placeholder((3, n))
    i, j = te.compute((3, 3), lambda i, j: i + j).op.axis
    assert A.shape[0] == 3 and A.shape[0] != 4
    assert A.shape[1] == n and n != twin
    assert i in [j, i] and i not in [j]
    assert len({n, twin, A.shape[1]}) == 2
    assert te.placeholder((3, n)) != A


def test_constant_extents_work_as_python_integers():
    A = te.placeholder((2, 3))
    assert np.zeros(A.shape).shape == (2, 3)
    assert list(range(A.shape[0])) == [0, 1]
    assert A.shape[1].value == 3
    assert not hasattr(te.var("n"), "value")


def test_an_expression_prints_as_it_was_written():
    A, n = te.placeholder((9,), name="A"), te.var("n")
    B = te.compute((4,), lambda i: te.if_then_else(i < n, A[2 * i + 1] * (A[i] - 1), 0))
    assert repr(B.op.body[0]) == "A[2 * i + 1] * (A[i] - 1.0) if i < n else 0.0"


# The function, the operands' dtype, the operands, and the result.
MEANINGS = {
    "integers wrap": (lambda a: a * 2 + 1, "int8", [[100, -128]], [-55, 1]),
    "// rounds down": (lambda a, b: a // b, "int32", [[-7, 7, 5], [2, -2, 0]], [-4, -4, 0]),
    "% follows the divisor": (lambda a, b: a % b, "int32", [[-7, 7, 5], [2, -2, 0]], [1, -1, 0]),
    "div truncates": (te.div, "int32", [[-7, 5, -(2**31)], [2, 0, -1]], [-3, 0, -(2**31)]),
    "truncmod follows the dividend": (te.truncmod, "int32", [[-7, 7], [2, -2]], [-1, 1]),
    "<< past the width": (lambda a, b: a << b, "int32", [[1, 1, 1], [4, 32, -1]], [16, 0, 0]),
    ">> past the width": (lambda a, b: a >> b, "int32", [[-8, -8, 8], [1, 40, 40]], [-4, -1, 0]),
    "popcount": (te.popcount, "int8", [[-1, 5]], [8, 2]),
    "to integer": (
        lambda a: a.astype("int8"),
        "float32",
        [[-1.9, 1e9, -inf, nan]],
        [-1, 127, -128, 0],
    ),
    "NaN is true": (lambda a: a.astype("bool"), "float32", [[nan, -0.0]], [True, False]),
    "NaN differs": (lambda a: a != a, "float32", [[nan, 1]], [True, False]),
    "ties go to even": (te.round, "float32", [[0.5, 1.5, 2.5, -2.5]], [0, 2, 2, -2]),
    "max keeps NaN": (te.max, "float32", [[nan, 1, 2], [1, nan, 3]], [nan, nan, 3]),
    "max with a constant": (lambda a: te.max(a, 0), "float32", [[nan, -1]], [nan, 0]),
    "nothing assumes finite": (lambda a: a * 0 + (a - a), "float32", [[inf, 1]], [nan, 0]),
    "float16 rounds each step": (lambda a: a + 1 + 1, "float16", [[2048]], [2048]),
    "** and abs": (lambda a: abs(a) ** 2, "float64", [[-3]], [9]),
    "isfinite": (te.isfinite, "float32", [[1, inf, nan]], [True, False, False]),
    "reinterpret": (lambda a: te.reinterpret(a, "int32"), "float32", [[1]], [0x3F800000]),
}


@pytest.mark.parametrize("target", ["numpy", "interp", "numba"])
@pytest.mark.parametrize("name", MEANINGS)
def test_one_meaning_on_every_target(name, target):
    function, dtype, operands, expected = MEANINGS[name]
    arrays = [np.array(values, dtype) for values in operands]
    np.testing.assert_array_equal(elementwise(function, *arrays, target=target), expected)


def test_a_subscript_widens_before_its_arithmetic_and_a_value_does_not():
    A = te.placeholder((4,), "int32")
    B = te.compute((4,), lambda i: A[i * 2**30 // 2**30])
    C = te.compute((4,), lambda i: i * 2**30 // 2**30)
    inputs = {A: np.array([5, 6, 7, 8], "int32")}
    rc.check(te.create_schedule([B, C]), [A, B, C], "interp", inputs=inputs)
    assert [x.tolist() for x in rc.evaluate([B, C], inputs)] == [[5, 6, 7, 8], [0, 1, -2, -1]]
