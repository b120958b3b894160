"""`te.with_gradient`: a tensor whose gradient its author supplies."""

from collections.abc import Callable, Sequence
from typing import Any

from refcomp.errors import ExprError
from refcomp.ir.nodes import Load
from refcomp.te.computation import ComputeOp
from refcomp.te.expr import IterVar
from refcomp.te.tensor import Tensor, namesakes


def listed(tensors: Any, what: str) -> list[Tensor]:
    """A tensor, or a list of them, as a list."""
    found = list(tensors) if isinstance(tensors, list | tuple) else [tensors]
    for tensor in found:
        if not isinstance(tensor, Tensor):
            raise ExprError(f"{what} must be tensors, not {tensor!r}")
    return found


def check_like(adjoint: Any, tensor: Tensor, what: str) -> None:
    extents = adjoint.extents if isinstance(adjoint, Tensor) else None
    if extents != tensor.extents or adjoint.dtype != tensor.dtype:
        raise ExprError(
            f"{what} must have the shape and dtype of {tensor}, but is {adjoint!r}"
            + namesakes(tensor.extents, extents or ())
        )


class CustomGradientOp(ComputeOp):
    """A copy of a tensor. To `te.gradient`, it depends on `sources` in the way that `rule` says."""

    def __init__(self, tensor: Tensor, sources: Sequence[Tensor], rule: Callable[..., Any]) -> None:
        axes = [IterVar(f"i{n}", "spatial", extent) for n, extent in enumerate(tensor.extents)]
        super().__init__(tensor.name, axes, [Load(tensor, [axis.symbol for axis in axes])])
        self.sources, self._rule = tuple(sources), rule

    def adjoints(self, head: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each of `sources` that gets a gradient, with that gradient."""
        returned = self._rule(head)
        found = list(returned) if isinstance(returned, list | tuple) else [returned]
        if len(found) != len(self.sources):
            raise ExprError(
                f"the gradient of {self.name} ({self.origin}) gives {len(found)} results, "
                f"for {len(self.sources)} inputs"
            )
        pairs = [pair for pair in zip(self.sources, found, strict=True) if pair[1] is not None]
        for source, adjoint in pairs:
            check_like(adjoint, source, f"the gradient that {self.name} ({self.origin}) gives")
        return pairs


def with_gradient(
    tensor: Tensor, inputs: Any = (), fgradient: Callable[[Tensor], Any] | None = None
) -> Tensor:
    """`tensor`, but `te.gradient` does not look at its definition.

    It calls `fgradient(head)`, which gives the gradient of each of `inputs`, or None for one that
    has none. With no inputs, the tensor counts as a constant.
    """
    (value,), sources = listed([tensor], "the values"), listed(inputs, "the inputs")
    if sources and not callable(fgradient):
        raise ExprError("with_gradient needs a function from the head to the inputs' gradients")
    return CustomGradientOp(value, sources, fgradient or (lambda _: [])).output(0)
