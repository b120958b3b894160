"""How a parameter lines up with its data: as a scalar, along an axis, or by broadcasting."""

from refcomp import te
from refcomp.errors import ExprError
from refcomp.kernels.static import Size, is_certain, presume, require, same_shape, shape_of
from refcomp.te import Tensor


def broadcasts_to(size: Size, target: Size) -> bool:
    """Whether `size` is 1 or `target`. An open one is taken to stay whichever it is now."""
    return is_certain(size == 1) or presume(size == target) or presume(size == 1)


def check_broadcasts_to(operand: Tensor, target: Tensor, role: str) -> None:
    """`operand` must broadcast to the shape of `target` without enlarging it."""
    pairs = zip(shape_of(operand)[::-1], shape_of(target)[::-1], strict=False)
    if operand.ndim > target.ndim or not all(broadcasts_to(*pair) for pair in pairs):
        raise ExprError(f"{role} has shape {operand.shape}, which must broadcast to {target.shape}")


def is_single(x: Tensor) -> bool:
    """Whether `x` has exactly one element."""
    return bool(same_shape(shape_of(x), [1] * x.ndim))


def scalar(x: Tensor, role: str) -> Tensor:
    """`x` at rank 0. Exporters often write a scalar with shape (1,)."""
    holds_one = same_shape(shape_of(x), [1] * x.ndim)
    require(holds_one, lambda: f"{role} must be a scalar, but has shape {x.shape}")
    return te.compute((), lambda: x(*[0] * x.ndim), name="scalar") if x.ndim else x


def along(parameter: Tensor, data: Tensor, axis: int, role: str) -> Tensor:
    """`parameter`, which spans the axes of `data` from `axis` on, in a shape that broadcasts so."""
    stop = axis + max(parameter.ndim, 1)
    require(
        same_shape(shape_of(parameter), shape_of(data)[axis:stop]),
        lambda: (
            f"{role} has shape {parameter.shape}, but needs {data.shape[axis:stop]} "
            f"to match axis {axis} of {data.shape}"
        ),
    )
    if stop == data.ndim:
        return parameter
    shape = (*parameter.shape, *[1] * (data.ndim - stop))
    aligned: Tensor = te.compute(shape, lambda *i: parameter[i[: parameter.ndim]], name="aligned")
    return aligned
