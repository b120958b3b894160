"""Nodes that quantise, dequantise, or multiply matrices of codes."""

from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.strategies import DrawFn
from numpy.typing import NDArray

from refcomp.conformance.cases.matrices import product_shapes
from refcomp.conformance.cases.registry import NodeCase, generates
from refcomp.conformance.cases.schemas import allowed_dtypes, type_code
from refcomp.conformance.cases.values import Shape, arrays, axis, optional_attributes, shapes
from refcomp.ir import dtypes

BYTE = st.sampled_from(("uint8", "int8"))


def _granularity(draw: DrawFn, opset: int, shape: Shape) -> tuple[Shape, dict[str, Any]]:
    """The shape of a scale, for the whole tensor, an axis or blocks, and the attributes for it."""
    kinds = ["tensor", *["axis"] * (opset >= 13), *["blocks"] * (opset >= 21)]
    kind = draw(st.sampled_from(kinds)) if len(shape) > 1 and all(shape) else "tensor"
    if kind == "tensor":
        return (), {}
    along = draw(axis(len(shape)))
    if kind == "axis":
        return (shape[along],), {"axis": along}
    size, blocks = draw(st.sampled_from((2, 3, 4, 16))), list(shape)
    blocks[along] = -(-shape[along] // size)
    return tuple(blocks), {"axis": along, "block_size": size}


def scales(draw: DrawFn, dtype: str, shape: Shape) -> NDArray[Any]:
    """Often powers of two: dividing by those is exact, so ties show how a back end rounds."""
    if draw(st.booleans()):
        return draw(arrays(dtype, shape, 0.05, 1))
    return np.array(2.0 ** draw(arrays("int32", shape, -3, 2))).astype(dtype)


def _zero_points(draw: DrawFn, dtype: str, shape: Shape) -> NDArray[Any]:
    always_zero = dtypes.is_float(dtype) or dtype == "int32"
    return np.zeros(shape, dtype) if always_zero else draw(arrays(dtype, shape))


@generates("QuantizeLinear")
def quantize(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    shape = draw(shapes())
    scale_shape, attributes = _granularity(draw, opset, shape)
    scale = scales(draw, dtype if dtypes.is_float(dtype) else "float32", scale_shape)
    if dtype == "int32" and 19 <= opset < 23:  # there the scale shares the input's type
        scale = draw(arrays(dtype, scale_shape, 1, 4))
    codes = allowed_dtypes("QuantizeLinear", opset, "T3" if opset >= 23 else "T2")
    code = draw(BYTE | st.sampled_from(codes))
    if code.startswith("float8"):
        attributes |= draw(optional_attributes(saturate=st.integers(0, 1)))
    x = draw(arrays(dtype, shape))
    if (code == "uint8" or opset >= 21) and draw(st.booleans()):
        named = {} if code == "uint8" else {"output_dtype": type_code(code)}
        return NodeCase([x, scale], attributes | named)
    return NodeCase([x, scale, _zero_points(draw, code, scale_shape)], attributes)


@generates("DequantizeLinear")
def dequantize(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    shape = draw(shapes())
    scale_shape, attributes = _granularity(draw, opset, shape)
    real = draw(st.sampled_from(("float32", "float16", "bfloat16"))) if opset >= 19 else "float32"
    zero_point = _zero_points(draw, dtype, scale_shape) if draw(st.booleans()) else None
    scale = scales(draw, real, scale_shape)
    return NodeCase([draw(arrays(dtype, shape)), scale, zero_point], attributes)


@generates("DynamicQuantizeLinear")
def dynamic_quantize(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    low, high = draw(st.sampled_from(((None, None), (0, None), (None, 0))))
    return NodeCase([draw(arrays(dtype, draw(shapes(min_size=1)), low, high))], num_outputs=3)


def _column_shape(draw: DrawFn, b: Shape) -> Shape:
    """The shape of the right operand's parameters: one in all, or one for each column."""
    return b[-1:] if len(b) == 2 and draw(st.booleans()) else ()


@generates("MatMulInteger")
def matmul_integer(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    (a, b), other = draw(product_shapes(min_size=1)), draw(BYTE)
    zero_points = [arrays(dtype, ()), arrays(other, _column_shape(draw, b))]
    operands = [draw(arrays(dtype, a)), draw(arrays(other, b))]
    return NodeCase([*operands, *(draw(zero_point | st.none()) for zero_point in zero_points)])


@generates("QLinearMatMul", varies="T1")
def qlinear_matmul(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    a, b = draw(product_shapes(min_size=1))
    other = dtype if dtypes.is_float(dtype) else draw(st.just(dtype) | BYTE)
    inputs = []
    for code, shape, per in ((dtype, a, ()), (other, b, _column_shape(draw, b))):
        scale = scales(draw, "float32", per)
        inputs += [draw(arrays(code, shape)), scale, _zero_points(draw, code, per)]
    # Coarse enough that not every result saturates.
    step = np.array(draw(st.sampled_from((2.0, 64.0, 300.0, 4096.0))), np.float32)
    return NodeCase([*inputs, step, _zero_points(draw, dtype, ())])
