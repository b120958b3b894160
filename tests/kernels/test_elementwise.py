"""Arithmetic, activations and casts at the edges: signs, NaN, overflow and rounding."""

import math

import ml_dtypes
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

from refcomp import ExprError
from refcomp.conformance.cases.schemas import type_code
from tests.onnx_cases.single_node import run_node


def floats(*values):
    return np.array(values, np.float32)


def cast(x, dtype, opset=None, **attributes):
    (y,) = run_node("Cast", [x], opset, to=type_code(dtype), **attributes)
    assert y.dtype.name == dtype
    return y.astype(np.float64)


def test_relu_keeps_nan():
    assert_array_equal(run_node("Relu", [floats(nan, -1, 2)])[0], [nan, 0, 2])


@pytest.mark.parametrize("operator", ["Max", "Min"])
def test_nan_wins_in_either_position(operator):
    assert_array_equal(run_node(operator, [floats(nan, 1), floats(1, nan)])[0], [nan, nan])


def test_integer_division_truncates_and_gives_zero_for_zero():
    assert_array_equal(run_node("Div", [[-9, 9, 5], [4, -4, 0]])[0], [-2, -2, 0])


@pytest.mark.parametrize("constant", [(), (0, 1)])
@pytest.mark.parametrize(("fmod", "expected"), [(0, 1), (1, -3)])
def test_mod_is_the_same_constant_or_fed(constant, fmod, expected):
    assert run_node("Mod", [-7, 4], constant=constant, fmod=fmod)[0] == expected


def test_floored_mod_of_floats_takes_the_sign_of_the_divisor():
    a, b = floats(-7, 7, 4, -1, 1, inf, 1, 1e30), floats(4, -4, -2, inf, inf, 1, 0, 7)
    (result,) = run_node("Mod", [a, b])
    assert_array_equal(result, [1, -1, 0, inf, 1, nan, nan, int(a[-1]) % 7])
    assert np.signbit(result[2])


def test_integer_powers_are_exact_beyond_float64():
    bases, exponents = [3, -1, -1, 1, 2, 0, -2], [39, 101, -3, -5, -1, 0, 63]
    assert run_node("Pow", [bases, exponents])[0].tolist() == [3**39, -1, -1, 1, 0, 1, -(2**63)]


def test_a_large_integer_exponent_keeps_its_parity():
    assert run_node("Pow", [floats(-1), [2**24 + 1]])[0] == -1


@pytest.mark.parametrize("exponent", [2, 3])
def test_a_constant_exponent_still_broadcasts(exponent):
    (result,) = run_node("Pow", [floats(-2, 3), np.full((1, 1), exponent, "f")], constant=(1,))
    assert result.tolist() == [[(-2) ** exponent, 3**exponent]]


def test_a_narrow_sum_rounds_once():
    terms = [np.array([value], np.float16) for value in (2048, 1, 1)]
    assert run_node("Sum", terms)[0] == 2050


def test_crossed_clip_bounds_give_the_upper_one():
    assert_array_equal(run_node("Clip", [floats(-5, 5), *floats(2, 1)])[0], [1, 1])


def test_old_clip_bounds_may_exceed_the_dtype():
    x = np.array([-3, 60000], np.float16)
    assert_array_equal(run_node("Clip", [x], 6, min=-1.0)[0], [-1, 60000])


def test_softplus_neither_overflows_nor_loses_its_tail():
    assert_allclose(run_node("Softplus", [floats(200, -50)])[0], [200, math.exp(-50)], rtol=1e-6)


@pytest.mark.parametrize(("opset", "mask_dtype"), [(7, np.float32), (10, np.bool_), (13, np.bool_)])
def test_dropout_keeps_everything_at_inference(opset, mask_dtype):
    y, mask = run_node("Dropout", [floats(1, 2)], opset, outputs=2)
    assert (y.tolist(), mask.tolist(), mask.dtype) == ([1, 2], [1, 1], mask_dtype)


def test_float8_saturates_unless_told_not_to():
    x = floats(1e6, -inf, nan)
    assert_array_equal(cast(x, "float8_e4m3fn"), [448, -448, nan])
    assert_array_equal(cast(x, "float8_e4m3fn", saturate=0), [nan, nan, nan])
    assert_array_equal(cast(x, "float8_e5m2", saturate=0), [inf, -inf, nan])


@pytest.mark.parametrize(("opset", "expected"), [(23, nan), (24, 240)])
def test_infinity_into_fnuz_follows_the_table_of_its_opset(opset, expected):
    assert_array_equal(cast(floats(inf, 1e6), "float8_e4m3fnuz", opset), [expected, 240])


@pytest.mark.parametrize(
    ("mode", "expected"), [("up", [1, 2, 2]), ("down", [1, 1, 1]), ("nearest", [1, 1, 2])]
)
def test_e8m0_rounds_as_asked(mode, expected):
    assert_array_equal(cast(floats(1, 1.25, 1.5), "float8_e8m0fnu", round_mode=mode), expected)


def test_e8m0_out_of_range_saturates_or_is_nan():
    x = floats(0, 1e-40, inf, nan)
    assert_array_equal(cast(x, "float8_e8m0fnu"), [2.0**-127, 2.0**-127, 2.0**127, nan])
    assert np.isnan(cast(x, "float8_e8m0fnu", saturate=0, round_mode="nearest")).all()


def test_casts_to_integers_and_bools():
    assert_array_equal(cast(floats(-1.9, 300, nan), "int8"), [-1, 127, 0])
    assert_array_equal(cast(np.array([200], np.int16), "int8"), [-56])
    assert_array_equal(cast(floats(-8.5, 7.9, 8, -20, nan), "int4"), [-8, 7, 7, -8, 0])
    assert_array_equal(cast(floats(-1, 2.9, 4), "uint2"), [0, 2, 3])
    assert_array_equal(cast(floats(-0.0, 0.25, nan), "bool"), [0, 1, 1])


@pytest.mark.parametrize("source", ["float4_e2m1fn", "int4", "uint4"])
@pytest.mark.parametrize("target", ["float4_e2m1fn", "int4", "uint4"])
def test_bit_cast_keeps_every_pattern_of_four_bits(source, target):
    patterns = np.arange(16, dtype=np.uint8)
    (y,) = run_node("BitCast", [patterns.view(getattr(ml_dtypes, source))], to=type_code(target))
    assert y.dtype.name == target
    assert_array_equal(y.view(np.uint8) & 15, patterns)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "message"),
    [
        ("Add", [floats(1, 2), floats(1, 2, 3)], {}, "do not broadcast"),
        ("PRelu", [floats(1), floats(1, 2)], {}, "slope has shape"),
        ("Clip", [floats(1, 2), floats(1, 2)], {}, "must be a scalar"),
        ("Gelu", [floats(1)], {"approximate": "fast"}, "'tanh'"),
        ("Mod", [floats(1), floats(1)], {"fmod": 2}, "fmod is 2"),
        ("SwiGLU", [floats(1, 2), floats(1)], {}, "same shape"),
        ("BitCast", [floats(1)], {"to": type_code("int16")}, "differ in width"),
    ],
)
def test_an_invalid_node_is_explained(operator, inputs, attributes, message):
    with pytest.raises(ExprError, match=message):
        run_node(operator, inputs, **attributes)
