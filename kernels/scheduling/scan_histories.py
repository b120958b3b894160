"""Finds how much of each scan's history is needed, and which of its readers can run in its loop.

    h = scan(h[t] = f(h[t - 1]))            h, y = scan(h[t % 2] = f(h[(t - 1) % 2]),
    y[t] = sum(h[t, k])                                 y[t] = sum(h[t % 2, k]))

A reader that takes the rows of a state one by one is a follower. If all that reads a state is
followers, or wants only its last rows, the state needs no more than a window of rows.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from refcomp.ir.algebra import Facts, Polynomial, polynomial
from refcomp.ir.nodes import Const, Load
from refcomp.ir.traversal import loads
from refcomp.kernels.scheduling.accesses import Accesses, volume
from refcomp.te import ComputeOp, Operation, ScanOp, Tensor

Readers = Mapping[Tensor, Sequence[Operation]]


class Pace(NamedTuple):
    """Index `i` of this `dimension` is computed together with row `i + shift` of the scan."""

    dimension: int
    shift: int


@dataclass
class History:
    """The window of each state, or 0 for all its rows, and the followers, producers first."""

    windows: list[int]
    followers: dict[ComputeOp, Pace] = field(default_factory=dict)


def needed_history(
    scan: ScanOp,
    after: Sequence[Operation],
    steps: Collection[Operation],
    readers: Readers,
    wanted: Collection[Tensor],
) -> History:
    """`after` is the operations that depend on `scan` or on a later scan, producers first.

    `steps` are those of all the scans.
    """
    paces = {t: Pace(d, 0) for t, d in zip(scan.outputs, scan.order.dimensions, strict=True)}
    largest = max(volume(tensor.extents) for tensor in scan.outputs)
    late, candidates, ends = {scan, *after}, {}, set()
    for op in after:
        if isinstance(op, ComputeOp) and op not in steps and (pace := _pace(op, scan, paces, late)):
            candidates[op] = pace
            if 2 * volume(op.output(0).extents) <= largest:
                ends.add(op)  # it is worth storing whole, so its own readers need not follow
            else:
                paces.update(dict.fromkeys(op.outputs, pace))
    ending: set[Operation] = set(ends)
    for op in reversed(candidates):
        if all(t not in wanted and ending.issuperset(readers[t]) for t in op.outputs):
            ending.add(op)

    history = History([*scan.order.windows])
    chosen: set[Operation] = set()
    for n, output in enumerate(scan.outputs):
        ages = [_ages(scan, n, op, candidates if op in ending else {}) for op in readers[output]]
        ages += [_lags(scan, n), [scan.given.value - 1 if isinstance(scan.given, Const) else None]]
        known = [age for part in ages for age in part if age is not None]
        is_bounded = len(known) == sum(map(len, ages)) and output not in wanted
        if is_bounded and not history.windows[n] and max(0, *known) + 1 < volume([scan.rows]):
            history.windows[n] = max(0, *known) + 1
            chosen.update(op for op in readers[output] if op in ending)
    for op in candidates:
        if op in chosen and op not in ends:
            chosen.update(reader for tensor in op.outputs for reader in readers[tensor])
    for op in reversed(candidates):
        if op in chosen:
            chosen.update(tensor.op for tensor in op.input_tensors if tensor.op in candidates)
    history.followers = {op: pace for op, pace in candidates.items() if op in chosen}
    return history


def _pace(
    op: ComputeOp, scan: ScanOp, paces: Mapping[Tensor, Pace], late: Collection[Operation]
) -> Pace | None:
    """How `op` would follow the scan, if it can, and does not lose its speed by it."""
    if any(tensor.op in late and tensor not in paces for tensor in op.input_tensors):
        return None
    reads = [load for load in loads(*op.expressions) if load.source in paces]
    steps = {
        x: polynomial(x.indices[paces[x.source].dimension]) + paces[x.source].shift for x in reads
    }
    for dimension, axis in enumerate(op.axis if reads else ()):
        if any((step - axis.symbol).atoms for step in steps.values()):
            continue
        shifts = {load: step.constant for load, step in steps.items()}
        spare = polynomial(scan.rows) - axis.extent
        if scan.order.reverse:
            shift = min([*shifts.values(), *([] if spare.atoms else [spare.constant])])
        else:
            shift = max(0, *shifts.values())
        # Only a state has earlier rows to look back on.
        is_current = all(n == shift or x.source.op is scan for x, n in shifts.items())
        if is_current and shift >= 0 and Facts().le(shift, spare) and not Accesses(op).is_ragged:
            return None if shares_weights(op, dimension, reads) else Pace(dimension, shift)
    return None


def shares_weights(op: ComputeOp, dimension: int, reads: Sequence[Load]) -> bool:
    """Whether `op` multiplies `reads` by a matrix that is the same all along `dimension`.

    Such a product is far faster for many rows at once.
    """
    terms = {axis.symbol for axis in op.reduce_axis}
    columns = {axis.symbol for axis in op.axis}.difference(*(load.vars for load in reads))
    return any(
        load.vars & terms and load.vars & columns and op.axis[dimension].symbol not in load.vars
        for load in loads(*op.values)
    )


def _lags(scan: ScanOp, n: int) -> list[int | None]:
    """How many rows back each step of the scan reads state `n`."""
    return [
        scan.lag(load, op.axis[scan.time[op]].symbol)
        for op in scan.cell
        if isinstance(op, ComputeOp)
        for load in loads(*op.expressions)
        if load.source is scan.state_placeholder[n]
    ]


def _ages(
    scan: ScanOp, n: int, op: Operation, followers: Mapping[ComputeOp, Pace]
) -> list[int | None]:
    """How many rows back from the newest one `op` reads output `n`, when its turn comes."""
    if not isinstance(op, ComputeOp):
        return [None]
    newest = Polynomial() if scan.order.reverse else polynomial(scan.rows) - 1
    if pace := followers.get(op):
        newest = polynomial(op.axis[pace.dimension].symbol) + pace.shift
    reads = [load for load in loads(*op.expressions) if load.source is scan.output(n)]
    state = scan.state_placeholder[n]
    ages = [scan.lag(Load(state, load.indices), newest.node()) for load in reads]
    return [None if age is None or age < 0 else age for age in ages]
