"""Schedules a reduction in which no operand is reused enough to tile for: sums, pools, windows.

The vectors run along whichever axis is contiguous in the largest input. If that is a reduce axis,
`rfactor` gives each lane a partial result.
"""

import math
from collections.abc import Mapping

from refcomp.ir.nodes import Const
from refcomp.kernels.scheduling.accesses import Accesses
from refcomp.kernels.scheduling.elementwise import even_width
from refcomp.kernels.scheduling.inlining_choice import is_contraction
from refcomp.kernels.scheduling.rule_context import WORTH_FORKING, StageLoops, ceildiv
from refcomp.te import IterVar, Stage, Tensor

_STRIP = 1024  # columns that are summed in one pass: a page of each row
_SHORT_WINDOW = 9


def vector_axis(accesses: Accesses, may_reorder: bool) -> IterVar | None:
    """The axis, spatial or reduce, along which a stage is vectorized."""
    load = accesses.largest()
    long = [axis for axis in accesses.reduce if may_reorder and accesses.sizes[axis] >= 4]
    for axis in (*accesses.spatial[::-1], *long[::-1]):
        if load and accesses.is_dense(load, axis):
            return axis
    return accesses.spatial[-1] if accesses.spatial else None


def chunk_terms(frame: StageLoops, stage: Stage, accesses: Accesses) -> Tensor | None:
    """A stage of partial results, if the results alone are too few to keep the threads busy."""
    if not frame.may_fork or accesses.work < 4 * WORTH_FORKING or accesses.is_ragged:
        return None
    axis = vector_axis(accesses, may_reorder=True)
    tasks = math.prod(
        ceildiv(accesses.sizes[a], _STRIP if a is axis else 1) for a in accesses.spatial
    )
    if tasks >= 2 * frame.machine.threads or not frame.run.may_reorder(accesses.op):
        return None
    longest = max(accesses.reduce, key=accesses.sizes.__getitem__, default=None)
    if longest is None or accesses.sizes[longest] < 64 * frame.machine.threads:
        return None
    chunk = 16 * ceildiv(accesses.sizes[longest], 16 * 4 * frame.machine.threads)
    chunks, _ = stage.split(longest, chunk if isinstance(longest.extent, Const) else 16 * chunk)
    return _first(frame.run.schedule.rfactor(stage.origin_op.output(0), chunks))


def schedule_reduction(
    frame: StageLoops, stage: Stage, accesses: Accesses, own: Mapping[IterVar, IterVar]
) -> None:
    """`frame` is the stage that reads the reduction, and `own` maps its axes to the reduction's."""
    axis = vector_axis(accesses, frame.run.may_reorder(accesses.op))
    if axis is not None and axis.kind == "spatial" and not accesses.moves_range(axis):
        _across_results(frame, stage, accesses, own, axis)
        return
    nest = [(frame.loops[a], frame.size(a)) for a in frame.axes]
    is_vectorized = axis is not None and (not accesses.is_ragged or _is_one_run(accesses, axis))
    rows = 1
    is_even = is_vectorized and nest and not accesses.is_ragged
    if is_even and is_contraction(accesses.op):  # the rows share one operand's loads
        rows = frame.choose("rows", [min(nest[-1][1], n) for n in (4, 1, 2, 8)])
    if rows > 1:
        nest[-1] = frame.stage.split(nest[-1][0], rows)[0], ceildiv(nest[-1][1], rows)
    loops = frame.fork(nest, accesses.work) or frame.stage.leaf_iter_vars
    stages = [stage]
    if axis is not None and is_vectorized:
        row = own[frame.axes[-1]] if rows > 1 else None
        stages += _across_terms(frame, stage, accesses, axis, row, rows)
    for site in loops[-1:]:
        for member in stages:
            member.compute_at(frame.stage, site)


def _is_one_run(accesses: Accesses, axis: IterVar) -> bool:
    """Whether the terms of each result lie side by side, so that a ragged range needs one mask."""
    is_only = len(accesses.op.reduce_axis) == 1 and axis is accesses.op.reduce_axis[0]
    return is_only and all(accesses.stride(load, axis) in (0, 1) for load in accesses.loads)


def _across_results(
    frame: StageLoops,
    stage: Stage,
    accesses: Accesses,
    own: Mapping[IterVar, IterVar],
    axis: IterVar,
) -> None:
    root, lanes, size = frame.stage, frame.machine.lanes(accesses), accesses.sizes[axis]
    terms = math.prod(accesses.sizes[r] for r in accesses.reduce)
    column = next(a for a in frame.axes if own[a] is axis)
    outer = [a for a in frame.axes if a is not column]
    width = even_width(accesses, axis, size, min(4 * lanes, 64))
    load = accesses.largest()
    if (
        width
        and load
        and not accesses.is_ragged
        and accesses.elements(load) * accesses.itemsize > frame.machine.target.l2_bytes
    ):
        is_column_sum = terms > 64 and all(
            accesses.stride(x, axis) in (0, 1) for x in accesses.loads
        )
        if is_column_sum:
            width = frame.choose("strip", [min(size, n) for n in (_STRIP, 4 * _STRIP, _STRIP // 4)])
    width = width or min(size, lanes)

    nest = [(frame.loops[a], frame.size(a)) for a in outer]
    strips, lane = root.split(frame.loops[column], width)
    inner = []
    chains = 4 if len(accesses.loads) == 1 else 8  # independent, so that none waits for the last
    rows = min(frame.size(*outer[-1:]), max(1, chains * lanes // width))
    is_even = outer and not accesses.moves_range(own[outer[-1]])
    if (rows := frame.choose("rows", [rows, 2 * rows, 1] if is_even else [1])) > 1:
        tiles, row = root.split(nest[-1][0], rows)
        nest[-1], inner = (tiles, ceildiv(nest[-1][1], rows)), [row]
    nest.append((strips, ceildiv(size, width)))
    root.reorder(*(loop for loop, _ in nest), *inner, lane)
    root.vectorize(lane)
    stage.compute_at(root, frame.fork(nest, accesses.work)[-1])

    others = [a for a in accesses.op.axis if a is not axis]
    tile = [own[outer[-1]]] if inner else []
    others = [a for a in others if all(a is not t for t in tile)]
    one_strip, lane = stage.split(axis, width)
    stage.reorder(*others, one_strip, *accesses.op.reduce_axis, *tile, lane)
    stage.vectorize(lane)
    window = accesses.reduce if terms <= _SHORT_WINDOW else []
    for loop in (*(r for r in window if isinstance(r.extent, Const)), *tile):
        stage.unroll(loop if loop.kind == "reduce" else stage.split(loop, rows)[1])


def _across_terms(
    frame: StageLoops,
    stage: Stage,
    accesses: Accesses,
    axis: IterVar,
    row: IterVar | None,
    rows: int,
) -> list[Stage]:
    """Reduce to a vector, that to four lanes, and those to one; `rows` values of `row` at once."""
    schedule, tensor = frame.run.schedule, stage.origin_op.output(0)
    run, rest = [axis], [r for r in accesses.op.reduce_axis if r is not axis]
    while rest and accesses.can_merge(rest[-1], run[0]):
        run.insert(0, rest.pop())
    stage.reorder(*rest, *run)
    loop, size = stage.fuse(*run), math.prod(accesses.sizes[r] for r in run)
    lanes = frame.machine.lanes(accesses)
    vectors = 4 if size >= 32 * lanes * rows else 2 if rows < 4 else 1  # rows are chains too
    vectors = 1 if accesses.is_ragged else vectors  # many ranges are short
    widest = min(64, lanes * frame.choose("vectors", [vectors, 1, 2, 4]))
    width = min(widest, 1 << size.bit_length() - 1)
    partials: list[Stage] = []
    for count in [width, *(n for n in (lanes, 4) if n < width)][: 3 if lanes > 4 else 2]:
        partial = schedule[_first(schedule.rfactor(tensor, stage.split(loop, count)[1], -1))]
        *elements, lane = partial.op.axis
        together: list[IterVar] = []
        if row is not None and not partials:
            place = next(n for n, element in enumerate(elements) if element is row)
            elements[place], *together = partial.split(row, rows)
            partial.unroll(*together)
        partial.reorder(*elements, *partial.op.reduce_axis, *together, lane)
        partial.vectorize(lane)
        if partials:
            partial.unroll(partial.op.reduce_axis[0])
        partials.append(partial)
        (loop,) = stage.op.reduce_axis
    stage.unroll(loop)
    return partials


def _first(result: Tensor | tuple[Tensor, ...]) -> Tensor:
    return result if isinstance(result, Tensor) else result[0]
