"""Dtypes of expressions: weak literals, promotion, and what has no meaning."""

import numpy as np
import pytest

import refcomp as rc
from refcomp import te


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("int8", "int16", "int16"),
        ("int32", "uint32", "uint32"),
        ("uint8", "int64", "int64"),
        ("int64", "float16", "float16"),
        ("float16", "float32", "float32"),
        ("float16", "bfloat16", "float32"),
        ("float32", "float64", "float64"),
    ],
)
def test_a_float_wins_then_the_wider_then_the_unsigned(left, right, result):
    a, b = te.var("a", left), te.var("b", right)
    assert (a + b).dtype == (b * a).dtype == te.max(a, b).dtype == result
    assert te.if_then_else(a < b, a, b).dtype == result


@pytest.mark.parametrize(
    ("dtype", "literal", "result"),
    [
        ("int8", 1, "int8"),
        ("uint8", 255, "uint8"),
        ("int8", 300, "int32"),
        ("uint8", -1, "int32"),
        ("int32", 2**40, "int64"),
        ("int64", 1.0, "float32"),
        ("float16", 1.0, "float16"),
        ("float16", 1, "float16"),
        ("float16", 1e6, "float32"),
        ("float32", 1e300, "float64"),
        ("float32", np.sqrt(2), "float32"),
        ("float16", np.float32(1), "float32"),
        ("int8", np.int64(1), "int64"),
    ],
)
def test_a_python_literal_takes_its_partners_dtype_where_it_fits(dtype, literal, result):
    x = te.var("x", dtype)
    assert (x + literal).dtype == (literal * x).dtype == result


@pytest.mark.parametrize(
    ("value", "dtype"), [(True, "bool"), (1, "int32"), (2**31, "int64"), (0.5, "float32")]
)
def test_a_literal_alone_has_32_bits_if_it_can(value, dtype):
    assert te.const(value).dtype == te.compute((), lambda: value).dtype == dtype


def test_a_float_literal_keeps_its_precision_until_it_meets_its_partner():
    assert (te.var("x", "float64") * 0.1).node.args[1].value == 0.1


@pytest.mark.parametrize(
    ("spelling", "dtype"),
    [("int", "int32"), ("float", "float32"), (np.float64, "float64"), (np.dtype("u1"), "uint8")],
)
def test_dtypes_can_be_spelt_as_in_tvm_or_numpy(spelling, dtype):
    assert te.placeholder((1,), spelling).dtype == dtype


def test_mathematics_on_integers_is_float32_and_rounding_them_does_nothing():
    n = te.var("n", "int64")
    assert te.exp(n).dtype == te.power(n, 2).dtype == te.sigmoid(n).dtype == "float32"
    assert te.floor(n).node is n.node


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda n, x: n / 2, "Use // to round down"),
        (lambda n, x: te.const(4) / 2, "needs floats"),
        (lambda n, x: x // 2, "needs integers"),
        (lambda n, x: x % 2, "te.fmod"),
        (lambda n, x: x << 1, "needs integers"),
        (lambda n, x: (n < 4) * 2, "not defined on bools"),
        (lambda n, x: n + True, "not defined on bools"),
        (lambda n, x: te.if_then_else(n, x, x), "must be a bool"),
        (lambda n, x: te.all(n < 1, x), "must be a bool"),
        (lambda n, x: x + "1", "expected an expression or a number"),
        (lambda n, x: n + 2**64, "does not fit"),
        (lambda n, x: te.const(300, "int8"), "does not fit"),
        (lambda n, x: x.astype("complex64"), "unknown dtype"),
        (lambda n, x: te.reinterpret(x, "int16"), "one width"),
        (lambda n, x: te.placeholder((4,))[x], "must be an integer"),
    ],
)
def test_what_has_no_meaning_is_refused(build, message):
    with pytest.raises(rc.ExprError, match=message):
        build(te.var("n"), te.var("x", "float32"))
