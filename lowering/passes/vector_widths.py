"""Cuts an innermost vectorized loop into widths that are powers of two.

    for j in vectorized(39):                for j in vectorized(32):
        T[i, j] = B[j]                          T[i, j] = B[j]
                                            for j in vectorized(16):
                                                T[i, j + 32] = masked(B[j + 32], j < 7)

LLVM carries a vector of any other width round a loop as separate scalars. The spare lanes are
masked, except at the end of a row of a small buffer: that grows, so it can stay in registers.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from refcomp.ir.algebra import Facts, polynomial
from refcomp.ir.nodes import TRUE, ZERO, Call, Checked, Const, Load, Node, Var, conjunction
from refcomp.ir.statements import (
    Allocate,
    Body,
    Buffer,
    CallPacked,
    For,
    Function,
    Statement,
    Store,
    expressions,
    replace_buffers,
    rewrite_statements,
    substitute_in,
    walk_statements,
)
from refcomp.ir.traversal import rewrite
from refcomp.lowering.passes.vectorize import MOST_LANES
from refcomp.lowering.rewrite_with_facts import descend, transform_function

_LARGEST_TILE = 1024  # elements


def round_vector_widths(function: Function, vector_bytes: int) -> Function:
    if not any(map(_odd_width, walk_statements(function.body))):
        return function
    register = vector_bytes // 4
    widths = _Widths(_row_ends(function, register), register)
    body = rewrite_statements(function.body, widths.rule)
    return replace(function, body=replace_buffers(body, widths.grown))


def _odd_width(statement: Statement) -> int:
    match statement:
        case For(_, Const(start), Const(stop), body, "vectorized"):
            if 2 < (count := stop - start) < MOST_LANES and count & count - 1:
                return count if all(isinstance(inner, Store) for inner in body) else 0
    return 0


def _rounded(count: int, register: int) -> int:
    unit = min(register, 1 << (count - 1).bit_length())
    return -(-count // unit) * unit


def _along_row(indices: Sequence[Node], lane: Var) -> bool:
    *row, column = indices
    return not (any(lane in index.vars for index in row) or (polynomial(column) - lane).atoms)


def _row_ends(function: Function, register: int) -> dict[Buffer, tuple[int, int]]:
    """For each small buffer of the function's own, a last subscript that no store reaches.

    Beside it, how many spare lanes past that end are sure to be written, and so may be read.
    """
    reaches: dict[Buffer, list[tuple[int, int]]] = {}
    spare: dict[Statement, int] = {}

    def rule(statement: Statement, facts: Facts) -> list[Statement]:
        match statement:
            case Allocate(buffer) if buffer.extents and isinstance(buffer.extents[-1], Const):
                if math.prod(facts.interval(e)[1] for e in buffer.extents) <= _LARGEST_TILE:
                    reaches[buffer] = [(0, 0)]
            case For(var) if count := _odd_width(statement):
                for store in statement.body:
                    assert isinstance(store, Store)
                    if store.mask is TRUE and store.indices and _along_row(store.indices, var):
                        spare[store] = _rounded(count, register) - count
            case Store(buffer, indices) if buffer in reaches:
                end = facts.interval(indices[-1])[1] + 1
                reaches[buffer].append((end, spare.get(statement, 0)))
            case CallPacked(_, args):
                for arg in args:
                    reaches.pop(arg, None)  # type: ignore[arg-type]
        return [descend(statement, facts, rule)]

    transform_function(function, rule)
    return {b: max(found, key=lambda pair: (pair[0], -pair[1])) for b, found in reaches.items()}


class _Widths:
    def __init__(self, row_ends: dict[Buffer, tuple[int, int]], register: int) -> None:
        self._row_ends, self._register = row_ends, register
        self.grown: dict[Buffer, Buffer] = {}

    def rule(self, loop: Statement) -> Body:
        if not (count := _odd_width(loop)):
            return (loop,)
        assert isinstance(loop, For)
        total, done, pieces = _rounded(count, self._register), 0, []
        while done < total:
            width, lane = 1 << (total - done).bit_length() - 1, Var(loop.var.name)
            body = substitute_in(
                loop.body, {loop.var: (polynomial(lane) + loop.start + done).node()}
            )
            if done + width > count:
                body = tuple(self._masked(store, lane, count - done, width) for store in body)
            pieces.append(replace(loop, var=lane, start=ZERO, stop=Const(width), body=body))
            done += width
        return tuple(pieces)

    def _masked(self, store: Statement, lane: Var, live: int, width: int) -> Store:
        """`store` for `width` lanes, of which the first `live` count."""
        is_live = Call("lt", lane, Const(live))

        def rule(node: Node) -> Node:
            match node:
                case Load(source, indices) if (
                    self._ends_row(source, indices, lane, live)
                    and width - live <= self._row_ends[source][1]
                ):
                    return node
                case Load() | Checked():
                    return node.with_args([*node.args[:-1], conjunction(is_live, node.mask)])
            return node

        assert isinstance(store, Store)
        *indices, value, mask = (
            rewrite(node, rule, enter=lambda part: lane in part.vars) for node in expressions(store)
        )
        if not self._ends_row(store.buffer, indices, lane, live):
            return Store(store.buffer, tuple(indices), value, conjunction(is_live, mask))
        *rows, length = self.grown.get(store.buffer, store.buffer).extents
        assert isinstance(length, Const)
        length = Const(max(length.value, self._row_ends[store.buffer][0] - live + width))
        self.grown[store.buffer] = replace(store.buffer, extents=(*rows, length))
        return Store(store.buffer, tuple(indices), value, mask)

    def _ends_row(self, buffer: Buffer, indices: Sequence[Node], lane: Var, live: int) -> bool:
        """Whether the live lanes are the last elements of a row of a small buffer."""
        if buffer not in self._row_ends or not _along_row(indices, lane):
            return False
        return polynomial(indices[-1]).constant + live == self._row_ends[buffer][0]
