"""The plain rules: a thread for each element, or a row of threads for each reduction."""

import math

from refcomp.ir.dtypes import is_float
from refcomp.kernels.scheduling.accesses import Accesses, volume
from refcomp.kernels.scheduling.gpu.rule_context import BUSY, Launching
from refcomp.te import Schedule, Stage, thread_axis

_WARP = 32
_PER_THREAD = 4  # elements, so that several loads of a thread are under way at once
_TERMS_PER_BLOCK = 1 << 14


def spread_elements(launch: Launching, stage: Stage, work: Stage | None = None) -> None:
    """Neighbouring threads take neighbouring elements. `work` is a reduction that they finish."""
    if not stage.op.axis:
        return
    is_large = volume(axis.extent for axis in stage.op.axis) >= _PER_THREAD * BUSY
    block, thread = stage.split(stage.fuse(*stage.op.axis), launch.block_threads())
    counts = [1] if work or stage.op.reduction else [_PER_THREAD if is_large else 1, 1, 2, 4, 8]
    if (count := launch.choose("each", counts)) > 1:
        block, turn = stage.split(block, count)
        stage.reorder(thread, turn)
        stage.unroll(turn)
    stage.bind(block, thread_axis("blockIdx.x"))
    stage.bind(thread, thread_axis("threadIdx.x"))
    if work:
        work.compute_at(stage, thread)


def wants_many_threads(accesses: Accesses, strict: bool) -> bool:
    """Whether each result does better with several threads: to fill the GPU, or to read in rows."""
    op, largest = accesses.op, accesses.largest()
    assert op.reduction
    rounds = op.reduction.combiner.kind not in ("max", "min") and any(
        is_float(value.dtype) for value in op.values
    )
    terms = math.prod(accesses.sizes[axis] for axis in op.reduce_axis)
    if (strict and rounds) or accesses.is_ragged or terms < _WARP:
        return False
    results = math.prod(accesses.sizes[axis] for axis in op.axis)
    in_rows = largest is not None and accesses.stride(largest, accesses.reduce[-1]) == 1
    return in_rows or (results < BUSY // 16 and terms >= 8 * _WARP)


def spread_terms(launch: Launching, schedule: Schedule, stage: Stage) -> None:
    """Each thread of a row takes every so many terms, and the row then combines its totals."""
    terms = volume(axis.extent for axis in stage.op.reduce_axis)
    results = volume(axis.extent for axis in stage.op.axis)
    term, tensor = stage.fuse(*stage.op.reduce_axis), stage.origin_op.output(0)
    threads = launch.block_threads()
    if terms >= 4 * _TERMS_PER_BLOCK and results * threads < BUSY:
        # One block for each result would leave most of the GPU idle, so this takes two launches.
        chunk, _ = stage.split(term, _TERMS_PER_BLOCK)
        spread_terms(launch, schedule, _stage_of(schedule, schedule.rfactor(tensor, chunk)))
        term, terms = stage.op.reduce_axis[0], -(-terms // _TERMS_PER_BLOCK)
    usual = max(_WARP, 1 << max(terms // 8, 1).bit_length() - 1)
    scale = launch.choose("row", [1, 1 / 2, 2, 1 / 4, 1 / 16])
    width = min(threads, int(scale * usual))
    partial = _stage_of(schedule, schedule.rfactor(tensor, stage.split(term, width)[1]))
    if stage.op.axis:
        block, row = stage.split(
            stage.fuse(*stage.op.axis), min(threads // width, launch.limits.extents[4])
        )
        stage.bind(block, thread_axis("blockIdx.x"))
        stage.bind(row, thread_axis("threadIdx.y"))
    stage.bind(stage.op.reduce_axis[0], thread_axis("threadIdx.x"))
    partial.compute_at(stage, stage.op.reduce_axis[0])


def _stage_of(schedule: Schedule, tensors: object) -> Stage:
    return schedule[tensors[0] if isinstance(tensors, tuple) else tensors]  # type: ignore[index]
