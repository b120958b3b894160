"""`te.decl_tensor_intrin`: hand-written loops for a small computation, for `Stage.tensorize`."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from refcomp.errors import ExprError
from refcomp.ir.nodes import Const
from refcomp.ir.origin import Origin, caller
from refcomp.ir.statements import Body
from refcomp.ir.traversal import substitute
from refcomp.te import loops
from refcomp.te.computation import ComputeOp
from refcomp.te.expr import Expr, as_index
from refcomp.te.tensor import PlaceholderOp, Tensor


@dataclass(frozen=True, eq=False)
class TensorIntrin:
    """`body` computes `op`. For a reduction, `reset` starts a result and `update` adds terms.

    `buffers` stand for the inputs of `op` and then its outputs.
    """

    name: str
    op: ComputeOp
    buffers: Mapping[Tensor, loops.BufferHandle]
    body: Body
    reset: Body
    update: Body
    origin: Origin


def decl_tensor_intrin(
    op: Any,
    fcompute: Callable[..., Any],
    name: str = "tensor_intrin",
    binds: Mapping[Tensor, loops.BufferHandle] | None = None,
) -> TensorIntrin:
    """An intrinsic that computes `op`, a `te.compute` of placeholders with constant shapes.

    `fcompute(ins, outs)` writes it with the statements of `te.loops`. To serve for part of a
    reduction, it returns three functions that do so instead: `(body, reset, update)`. Either
    of the first two may be None. `binds` supplies the buffers that stand for some of the tensors.
    """
    op = op.op if isinstance(op, Tensor) else op
    if not isinstance(op, ComputeOp) or any(
        type(tensor.op) is not PlaceholderOp for tensor in op.input_tensors
    ):
        raise ExprError(f"{name} must be declared by one te.compute that reads only placeholders")
    buffers = {}
    for tensor in (*op.input_tensors, *op.outputs):
        buffer = (binds or {}).get(tensor) or loops.buffer(tensor.shape, tensor.dtype, tensor.name)
        if (buffer.extents, buffer.dtype) != (tensor.extents, tensor.dtype):
            raise ExprError(f"the buffer for {tensor.name} must have its shape and dtype")
        buffers[tensor] = buffer
    sizes = [e for t in buffers for e in t.extents] + [axis.extent for axis in op.reduce_axis]
    if not all(isinstance(size, Const) for size in sizes):
        raise ExprError(f"the shapes and reduce axes of the intrinsic {name} must be constants")
    ins, outs = ([buffers[t] for t in tensors] for tensors in (op.input_tensors, op.outputs))

    with loops.collecting() as direct:
        parts = fcompute(ins, outs)
    if not isinstance(parts, list | tuple):
        parts = (parts, None, None)
    if len(parts) != 3 or not all(part is None or callable(part) for part in parts):
        raise ExprError(f"fcompute of {name} must return None, or functions (body, reset, update)")
    body, reset, update = map(_written_by, parts)
    if update and not op.reduction:
        raise ExprError(f"{name} has an update, but {op.name} is not a reduction")
    if update and not reset:
        reset = _written_by(lambda: _first_values(op, outs))
    body = (*direct, *body) or reset + update
    if not body:
        raise ExprError(f"fcompute of {name} wrote no statement")
    for part, known in ((body, ins + outs), (reset, outs), (update, ins + outs)):
        loops.check_scopes(part, set(known))
        for written in loops.stored_buffers(part).intersection(ins):
            raise ExprError(f"{name} stores to its input {written.name}")
    return TensorIntrin(str(name), op, buffers, body, reset, update, caller())


def _written_by(part: Callable[[], object] | None) -> Body:
    with loops.collecting() as statements:
        if part:
            part()
    return tuple(statements)


def _first_values(op: ComputeOp, outs: list[loops.BufferHandle]) -> None:
    assert op.reduction
    with ExitStack() as nest:
        element = [nest.enter_context(loops.for_range(0, size)) for size in outs[0].shape]
        values: dict[Any, Any] = {
            axis.symbol: as_index(index) for axis, index in zip(op.axis, element, strict=True)
        }
        for buffer, first in zip(outs, op.reduction.init, strict=True):
            buffer[element] = Expr(substitute(first, values)).astype(buffer.dtype)
