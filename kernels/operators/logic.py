"""Comparisons, logic on bools, operations on bits, and the choice between two tensors."""

from operator import and_, eq, ge, gt, invert, le, lshift, lt, or_, rshift, xor

from refcomp import te
from refcomp.kernels.operators.arithmetic import define_binary, define_unary
from refcomp.kernels.operators.operands import check_choice
from refcomp.kernels.operators.pointwise import pointwise
from refcomp.kernels.registry import operator
from refcomp.te import Expr, Tensor
from refcomp.te.broadcasting import elementwise

define_binary("Equal", eq, 7)
define_binary("Less", lt, 7)
define_binary("Greater", gt, 7)
define_binary("LessOrEqual", le, 12)
define_binary("GreaterOrEqual", ge, 12)
define_unary("Not", invert, 1)
define_unary("BitwiseNot", invert, 18)
for _name, _operation in {"And": and_, "Or": or_, "Xor": xor}.items():
    define_binary(_name, _operation, 7)
    define_binary(f"Bitwise{_name}", _operation, 18)


@operator("BitShift", 28)
@operator("BitShift", 11, ("A shift by the width of the type or more gives 0.",))
def bit_shift(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    check_choice(direction, ("LEFT", "RIGHT"), "direction")
    return elementwise(lshift if direction == "LEFT" else rshift, x, y, name="shift")


@operator("IsNaN", 9)
def is_nan(x: Tensor) -> Tensor:
    return pointwise(te.isnan, x, name="isnan", dtype="bool")


@operator("IsInf", 10)
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    def detected(value: Expr) -> Expr:
        wanted = te.if_then_else(value < 0, bool(detect_negative), bool(detect_positive))
        return te.isinf(value) & wanted

    return pointwise(detected, x, name="isinf", dtype="bool")


@operator("Where", 9)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """`x` where `condition` holds and `y` elsewhere. The three broadcast."""
    return elementwise(te.if_then_else, condition, x, y, name="where")
