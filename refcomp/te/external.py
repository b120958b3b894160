"""`te.extern`: tensors computed by hand-written loops, or by a Python function."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from refcomp.errors import ExprError
from refcomp.ir import dtypes
from refcomp.ir.nodes import Node
from refcomp.ir.statements import Allocate, Body, Buffer, expressions, walk_statements
from refcomp.te import loops
from refcomp.te.tensor import Operation, Tensor, as_extents


class ExternOp(Operation):
    """`statements` fill `output_buffers` from `input_buffers`, which stand for `input_tensors`.

    `reference` is the same computation in NumPy: arrays in, an array or a tuple of them out.
    If it has a keyword `shapes`, that gets the shape of each output.
    """

    def __init__(
        self,
        name: str,
        inputs: Sequence[Tensor],
        input_buffers: Sequence[Buffer],
        output_buffers: Sequence[Buffer],
        statements: Body,
        reference: Callable[..., Any] | None,
        tag: str = "",
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name, [(b.extents, b.dtype) for b in output_buffers], tag, attrs)
        self.input_tensors = tuple(inputs)
        self.input_buffers, self.output_buffers = tuple(input_buffers), tuple(output_buffers)
        self.statements, self.reference = statements, reference

    @property
    def expressions(self) -> tuple[Node, ...]:
        """Every node that the statements evaluate."""
        statements = list(walk_statements(self.statements))
        extents = (e for s in statements if isinstance(s, Allocate) for e in s.buffer.extents)
        return (*extents, *(node for statement in statements for node in expressions(statement)))

    def reading(self, inputs: Sequence[Tensor]) -> ExternOp:
        """The same computation on other tensors, of the same shapes and dtypes."""
        buffers = (self.input_buffers, self.output_buffers)
        op = ExternOp(
            self.name, inputs, *buffers, self.statements, self.reference, self.tag, self.attrs
        )
        op.origin = self.origin
        return op


def _buffers(given: Any, wanted: list[loops.BufferHandle]) -> list[loops.BufferHandle]:
    if given is None:
        return wanted
    given = list(given) if isinstance(given, list | tuple) else [given]
    if [(b.extents, b.dtype) for b in given] != [(b.extents, b.dtype) for b in wanted]:
        raise ExprError("in_buffers and out_buffers must match the tensors in shape and dtype")
    return given  # type: ignore[no-any-return]


def extern(
    shape: Any,
    inputs: Sequence[Tensor],
    fcompute: Callable[..., Any],
    name: str = "extern",
    dtype: Any = None,
    in_buffers: Any = None,
    out_buffers: Any = None,
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
    reference: Callable[..., Any] | None = None,
) -> Any:
    """Tensors that `fcompute(ins, outs)` writes in full, with the statements of `te.loops`.

    `shape` and `dtype` may be lists, for several outputs; the dtype defaults to the inputs'.
    `reference(*arrays)` gives the oracle the result in NumPy. Without it there is no oracle.
    """
    if not all(isinstance(tensor, Tensor) for tensor in inputs):
        raise ExprError(f"the inputs of {name} must be tensors")
    several = isinstance(shape, list | tuple) and shape and isinstance(shape[0], list | tuple)
    shapes = list(shape) if several else [shape]
    if dtype is None:
        if len({tensor.dtype for tensor in inputs}) != 1:
            raise ExprError(f"{name} needs dtype=, since its inputs do not share one")
        dtype = inputs[0].dtype
    types = list(dtype) if isinstance(dtype, list | tuple) else [dtype] * len(shapes)
    if len(types) != len(shapes):
        raise ExprError(f"{name} has {len(shapes)} shapes but {len(types)} dtypes")
    ins = _buffers(in_buffers, [loops.BufferHandle(t.name, t.extents, t.dtype) for t in inputs])
    outs = _buffers(
        out_buffers,
        [
            loops.BufferHandle(name, as_extents(extents), dtypes.canonical(kind))
            for extents, kind in zip(shapes, types, strict=True)
        ],
    )
    with loops.collecting() as body:
        fcompute(ins, outs)
    loops.check_scopes(body, {*ins, *outs})
    for buffer in loops.stored_buffers(body).intersection(ins):
        raise ExprError(
            f"{name} stores to its input {buffer.name}; copy it to loops.allocate first"
        )
    op = ExternOp(name, inputs, ins, outs, tuple(body), reference, tag, attrs)
    return op.outputs if len(outs) > 1 else op.output(0)
