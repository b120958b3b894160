"""The everyday part of `topi`, on `refcomp.kernels` and the automatic scheduler."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from refcomp import kernels, te
from refcomp.compat.targets import resolve
from refcomp.errors import ExprError
from refcomp.kernels.scheduling import auto_schedule
from refcomp.te import Schedule, Tensor
from refcomp.te.broadcasting import broadcast_element, broadcast_shape, elementwise


def _lifted(function: Callable[..., Any], name: str) -> Callable[..., Tensor]:
    return partial(elementwise, function, name=f"T_{name}")


abs, exp, log, sqrt, rsqrt, power = (
    _lifted(getattr(te, name), name) for name in ("abs", "exp", "log", "sqrt", "rsqrt", "power")
)
add, subtract = _lifted(operator.add, "add"), _lifted(operator.sub, "subtract")
multiply, divide = _lifted(operator.mul, "multiply"), _lifted(te.div, "divide")
maximum, minimum = _lifted(te.max, "maximum"), _lifted(te.min, "minimum")
negative = _lifted(operator.neg, "negative")


def _along_axes(reduction: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def apply(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        return reduction(data, axis, keepdims=keepdims)

    return apply


sum, max, min = map(_along_axes, (kernels.sum, kernels.max, kernels.min))


def cast(x: Tensor, dtype: Any) -> Tensor:
    return x.astype(dtype)


def broadcast_to(data: Tensor, shape: Any) -> Tensor:
    if broadcast_shape(data.shape, shape) != broadcast_shape(shape):
        raise ExprError(f"the shape {data.shape} does not broadcast to {tuple(shape)}")
    return te.compute(shape, lambda *i: broadcast_element(data, i), "T_broadcast_to")


def elemwise_sum(xs: Sequence[Tensor]) -> Tensor:
    return elementwise(lambda *terms: reduce(operator.add, terms), *xs, name="T_elemwise_sum")


def matmul(a: Tensor, b: Tensor, transp_a: bool = False, transp_b: bool = False) -> Tensor:
    return kernels.onnx_operator("Gemm")(a, b, transA=int(transp_a), transB=int(transp_b))


def conv2d(data: Tensor, kernel: Tensor, strides: Any, padding: Any, dilation: Any = 1) -> Tensor:
    return kernels.conv2d(data, kernel, stride=strides, padding=padding, dilation=dilation)


def pad(data: Tensor, pad_before: Any, pad_after: Any = None, pad_value: float = 0) -> Tensor:
    widths = list(zip(pad_before, pad_after or pad_before, strict=True))
    return kernels.pad(data, widths, value=pad_value)


def schedule(outs: Any) -> Schedule:
    """Any of `topi.cuda.schedule_*` and `topi.generic.schedule_*`, for the current target."""
    return auto_schedule(outs, resolve(None))


def get_const_int(expr: Any) -> int:
    return int(expr)


def get_const_tuple(in_tuple: Any) -> tuple[Any, ...]:
    """Python's integers for the constants. A symbolic size stays as it is."""
    return tuple(getattr(size, "value", size) for size in in_tuple)
