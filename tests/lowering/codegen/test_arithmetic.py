"""Every scalar operation and cast, at the edges of every dtype, against the oracle's NumPy."""

import numpy as np
import pytest

from refcomp import te
from refcomp.ir import dtypes, operations
from refcomp.ir.nodes import Call
from refcomp.oracle import scalars
from refcomp.oracle.allowances import ALLOWANCES
from refcomp.te.expr import Expr
from tests.lowering.elementwise import assert_same, elementwise

DTYPES = ("bool", *dtypes.SIGNED[2:], *dtypes.UNSIGNED[2:], "float32", "float64")
UNARY = (*("neg", "abs", "not", "popcount", "isnan", "isinf"), *operations.ROUNDINGS)
MODES = {
    "scalar": {},
    "vector": {"lanes": 8},
    "scalar unjitted": {"unjitted": True},
    "vector unjitted": {"lanes": 8, "unjitted": True},
    "c": pytest.param({"lanes": 8, "target": "c"}, marks=pytest.mark.peers),
}
pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize("mode", MODES.values(), ids=MODES),
    pytest.mark.parametrize("dtype", DTYPES),
]


def edges(dtype):
    if dtypes.is_float(dtype):
        info = np.finfo(dtype)
        sizes = [0, info.smallest_subnormal, 0.5, 1, 2.5, 3, info.max, np.inf]
        return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype)
    low, high = dtypes.integer_range(dtype)
    width = dtypes.bits(dtype)
    values = {low, low + 1, -7, -2, -1, 0, 1, 2, 7, width - 1, width, high - 1, high}
    return np.array(sorted(value for value in values if low <= value <= high), dtype)


def operations_on(dtype):
    if dtype == "bool":
        return sorted(operations.ON_BOOLS)
    return sorted(operations.ON_FLOATS if dtypes.is_float(dtype) else operations.ON_INTEGERS)


def operands(op, a, b):
    return (a,) if op in (*UNARY, *operations.UNARY_MATH) else (a, b)


def assert_near(actual, expected, ulps, what):
    close = np.abs(actual - expected) <= ulps * np.spacing(np.abs(expected))
    exact = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    assert (close | exact).all(), (what, actual[~(close | exact)], expected[~(close | exact)])


def test_each_operation_means_what_numpy_says(dtype, mode):
    values, ops = edges(dtype), [op for op in operations_on(dtype) if op != "fma"]
    a, b = np.repeat(values, len(values)), np.tile(values, len(values))

    def formulas(a, b):
        return [Expr(Call(op, *operands(op, a.node, b.node))) for op in ops]

    for op, actual in zip(ops, elementwise(formulas, a, b, strict=True, **mode), strict=True):
        expected = scalars.apply(op, dtype, *operands(op, a, b))
        if dtypes.is_float(dtype) and (ALLOWANCES.get(op) or op in ("min", "max")):
            assert_near(actual, expected, ALLOWANCES.get(op, 0), op)
        else:
            assert_same(actual, expected, a, b, what=op)


def test_each_cast_means_what_numpy_says(dtype, mode):
    x = edges(dtype)
    if dtypes.is_float(dtype):
        limits = np.array([2.0**n for n in (7, 8, 15, 16, 31, 32, 63, 64)], dtype)
        limits = np.concatenate([limits, np.nextafter(limits, 0), limits + 1])
        x = np.concatenate([x, limits, -limits])
    results = elementwise(lambda x: map(x.astype, DTYPES), x, **mode)
    for target, actual in zip(DTYPES, results, strict=True):
        assert_same(actual, scalars.convert(x, target), x, what=target)


def test_each_constant_keeps_its_bits(dtype, mode):
    values = edges(dtype)
    results = elementwise(
        lambda _: [te.const(value, dtype) for value in values], np.zeros(9, "int8"), **mode
    )
    assert_same(np.stack(results, axis=1), np.tile(values, (9, 1)))


def test_a_constant_operand_changes_no_meaning(dtype, mode):
    """Division, shifts and extremes take shorter ways when they know an operand."""
    x = edges(dtype)
    chosen = (*operations.DIVISIONS, "shl", "shr", "min", "max")
    cases = [(op, value) for op in operations_on(dtype) if op in chosen for value in x]

    def formulas(x):
        return [Expr(Call(op, x.node, te.const(value, dtype).node)) for op, value in cases]

    for (op, value), actual in zip(cases, elementwise(formulas, x, **mode), strict=True):
        expected = scalars.apply(op, dtype, x, np.full_like(x, value))
        np.testing.assert_array_equal(actual, expected, err_msg=f"{op} {value}")
