"""Holds the hand-written loops of an intrinsic to the definition that it was declared with.

They run on the checked interpreter, on a few random inputs, against the oracle. That is a test
and not a proof, but it finds a wrong subscript, a missing element or an update that overwrites.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from refcomp.errors import ArgumentError, MismatchError, ScheduleError
from refcomp.ir import dtypes
from refcomp.ir import statements as ir
from refcomp.ir.algebra import Facts
from refcomp.ir.nodes import FALSE, ZERO, Load, Var, cast
from refcomp.lowering.interpreter import Trap, interpret
from refcomp.lowering.subscript_checks import check_statements
from refcomp.oracle import compare, expect
from refcomp.te import ComputeOp, Tensor, placeholder
from refcomp.te.intrinsics import TensorIntrin

_RANGES = ((1, 5), (-9, 10))  # of the inputs, which are whole numbers


@lru_cache(maxsize=64)
def verified(intrinsic: TensorIntrin) -> tuple[ir.Body, ...]:
    """The body, the reset and the update, safe to run on windows of larger tensors."""
    op = intrinsic.op
    body, reset, update = (
        _with_own_arrays(check_statements(part, Facts(), intrinsic.name), intrinsic, fresh)
        for part, fresh in (
            (intrinsic.body, True),
            (intrinsic.reset, True),
            (intrinsic.update, False),
        )
    )
    _test(intrinsic, "body", body, op, {})
    if update and op.reduction:
        _test(intrinsic, "reset", reset, _variant(op, where=FALSE), {})
        earlier = {t: placeholder(t.shape, t.dtype, t.name) for t in op.outputs}
        element = [axis.symbol for axis in op.axis]
        init = [cast(Load(t, element), dtypes.accumulator(t.dtype)) for t in earlier.values()]
        _test(intrinsic, "update", update, _variant(op, init=tuple(init)), earlier)
    return body, reset, update


def _variant(op: ComputeOp, **changes: Any) -> ComputeOp:
    assert op.reduction
    types = [tensor.dtype for tensor in op.outputs]
    return ComputeOp(op.name, op.axis, op.values, replace(op.reduction, **changes), types)


def _copy(source: ir.Buffer, target: ir.Buffer) -> ir.Body:
    counters = [Var(f"i{n}") for n in range(len(source.extents))]
    body: ir.Body = (ir.Store(target, tuple(counters), Load(source, counters)),)
    for counter, extent in zip(counters[::-1], source.extents[::-1], strict=True):
        body = (ir.For(counter, ZERO, extent, body),)
    return body


def _with_own_arrays(body: ir.Body, intrinsic: TensorIntrin, fresh: bool) -> ir.Body:
    """A window is not an array, so a Python function is handed copies."""
    calls = [s for s in ir.walk_statements(body) if isinstance(s, ir.CallPacked)]
    passed = {arg for call in calls for arg in call.args}
    copies: dict[ir.Buffer, ir.Buffer] = {}
    before: ir.Body = ()
    after: ir.Body = ()
    for tensor, buffer in intrinsic.buffers.items():
        if buffer in passed:
            copy, is_result = copies.setdefault(buffer, replace(buffer)), tensor.op is intrinsic.op
            before += (ir.Allocate(copy), *(() if is_result and fresh else _copy(buffer, copy)))
            after += _copy(copy, buffer) if is_result else ()
    return before + ir.replace_buffers(body, copies) + after


def _test(
    intrinsic: TensorIntrin,
    part: str,
    body: ir.Body,
    meaning: ComputeOp,
    earlier: Mapping[Tensor, Tensor],
) -> None:
    """`body` must compute `meaning`, on results that start as `earlier` or else unwritten."""
    results = [intrinsic.buffers[tensor] for tensor in intrinsic.op.outputs]
    inputs: dict[Tensor, ir.Buffer] = {t: intrinsic.buffers[t] for t in intrinsic.op.input_tensors}
    for output, tensor in earlier.items():
        inputs[tensor] = replace(intrinsic.buffers[output])
        body = _copy(inputs[tensor], intrinsic.buffers[output]) + body
    for result in results:  # reading each element traps one that was never written
        body += _copy(result, result)
    function = ir.Function(intrinsic.name, (*inputs.values(), *results), tuple(results), body)
    random = np.random.default_rng(0)

    def drawn(buffer: ir.Buffer, low: int, high: int) -> Any:
        shape = [extent.value for extent in buffer.extents]  # type: ignore[attr-defined]
        return np.asarray(random.integers(low, high, shape)).astype(dtypes.to_numpy(buffer.dtype))

    for bounds in _RANGES:
        arrays = {buffer: drawn(buffer, *bounds) for buffer in (*inputs.values(), *results)}
        expectations = expect(list(meaning.outputs), {t: arrays[b] for t, b in inputs.items()})
        try:
            interpret(function, arrays)
            for result, expectation in zip(results, expectations, strict=True):
                compare(arrays[result], expectation, result.name).require()
        except (ArgumentError, MismatchError, Trap) as error:
            raise ScheduleError(
                f"{intrinsic.origin}: the {part} of {intrinsic.name} does not compute what its "
                f"definition says: {error}"
            ) from error
