"""A scan, evaluated row by row. A running sum or product is evaluated all at once."""

from functools import partial
from operator import itemgetter

import numpy as np

from refcomp.errors import ArgumentError, ExprError
from refcomp.ir.nodes import ONE, Call, Load, Node
from refcomp.ir.traversal import loads
from refcomp.oracle.arithmetic import Value
from refcomp.oracle.computation import Computation, computation
from refcomp.oracle.expressions import Scope
from refcomp.te.computation import ComputeOp
from refcomp.te.recurrence import ScanOp, with_item


def scan(op: ScanOp, outer: Scope) -> list[Value]:
    """The memory of each output."""
    arithmetic, order = outer.arithmetic, op.order
    given, total = (max(outer.number(extent), 0) for extent in (op.given, op.rows))
    if given > total:
        raise ArgumentError(f"{op.name} has {total} rows, fewer than the {given} of its init")
    times = range(total)[:: -1 if order.reverse else 1]

    def rows(start: int, stop: int) -> range:
        """Those that are finished from one step up to another."""
        return range(total - stop, total - start) if order.reverse else range(start, stop)

    def along(dimension: int, part: range) -> tuple[slice, ...]:
        return (*[slice(None)] * dimension, slice(part.start, part.stop))

    results = [outer.allocate(state.op)[0] for state in op.state_placeholder]
    for result, init, time in zip(results, op.init, order.dimensions, strict=True):
        arithmetic.store(result, along(time, rows(0, given)), outer.tensors[init])
    scope = Scope(arithmetic, outer.variables, {t: outer.tensors[t] for t in op.outer_inputs})
    scope.tensors.update(zip(op.state_placeholder, results, strict=True))
    cell = []
    for member in op.cell:
        assert isinstance(member, ComputeOp)
        if outer.shape(member.output(0))[op.time[member] :][:1] != (total,):
            raise ExprError(
                f"{member.name} depends on the state of {op.name}, so one of its axes must be "
                f"time, of extent {total}"
            )
        memories = scope.allocate(member)
        for tensor, memory in zip(member.outputs, memories, strict=True):
            scope.tensors[tensor] = outer.tensors.get(tensor, memory)
        if not all(tensor in outer.tensors for tensor in member.outputs):
            cell.append((member, computation(member, scope), memories))
    is_done = cell and given == 1 < total and _accumulate(op, scope, results[0])
    for step in () if is_done else range(given, total):
        now = rows(step, step + 1)
        scope.rows.update({s: (op.time[s.op], rows(0, step)) for s in op.state_placeholder})
        for member, evaluation, memories in cell:
            time = op.time[member]
            evaluation.fill(memories, with_item([*map(range, memories[0].shape)], time, now))
            scope.rows.update(dict.fromkeys(member.outputs, (time, rows(given, step + 1))))
        for result, update, time in zip(results, op.update, order.dimensions, strict=True):
            row = along(time, now)
            arithmetic.store(result, row, arithmetic.move(scope.tensors[update], itemgetter(row)))
    for n, (time, window) in enumerate(zip(order.dimensions, order.windows, strict=True)):
        if window:
            whole, results[n] = results[n], outer.allocate(op)[n]
            for t in times[-window:]:
                last = arithmetic.move(whole, itemgetter(along(time, range(t, t + 1))))
                arithmetic.store(results[n], along(time, range(t % window, t % window + 1)), last)
    return results


def _running_total(op: ScanOp) -> tuple[str, Node] | None:
    """The operation and the term, if the only step is `state[t - 1] + term`, or that product."""
    step, state, time = op.update[0].op, op.state_placeholder[0], op.order.dimensions[0]
    if len(op.update) > 1 or op.cell != [step] or not isinstance(step, ComputeOp) or step.reduction:
        return None
    own = [axis.symbol for axis in step.axis]
    before = Call("add" if op.order.reverse else "sub", own[time], ONE)
    match step.values:
        case (Call("add" | "mul" as name, (total, term)),):
            is_plain = total is Load(state, with_item(own, time, before))
            if is_plain and all(load.source is not state for load in loads(term)):
                return name, term
    return None


def _accumulate(op: ScanOp, scope: Scope, memory: Value) -> bool:
    """Fill `memory`, which has the first row, if the scan is a running total."""
    if not (found := _running_total(op)):
        return False
    step, time, reverse = op.update[0].op, op.order.dimensions[0], op.order.reverse
    assert isinstance(step, ComputeOp)
    terms = ComputeOp(step.name, step.axis, found[1:], attrs=step.attrs)
    terms.origin, later = step.origin, range(1 - reverse, memory.shape[time] - reverse)
    Computation(terms, scope).fill([memory], with_item([*map(range, memory.shape)], time, later))
    arithmetic, dtype = scope.arithmetic, found[1].dtype
    turn = partial(np.flip, axis=time if reverse else ())
    ordered = arithmetic.move(arithmetic.stored(memory, dtype), turn)
    if (totals := arithmetic.running(found[0], dtype, ordered, time)) is None:
        return False
    arithmetic.store(memory, (slice(None),), arithmetic.move(totals, turn))
    return True
