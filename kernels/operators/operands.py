"""Reading a node's small operands: sizes, lists of sizes, single values and named choices."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from refcomp.errors import ExprError, UnsupportedError
from refcomp.ir import dtypes
from refcomp.kernels.static import (
    Size,
    is_empty,
    is_known,
    require,
    same_shape,
    shape_of,
    sizes_of,
    value_of,
)
from refcomp.te import Expr, Tensor, const


def integers(operand: Any, what: str) -> list[int]:
    """The values of an operand that decides the form of a definition, such as a list of axes."""
    values = value_of(operand)
    if values.ndim > 1 or (values.size and values.dtype.kind not in "iu"):
        raise ExprError(
            f"{what} must be a list of integers, but is {values.dtype} of shape {values.shape}"
        )
    return [int(value) for value in values.ravel()]


def listed_sizes(operand: Any, what: str, signed: bool = False) -> list[Size]:
    """The elements of an operand that lists sizes, which may be open."""
    if isinstance(operand, Tensor):
        is_list = operand.ndim <= 1 and (
            dtypes.is_integer(operand.dtype) or is_empty(operand.shape)
        )
    else:
        is_list = all(
            isinstance(v, int | np.integer | Expr) for v in np.array(operand, "O", ndmin=1)
        )
    if not is_list:
        raise ExprError(f"{what} must be a list of integers, but is {operand}")
    sizes = sizes_of(operand)
    for size in () if signed else sizes:
        require(size >= 0, lambda: f"{what} is {sizes}, which has a negative extent")
    return sizes


def one_size(operand: Any, what: str, least: int = 0) -> Size:
    """The size, which may be open, in an operand that holds one number."""
    if is_known(operand) and not isinstance(operand, Expr):
        return integer(operand, what, least)
    only_element(operand, what, "int64")
    (size,) = sizes_of(operand)
    require(size >= least, f"{what} must be at least {least}, but is {size}")
    return size


def integer(operand: Any, what: str, least: int | None = None) -> int:
    """The value of an operand that holds one number, truncated. It decides a shape."""
    values = value_of(operand)
    if values.size != 1 or not np.isfinite(values).all():
        raise ExprError(f"{what} must be one finite number, but is {values}")
    value = int(values.item())
    if least is not None and value < least:
        raise ExprError(f"{what} must be at least {least}, but is {value}")
    return value


def only_element(operand: Any, what: str, dtype: str) -> Expr:
    """The one value of an operand, as a `dtype`. It is read when the kernel runs."""
    if not isinstance(operand, Tensor):
        return const(operand, dtype)
    is_single = same_shape(shape_of(operand), [1] * operand.ndim)
    require(is_single, lambda: f"{what} must hold one value, but has the shape {operand.shape}")
    return operand(*[0] * operand.ndim).astype(dtype)


def check_choice(value: Any, choices: Collection[Any], what: str) -> None:
    """Refuse an attribute that is none of `choices`."""
    if value not in choices:
        raise ExprError(f"{what} is {value!r}, but must be one of {', '.join(map(repr, choices))}")


def check_rank(tensor: Tensor, what: str, rank: int, or_more: bool = False) -> None:
    """Refuse a tensor of another rank."""
    if tensor.ndim < rank or (tensor.ndim > rank and not or_more):
        wanted = f"{rank} or more" if or_more else rank
        raise ExprError(f"{what} must have rank {wanted}, but has the shape {tensor.shape}")


def element_type(code: int) -> str:
    """The dtype that a number of ONNX's TensorProto.DataType stands for."""
    from onnx.helper import tensor_dtype_to_np_dtype  # DSL users need not wait for onnx to load

    try:
        dtype = tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise ExprError(f"{code} is not the number of an ONNX element type") from None
    if dtype.name not in dtypes.ALL:
        raise UnsupportedError("strings and complex numbers are not supported")
    return dtypes.canonical(dtype)


def check_shape(tensor: Tensor | None, what: str, shape: Sequence[Size]) -> None:
    """Refuse a tensor of another shape. An input that is left out passes."""
    if tensor is not None:
        fits = same_shape(shape_of(tensor), shape)
        require(fits, lambda: f"{what} must have the shape {tuple(shape)}, but has {tensor.shape}")
