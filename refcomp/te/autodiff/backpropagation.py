"""`te.gradient`: each stage, last first, hands the adjoints of its results on to its inputs."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from refcomp.errors import ExprError, UnsupportedError
from refcomp.ir.dtypes import is_float
from refcomp.ir.nodes import ONE, Const
from refcomp.te.autodiff.custom_gradients import CustomGradientOp, check_like, listed
from refcomp.te.autodiff.recurrences import as_scan, shares_of_scan
from refcomp.te.autodiff.reductions import plain_operations
from refcomp.te.autodiff.stages import Adjoints, shares_of_compute, shares_of_scatter
from refcomp.te.autodiff.transposition import Share, adjoint_of, copy_of, whole_share
from refcomp.te.computation import ComputeOp, compute_nodes
from refcomp.te.recurrence import ScanOp
from refcomp.te.scatters import ScatterOp
from refcomp.te.tensor import Operation, Tensor, dependency_order


def gradient(output: Any, inputs: Any, head: Any = None) -> list[Tensor]:
    """The gradient of `sum(output * head)` with respect to each of `inputs`, as a list of tensors.

    `output` and `head` may be lists. `head` may be left out for an output of one element.
    """
    outputs, wanted = listed(output, "the outputs"), listed(inputs, "the inputs")
    heads = [*map(_one, outputs)] if head is None else listed(head, "the heads")
    if len(heads) != len(outputs):
        raise ExprError(f"there are {len(outputs)} outputs, but {len(heads)} heads")
    for tensor in (*outputs, *wanted):
        if not is_float(tensor.dtype):
            raise ExprError(f"only floats have gradients, but {tensor.name} is {tensor.dtype}")
    for tensor, adjoint in zip(outputs, heads, strict=True):
        check_like(adjoint, tensor, "the head")
    shares = [whole_share(*pair) for pair in zip(outputs, heads, strict=True)]
    found = _backpropagate(shares, wanted)
    existing = set(dependency_order(tensor.op for tensor in (*outputs, *heads)))
    results: list[Tensor] = []
    for tensor in wanted:
        adjoint = found.get(tensor) or adjoint_of(tensor, [])
        is_taken = adjoint.op in existing or adjoint in results  # each may become an output
        results.append(copy_of(adjoint, f"d_{tensor.name}") if is_taken else adjoint)
    return results


def _one(output: Tensor) -> Tensor:
    if any(extent is not ONE for extent in output.extents):
        raise ExprError(
            f"{output} has several elements, so gradient needs head=, a tensor of its shape that "
            "weighs each. Or sum it first"
        )
    return compute_nodes(output.extents, lambda *_: Const(1, output.dtype), "one")


def _sources(op: Operation) -> Sequence[Tensor]:
    if isinstance(op, CustomGradientOp):
        return op.sources
    return op.outer_inputs if isinstance(op, ScanOp) else op.input_tensors


def _from_heads(heads: Adjoints, *arguments: Any) -> dict[Tensor, Tensor]:
    return _backpropagate([whole_share(*pair) for pair in heads.items()], *arguments)


def _backpropagate(
    seeds: Sequence[Share],
    wanted: Sequence[Tensor],
    given: Collection[Tensor] = (),
    may_scatter: bool = True,
) -> dict[Tensor, Tensor]:
    """The adjoints of those of `wanted` that have any. It stops at `given` tensors."""
    roots = [share.load.source.op for share in seeds if share.load.source not in given]
    order = dependency_order(roots, lambda op: [t for t in _sources(op) if t not in given])
    varied = set(wanted)
    for op in order:
        if not varied.isdisjoint(_sources(op)):
            varied.update(t for t in op.outputs if is_float(t.dtype) and t not in given)

    owed: dict[Tensor, list[Share]] = defaultdict(list)
    adjoints: dict[Tensor, Tensor] = {}

    def note(shares: Sequence[Share]) -> None:
        for share in (share for share in shares if share.load.source in varied):
            owed[share.load.source].append(share)

    def settle(tensors: Sequence[Tensor]) -> dict[Tensor, Tensor]:
        found = {t: adjoint_of(t, owed.pop(t), may_scatter) for t in tensors if t in owed}
        adjoints.update(found)
        return found

    note(seeds)
    for op in reversed(order):
        own = settle([tensor for tensor in op.outputs if tensor not in given])
        if own and not varied.isdisjoint(_sources(op)):
            try:
                note(_shares(op, own, varied))
            except UnsupportedError as error:
                reason = str(error).partition(". Supply")[0]
                raise UnsupportedError(
                    f"cannot derive the gradient of {op.name} ({op.origin}): {reason}. "
                    "Supply one with te.with_gradient"
                ) from None
    settle(wanted)
    return {tensor: adjoints[tensor] for tensor in wanted if tensor in adjoints}


def _shares(op: Operation, adjoints: Adjoints, varied: Collection[Tensor]) -> list[Share]:
    match op:
        case CustomGradientOp():
            return [whole_share(*pair) for pair in op.adjoints(adjoints[op.output(0)])]
        case ComputeOp() if op.reduction and not plain_operations(op.reduction.combiner):
            results = as_scan(op)
            heads = {results[tensor.value_index]: head for tensor, head in adjoints.items()}
            wanted = [tensor for tensor in op.input_tensors if tensor in varied]
            found = _from_heads(heads, wanted, op.input_tensors)
            return [whole_share(*pair) for pair in found.items()]
        case ComputeOp():
            return shares_of_compute(op, adjoints, varied)
        case ScatterOp():
            return shares_of_scatter(op, adjoints[op.output(0)], varied)
        case ScanOp():
            return shares_of_scan(op, adjoints, varied, _from_heads)
    raise UnsupportedError("its loops are written by hand")
