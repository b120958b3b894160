"""A workload is the definition of one kernel, cut out of its model and known by its structure.

Layers that differ only in their weights have one key, so they are compiled and tuned once.
"""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from refcomp import te
from refcomp.graph.compiler.rebuilding import reading
from refcomp.ir.nodes import Load, Node, Var
from refcomp.ir.statements import Function
from refcomp.ir.traversal import walk
from refcomp.te import ComputeOp, ExternOp, Operation, ScanOp, Tensor


class Workload:
    """`ops`, producers first, compute `outputs` from `inputs`."""

    def __init__(
        self, inputs: Sequence[Tensor], ops: Sequence[Operation], outputs: Sequence[Tensor]
    ) -> None:
        self._inputs, self.ops, self._outputs = tuple(inputs), tuple(ops), tuple(outputs)

    @cached_property
    def key(self) -> str:
        """A digest of all that decides the kernel, the same in every process."""
        numbering = _Numbering()
        parts = [numbering.tensor(tensor) for tensor in self._inputs]
        parts += [part for op in self.ops for part in numbering.operation(op)]
        parts += [numbering.tensor(tensor) for tensor in self._outputs]
        return hashlib.sha256(ascii(parts).encode()).hexdigest()

    @cached_property
    def definition(self) -> tuple[list[Tensor], list[Tensor]]:
        """New placeholders, and the outputs in terms of them. Nothing in them names the model."""
        new = {
            tensor: te.placeholder(tensor.shape, tensor.dtype, f"input{number}")
            for number, tensor in enumerate(self._inputs)
        }
        for old in self.ops:
            op = reading(old, new)
            if op is old and isinstance(op, ComputeOp):
                op = op.rewritten(lambda node: node)
            if op is not old:
                op.attrs = {}
            new.update(zip(old.outputs, op.outputs, strict=True))
        return [new[tensor] for tensor in self._inputs], [new[tensor] for tensor in self._outputs]


class _Numbering:
    """Describes operations, with each tensor, variable and node named by when it was first met."""

    def __init__(self) -> None:
        self._numbers: dict[object, int] = {}

    def _number(self, thing: object) -> int:
        return self._numbers.setdefault(thing, len(self._numbers))

    def tensor(self, tensor: Tensor) -> Any:
        return self._number(tensor), tensor.dtype, [*self.nodes(*tensor.extents)]

    def nodes(self, *roots: Node) -> Iterator[Any]:
        for node in walk(*roots, enter=lambda node: node not in self._numbers):
            detail = self._number(node.source) if isinstance(node, Load) else None
            if not node.args and not isinstance(node, Var | Load):
                detail = repr(node.value), node.rank[2]  # type: ignore[attr-defined, assignment]
            kind = getattr(node, "op", type(node).__name__)
            yield self._number(node), kind, node.dtype, detail, [*map(self._number, node.args)]
        yield [*map(self._number, roots)]

    def operation(self, op: Operation) -> Iterator[Any]:
        yield op.name, [self.tensor(tensor) for tensor in (*op.input_tensors, *op.outputs)]
        match op:
            case ComputeOp():
                symbols = [axis.symbol for axis in (*op.axis, *op.reduce_axis)]
                yield from self.nodes(*symbols, *op.expressions)
                if op.reduction and (combiner := op.reduction.combiner):
                    parts = combiner.left, combiner.right, combiner.results, combiner.identities
                    yield combiner.kind, [[*self.nodes(*part)] for part in parts]
            case ExternOp():
                buffers = op.input_buffers + op.output_buffers
                yield str(Function(op.name, buffers, op.output_buffers, op.statements))
            case ScanOp():
                yield len(op.init)
