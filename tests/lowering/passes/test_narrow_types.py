"""The narrow types on native code, against ml_dtypes, at every value and every tie."""

import ml_dtypes
import numpy as np
import pytest

import refcomp as rc
from refcomp import te
from refcomp.ir import dtypes
from refcomp.te import loops
from tests.lowering.elementwise import assert_same, bits, elementwise

FLOATS = dtypes.NARROW_FLOATS
INTEGERS = ("int2", "int4", "uint2", "uint4")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every_value(dtype):
    return np.arange(2 ** dtypes.bits(dtype), dtype=f"u{dtypes.itemsize(dtype)}").view(dtype)


def every_pair(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


def ladder(dtype):
    """The finite values from the least magnitude up, and then the one that would come next."""
    values = np.unique(np.abs(every_value(dtype).astype("float64")))
    values = values[np.isfinite(values)]
    return np.append(values, 2 * values[-1] - (0 if "e8m0" in dtype else values[-2]))


def rounded(values, dtype):
    """float32 to `dtype`, by ml_dtypes except where it departs from the meaning of a cast."""
    if dtypes.bits(dtype) < 8:  # it flips the sign of a negative NaN
        values = np.where(np.isnan(values), np.float32(-0.0), values)
    if "e8m0" in dtype:  # it rounds up all that lies between the two least values
        values = np.where((values > 0) & (values < 1.5 * 2.0**-127), np.float32(2.0**-127), values)
    return values.astype(dtype)


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_every_value_widens_exactly(dtype):
    x = every_value(dtype)
    wide = x.astype("float32")
    casts = "float32", "float64", "bool", "int16"
    results = elementwise(lambda x: map(x.astype, casts), x, lanes=16)
    saturated = np.clip(np.nan_to_num(wide), -(2**15), 2**15 - 1).astype("int16")
    expected = wide, wide.astype("float64"), wide != 0, saturated
    for result, wanted in zip(results, expected, strict=True):
        assert_same(result, wanted, x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_float32_rounds_to_the_nearest_at_and_around_every_tie(dtype):
    steps = ladder(dtype)
    extremes = [0, 1e-45, 3.4e38, np.inf]
    x = np.concatenate([steps, (steps[1:] + steps[:-1]) / 2, extremes]).astype("float32")
    x = np.concatenate([bits(x) - 1, bits(x), bits(x) + 1]).view("float32")
    x = np.concatenate([x, -x])
    for options in ({"lanes": 1}, {"lanes": 16}):
        (result,) = elementwise(lambda x: [x.astype(dtype)], x, **options)
        assert_same(result, rounded(x, dtype), x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_float64_is_rounded_once(dtype):
    steps = ladder(dtype)[:-1]
    ties = (steps[1:] + steps[:-1]) / 2
    x = np.concatenate([np.nextafter(ties, 0), np.nextafter(ties, np.inf), [1e300, 1e-300]])
    expected = np.concatenate([steps[:-1], steps[1:], [np.inf, 1e-45]]).astype("float32")
    (result,) = elementwise(lambda x: [x.astype(dtype)], x, lanes=8)
    assert_same(result, rounded(expected, dtype), x)


def test_an_integer_is_rounded_once():
    x = np.array([2**40 + 2**32 + 1, 2**40 + 2**32, -(2**40) - 2**32 - 1, 0], "int64")
    (result,) = elementwise(lambda x: [x.astype("bfloat16")], x)
    assert result.astype("float64").tolist() == [2**40 + 2**33, 2**40, -(2**40) - 2**33, 0]


@pytest.mark.parametrize("dtype", FLOATS)
def test_each_operation_rounds_to_its_dtype(dtype):
    values = every_value(dtype)
    a, b = every_pair(values if len(values) <= 256 else values[::251])
    results = elementwise(lambda a, b: [a * b + a, a / b, -a, a < b], a, b, lanes=16)
    x, y = a.astype("float32"), b.astype("float32")
    product = rounded(x * y, dtype).astype("float32")
    expected = [*(rounded(wide, dtype) for wide in (product + x, x / y, -x)), x < y]
    for result, wanted in zip(results, expected, strict=True):
        assert_same(result, wanted, a, b)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_narrow_integers_wrap(dtype):
    a, b = every_pair(every_value(dtype))
    x, y = a.astype("int64"), b.astype("int64")
    width = dtypes.bits(dtype)
    counts = np.where(y < 0, width, y)

    def formulas(a, b):
        return [a + b, a * b, a // b, a % b, -a, abs(a), ~a, a << b, a >> b, te.popcount(a)]

    expected = [x + y, x * y, x // y, x % y, -x, abs(x), ~x, x << counts, x >> counts]
    expected.append(np.bitwise_count(x % 2**width))
    for result, wanted in zip(elementwise(formulas, a, b, lanes=8), expected, strict=True):
        assert_same(result, wanted.astype("int8").astype(dtype), a, b)


def test_a_float_saturates_into_a_narrow_integer_and_an_integer_wraps():
    floats = np.array([np.nan, -np.inf, -8.9, -1.5, 7.9, 300], "float32")
    integers = np.array([0, -9, 8, 17, 255, 2**31 - 1], "int32")
    results = elementwise(
        lambda x, n: [x.astype("int4"), x.astype("uint2"), n.astype("int4")], floats, integers
    )
    assert [result.astype(int).tolist() for result in results] == [
        [0, -8, -8, -1, 7, 7],
        [0, 0, 0, 0, 3, 3],
        [0, 7, -8, 1, -1, -1],
    ]


@pytest.mark.parametrize("unjitted", [False, True])
def test_moving_and_reinterpreting_keep_the_payload_of_a_nan(unjitted):
    x = every_value("float16")[0x7BF0:0x7C10]

    def moves(x):
        word = te.reinterpret(x, "int16")
        return [te.if_then_else(word < 0, 1.5, x), word, te.reinterpret(x, "bfloat16")]

    for result in elementwise(moves, x, lanes=8, unjitted=unjitted):
        assert bits(result).tolist() == bits(x).tolist()


def test_a_sum_is_accumulated_in_float32_and_rounded_once():
    x = te.placeholder((3000,), "float16")
    k = te.reduce_axis((0, 3000))
    total = te.compute((), lambda: te.sum(x[k], axis=k))
    result = np.zeros((), "float16")
    rc.build(te.create_schedule(total.op), [x, total])(np.ones(3000, "float16"), result)
    assert result == 3000  # a float16 counter would stop at 2048


@pytest.mark.parametrize("dtype", ["float16", "float8_e4m3fn", "int4"])
def test_scalar_arguments_variables_and_python_callees_see_true_values(dtype):
    seen = []
    rc.register_func("narrow.spy", lambda *args: seen.append(args), override=True)
    scale, out = te.var("scale", dtype), loops.buffer((2,), dtype)

    def body():
        scratch = loops.allocate((), dtype)
        scratch[()] = loops.let(scale * 2)
        out[0], out[1] = scratch[()], -1
        loops.call_packed("narrow.spy", out, scale + 1)

    module = rc.build(loops.function([scale, out], body))
    for run in (module, module.unjitted):
        result = np.zeros(2, dtype)
        run(-3, result)
        array, number = seen.pop()
        assert (array.dtype, array.tolist(), number) == (result.dtype, [-6, -1], -2)


def test_a_constant_table_keeps_its_values():
    values = np.array([1.5, -2, 448], ml_dtypes.float8_e4m3fn)
    table = te.constant(values)
    wide = te.compute((3,), lambda i: table[i].astype("float32"))
    result = np.zeros(3, "float32")
    rc.build(te.create_schedule(wide.op), [wide])(result)
    assert result.tolist() == [1.5, -2, 448]
