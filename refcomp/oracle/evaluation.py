"""`evaluate`: the operations of a graph in order, each tensor freed after its last reader."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from refcomp.errors import ArgumentError, ExprError, UnsupportedError
from refcomp.oracle import scalars
from refcomp.oracle.arithmetic import Arithmetic, Value
from refcomp.oracle.computation import computation
from refcomp.oracle.expressions import Scope
from refcomp.oracle.feeds import bind
from refcomp.oracle.scalars import Array
from refcomp.oracle.scans import scan
from refcomp.oracle.scatters import scatter
from refcomp.te.computation import ComputeOp
from refcomp.te.external import ExternOp
from refcomp.te.recurrence import ScanOp
from refcomp.te.scatters import ScatterOp
from refcomp.te.tensor import ConstantOp, Operation, Tensor, dependency_order


def evaluate(tensors: Any, feeds: Mapping[Any, Any] | None = None) -> Any:
    """The value of a tensor as a NumPy array, or a list of them for a list of tensors.

    `feeds` gives an array for each placeholder, and a number for each `te.var` that the arrays'
    shapes do not determine. Any other tensor may be fed too, and is then not computed.
    """
    wanted = as_tensors(tensors)
    feeds = {} if feeds is None else feeds
    arrays, seen = [], set()
    for tensor, array in zip(wanted, run(wanted, feeds, Arithmetic()), strict=True):
        shared = tensor in seen or tensor in feeds or isinstance(tensor.op, ConstantOp)
        arrays.append(array.copy() if shared else array)
        seen.add(tensor)
    return arrays[0] if isinstance(tensors, Tensor) else arrays


def as_tensors(tensors: Any) -> list[Tensor]:
    """A tensor, or several, as a list."""
    listed = list(tensors) if isinstance(tensors, Sequence) else [tensors]
    for tensor in listed:
        if not isinstance(tensor, Tensor):
            raise ArgumentError(f"the oracle takes a tensor or a list of them, not {tensor!r}")
    return listed


def inputs_of(op: Operation) -> Sequence[Tensor]:
    """The tensors that must be complete before `op` starts. A scan computes its cell itself."""
    return op.outer_inputs if isinstance(op, ScanOp) else op.input_tensors


def run(wanted: Sequence[Tensor], feeds: Mapping[Any, Any], arithmetic: Arithmetic) -> list[Value]:
    """The values of `wanted` in some arithmetic."""
    with np.errstate(all="ignore"):
        scope = bind(feeds, arithmetic)
        fed = set(scope.tensors)

        def missing(op: Operation) -> list[Tensor]:
            return [tensor for tensor in inputs_of(op) if tensor not in fed]

        order = dependency_order([tensor.op for tensor in wanted if tensor not in fed], missing)
        readers = Counter([*wanted, *(tensor for op in order for tensor in missing(op))])
        for op in order:
            for tensor, value in zip(op.outputs, _results(op, scope), strict=True):
                if readers[tensor]:
                    scope.tensors.setdefault(tensor, value)
            for tensor in missing(op):
                readers[tensor] -= 1
                if not readers[tensor]:
                    del scope.tensors[tensor]
        return [scope.tensors[tensor] for tensor in wanted]


def _results(op: Operation, scope: Scope) -> Sequence[Value]:
    match op:
        case ConstantOp():
            return [op.value]
        case ComputeOp():
            memories = scope.allocate(op)
            computation(op, scope).fill(memories, [range(n) for n in memories[0].shape])
        case ScanOp():
            memories = scan(op, scope)
        case ScatterOp():
            return [scatter(op, scope)]
        case ExternOp():
            inputs = [scope.tensors[tensor] for tensor in op.input_tensors]
            return scope.arithmetic.extern(op, partial(_extern, op, scope), *inputs)
        case _:
            raise ArgumentError(f"the placeholder {op.name} ({op.origin}) was not fed an array")
    return [scope.arithmetic.stored(m, t.dtype) for m, t in zip(memories, op.outputs, strict=True)]


def _takes_shapes(reference: Any) -> bool:
    """Only a keyword-only parameter counts, which no array could be meant for."""
    code = getattr(reference, "__code__", None)
    return (
        code is not None
        and "shapes" in code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
    )


def _extern(op: ExternOp, scope: Scope, *inputs: Array) -> list[Array]:
    if op.reference is None:
        raise UnsupportedError(
            f"the oracle cannot evaluate the extern {op.name} ({op.origin}). "
            "Give te.extern a NumPy function for it: reference=..."
        )
    declared = list(map(scope.shape, op.outputs))
    options = {"shapes": declared} if _takes_shapes(op.reference) else {}
    returned = op.reference(*(array.copy() for array in inputs), **options)
    several = len(op.outputs) > 1 or isinstance(returned, tuple)
    arrays = [np.array(x, order="C") for x in (returned if several else [returned])]
    if (shapes := [array.shape for array in arrays]) != declared:
        raise ExprError(f"the reference of {op.name} gave the shapes {shapes}, not {declared}")
    return [scalars.convert(a, tensor.dtype) for a, tensor in zip(arrays, op.outputs, strict=True)]
