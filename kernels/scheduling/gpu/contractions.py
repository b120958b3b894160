"""A matmul or a convolution, tiled for blocks and for threads.

    for each block, for each thread:
        totals = 0                                     registers
        for each step of the reduction:
            copy both operands' tiles, together        shared memory
            for each term of the step:
                totals += products
        finish and store the totals

A thread's results lie in short runs, a block's width apart, by way of virtual threads.
So the threads of a warp read neighbouring runs of shared memory.
"""

import math
from itertools import product

from refcomp.kernels.scheduling.gpu.tiles import Tiling
from refcomp.te import IterVar, Schedule, Stage, thread_axis


def schedule_contraction(schedule: Schedule, result: Stage, work: Stage, tiling: Tiling) -> None:
    """`work` is the reduction, and `result` stores or finishes it, element by element."""
    copies = [schedule.cache_read(x.source, "shared", [work.origin_op]) for x in tiling.operands]
    levels: list[list[IterVar]] = [[], [], [], []]  # blocks, virtual threads, threads, runs
    for axis, part in zip(result.op.axis, tiling.parts, strict=True):
        run = min(part.each, tiling.run)
        for level, count in ((3, run), (2, part.threads), (1, part.each // run)):
            if count > 1:
                axis, inner = result.split(axis, count)
                levels[level].append(inner)
        levels[0].append(axis)
    if not levels[2]:
        levels[0][-1], lone = result.split(levels[0][-1], 1)
        levels[2].append(lone)
    result.reorder(*(axis for level in levels for axis in level))
    result.bind(result.fuse(*levels[0]), thread_axis("blockIdx.x"))
    for axis in levels[1]:
        result.bind(axis, thread_axis("vthread"))
    result.bind(thread := result.fuse(*levels[2]), thread_axis("threadIdx.x"))

    work.set_scope("local")
    work.compute_at(result, thread)
    terms = list(work.op.reduce_axis)
    step, terms[tiling.split] = work.split(terms[tiling.split], tiling.step)
    work.reorder(step, *terms, *work.op.axis)
    tile = [axis for axis, part in zip(work.op.axis, tiling.parts, strict=True) if part.each > 1]
    if tiling.has_vectors and tile:
        work.vectorize(tile.pop())
        for stage, axis in (*product([work], tile), *product([result], levels[3])):
            stage.unroll(axis)
    count = math.prod(part.threads for part in tiling.parts)
    for copy in map(schedule.__getitem__, copies):
        copy.compute_at(work, step)
        turn, own = copy.split(copy.fuse(*copy.op.axis), count)
        copy.reorder(own, turn)
        copy.bind(own, thread_axis("threadIdx.x"))
