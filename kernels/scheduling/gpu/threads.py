"""The plain rules: a thread for each element, or a row of threads for each reduction."""

import math

from refcomp.ir.dtypes import is_float
from refcomp.kernels.scheduling.accesses import Accesses, volume
from refcomp.te import Schedule, Stage, thread_axis

BLOCK_THREADS = 256
BUSY = 1 << 17  # about how many threads a large GPU needs, to have work for all its cores
_WARP = 32
_PER_THREAD = 4  # elements, so that several loads of a thread are under way at once
_TERMS_PER_BLOCK = 1 << 14


def spread_elements(stage: Stage, work: Stage | None = None) -> None:
    """Neighbouring threads take neighbouring elements. `work` is a reduction that they finish."""
    if not stage.op.axis:
        return
    is_large = volume(axis.extent for axis in stage.op.axis) >= _PER_THREAD * BUSY
    block, thread = stage.split(stage.fuse(*stage.op.axis), BLOCK_THREADS)
    if is_large and not (work or stage.op.reduction):
        block, turn = stage.split(block, _PER_THREAD)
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


def spread_terms(schedule: Schedule, stage: Stage) -> None:
    """Each thread of a row takes every so many terms, and the row then combines its totals."""
    terms = volume(axis.extent for axis in stage.op.reduce_axis)
    results = volume(axis.extent for axis in stage.op.axis)
    term, tensor = stage.fuse(*stage.op.reduce_axis), stage.origin_op.output(0)
    if terms >= 4 * _TERMS_PER_BLOCK and results * BLOCK_THREADS < BUSY:
        # One block for each result would leave most of the GPU idle, so this takes two launches.
        chunk, _ = stage.split(term, _TERMS_PER_BLOCK)
        spread_terms(schedule, _stage_of(schedule, schedule.rfactor(tensor, chunk)))
        term, terms = stage.op.reduce_axis[0], -(-terms // _TERMS_PER_BLOCK)
    width = min(BLOCK_THREADS, max(_WARP, 1 << max(terms // 8, 1).bit_length() - 1))
    partial = _stage_of(schedule, schedule.rfactor(tensor, stage.split(term, width)[1]))
    if stage.op.axis:
        block, row = stage.split(stage.fuse(*stage.op.axis), BLOCK_THREADS // width)
        stage.bind(block, thread_axis("blockIdx.x"))
        stage.bind(row, thread_axis("threadIdx.y"))
    stage.bind(stage.op.reduce_axis[0], thread_axis("threadIdx.x"))
    partial.compute_at(stage, stage.op.reduce_axis[0])


def _stage_of(schedule: Schedule, tensors: object) -> Stage:
    return schedule[tensors[0] if isinstance(tensors, tuple) else tensors]  # type: ignore[index]
