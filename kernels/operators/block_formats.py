"""DequantizePacked: GGUF's blocks of bytes, each of which holds scales and a run of small codes.

A decoder gives element `j` of a block. The numbers in it are byte offsets within the block.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from refcomp import te
from refcomp.errors import ExprError, UnsupportedError
from refcomp.kernels.operators.operands import check_choice, element_type
from refcomp.kernels.operators.reshaping import reshaped
from refcomp.kernels.registry import operator
from refcomp.kernels.static import require, same_shape, shape_of
from refcomp.te import Expr, Tensor

_NONLINEAR_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
# The 4-bit floats, doubled to make them whole. The scales that go with them are halved.
_FLOAT4_LEVELS = tuple(sign * level for sign in (1, -1) for level in (0, 1, 2, 3, 4, 6, 8, 12))


@dataclass(frozen=True)
class _Block:
    """One row of a matrix of bytes, read as little-endian fields."""

    rows: Tensor
    row: Expr

    def byte(self, offset: Any) -> Expr:
        return self.rows[self.row, offset].astype("int32")

    def signed(self, offset: Any) -> Expr:
        return self.byte(offset).astype("int8")

    def real(self, offset: int, size: int = 2) -> Expr:
        word = sum(self.byte(offset + n) << 8 * n for n in range(size))
        return te.reinterpret(te.cast(word, f"uint{8 * size}"), f"float{8 * size}").astype(
            "float32"
        )

    def code(self, offset: int, bits: int, run: int, j: Expr) -> Expr:
        """Code `j`, where each `run` bytes hold `run` codes in their lowest bits, then the next."""
        planes = 8 // bits
        byte = self.byte(offset + j // (run * planes) * run + j % run)
        return byte >> j // run % planes * bits & 2**bits - 1


def _look_up(table: Any, index: Expr) -> Expr:
    return te.constant(np.array(table, "float32"), "levels")[index]


def _five_bits(block: _Block, offset: int, j: Expr) -> Expr:
    return block.code(offset, 1, 1, j) << 4 | block.code(offset + 4, 4, 16, j)


def _q2_k(block: _Block, j: Expr) -> Expr:
    scales = block.byte(j // 16)
    scaled = block.real(80) * (scales & 15) * block.code(16, 2, 32, j)
    return scaled - block.real(82) * (scales >> 4)


def _q3_k(block: _Block, j: Expr) -> Expr:
    scale = block.code(104, 2, 4, j // 16) << 4 | block.code(96, 4, 8, j // 16)
    code = block.code(0, 1, 32, j) << 2 | block.code(32, 2, 32, j)
    return block.real(108) * (scale - 32) * (code - 4)


def _q4_k(block: _Block, j: Expr, fifth_bit: bool = False) -> Expr:
    def six_bits(which: int) -> Expr:
        """The scale (0) or the minimum (1) of this run of 32."""
        own, shared = block.byte(4 + 4 * which + j // 32 % 4), block.byte(12 + j // 32 % 4)
        return te.if_then_else(j < 128, own & 63, own >> 6 << 4 | shared >> 4 * which & 15)

    code = block.code(48 if fifth_bit else 16, 4, 32, j)
    if fifth_bit:
        code |= block.code(16, 1, 32, j) << 4
    return block.real(0) * six_bits(0) * code - block.real(2) * six_bits(1)


def _q6_k(block: _Block, j: Expr) -> Expr:
    code = block.code(128, 2, 32, j) << 4 | block.code(0, 4, 64, j)
    return block.real(208) * block.signed(192 + j // 16) * (code - 32)


def _iq4_xs(block: _Block, j: Expr) -> Expr:
    scale = block.code(2, 2, 1, j // 32) << 4 | block.code(4, 4, 1, j // 32)
    return block.real(0) * (scale - 32) * _look_up(_NONLINEAR_LEVELS, block.code(8, 4, 16, j))


def _tq1_0(block: _Block, j: Expr) -> Expr:
    def trit(offset: int, run: int) -> Expr:
        """A byte is a fraction in base 3, of which each of five runs takes one digit."""
        power = te.constant(3 ** np.arange(5, dtype="int32"), "powers")[(j - 5 * offset) // run]
        return (block.byte(offset + j % run) * power & 255) * 3 >> 8

    code = te.if_then_else(
        j < 160, trit(0, 32), te.if_then_else(j < 240, trit(32, 16), trit(48, 4))
    )
    return block.real(52) * (code - 1)


def _mxfp4(block: _Block, j: Expr) -> Expr:
    scale = _look_up(2.0 ** np.arange(-128, 128), block.byte(0))
    return scale * _look_up(_FLOAT4_LEVELS, block.code(1, 4, 16, j))


def _nvfp4(block: _Block, j: Expr) -> Expr:
    exponent, fraction = np.divmod(np.arange(256) % 128, 8)
    scales = np.ldexp(fraction + 8 * (exponent > 0), np.maximum(exponent, 1) - 11)
    scales[127] = 0  # the code of NaN
    return _look_up(scales, block.byte(j // 16)) * _look_up(_FLOAT4_LEVELS, block.code(4, 4, 8, j))


# The elements in a block, its bytes, and its decoder.
FORMATS: dict[str, tuple[int, int, Callable[[_Block, Expr], Expr]]] = {
    "gguf:q1_0": (128, 18, lambda b, j: b.real(0) * (2 * b.code(2, 1, 1, j) - 1)),
    "gguf:q2_0": (64, 18, lambda b, j: b.real(0) * (b.code(2, 2, 1, j) - 1)),
    "gguf:q4_0": (32, 18, lambda b, j: b.real(0) * (b.code(2, 4, 16, j) - 8)),
    "gguf:q4_1": (32, 20, lambda b, j: b.real(0) * b.code(4, 4, 16, j) + b.real(2)),
    "gguf:q5_0": (32, 22, lambda b, j: b.real(0) * (_five_bits(b, 2, j) - 16)),
    "gguf:q5_1": (32, 24, lambda b, j: b.real(0) * _five_bits(b, 4, j) + b.real(2)),
    "gguf:q8_0": (32, 34, lambda b, j: b.real(0) * b.signed(2 + j)),
    "gguf:q8_1": (32, 36, lambda b, j: b.real(0) * b.signed(4 + j)),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, _q4_k),
    "gguf:q5_k": (256, 176, partial(_q4_k, fifth_bit=True)),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:q8_k": (256, 292, lambda b, j: b.real(0, 4) * b.signed(4 + j)),
    "gguf:iq4_nl": (
        32,
        18,
        lambda b, j: b.real(0) * _look_up(_NONLINEAR_LEVELS, b.code(2, 4, 16, j)),
    ),
    "gguf:iq4_xs": (256, 136, _iq4_xs),
    "gguf:tq1_0": (256, 54, _tq1_0),
    "gguf:tq2_0": (256, 66, lambda b, j: b.real(64) * (b.code(0, 2, 32, j) - 1)),
    "gguf:mxfp4": (32, 17, _mxfp4),
    "gguf:nvfp4": (64, 36, _nvfp4),
}


@operator("DequantizePacked", since=29)
def dequantize_packed(x: Tensor, *, format: str, shape: list[int], output_dtype: int = 1) -> Tensor:
    if format not in FORMATS and format.startswith("gguf:iq"):
        raise UnsupportedError(
            f"{format} needs a lattice codebook; the formats supported are {', '.join(FORMATS)}"
        )
    check_choice(format, FORMATS, "format")
    (elements, size, decode), dtype = FORMATS[format], element_type(output_dtype)
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise ExprError(
            f"the shape {shape} must have sizes from 0 up, and end in whole blocks of {elements}"
        )
    count = math.prod(shape) // elements
    fits = x.dtype == "uint8" and same_shape(shape_of(x), (count * size,))
    require(fits, f"{format} of shape {shape} takes {count * size} bytes, but got {x}")
    rows = reshaped(x, (count, size))
    decoded = te.compute(
        (count, elements), lambda row, j: decode(_Block(rows, row), j).astype(dtype), name="decode"
    )
    return reshaped(decoded, shape)
