"""Nodes that work element by element: arithmetic, logic, activations and casts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.strategies import DrawFn
from numpy.typing import NDArray

from refcomp.conformance.cases.registry import NodeCase, generates
from refcomp.conformance.cases.schemas import allowed_dtypes, type_code
from refcomp.conformance.cases.values import (
    FLAG,
    arrays,
    broadcastable_to,
    broadcasting_shapes,
    one_in,
    optional_attributes,
    shapes,
)
from refcomp.ir import dtypes

_FACTOR = st.sampled_from((0.5, 1.0, 2.0, 0.125, 1.75))
_SIGNED_FACTOR = st.sampled_from((0.5, 1.0, 2.0, 0.125, 0.0, -0.5))
_APPROXIMATE = st.sampled_from(("none", "tanh"))

_PLAIN = (
    *("Abs", "Neg", "Sign", "Reciprocal", "Ceil", "Floor", "Round", "Exp", "Expm1", "Erf"),
    *("Sin", "Cos", "Tan", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Not", "BitwiseNot", "IsNaN"),
    *("Relu", "Sigmoid", "Softplus", "Softsign", "Mish", "HardSwish"),
)
_DOMAINS: dict[str, tuple[float, float | None]] = {
    **dict.fromkeys(("Asin", "Acos", "Atanh"), (-1, 1)),
    **dict.fromkeys(("Log", "Sqrt"), (0, None)),
    "Log1p": (-1, None),
    "Acosh": (1, None),
}
_ATTRIBUTES: dict[str, Mapping[str, st.SearchStrategy[Any]]] = {
    "Celu": {"alpha": _FACTOR},
    "Elu": {"alpha": _SIGNED_FACTOR},
    "Gelu": {"approximate": _APPROXIMATE},
    "HardSigmoid": {"alpha": _SIGNED_FACTOR, "beta": _SIGNED_FACTOR},
    "IsInf": {"detect_negative": FLAG, "detect_positive": FLAG},
    "LeakyRelu": {"alpha": _SIGNED_FACTOR},
    "Selu": {"alpha": _FACTOR, "gamma": _FACTOR},
    "Swish": {"alpha": _SIGNED_FACTOR},
    "ThresholdedRelu": {"alpha": _SIGNED_FACTOR},
}


def _generate_unary(name: str) -> None:
    @generates(name)
    def unary(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
        # Mostly within the function's domain, or most results would be NaN.
        outside = name not in _DOMAINS or draw(one_in(4))
        low, high = (None, None) if outside else _DOMAINS[name]
        x = draw(arrays(dtype, draw(shapes()), low, high, special=True))
        return NodeCase([x], draw(optional_attributes(**_ATTRIBUTES.get(name, {}))))


for _name in (*_PLAIN, *_DOMAINS, *_ATTRIBUTES):
    _generate_unary(_name)


def _operands(draw: DrawFn, dtype: str, count: int) -> list[NDArray[Any]]:
    return [draw(arrays(dtype, shape, special=True)) for shape in draw(broadcasting_shapes(count))]


@generates("Add", "Sub", "Mul", "And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
@generates("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
def binary(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    return NodeCase(_operands(draw, dtype, 2))


@generates("Div")
def division(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    a, b = _operands(draw, dtype, 2)
    if dtypes.is_integer(dtype):  # the two divisions that the standard leaves open, and that trap
        b[b == 0] = 1
        if not dtypes.is_unsigned(dtype):
            a[a == dtypes.integer_range(dtype)[0]] += 1
    return NodeCase([a, b])


@generates("Mod")
def remainder(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    only_fmod = dtypes.is_float(dtype) and opset < 28
    attributes = {"fmod": 1} if only_fmod else draw(optional_attributes(fmod=FLAG))
    return NodeCase(division(draw, opset, dtype).inputs, attributes)


@generates("Pow")
def power(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    base_shape, exponent_shape = draw(broadcasting_shapes(2))
    allowed = allowed_dtypes("Pow", opset, "T1") if opset >= 12 else (dtype,)
    mixed = dtype not in allowed or draw(st.booleans())
    exponent_dtype = draw(st.sampled_from(allowed)) if mixed else dtype
    if dtypes.is_integer(dtype):  # whole exponents, and results that fit
        base = draw(arrays(dtype, base_shape, -9, 9))
        exponent = draw(arrays("int32", exponent_shape, 0, 9)).astype(exponent_dtype)
    else:
        base = draw(arrays(dtype, base_shape, draw(st.sampled_from((0, None))), special=True))
        exponent = draw(arrays(exponent_dtype, exponent_shape, -3, 4, special=True))
    return NodeCase([base, exponent])


@generates("BitShift")
def shift(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    value_shape, count_shape = draw(broadcasting_shapes(2))
    beyond = 2 if opset >= 28 else 0  # only from then on is every count defined
    counts = draw(arrays(dtype, count_shape, -beyond, dtypes.bits(dtype) - 1 + beyond))
    direction = draw(st.sampled_from(("LEFT", "RIGHT")))
    values = draw(arrays(dtype, value_shape, special=True))
    return NodeCase([values, counts], {"direction": direction})


@generates("Sum", "Mean", "Min", "Max")
def variadic(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    count = draw(st.integers(1, 4))
    listed = draw(broadcasting_shapes(count)) if opset >= 8 else [draw(shapes())] * count
    return NodeCase([draw(arrays(dtype, shape, special=True)) for shape in listed])


@generates("Where", varies="T")
def where(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    listed = zip(("bool", dtype, dtype), draw(broadcasting_shapes(3)), strict=True)
    return NodeCase([draw(arrays(kind, shape, special=True)) for kind, shape in listed])


@generates("Clip")
def clip(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    x = draw(arrays(dtype, draw(shapes()), special=True))
    if opset < 11:
        low, high = st.sampled_from((0.0, -1.0, -0.25)), st.sampled_from((6.0, 1.0, 0.25))
        return NodeCase([x], draw(optional_attributes(min=low, max=high)))
    return NodeCase([x, *(draw(arrays(dtype, ()) | st.none()) for _ in range(2))])


@generates("PRelu")
def prelu(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    shape = draw(shapes())
    slope = draw(arrays(dtype, draw(broadcastable_to(shape))))
    return NodeCase([draw(arrays(dtype, shape, special=True)), slope])


@generates("Shrink")
def shrink(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    is_float = dtypes.is_float(dtype)
    x = draw(arrays(dtype, draw(shapes()), special=is_float))
    # An integer result is defined only if it is whole and in range.
    bias, threshold = (_SIGNED_FACTOR, _FACTOR) if is_float else [st.sampled_from((0.0, 1.0))] * 2
    return NodeCase([x], draw(optional_attributes(bias=bias, lambd=threshold)))


def _generate_gated(name: str, activation: str) -> None:
    @generates(name)
    def gated(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
        operand = arrays(dtype, draw(shapes()), special=True)
        attributes = draw(optional_attributes(**_ATTRIBUTES[activation]))
        return NodeCase([draw(operand), draw(operand)], attributes)


_generate_gated("SwiGLU", "Swish")
_generate_gated("GeGLU", "Gelu")


@generates("Dropout")
def dropout(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    x = draw(arrays(dtype, draw(shapes()), special=True))
    if opset < 12:  # the mask at inference is not defined yet
        return NodeCase([x], draw(optional_attributes(ratio=st.sampled_from((0.0, 0.25)))))
    training = draw(st.booleans())
    settings = [np.array(0 if training else 0.25, np.float32), np.array(training)]
    inputs = [x, *settings[: draw(st.integers(0, 2))]]
    return NodeCase(inputs, num_outputs=draw(st.integers(1, 2)))


def _castable(draw: DrawFn, name: str, opset: int, dtype: str) -> tuple[Any, str, dict[str, Any]]:
    """An array, a dtype to which its conversion is defined, and the attributes for that."""
    target = draw(st.sampled_from(allowed_dtypes(name, opset, "T2")))
    shape, attributes = draw(shapes()), {}
    if target.startswith("float8"):
        attributes = draw(optional_attributes(saturate=FLAG))
    if target == "float8_e8m0fnu":
        modes = st.sampled_from(("up", "down", "nearest"))
        attributes |= draw(optional_attributes(round_mode=modes))
        return draw(arrays(dtype, shape, 1, 6)), target, attributes
    if dtypes.is_float(dtype) and dtypes.is_integer(target):
        least, greatest = dtypes.integer_range(target)
        x = draw(arrays(dtype, shape, max(least, -60000), min(greatest, 60000)))
        x[(x.astype(np.float64) > greatest) | (x.astype(np.float64) < least)] = 1  # rounded past
        return x, target, attributes
    has_nan = not dtypes.is_float(target) or dtypes.bits(target) >= 8
    return draw(arrays(dtype, shape, special=has_nan)), target, attributes


@generates("Cast")
def cast(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    x, target, attributes = _castable(draw, "Cast", opset, dtype)
    return NodeCase([x], {"to": type_code(target), **attributes})


@generates("CastLike")
def cast_like(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    x, target, attributes = _castable(draw, "CastLike", opset, dtype)
    return NodeCase([x, draw(arrays(target, draw(shapes(max_rank=1))))], attributes)


@generates("BitCast")
def bit_cast(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    allowed = allowed_dtypes("BitCast", opset, "T2")
    target = draw(st.sampled_from([t for t in allowed if dtypes.bits(t) == dtypes.bits(dtype)]))
    x = draw(arrays(dtype, draw(shapes()), special=True))
    if dtypes.is_float(dtype):  # a NaN's bits need not survive being loaded
        x[np.isnan(x)] = 1
    return NodeCase([x], {"to": type_code(target)})
