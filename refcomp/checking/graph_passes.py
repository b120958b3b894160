"""Checks each graph pass: the oracle before it against the oracle after it, on real values.

Each stage of the old graph is compared with the stages that stand for it in the new one. Both are
given the same inputs, so no rounding error is carried from one comparison to the next, and the
first to differ is the one that the pass broke.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from refcomp import oracle
from refcomp.checking.observation import Rewrite, Sizes, Values, place_of
from refcomp.errors import ArgumentError, ExprError, MismatchError
from refcomp.ir import dtypes
from refcomp.ir.traversal import redirect
from refcomp.oracle.enclosure import format_of
from refcomp.oracle.evaluation import inputs_of
from refcomp.oracle.scalars import Array
from refcomp.te import ComputeOp, Operation, Tensor
from refcomp.te.tensor import ConstantOp, dependency_order

# A pass may write a float sum in another way, as Winograd's does. This many roundings of a typical
# element are allowed: in the type that the sum is carried in, and in the one that it is stored in.
_CARRIED_ROUNDINGS, _STORED_ROUNDINGS = 512, 4


def check_passes(rewrites: Sequence[Rewrite], inputs: Values, sizes: Sizes) -> None:
    """Raise MismatchError, naming the pass and the node, if a rewrite changes a value."""
    values = dict(inputs)
    for rewrite in rewrites:
        values = _check_rewrite(rewrite, values, inputs, sizes)


def same(a: Array, b: Array) -> bool:
    """Whether two arrays hold equal values. All NaNs are equal, and so are the two zeros."""
    if a is b or (a.shape, a.dtype) != (b.shape, b.dtype):
        return a is b
    with np.errstate(invalid="ignore"):
        return bool((a == b).all() or ((a == b) | ((a != a) & (b != b))).all())


def _evaluate(tensors: Sequence[Tensor], values: Values, sizes: Sizes) -> None:
    """Add `tensors` to `values`, with all that they need."""

    def missing(op: Operation) -> list[Tensor]:
        return [tensor for tensor in inputs_of(op) if tensor not in values]

    for op in dependency_order([tensor.op for tensor in tensors if tensor not in values], missing):
        if isinstance(op, ConstantOp):
            values[op.output(0)] = op.value
        else:
            feeds = {**sizes, **{tensor: values[tensor] for tensor in inputs_of(op)}}
            values.update(zip(op.outputs, oracle.evaluate(op.outputs, feeds), strict=True))


def _check_rewrite(rewrite: Rewrite, before: Values, inputs: Values, sizes: Sizes) -> Values:
    """The values of the new graph, from those of the old."""
    new, after = rewrite.new, inputs | rewrite.constants
    for op in dependency_order([tensor.op for tensor in rewrite.outputs], inputs_of):
        _evaluate(op.outputs, before, sizes)
        if not (changed := [tensor for tensor in op.outputs if tensor in new]):
            continue
        given = {t: after[new[t]] if t in new else before[t] for t in inputs_of(op)}
        is_as_before = all(array is before[tensor] for tensor, array in given.items())
        is_kept = _is_kept(op, new)
        if is_kept and is_as_before:
            after.update({new[tensor]: before[tensor] for tensor in changed})
            continue
        blame = f"the pass {rewrite.name!r} is the first to break the model, at {place_of(op)}"
        try:
            _evaluate([new[tensor] for tensor in changed], after, sizes)
        except (ArgumentError, ExprError) as error:
            raise MismatchError(f"{blame}: {error}") from error
        for tensor in changed:
            found, feeds = after[new[tensor]], {**sizes, **given}
            if same(found, before[tensor]) and is_as_before:
                after[new[tensor]] = before[tensor]
            elif not is_kept:
                wanted = before[tensor] if is_as_before else oracle.evaluate(tensor, feeds)
                if not (same(found, wanted) or _is_same_sum(op, found, wanted)):
                    comparison = oracle.compare(found, oracle.expect(tensor, feeds), tensor.name)
                    if not comparison.ok:
                        raise MismatchError(f"{blame}: {comparison}")
    return after


def _is_kept(op: Operation, new: Mapping[Tensor, Tensor]) -> bool:
    """Whether what stands for `op` is the same definition, reading the new graph."""
    if all(new.get(tensor) is tensor for tensor in op.outputs):
        return True
    other = next(new[tensor].op for tensor in op.outputs if tensor in new)
    if not isinstance(op, ComputeOp) or not isinstance(other, ComputeOp):
        return False

    def form(op: ComputeOp) -> list[object]:
        combiner = op.reduction and op.reduction.combiner
        return [*map(id, (*op.axis, *op.reduce_axis, combiner)), *(t.dtype for t in op.outputs)]

    return (
        [new.get(tensor) for tensor in op.outputs] == list(other.outputs)
        and form(op) == form(other)
        and tuple(redirect(node, new) for node in op.expressions) == other.expressions
    )


def _is_same_sum(op: Operation, found: Array, wanted: Array) -> bool:
    is_sum = isinstance(op, ComputeOp) and op.reduction and op.reduction.combiner.kind == "sum"
    dtype = dtypes.canonical(wanted.dtype)
    is_alike = (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    if not (is_sum and dtypes.is_float(dtype) and is_alike):
        return False
    share = max(
        _CARRIED_ROUNDINGS * format_of(dtypes.accumulator(dtype)).unit,
        _STORED_ROUNDINGS * format_of(dtype).unit,
    )
    found, wanted = found.astype(np.float64), wanted.astype(np.float64)
    sizes = np.abs(wanted[np.isfinite(wanted) & (wanted != 0)])
    typical = np.median(sizes) if sizes.size else 0
    return np.allclose(found, wanted, share, share * typical, equal_nan=True)
