"""Pack and Unpack: small codes as groups of digits, laid end to end in a stream of bits."""

from typing import Any

import numpy as np

from refcomp import te
from refcomp.errors import ExprError
from refcomp.ir import dtypes
from refcomp.kernels.operators.axes import normal_axis, replaced
from refcomp.kernels.operators.operands import check_choice, element_type, one_size
from refcomp.kernels.registry import operator
from refcomp.kernels.static import Size, as_size, require, shape_of
from refcomp.te import Expr, Tensor

_STORAGE = ("uint8", "uint32")


def _parts_of(total: Size, part: int) -> Size:
    return as_size((total + part - 1) // part)


def _numeral(bits: int | None, radix: int | None, group_size: int | None) -> tuple[int, int, int]:
    """The radix of a code, the codes in a group, and the bits that a group takes."""
    if bits is not None and radix is None and group_size is None and 1 <= bits <= 8:
        return 2**bits, 1, bits
    if bits is None and radix and group_size and 2 <= radix <= 256 and 0 < group_size < 63:
        width = (radix**group_size - 1).bit_length()
        if radix**group_size < 2**63:
            return radix, group_size, width
    raise ExprError(
        "give either bits from 1 to 8, or a radix from 2 to 256 and a positive group_size "
        "with radix ** group_size under 2 ** 63"
    )


def _place_values(radix: int, digits: int) -> Tensor:
    return te.constant(np.array([radix**n for n in range(digits)], "uint64"), "place_values")


def _recut(x: Tensor, axis: int, old_width: int, new_width: int, count: Size) -> Tensor:
    """The bit stream of `x` cut into `count` fields. Bits past a field's width are left in it."""
    piece = te.reduce_axis((0, _parts_of(new_width, old_width) + 1), "piece")

    def field(*at: Expr) -> Expr:
        start = at[axis].astype("int64") * new_width
        source = start // old_width + piece
        value, lead = x(*replaced(at, axis, source)).astype("uint64"), source * old_width - start
        shifted = te.if_then_else(lead < 0, value >> -lead, value << lead)
        return te.sum(shifted, piece, where=source < x.shape[axis])

    return te.compute(replaced(x.shape, axis, count), field, name="fields")


@operator("Pack", since=29, unspecified=("A code that reaches the radix spoils its neighbours.",))
def pack(
    x: Tensor,
    *,
    axis: int = -1,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
    output_type: int = 2,
) -> Tensor:
    axis, storage = normal_axis(axis, x.ndim), element_type(output_type)
    check_choice(storage, _STORAGE, "output_type")
    radix, digits, width = _numeral(bits, radix, group_size)
    codes, word = shape_of(x)[axis], dtypes.bits(storage)
    places, digit = _place_values(radix, digits), te.reduce_axis((0, digits), "digit")

    def group(*at: Expr) -> Expr:
        code = at[axis] * digits + digit
        return te.sum(x(*replaced(at, axis, code)) * places[digit], digit, where=code < codes)

    count = _parts_of(codes, digits)
    groups = te.compute(replaced(x.shape, axis, count), group, name="groups")
    return _recut(groups, axis, width, word, _parts_of(count * width, word)).astype(storage)


@operator("Unpack", since=29, unspecified=("A group is taken modulo radix ** group_size.",))
def unpack(
    x: Tensor,
    count: Any,
    *,
    axis: int = -1,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
) -> Tensor:
    check_choice(x.dtype, _STORAGE, "the dtype of the input")
    axis, codes = normal_axis(axis, x.ndim), one_size(count, "count")
    radix, digits, width = _numeral(bits, radix, group_size)
    total, word = _parts_of(codes, digits), dtypes.bits(x.dtype)
    words, given = _parts_of(total * width, word), shape_of(x)[axis]
    require(given == words, f"{codes} codes take {words} words, but axis {axis} has {given}")
    groups, places = _recut(x, axis, word, width, total), _place_values(radix, digits)

    def code(*at: Expr) -> Expr:
        group = groups(*replaced(at, axis, at[axis] // digits)) & 2**width - 1
        return (group // places[at[axis] % digits] % radix).astype("uint8")

    return te.compute(replaced(x.shape, axis, codes), code, name="unpack")
