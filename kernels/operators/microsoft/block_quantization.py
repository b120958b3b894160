"""Weights of 2, 4 or 8 bits, packed into bytes, with a scale for each block of them.

Unpacking and scaling are plain stages between the bytes and the product that reads them.
"""

from typing import Any

import numpy as np

from refcomp import te
from refcomp.errors import ExprError
from refcomp.ir import dtypes
from refcomp.kernels.operators.axes import normal_axis, replaced
from refcomp.kernels.operators.creation import filled
from refcomp.kernels.operators.gathering import from_start, gather
from refcomp.kernels.operators.matmul import matmul
from refcomp.kernels.operators.microsoft import contrib_operator
from refcomp.kernels.operators.microsoft.fusions import plus
from refcomp.kernels.operators.operands import check_choice, check_rank, check_shape
from refcomp.kernels.operators.pointwise import pointwise, wide
from refcomp.kernels.operators.precision import narrowed, widened
from refcomp.kernels.operators.quantization import dequantize_linear, quantize_linear
from refcomp.kernels.operators.reshaping import moved, reshaped
from refcomp.kernels.static import Size, as_size, is_certain, is_empty, shape_of
from refcomp.te import Expr, Tensor

_INT8_LEVEL = 4  # the accuracy_level that lets the left operand be quantised too
# bitsandbytes' two meanings of four bits: a tiny float, and the quantiles of a normal distribution.
_FP4 = [sign * size / 12 for sign in (1, -1) for size in (0, 0.0625, 8, 12, 4, 6, 2, 3)]
_NF4 = [
    *(-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
]


def _parts(total: Size, part: int) -> Size:
    return as_size((total + part - 1) // part)


def _check_blocks(bits: int, block_size: int) -> None:
    check_choice(bits, (2, 4, 8), "bits")
    if block_size < 16 or block_size.bit_count() != 1:
        raise ExprError(f"block_size is {block_size}, but must be a power of 2, from 16 up")


def _code(packed: Tensor, bits: int, *at: Expr) -> Expr:
    """A code, counted along the last axis. The first in each byte has its lowest bits."""
    if bits == 8:
        return packed(*at)
    shift = (at[-1] % (8 // bits) * bits).astype("uint8")
    return packed(*at[:-1], at[-1] // (8 // bits)) >> shift & 2**bits - 1


def _unpacked(packed: Tensor, bits: int, rows: int, stored: int, used: int) -> Tensor:
    """The first `used` of the `stored` codes in each row. The bytes may come in any shape."""
    check_choice(packed.dtype, ("uint8",), "the dtype of packed codes")
    matrix = reshaped(packed, (rows, _parts(stored, 8 // bits)))
    return te.compute((rows, used), lambda n, k: _code(matrix, bits, n, k), "codes")


def dequantized_rows(
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    shape: tuple[int, int],
    bits: int,
    block_size: int,
    block_numbers: Tensor | None = None,
) -> Tensor:
    """A matrix whose rows are cut into blocks: in order, or as `block_numbers` says."""
    rows, depth = shape
    blocks = _parts(depth, block_size)
    codes = _unpacked(packed, bits, rows, blocks * block_size, depth)
    if zero_points is None:
        zeros = filled((rows, blocks), 2 ** (bits - 1), "uint8")
    elif dtypes.is_float(zero_points.dtype):
        codes, zeros = codes.astype(zero_points.dtype), reshaped(zero_points, (rows, blocks))
    else:
        zeros = _unpacked(zero_points, bits, rows, blocks, blocks)
    steps = widened(reshaped(scales, (rows, blocks)))
    if block_numbers is None:
        return dequantize_linear(codes, steps, zeros, block_size=block_size)
    steps, zeros = (gather(each, block_numbers, axis=1) for each in (steps, zeros))
    return dequantize_linear(codes, steps, zeros, block_size=1)


def _through_int8(a: Tensor, block_size: int) -> Tensor:
    """`a` rounded to 127 steps either side of 0, which span the largest value in each block."""
    depth, i = shape_of(a)[-1], te.reduce_axis((0, block_size), "i")

    def largest(*at: Expr) -> Any:
        k = at[-1] * block_size + i
        inside = None if is_certain(depth % block_size == 0) else k < depth
        return te.max(te.abs(a(*at[:-1], k)), axis=i, where=inside)

    peaks = te.compute((*a.shape[:-1], _parts(depth, block_size)), largest, "peak")
    steps = pointwise(lambda peak: te.if_then_else(peak == 0, 1, peak / 127), peaks, name="step")
    blocks: dict[str, Any] = {"axis": -1, "block_size": block_size}
    codes = quantize_linear(a, steps, te.constant(np.int8(0)), **blocks)
    return dequantize_linear(codes, steps, **blocks)


@contrib_operator(
    "MatMulNBits",
    unspecified=(
        "At accuracy_level 4, each block of A is rounded to int8, with its largest magnitude as "
        "127. At any other level A keeps its precision.",
        "Packed zero points apply with g_idx too, though ONNX Runtime's CPU then ignores them.",
    ),
)
def matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
) -> Tensor:
    _check_blocks(bits, block_size)
    check_choice(accuracy_level, range(5), "accuracy_level")
    check_rank(a, "A", 1, or_more=True)
    check_shape(a, "A", (*shape_of(a)[:-1], K))
    if is_empty(shape_of(b)):  # which stands for a matrix of zeros
        return narrowed(plus(filled((*a.shape[:-1], N), 0, a.dtype), bias), a.dtype)
    weights = dequantized_rows(b, scales, zero_points, (N, K), bits, block_size, g_idx)
    left = _through_int8(widened(a), block_size) if accuracy_level == _INT8_LEVEL else widened(a)
    return narrowed(plus(matmul(left, moved(weights, 1, 0)), bias), a.dtype)


@contrib_operator("MatMulBnb4")
def matmul_bitsandbytes(
    a: Tensor,
    b: Tensor,
    absmax: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
) -> Tensor:
    _check_blocks(4, block_size)
    check_choice(quant_type, (0, 1), "quant_type")
    check_shape(b, "B", (_parts(N * K, 2),))
    check_shape(absmax, "absmax", (_parts(N * K, block_size),))
    table = te.constant(np.array((_FP4, _NF4)[quant_type], np.float32), "code_values")

    def weight(n: Expr, k: Expr) -> Expr:
        at = n * K + k
        code = b[at // 2] >> (4 - at % 2 * 4).astype("uint8") & 15  # the high half comes first
        return table[code] * wide(absmax[at // block_size])

    weights = te.compute((N, K), weight, "dequantize")
    return narrowed(matmul(widened(a), moved(weights, 1, 0) if transB else weights), a.dtype)


@contrib_operator("GatherBlockQuantized")
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """One stage, which touches only the rows that it is asked for."""
    axis, blocked = normal_axis(gather_axis, data.ndim), normal_axis(quantize_axis, data.ndim)
    is_packed, is_float = data.dtype == "uint8", dtypes.is_float(data.dtype)
    bits = bits if is_packed else 8
    shape = (*shape_of(data)[:-1], shape_of(data)[-1] * 8 // bits)
    if is_float and not block_size:
        block_size = int(shape[blocked])
    else:
        _check_blocks(bits, block_size)
    blocks = replaced(shape, blocked, _parts(shape[blocked], block_size))
    check_rank(scales, "scales", data.ndim)
    # Floats may share one scale along an axis.
    shared = [is_float and is_certain(size == 1) for size in shape_of(scales)]
    check_shape(scales, "scales", [1 if one else n for one, n in zip(shared, blocks, strict=True)])
    check_shape(zero_points, "zero_points", (*blocks[:-1], _parts(blocks[-1], 8 // bits)))

    def element(*at: Expr) -> Expr:
        after = axis + indices.ndim
        row = from_start(indices(*at[axis:after]), shape[axis])
        place = (*at[:axis], row, *at[after:])
        block = replaced(place, blocked, place[blocked] // block_size)
        code = _code(data, bits, *place).astype("float32")
        if zero_points is not None:
            code -= _code(zero_points, bits, *block).astype("float32")
        elif is_packed:
            code -= 2 ** (bits - 1)
        scale = scales(*(0 if one else i for one, i in zip(shared, block, strict=True)))
        value = te.if_then_else((row >= 0) & (row < shape[axis]), code * wide(scale), 0)
        return value.astype(scales.dtype)

    return te.compute(replaced(shape, axis, *indices.shape), element, "gather")
