"""Chooses the tile of a block and of a thread, for a sum of products of two operands.

An axis that moves only one operand is on that operand's side. A tile of `m` by `n` results loads
`m + n` values for each `m * n` products, so large tiles load less, in a thread's registers and in
a block's shared memory alike. Against that stand the results past the edge, and idle cores.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from refcomp.ir.algebra import polynomial
from refcomp.ir.dtypes import itemsize
from refcomp.ir.nodes import TRUE, Const, Load
from refcomp.ir.traversal import loads
from refcomp.kernels.scheduling.accesses import Accesses, slope
from refcomp.kernels.scheduling.gpu.rule_context import BUSY, Launching
from refcomp.te import ComputeOp, IterVar

_SHARED_BYTES = 24 << 10  # half of what a block of CUDA's may have, so that several can be resident
_TERMS = (16, 8, 4, 32, 64)  # for each filling of shared memory, as nearly as the axes allow
_THREADS, _EACH = (1, 2, 4, 8, 16, 32), (1, 2, 4, 8, 16)  # along one side
_USUAL_EACH = 8  # at most, or the totals outgrow a thread's registers
_FEWEST = 4  # results along either side; with fewer, nothing is worth sharing


class Part(NamedTuple):
    """How a block covers one axis: with `threads` threads that have `each` results each."""

    threads: int = 1
    each: int = 1


class Tiling(NamedTuple):
    """A part for each spatial axis. The reduce axis at `split` goes `step` terms at a time.

    A thread's results lie in runs of at most `run`. If `has_vectors`, it has no loops over them.
    """

    parts: tuple[Part, ...]
    split: int
    step: int
    operands: tuple[Load, ...]
    run: int
    has_vectors: bool


class _Side(NamedTuple):
    parts: dict[IterVar, Part]
    threads: int
    each: int
    blocks: int


def best_tiling(launch: Launching, op: ComputeOp, strict: bool) -> Tiling | None:
    """None unless `op` is a matmul, a convolution or the like, and some tile of it fits."""
    if not op.reduction or op.reduction.where is not TRUE:
        return None
    accesses, terms = Accesses(op), {axis.symbol for axis in op.reduce_axis}
    operands = tuple(load for load in loads(*op.values) if load.vars & terms)
    sources = [load.source for load in loads(*op.expressions)]
    if len(operands) != 2 or any(sources.count(load.source) > 1 for load in operands):
        return None
    indices = [index for load in operands for index in load.indices]
    is_even = all(slope(i, axis.symbol) is not None for i in indices for axis in accesses.sizes)
    if (
        accesses.is_ragged
        or not accesses.reduce
        or not is_even
        or not all(map(_is_fixed, operands))
    ):
        return None
    sides = [
        [a for a in accesses.spatial if a.symbol in mine.vars and a.symbol not in other.vars]
        for mine, other in (operands, operands[::-1])
    ]
    if any(math.prod(accesses.sizes[axis] for axis in side) < _FEWEST for side in sides):
        return None
    split = max(accesses.reduce, key=lambda axis: accesses.sizes[axis])
    whole = [axis for axis in op.reduce_axis if axis is not split]
    if (strict and split is not accesses.reduce[0]) or any(a.extent.vars for a in whole):
        return None

    tiled = [axis for side in sides for axis in side[-2:]]
    others = math.prod(accesses.sizes[a] for a in op.axis if all(a is not b for b in tiled))
    pairs = _ranked(launch, [_options(side[-2:], accesses.sizes) for side in sides], others)
    window = math.prod(accesses.sizes[axis] for axis in whole)
    most = launch.choose("terms", _TERMS)
    run, has_vectors = launch.choose("run", (4, 16, 1)), launch.choose("vectors", (False, True))
    room = min(_SHARED_BYTES * max(most // _TERMS[0], 1), launch.limits.shared_bytes)
    for first, second in pairs:
        parts = first.parts | second.parts
        spans = {axis: part.threads * part.each for axis, part in parts.items()}
        spans |= {axis: accesses.sizes[axis] for axis in whole}
        for count in (most >> halvings for halvings in range(most.bit_length())):
            step = min(
                1 << max(2 * count // max(window, 2), 1).bit_length() - 1, accesses.sizes[split]
            )
            if sum(_bytes(load, spans | {split: step}) for load in operands) <= room:
                position = next(n for n, axis in enumerate(op.reduce_axis) if axis is split)
                own = tuple(parts.get(axis, Part()) for axis in op.axis)
                return Tiling(own, position, step, operands, run, has_vectors)
    return None


def _ranked(launch: Launching, sides: list[list[_Side]], others: int) -> list[tuple[_Side, _Side]]:
    """The pairs that fit in a block: the cheapest first, or the nearest to what a tuner chose."""
    pairs = [(a, b) for a in sides[0] for b in sides[1]]
    pairs = [(a, b) for a, b in pairs if a.threads * b.threads <= launch.most_threads]

    def cost(pair: tuple[_Side, _Side]) -> tuple[bool, float]:
        a, b = pair
        is_large = a.threads * b.threads > launch.usual_threads or max(a.each, b.each) > _USUAL_EACH
        return is_large, _cost(a, b, others)

    pairs.sort(key=cost)
    if not pairs:
        return []
    usual = _counts(pairs[0])
    names = "row threads", "rows each", "column threads", "columns each"
    triples = zip(names, usual, (_THREADS, _EACH) * 2, strict=True)
    wanted = [launch.choose(name, (count, *counts)) for name, count, counts in triples]
    if wanted == usual:
        return pairs
    return sorted(
        pairs,
        key=lambda pair: sum(
            abs(math.log(a / b)) for a, b in zip(_counts(pair), wanted, strict=True)
        ),
    )


def _counts(pair: tuple[_Side, _Side]) -> list[int]:
    return [count for side in pair for count in (side.threads, side.each)]


def _is_fixed(load: Load) -> bool:
    """Whether each axis moves `load` by a constant, so that its tile has a constant size."""
    atoms = [monomial for index in load.indices for monomial in polynomial(index).terms]
    return all(len(monomial) < 2 for monomial in atoms) and not any(i.reads for i in load.indices)


def _options(axes: Sequence[IterVar], sizes: Mapping[IterVar, int]) -> list[_Side]:
    """For each number of threads and of results, the way to cover `axes` with the fewest blocks."""

    def parts_of(axis: IterVar) -> list[Part]:
        size = sizes[axis]
        divisors = [n for n in range(3, 33) if isinstance(axis.extent, Const) and size % n == 0]
        counts = sorted({*_THREADS, *divisors})
        return [Part(n, each) for n in counts for each in _EACH if n * each <= size]

    best: dict[tuple[int, int], _Side] = {}
    for choice in itertools.product(*map(parts_of, axes)):
        threads, each = (math.prod(column) for column in zip(*choice, strict=True))
        parts = dict(zip(axes, choice, strict=True))
        blocks = math.prod(-(-sizes[a] // (p.threads * p.each)) for a, p in parts.items())
        # Among equals the first wins, which is the widest along the last axis.
        if (
            threads <= 64
            and each <= _EACH[-1]
            and blocks < getattr(best.get((threads, each)), "blocks", math.inf)
        ):
            best[threads, each] = _Side(parts, threads, each, blocks)
    return list(best.values())


def _cost(first: _Side, second: _Side, others: int) -> float:
    """Roughly the time for one term, in multiply-adds of a core."""
    threads = -(-first.threads * second.threads // 32) * 32  # a warp runs whole
    from_shared = first.each + second.each
    from_global = (first.threads * first.each + second.threads * second.each) / threads
    per_thread = first.each * second.each + 2 * from_shared + 16 * from_global
    return per_thread * max(first.blocks * second.blocks * others * threads, BUSY // 4)


def _bytes(load: Load, spans: Mapping[IterVar, int]) -> int:
    """The size of the box that `load` reads, as each axis takes so many values."""
    return itemsize(load.dtype) * math.prod(
        1 + sum(abs(slope(index, axis.symbol) or 0) * (span - 1) for axis, span in spans.items())
        for index in load.indices
    )
