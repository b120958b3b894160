"""Computes once what a model computes twice, such as the input that three projections share."""

from collections.abc import Hashable, Sequence

from refcomp.compiler.rewrite import operations, rebuild, recurrent
from refcomp.ir.traversal import substitute
from refcomp.te import ComputeOp, Operation, Tensor


def share_equal_stages(outputs: Sequence[Tensor]) -> list[Tensor]:
    steps = recurrent(operations(outputs))
    seen: dict[Hashable, list[ComputeOp]] = {}

    def rule(old: Operation, op: Operation) -> Operation:
        if not isinstance(op, ComputeOp) or op.reduction or old in steps:
            return op
        alike = seen.setdefault((op.name, op.input_tensors, op.output(0).extents), [])
        for other in alike[-4:]:  # the many slices of one tensor must not all be compared
            renamed = {a.symbol: b.symbol for a, b in zip(op.axis, other.axis, strict=True)}
            if tuple(substitute(value, renamed) for value in op.values) == other.values:  # type: ignore[arg-type]
                return other
        alike.append(op)
        return op

    return rebuild(outputs, rule)
