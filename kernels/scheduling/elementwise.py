"""Schedules a stage with no reduction: vectors along its last axis, threads over its first."""

from refcomp.ir.traversal import loads
from refcomp.kernels.scheduling.accesses import Accesses, slope
from refcomp.kernels.scheduling.inlining_choice import branches_on, selectors
from refcomp.kernels.scheduling.rule_context import StageLoops, ceildiv
from refcomp.lowering.passes.vectorize import MOST_LANES
from refcomp.te import IterVar

_SMALL_STRIDE = 4  # up to this, a strided load is a few wide loads and a shuffle
_CACHED_BYTES = 8 << 20  # a larger matrix and its transpose do not stay in the cache
_LONG_RUN = 16  # vectors


def even_width(accesses: Accesses, axis: IterVar, size: int, usual: int) -> int | None:
    """A vector width at which every load along `axis` is a broadcast or a few contiguous runs."""
    widths = [size if size <= min(2 * usual, MOST_LANES) else usual]
    for period in accesses.periods(axis):
        divisors = [d for d in range(min(period, MOST_LANES), 3, -1) if period % d == 0]
        widths += sorted(divisors, key=lambda d: (d % 8 > 0, d > usual))[:1]
    for width in widths:
        others = [load for load in accesses.loads if not accesses.is_shuffled(load, axis)]
        strides = [accesses.stride(load, axis, width) for load in others]
        if all(stride is not None and abs(stride) <= _SMALL_STRIDE for stride in strides):
            return width
    return None


def schedule_elementwise(frame: StageLoops) -> None:
    accesses, stage = frame.accesses, frame.stage
    if not frame.axes:
        return
    lanes, picking = frame.machine.lanes(accesses), selectors(accesses.op)
    unrolled = [a for a in frame.axes[:-1] if any(a is axis for axis in picking)][-1:]
    *outer, last = [axis for axis in frame.axes if all(axis is not u for u in unrolled)]
    run = [last]
    is_whole = len(frame.axes) == sum(accesses.sizes[a] != 1 for a in accesses.op.axis)
    while outer and frame.may_fork and is_whole and accesses.can_merge(outer[-1], run[0]):
        run.insert(0, outer.pop())
    size = frame.size(*run)
    counts = [1, 2] if unrolled else [2, 1, 4]
    if not unrolled and size <= MOST_LANES and branches_on(accesses.op, last):
        counts.reverse()  # in one vector for the whole row, every condition is a constant
    usual = frame.choose("width", [count * lanes for count in counts])
    width = even_width(accesses, last, size, usual)
    across = None if width else _contiguous_axis(accesses, outer)
    width = width or min(size, lanes)

    loops = {axis: (frame.loops[axis], frame.size(axis)) for axis in outer}
    inner = [frame.loops[axis] for axis in unrolled]
    stage.reorder(*(loop for loop, _ in loops.values()), *inner, *(frame.loops[a] for a in run))
    strips, lane = stage.split(stage.fuse(*(frame.loops[axis] for axis in run)), width)
    count = ceildiv(size, width)
    if across is not None:  # a transpose: tiles use whole cache lines on both sides
        is_large = size * frame.size(across) * accesses.itemsize > _CACHED_BYTES
        side = frame.choose("side", [128, 64, 32] if is_large else [64, 16, 32, 128])
        tiles, row = stage.split(frame.loops[across], side)
        loops[across] = tiles, ceildiv(frame.size(across), side)
        inner[:0] = stage.split(row, _SMALL_STRIDE)
        if is_large:  # memory takes a few long runs of stores faster than many short ones
            (strips, strip), count = stage.split(strips, _LONG_RUN), ceildiv(count, _LONG_RUN)
            inner.insert(1, strip)
    nest = [*loops.values(), (strips, count)]
    stage.reorder(*(loop for loop, _ in nest), *inner, lane)
    stage.vectorize(lane)
    for axis in unrolled:
        stage.unroll(frame.loops[axis])
    frame.fork(nest, accesses.work)
    if across is not None and not unrolled:
        _stage_transposed(frame, across, last, width, *inner[-2:])


def _stage_transposed(
    frame: StageLoops, across: IterVar, last: IterVar, width: int, site: IterVar, row: IterVar
) -> None:
    """Read a few columns at a time into registers, where shuffles do the work of a gather."""
    s, stage = frame.run.schedule, frame.stage
    pair, reads = [last.symbol, across.symbol], loads(*stage.op.values)
    for load in reads:
        dimensions = [n for n, index in enumerate(load.indices) if index.vars & set(pair)]
        steps = [slope(load.indices[n], var) for n, var in zip(dimensions, pair, strict=False)]
        is_only = sum(other.source is load.source for other in reads) == 1
        if len(dimensions) == 2 and steps == [1, 1] and is_only:
            if any(index.reads or set(pair) <= index.vars for index in load.indices):
                continue
            tile = s[s.cache_read(load.source, "local", [stage.origin_op])]
            tile.compute_at(stage, site)
            rows, columns = (tile.op.axis[n] for n in dimensions)
            tile.unroll(tile.split(rows, width)[1])
            tile.vectorize(tile.split(columns, _SMALL_STRIDE)[1])
            stage.unroll(row)


def _contiguous_axis(accesses: Accesses, axes: list[IterVar]) -> IterVar | None:
    load = accesses.largest()
    return next((axis for axis in axes if load and accesses.stride(load, axis) == 1), None)
