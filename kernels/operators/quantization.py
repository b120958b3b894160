"""Linear quantisation, `real = (code - zero_point) * scale`, and matrix products of codes."""

from typing import Any

from refcomp import te
from refcomp.errors import ExprError
from refcomp.ir import dtypes
from refcomp.kernels.operators.alignment import along, check_broadcasts_to, is_single, scalar
from refcomp.kernels.operators.arithmetic import clamp
from refcomp.kernels.operators.axes import normal_axis
from refcomp.kernels.operators.casts import to_small_float
from refcomp.kernels.operators.matmul import matmul
from refcomp.kernels.operators.operands import element_type
from refcomp.kernels.operators.pointwise import pointwise, wide
from refcomp.kernels.operators.reductions import reduce_max, reduce_min
from refcomp.kernels.operators.reshaping import squeeze
from refcomp.kernels.registry import operator
from refcomp.kernels.static import as_size, require, same_shape, shape_of
from refcomp.te import Expr, Tensor
from refcomp.te.broadcasting import elementwise

_NAN_CODE = "NaN is quantised to the integer 0."
_ARITHMETIC_TYPES = ("float16", "bfloat16", "float32", "float64")


def _spread(parameter: Tensor | None, x: Tensor, axis: int, block_size: int, role: str) -> Any:
    """A scale or zero point, per tensor, per axis or per block, in a shape that broadcasts."""
    if block_size < 0:
        raise ExprError(f"block_size is {block_size}, but cannot be negative")
    if parameter is None:
        return None
    if is_single(parameter):
        return scalar(parameter, role)
    axis = normal_axis(axis, x.ndim)
    if not block_size:
        if parameter.ndim != 1:
            raise ExprError(f"{role} has shape {parameter.shape}: give a vector, or a block_size")
        return along(parameter, x, axis, role)
    blocks = tuple(
        as_size((n + block_size - 1) // block_size) if a == axis else n
        for a, n in enumerate(shape_of(x))
    )
    require(
        same_shape(shape_of(parameter), blocks),
        lambda: (
            f"{role} has shape {parameter.shape}, but blocks of {block_size} along axis {axis} "
            f"of {x.shape} need {blocks}"
        ),
    )
    return te.compute(
        x.shape,
        lambda *i: parameter(*i[:axis], i[axis] // block_size, *i[axis + 1 :]),
        name="by_block",
    )


def encode(steps: Expr, zero_point: Expr | None, dtype: str, saturate: bool = True) -> Expr:
    """The code for a real value that has been divided by its scale."""
    steps = wide(steps) if dtypes.is_float(dtype) else te.round(wide(steps))
    if zero_point is not None:
        steps = steps + zero_point.astype(steps.dtype)
    if dtypes.is_float(dtype):
        return to_small_float(steps, dtype, saturate)
    return steps.astype(dtype)  # which saturates


def centred(codes: Tensor, zero_point: Tensor | None) -> Tensor:
    """`codes - zero_point`, in int32, or in float32 if the codes are floats."""
    dtype = "float32" if dtypes.is_float(codes.dtype) else "int32"
    if zero_point is None:
        return codes.astype(dtype)
    if zero_point.dtype != codes.dtype:
        raise ExprError(f"the zero point is {zero_point.dtype}, but the codes are {codes.dtype}")
    return pointwise(
        lambda q, z: q.astype(dtype) - z.astype(dtype),
        codes,
        zero_point,
        name="centred",
        dtype=dtype,
    )


@operator("QuantizeLinear", 10, (_NAN_CODE, "An int32 or float8e8m0 scale divides in float32."))
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    implied = "uint8" if zero_point is None else zero_point.dtype
    dtype = element_type(output_dtype) if output_dtype else implied
    if zero_point is not None and dtype != implied:
        raise ExprError(f"output_dtype is {dtype}, but the zero point is {implied}")
    division = element_type(precision) if precision else scale.dtype
    division = division if division in _ARITHMETIC_TYPES else "float32"

    def code(value: Expr, step: Expr, zero: Expr | None) -> Expr:
        return encode(value.astype(division) / step.astype(division), zero, dtype, bool(saturate))

    steps = _spread(scale, x, axis, block_size, "the scale")
    zeros = _spread(zero_point, x, axis, block_size, "the zero point")
    return elementwise(code, x, steps, zeros, name="quantize")


@operator("DequantizeLinear", 10)
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = element_type(output_dtype) if output_dtype else scale.dtype
    if dtype not in _ARITHMETIC_TYPES:
        raise ExprError(f"cannot dequantise to {dtype}; set output_dtype to a wider float type")
    steps = centred(x, _spread(zero_point, x, axis, block_size, "the zero point"))
    scale = _spread(scale, x, axis, block_size, "the scale")
    return pointwise(te.multiply, steps, scale, name="dequantize", dtype=dtype)


@operator("DynamicQuantizeLinear", 11, ("A NaN or an infinity in the input spoils the scale.",))
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    def step(least: Expr, greatest: Expr) -> Expr:
        span = clamp(greatest, 0, None) - clamp(least, None, 0)
        return te.if_then_else(span == 0, 1, span / 255)

    def zero(least: Expr, step: Expr) -> Expr:
        return encode(-clamp(least, None, 0) / step, None, "uint8")

    low, high = (reduce(x, range(x.ndim), False) for reduce in (reduce_min, reduce_max))
    scale = pointwise(step, low, high, name="scale")
    zero_point = elementwise(zero, low, scale, name="zero_point")
    return quantize_linear(x, scale, zero_point), scale, zero_point


def _per_line(parameter: Tensor | None, matrix: Tensor, axis: int, role: str) -> Any:
    """A parameter for the whole of `matrix`, for each row (axis -2) or for each column (-1)."""
    if parameter is None:
        return None
    if is_single(parameter):
        return scalar(parameter, role)
    if parameter.ndim == 1 and matrix.ndim > 1:
        return along(parameter, matrix, matrix.ndim + axis, role)
    check_broadcasts_to(parameter, matrix, role)
    require(
        parameter.ndim > 1 and shape_of(parameter)[-3 - axis] == 1,
        f"{role} has shape {parameter.shape}, which varies along the summed axis",
    )
    return parameter


@operator("MatMulInteger", 10)
def matmul_integer(
    a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    left = centred(a, _per_line(a_zero_point, a, -2, "a_zero_point"))
    return matmul(left, centred(b, _per_line(b_zero_point, b, -1, "b_zero_point")))


@operator("QLinearMatMul", 10, ("The three scales are combined, and applied, in float32.",))
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
) -> Tensor:
    product = matmul_integer(a, b, a_zero_point, b_zero_point)
    rows, columns = _per_line(a_scale, a, -2, "a_scale"), _per_line(b_scale, b, -1, "b_scale")
    # Beside a vector the product has lost an axis, and so must a scale that has it.
    if b.ndim == 1 and rows.ndim > 1:
        rows = squeeze(rows, [rows.ndim - 1])
    if a.ndim == 1 and columns.ndim > 1:
        columns = squeeze(columns, [columns.ndim - 2])
    y_scale, y_zero_point = scalar(y_scale, "y_scale"), scalar(y_zero_point, "y_zero_point")
    ratio = pointwise(
        lambda r, c, y: r * c / y, rows, columns, y_scale, name="ratio", dtype="float32"
    )
    return elementwise(
        lambda total, factor, zero: encode(total * factor, zero, zero.dtype),
        product,
        ratio,
        y_zero_point,
        name="requantize",
    )
