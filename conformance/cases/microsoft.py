"""Nodes of the domain com.microsoft, in the forms that ONNX Runtime's tools write.

A campaign has them only if it names them, since a back end need not know the domain.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.strategies import DrawFn
from numpy.typing import NDArray

from refcomp.conformance.cases.quantization import BYTE, scales
from refcomp.conformance.cases.registry import Draw, NodeCase, generates, generators
from refcomp.conformance.cases.values import (
    FLAG,
    arrays,
    broadcasting_shapes,
    optional_attributes,
    shapes,
    sizes,
)
from refcomp.kernels.operators.microsoft import DOMAIN

_FLOATS, _BYTES = ("float32", "float16"), ("uint8", "int8")
_FEW, _SOME = st.integers(1, 3), sizes(1, 33)
_BITS, _BLOCKS = st.sampled_from((4, 2, 8)), st.sampled_from((32, 16, 64, 128))
_SCALE = st.sampled_from((0.5, 0.125))


def _generates(names: str, dtypes: tuple[str, ...] = _FLOATS) -> Callable[[Draw], Draw]:
    return generates(*(f"{DOMAIN}.{name}" for name in names.split()), dtypes=dtypes)


def _maybe(draw: DrawFn, dtype: str, *shape: int) -> NDArray[Any] | None:
    return draw(arrays(dtype, shape)) if draw(st.booleans()) else None


def _mild(draw: DrawFn, dtype: str, *shape: int) -> NDArray[Any]:
    """Small enough that a softmax of their products has more than one winner."""
    return draw(arrays(dtype, shape, -2, 2))


@_generates("Gelu QuickGelu")
def gelu(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    return NodeCase([draw(arrays(dtype, draw(shapes(min_rank=1))))])


@_generates("BiasGelu FastGelu")
def biased_gelu(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    shape = draw(shapes(min_rank=1, min_size=1))
    return NodeCase([draw(arrays(dtype, shape)), draw(arrays(dtype, shape[-1:]))])


@_generates("FusedMatMul")
def fused_matmul(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    flags = dict.fromkeys(("transA", "transB", "transBatchA", "transBatchB"), FLAG)
    attributes = draw(optional_attributes(alpha=_SCALE, **flags))
    batch, (rows, depth, columns) = draw(_FEW), (draw(_SOME) for _ in range(3))
    inputs = []
    for side, matrix in (("A", (rows, depth)), ("B", (depth, columns))):
        first, last = matrix[::-1] if attributes.get(f"trans{side}") else matrix
        shape = (first, batch) if attributes.get(f"transBatch{side}") else (batch, first)
        inputs.append(draw(arrays(dtype, (*shape, last))))
    return NodeCase(inputs, attributes)


@_generates("FusedConv", ("float32",))
def fused_conv(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    case = generators()["Conv"].draw(draw, 11, dtype)
    ends = {"Relu": [], "Tanh": [], "LeakyRelu": [0.25], "Clip": [0.0, 6.0]}
    name = draw(st.sampled_from(list(ends)))
    parameters = {"activation_params": ends[name]} if ends[name] else {}
    return replace(case, attributes={**case.attributes, "activation": name, **parameters})


@_generates("SkipLayerNormalization SkipSimplifiedLayerNormalization")
def skip_normalization(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    shape = draw(_FEW), draw(_SOME), draw(sizes(2))
    inputs = [draw(arrays(dtype, each)) for each in (shape, shape, shape[2:])]
    return NodeCase([*inputs, _maybe(draw, dtype, shape[2])], {"epsilon": 1e-5})


@_generates("EmbedLayerNormalization")
def embedding(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    tokens, width = (draw(_FEW), draw(_SOME)), draw(sizes(2, 129))
    ids = [draw(arrays("int32", tokens, 0, last)) for last in (9, 1)]
    tables = [draw(arrays(dtype, (rows, width))) for rows in (10, tokens[1] + 1, 2)]
    affine = [draw(arrays(dtype, (width,))) for _ in range(2)]
    return NodeCase([*ids, *tables, *affine, _padding(draw, *tokens)], {"epsilon": 1e-5}, 2)


def _padding(draw: DrawFn, batch: int, keys: int) -> NDArray[Any]:
    return (np.arange(keys) < draw(arrays("int32", (batch, 1), 1, keys))).astype("int32")


def _angles(draw: DrawFn, dtype: str, positions: int, width: int) -> list[NDArray[Any]]:
    table = draw(arrays("float64", (positions, width // 2)))
    return [np.cos(table).astype(dtype), np.sin(table).astype(dtype)]


@_generates("RotaryEmbedding")
def rotary_embedding(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    batch, heads, length, width = draw(_FEW), draw(_FEW), draw(_SOME), 8 * draw(_FEW)
    shape = draw(st.sampled_from(((batch, length, heads * width), (batch, heads, length, width))))
    positions = draw(arrays("int64", (batch, length), 0, 39))
    inputs = [draw(arrays(dtype, shape)), positions, *_angles(draw, dtype, 40, width)]
    return NodeCase(inputs, draw(optional_attributes(interleaved=FLAG)))


def _masked(draw: DrawFn, batch: int, keys: int) -> tuple[NDArray[Any] | None, dict[str, Any]]:
    rows = _padding(draw, batch, keys)
    mask = (None, rows, rows.sum(1, "int32"))[draw(st.integers(0, 2))]
    return mask, draw(optional_attributes(unidirectional=FLAG, scale=_SCALE))


@_generates("MultiHeadAttention")
def multi_head_attention(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    batch, heads, length, width = draw(_FEW), draw(_FEW), draw(_SOME), draw(_SOME)
    earlier = draw(st.just(0) | _SOME)
    inputs = [_mild(draw, dtype, batch, length, heads * width) for _ in range(3)]
    mask, attributes = _masked(draw, batch, earlier + length)
    biases = (
        _maybe(draw, dtype, 3 * heads * width),
        _maybe(draw, dtype, 1, heads, length, earlier + length),
    )
    past = [_mild(draw, dtype, batch, heads, earlier, width) for _ in range(2) if earlier]
    attributes["num_heads"] = heads
    return NodeCase([*inputs, biases[0], mask, biases[1], *past], attributes, 1 + len(past))


@_generates("Attention")
def attention(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    batch, heads, length, width = draw(_FEW), draw(_FEW), draw(_SOME), draw(_SOME)
    earlier, depth, columns = draw(st.just(0) | _SOME), draw(_FEW), 3 * heads * width
    parts = (batch, length, depth), (depth, columns), (columns,)
    mask, attributes = _masked(draw, batch, earlier + length)
    past = _mild(draw, dtype, 2, batch, heads, earlier, width) if earlier else None
    inputs = [*(_mild(draw, dtype, *shape) for shape in parts), mask, past]
    return NodeCase(inputs, {**attributes, "num_heads": heads}, 1 + bool(earlier))


@_generates("GroupQueryAttention")
def group_query_attention(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    """A prompt, a token for each sequence, or more tokens of one sequence."""
    fewer, width, earlier = draw(_FEW), 16 * draw(_FEW), draw(st.just(0) | _SOME)
    heads, length = fewer * draw(_FEW), draw(st.just(1) | _SOME)
    batch, total = 1 if earlier and length > 1 else draw(_FEW), earlier + length
    parts: list[Any] = [_mild(draw, dtype, batch, length, n * width) for n in (heads, fewer, fewer)]
    if draw(st.booleans()):
        parts = [np.concatenate(parts, 2), None, None]
    past = [_mild(draw, dtype, batch, fewer, earlier, width) for _ in range(2)]
    attributes = {"num_heads": heads, "kv_num_heads": fewer} | draw(
        optional_attributes(
            do_rotary=FLAG, local_window_size=_SOME, softcap=st.just(4.0), scale=_SCALE
        )
    )
    angles = _angles(draw, dtype, total, width) if attributes.get("do_rotary") else []
    lengths = np.full(batch, total - 1, "int32"), np.array(total, "int32")
    return NodeCase([*parts, *past, *lengths, *angles], attributes, 3, (6,))


@_generates("MatMulNBits")
def matmul_n_bits(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    bits, size, depth, columns = draw(_BITS), draw(_BLOCKS), draw(sizes(1, 257)), draw(_SOME)
    blocks = -(-depth // size)
    inputs = [
        draw(arrays(dtype, (draw(_FEW), draw(_SOME), depth))),
        draw(arrays("uint8", (columns, blocks, size * bits // 8))),
        scales(draw, dtype, (columns, blocks)),
        *(_maybe(draw, "uint8", columns, -(-blocks * bits // 8)), None),
        _maybe(draw, dtype, columns),
    ]
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": size}
    level = draw(optional_attributes(accuracy_level=st.sampled_from((1, 4))))
    return NodeCase(inputs, attributes | level, constant=(1, 2, 3, 5))


@_generates("GatherBlockQuantized")
def gather_block_quantized(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    bits, size, rows, blocks = draw(_BITS), draw(_BLOCKS), draw(_SOME), draw(_FEW)
    inputs = [
        draw(arrays("uint8", (rows, blocks * size * bits // 8))),
        draw(arrays("int64", draw(shapes(1, 2, 1, 9)), -rows, rows - 1)),
        scales(draw, dtype, (rows, blocks)),
        _maybe(draw, "uint8", rows, -(-blocks * bits // 8)),
    ]
    return NodeCase(inputs, {"bits": bits, "block_size": size}, constant=(0, 2, 3))


def _parameters(draw: DrawFn, dtype: str, *shape: int) -> list[NDArray[Any]]:
    """A scale and a zero point."""
    return [scales(draw, "float32", shape), draw(arrays(dtype, shape))]


def _coded(draw: DrawFn, dtype: str, *shape: int) -> list[NDArray[Any]]:
    return [draw(arrays(dtype, shape)), *_parameters(draw, dtype)]


def _matrices(draw: DrawFn, dtype: str) -> tuple[list[NDArray[Any]], list[NDArray[Any]], int]:
    """Two matrices of codes, each with its parameters, and the columns of their product."""
    other, depth, columns = "int8" if dtype == "int8" else draw(BYTE), draw(_SOME), draw(_SOME)
    each = _parameters(draw, other, *[columns] * draw(FLAG))
    weights = [draw(arrays(other, (depth, columns))), *each]
    return _coded(draw, dtype, draw(_SOME), depth), weights, columns


@_generates("MatMulIntegerToFloat", _BYTES)
def matmul_integer_to_float(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    a, b, columns = _matrices(draw, dtype)
    paired = [x for pair in zip(a, b, strict=True) for x in pair]
    return NodeCase([*paired, _maybe(draw, "float32", columns)])


@_generates("DynamicQuantizeMatMul", ("float32",))
def dynamic_quantize_matmul(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    a, b, columns = _matrices(draw, "uint8")
    return NodeCase([draw(arrays(dtype, a[0].shape)), *b, _maybe(draw, dtype, columns)])


@_generates("QGemm", _BYTES)
def quantized_gemm(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    a, b, columns = _matrices(draw, dtype)
    result = [np.array(300, "float32"), draw(arrays(dtype, ()))] * draw(FLAG)
    return NodeCase([*a, *b, _maybe(draw, "int32", columns), *result])


@_generates("QLinearAdd QLinearMul", _BYTES)
def qlinear_arithmetic(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    a, b = (_coded(draw, dtype, *shape) for shape in draw(broadcasting_shapes(2, min_size=1)))
    return NodeCase([*a, *b, *_parameters(draw, dtype)])


@_generates("QLinearSigmoid QLinearLeakyRelu QLinearGlobalAveragePool", _BYTES)
def qlinear_function(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    return NodeCase([*_coded(draw, dtype, *draw(shapes(3, 4, 1))), *_parameters(draw, dtype)])


@_generates("QLinearAveragePool", _BYTES)
def qlinear_average_pool(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    x = _coded(draw, dtype, *draw(shapes(4, 4, 3, 9)))
    pairs = st.lists(_FEW, min_size=2, max_size=2)
    attributes = {"kernel_shape": draw(pairs), "strides": draw(pairs), "channels_last": draw(FLAG)}
    return NodeCase([*x, *_parameters(draw, dtype)], attributes)


@_generates("QLinearConcat", _BYTES)
def qlinear_concat(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    rows = draw(_SOME)
    parts = [x for _ in range(draw(_FEW)) for x in _coded(draw, dtype, rows, draw(_SOME))]
    return NodeCase([*_parameters(draw, dtype), *parts], {"axis": 1})
