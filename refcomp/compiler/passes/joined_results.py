"""Writes several results in one kernel, where one of them is made from the others.

    T[i] = A[i] + B[i]                  (Y[i], T[i]) = (t * 2, t)
    Y[i] = T[i] * 2         become      with t = A[i] + B[i]

A result must be in memory whole, so alone it would end a kernel, and the next would read it again.
Joined results are all computed at one moment, so no branch or loop may come between them.
"""

from collections.abc import Callable, Sequence, Sized

from refcomp.compiler.passes.fusion import fuse
from refcomp.compiler.rewrite import operations, readers_of
from refcomp.ir.nodes import Load
from refcomp.kernels.scheduling.inlining_choice import is_view
from refcomp.te import ComputeOp, Operation, Tensor
from refcomp.te.tensor import dependency_order


def join_results(
    outputs: Sequence[Tensor], kernels_of: Callable[[Sequence[Tensor]], Sized]
) -> list[Tensor]:
    """Writes a result in the kernel of another that is made from it, if that saves a kernel."""
    readers, free = readers_of(operations(outputs)), set(outputs)
    new: dict[Tensor, Tensor] = {}
    for last in dict.fromkeys(tensor.op for tensor in outputs):
        if not isinstance(last, ComputeOp) or readers[last] or not _is_formula(last):
            continue
        *behind, _ = dependency_order([last], _formulas_of_its_shape)
        if others := [tensor for op in behind for tensor in op.outputs if tensor in free]:
            free.difference_update(others)
            copies = (Load(tensor, [axis.symbol for axis in last.axis]) for tensor in others)
            joined = ComputeOp(last.name, last.axis, [*last.values, *copies], attrs=last.attrs)
            new.update(zip([*last.outputs, *others], joined.outputs, strict=True))
    if not new:
        return list(outputs)
    results = fuse([new.get(tensor, tensor) for tensor in outputs])
    return results if len(kernels_of(results)) < len(kernels_of(outputs)) else list(outputs)


def _is_formula(op: Operation) -> bool:
    return isinstance(op, ComputeOp) and not op.reduction and not is_view(op)


def _formulas_of_its_shape(op: Operation) -> list[Tensor]:
    return [t for t in op.input_tensors if _is_formula(t.op) and t.extents == op.output(0).extents]
