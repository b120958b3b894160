"""Chooses the register tile of a contraction, such as a matrix product or a convolution.

A tile is `height` rows by `width` columns of results. For each term, it loads one vector of the
operand that varies along the columns, and broadcasts one element of the other for each row. Of
more than two operands, the largest of each kind stands for the rest.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from refcomp.ir.dtypes import INDEX
from refcomp.ir.nodes import Load, Node
from refcomp.ir.traversal import walk
from refcomp.kernels.scheduling.accesses import Accesses, estimate, siblings, volume
from refcomp.kernels.scheduling.rule_context import Machine, ceildiv
from refcomp.te import IterVar
from refcomp.te.tensor import ConstantOp

# Costs are in vector multiply-adds.
_LATENCY = 8  # with fewer independent results than this, each waits for its last term
_MANY_ROWS = 240
_LONG_TERM = 6  # vectors; a term of so many takes long enough to keep its sums in memory
_SCATTERED = 1.5  # to move one element by itself


@dataclass(frozen=True, eq=False)
class Tile:
    """`rows` are the axes along which `vector` does not move; they are tiled as one."""

    column: IterVar
    rows: tuple[IterVar, ...]
    width: int
    height: int
    vector: Load
    scalar: Load
    is_contiguous: bool  # whether `vector` can be loaded where it lies
    cost: float
    strays: tuple[Load, ...] = ()  # further vector operands that cannot be loaded where they lie


def operands(accesses: Accesses) -> list[Load]:
    """The loads that change from term to term. One stands for all its siblings."""
    terms = {axis.symbol for axis in accesses.op.reduce_axis}
    return [load for load, *_ in siblings(accesses.loads) if load.vars & terms]


def can_pack(load: Load, column: IterVar) -> bool:
    """Whether a copy of the tensor with its dimensions reordered has `column` last."""
    return [index for index in load.indices if column.symbol in index.vars] == [column.symbol]


def tiles(accesses: Accesses, machine: Machine, may_lay_out: bool = False) -> list[Tile]:
    """The tiles that fit in registers, best first.

    With `may_lay_out`, the result and any constant can still be given the layout that suits.
    """
    if len(operands(accesses)) < 2 or accesses.is_ragged:
        return []
    found = [
        tile
        for column in accesses.spatial[::-1]
        for vector, scalar in _pairs(accesses, column)
        for tile in _along(accesses, machine, column, vector, scalar, may_lay_out)
    ]
    return sorted(found, key=lambda tile: tile.cost)


def _pairs(accesses: Accesses, column: IterVar) -> list[tuple[Load, Load]]:
    """The ways to pick the vector operand, and the one that is broadcast."""
    found = operands(accesses)
    if len(found) == 2:
        return [(a, b) for a, b in (found, found[::-1]) if column.symbol in a.vars]
    found.sort(key=accesses.elements, reverse=True)
    vectors = [load for load in found if column.symbol in load.vars]
    return list(zip(vectors[:1], (load for load in found if load not in vectors), strict=False))


def _along(
    accesses: Accesses,
    machine: Machine,
    column: IterVar,
    vector: Load,
    scalar: Load,
    may_lay_out: bool,
) -> Iterator[Tile]:
    lanes, sizes = machine.lanes(accesses), accesses.sizes
    rest = [load for load in operands(accesses) if load is not vector and load is not scalar]
    more = [load for load in rest if column.symbol in load.vars]
    rows = [a for a in accesses.spatial if not any(a.symbol in x.vars for x in (vector, *more))]
    if not all(estimate(a.extent) == sizes[a] for a in rows):
        rows = rows[-1:]  # fusing these would leave a division in every subscript
    length, depth = math.prod(sizes[a] for a in rows), math.prod(sizes[r] for r in accesses.reduce)
    results = math.prod(sizes[axis] for axis in accesses.spatial)
    # Any number of rows may come, and each tail has a tile of its own.
    is_open = accesses.is_open(*rows)
    tiled = _MANY_ROWS if is_open and length < _MANY_ROWS // 8 else length
    is_free = may_lay_out and isinstance(vector.source.op, ConstantOp)
    work = _work_of(accesses.terms[0], column.symbol)
    widths = [lanes * n for n in (4, 3, 2, 1) if lanes * n <= 64] + [lanes // 2, lanes // 4]
    widths += [period for period in accesses.periods(column) if period <= 4 * lanes]  # a group
    for width in dict.fromkeys(min(width, sizes[column]) for width in widths if width > 1):
        if accesses.stride(scalar, column, width) != 0:
            continue
        is_contiguous = accesses.stride(vector, column, width) == 1
        moved: float = 0 if is_contiguous or is_free else accesses.elements(vector)
        strays = tuple(
            x
            for x in more
            if accesses.stride(x, column, width) not in (0, 1)
            if not (is_free and isinstance(x.source.op, ConstantOp))
        )
        moved += sum(map(accesses.elements, strays))
        if moved and not all(can_pack(x, column) for x in (vector, *strays)):
            moved *= 2 * ceildiv(length, 6)  # gathered again for every tile
        else:
            moved *= length / max(volume(a.extent for a in rows), 1)  # all the rows share a copy
        if column is not accesses.spatial[-1] and not is_free:
            moved += results
        # With no register to spare, LLVM now and then spills a sum.
        tallest = (machine.target.vector_registers - 2 - len(rest)) // ceildiv(width, lanes)
        tallest -= max(work.held, 1 + len(more))
        if work.held > _LONG_TERM and width <= lanes:
            tallest = max(tallest, 4)
        # Tall tiles have many tails to compile, which pays only if their rows share much work.
        may_be_tall = len(rows) == 1 and (not is_open or work.vector > 2)
        tallest = min(tiled, tallest, 12 if may_be_tall else 8)
        for step, height in _heights(tiled, sizes[column], width, lanes, tallest, work):
            cost = step * depth * results / (tiled * sizes[column]) + _SCATTERED * moved
            cost *= 0.75 if is_free else 1  # later stages also do best with channels last
            cost *= 1 + len(rest) / 2
            yield Tile(
                column, tuple(rows), width, height, vector, scalar, is_contiguous, cost, strays
            )


class _Work(NamedTuple):
    """What a term does besides combining its operands, such as widening them.

    `vector` is done once for all rows and `scalar` once for all columns, both in units of the
    combining. The first gives `held` vectors.
    """

    held: int
    vector: float
    scalar: float


def _work_of(term: Node, column: Node) -> _Work:
    shared: set[Node] = set()
    held: set[Node] = set()
    combining = scalar = 0
    is_value = lambda node: node.reads and node.dtype != INDEX  # noqa: E731
    for node in walk(term, enter=is_value):
        inputs = [arg for arg in node.args if is_value(arg)]
        if column not in node.vars:
            scalar += not isinstance(node, Load)
        elif isinstance(node, Load) or shared.issuperset(inputs):
            shared.add(node)
        else:
            held.update(shared.intersection(inputs))
            combining += 1
    vector = sum(not isinstance(node, Load) for node in shared)
    return _Work(len(held), vector / max(combining, 1), scalar / max(combining, 1))


@lru_cache(4096)
def _heights(
    rows: int, columns: int, width: int, lanes: int, tallest: int, work: _Work
) -> list[tuple[float, int]]:
    """The few best heights, each with the cost of one term of all the results."""

    def cost(height: int) -> float:
        return sum(
            across * down * _step(tall, ceildiv(wide, lanes), work)
            for across, wide in _pieces(columns, width)
            for down, tall in _pieces(rows, height)
        )

    heights = sorted(range(tallest, 0, -1), key=cost)[:3]
    return [(cost(height), height) for height in heights]


def _pieces(size: int, piece: int) -> list[tuple[int, int]]:
    """How many tiles of which size cover `size`."""
    return [(size // piece, piece), (min(size % piece, 1), size % piece)]


def _step(height: int, vectors: int, work: _Work) -> float:
    """The cost of one term of a tile. Loads are never quite hidden, so fewer of them is better."""
    loads, arithmetic = height + vectors, (height + work.vector) * vectors + work.scalar * height
    return max(arithmetic, 1.2 * loads, 3 * vectors, _LATENCY) + 0.25 * loads + 0.5


def is_packed(accesses: Accesses, tile: Tile) -> bool:
    """Whether each panel of the vector operand lies in one piece."""
    return tile.is_contiguous and term_distance(accesses, tile) <= tile.width


def term_distance(accesses: Accesses, tile: Tile) -> int:
    """The fewest elements between one term's vector and another's."""
    steps = [accesses.stride(tile.vector, axis) for axis in accesses.reduce]
    return min((abs(step or 0) for step in steps), default=tile.width)
