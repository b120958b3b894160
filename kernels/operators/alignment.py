"""How a parameter lines up with its data: as a scalar, along an axis, or by broadcasting."""

from refcomp import te
from refcomp.errors import ExprError
from refcomp.ir.nodes import ONE
from refcomp.te import Tensor


def check_broadcasts_to(operand: Tensor, target: Tensor, role: str) -> None:
    """`operand` must broadcast to the shape of `target` without enlarging it."""
    pairs = zip(operand.extents[::-1], target.extents[::-1], strict=False)
    if operand.ndim > target.ndim or any(own not in (ONE, other) for own, other in pairs):
        raise ExprError(f"{role} has shape {operand.shape}, which must broadcast to {target.shape}")


def is_single(x: Tensor) -> bool:
    """Whether `x` has exactly one element."""
    return all(extent is ONE for extent in x.extents)


def scalar(x: Tensor, role: str) -> Tensor:
    """`x` at rank 0. Exporters often write a scalar with shape (1,)."""
    if not is_single(x):
        raise ExprError(f"{role} must be a scalar, but has shape {x.shape}")
    return te.compute((), lambda: x(*[0] * x.ndim), name="scalar") if x.ndim else x


def along(parameter: Tensor, data: Tensor, axis: int, role: str) -> Tensor:
    """`parameter`, which spans the axes of `data` from `axis` on, in a shape that broadcasts so."""
    stop = axis + max(parameter.ndim, 1)
    if parameter.extents != data.extents[axis:stop]:
        raise ExprError(
            f"{role} has shape {parameter.shape}, but needs {data.shape[axis:stop]} "
            f"to match axis {axis} of {data.shape}"
        )
    if stop == data.ndim:
        return parameter
    shape = (*parameter.shape, *[1] * (data.ndim - stop))
    aligned: Tensor = te.compute(shape, lambda *i: parameter[i[: parameter.ndim]], name="aligned")
    return aligned
