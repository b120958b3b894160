import math

import numpy as np
import pytest

from refcomp import te
from refcomp.ir import dtypes
from refcomp.oracle import evaluate

pytestmark = pytest.mark.filterwarnings("error")


def mapped(function, dtype, *columns):
    inputs = [te.placeholder((len(column),), dtype) for column in columns]
    result = te.compute(inputs[0].shape, lambda i: function(*(x[i] for x in inputs)))
    return evaluate(result, dict(zip(inputs, columns, strict=True))).tolist()


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0


@pytest.mark.parametrize("dtype", [*dtypes.SIGNED, *dtypes.UNSIGNED])
def test_integer_operations_are_pythons_wrapped(dtype):
    bits, (least, greatest) = dtypes.bits(dtype), dtypes.integer_range(dtype)
    edges = {least, least + 1, -7, -2, -1, 0, 1, 2, 3, bits - 1, bits, greatest}
    pairs = [(a, b) for a in edges for b in edges if least <= min(a, b) <= max(a, b) <= greatest]
    for function, meaning in [
        (lambda a, b: a * b - a + abs(b) + -b, None),
        (lambda a, b: (a & b) ^ (~a | b), None),
        (te.floordiv, lambda a, b: a // b if b else 0),
        (te.floormod, lambda a, b: a % b if b else 0),
        (te.truncdiv, truncated),
        (te.truncmod, lambda a, b: a - b * truncated(a, b) if b else 0),
        (lambda a, b: a << b, lambda a, b: a << b if 0 <= b < bits else 0),
        (lambda a, b: a >> b, lambda a, b: a >> (b if 0 <= b < bits else bits)),
        (lambda a, b: te.popcount(a), lambda a, b: (a % 2**bits).bit_count()),
    ]:
        wanted = [((meaning or function)(a, b) - least) % 2**bits + least for a, b in pairs]
        assert mapped(function, dtype, *map(list, zip(*pairs, strict=True))) == wanted


@pytest.mark.parametrize("dtype", [*dtypes.SIGNED, *dtypes.UNSIGNED])
def test_floats_truncate_and_saturate_into_integers(dtype):
    least, greatest = dtypes.integer_range(dtype)
    values = [math.nan, math.inf, -math.inf, 1.9, -0.9, 2.0**64, -1e30]
    wanted = [0, greatest, least, 1, 0, greatest, least]
    assert mapped(lambda x: x.astype(dtype), "float32", values) == wanted


@pytest.mark.parametrize("dtype, step", [("bfloat16", 2**-7), ("float8_e4m3fn", 2**-3)])
def test_a_cast_to_a_narrow_float_rounds_once(dtype, step):
    values = [1 + step / 2, 1 + step / 2 + 2**-40, 1 + 3 * step / 2 - 2**-40]
    assert mapped(lambda x: x.astype(dtype), "float64", values) == [1, 1 + step, 1 + step]


def test_floats_without_infinity_or_nan_take_what_they_have():
    values = [1e9, math.nan, -math.nan]
    assert (
        str(mapped(lambda x: x.astype("float4_e2m1fn"), "float32", values)) == "[6.0, -0.0, -0.0]"
    )
    assert np.isnan(mapped(lambda x: x.astype("float8_e4m3fn"), "float32", values)).all()


def test_each_operation_on_float16_rounds():
    assert mapped(lambda x: (x + 1) - x, "float16", [2048.0, 1.0]) == [0, 1]


def test_round_sends_ties_to_even_and_max_keeps_nan():
    assert mapped(te.round, "float32", [0.5, 1.5, -2.5]) == [0, 2, -2]
    assert np.isnan(mapped(te.max, "bfloat16", [math.nan, 1], [1, math.nan])).all()


def test_reinterpret_keeps_the_bits():
    assert mapped(lambda x: te.reinterpret(x, "uint16"), "bfloat16", [1.0]) == [0x3F80]
