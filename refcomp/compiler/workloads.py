"""A workload is the definition of one kernel, cut out of its model and known by its structure.

Layers that differ only in their weights have one key, so they are compiled and tuned once.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from refcomp import te
from refcomp.compiler.rewrite import reading
from refcomp.ir.nodes import Var
from refcomp.ir.traversal import walk
from refcomp.kernels.scheduling.keys import structure_key
from refcomp.te import ComputeOp, Operation, Schedule, Tensor
from refcomp.te.expr import ScalarVar


class Workload:
    """`ops`, producers first, compute `outputs` from `inputs`."""

    schedule: Schedule | None = None  # unless the scheduler is to make one

    def __init__(
        self, inputs: Sequence[Tensor], ops: Sequence[Operation], outputs: Sequence[Tensor]
    ) -> None:
        self._inputs, self.ops, self._outputs = tuple(inputs), tuple(ops), tuple(outputs)

    @cached_property
    def key(self) -> str:
        """A digest of all that decides the kernel, the same in every process."""
        return structure_key(self._inputs, self.ops, self._outputs)

    @cached_property
    def sizes(self) -> tuple[Var, ...]:
        """The open sizes, which the kernel takes last. Equal workloads have them in one order."""
        tensors = (*self._inputs, *(tensor for op in self.ops for tensor in op.outputs))
        roots = [extent for tensor in tensors for extent in tensor.extents]
        roots += [node for op in self.ops for node in op.expressions]
        nodes = walk(*roots, enter=lambda node: any(isinstance(v, ScalarVar) for v in node.vars))
        return tuple(node for node in nodes if isinstance(node, ScalarVar))

    @property
    def arguments(self) -> list[Any]:
        """Those of the kernel, as `lower` takes them."""
        inputs, outputs = self.definition
        return [*inputs, *outputs, *(size.handle for size in self.sizes)]  # type: ignore[attr-defined]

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


class ScheduledWorkload(Workload):
    """A workload with a user's schedule. Its key leaves the schedule out, so it is no cache key."""

    def __init__(
        self,
        inputs: Sequence[Tensor],
        ops: Sequence[Operation],
        outputs: Sequence[Tensor],
        schedule: Schedule,
    ) -> None:
        super().__init__(inputs, ops, outputs)
        self.schedule, self.definition = schedule, ([*inputs], [*outputs])
