"""Digests that know a definition or a schedule by its structure, the same in every process."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

from refcomp.ir.nodes import TYPICAL_SIZE, Load, Node, Var
from refcomp.ir.statements import Function
from refcomp.ir.traversal import walk
from refcomp.te import ComputeOp, ExternOp, Operation, ScanOp, Schedule, Tensor
from refcomp.te.tensor import dependency_order


def structure_key(
    inputs: Sequence[Tensor], ops: Sequence[Operation], outputs: Sequence[Tensor]
) -> str:
    """Of how `ops`, producers first, compute `outputs` from `inputs`."""
    numbering = _Numbering()
    parts = [numbering.tensor(tensor) for tensor in inputs]
    parts += [part for op in ops for part in numbering.operation(op)]
    parts += [numbering.tensor(tensor) for tensor in outputs]
    return digest(parts)


def definition_key(outputs: Sequence[Operation]) -> str:
    """Of all that lies behind `outputs`."""
    return structure_key([], dependency_order(outputs), [t for op in outputs for t in op.outputs])


def schedule_key(schedule: Schedule) -> str:
    """Of a definition, and the primitives that were applied to it."""
    calls = [step.description for step in schedule.steps]
    return digest([definition_key(schedule.outputs), calls])[:16]


def digest(parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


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
            elif isinstance(node, Var) and (node.bounds or node.likely != TYPICAL_SIZE):
                detail = node.bounds, node.likely  # type: ignore[assignment]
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
                if any(order := (*op.order.dimensions, op.order.reverse, op.order.outer)):
                    yield order
