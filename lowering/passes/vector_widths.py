"""Cuts an innermost vectorized loop into widths that are powers of two.

    for j in vectorized(39):                for j in vectorized(32):
        T[i, j] = B[j]                          T[i, j] = B[j]
                                            for j in vectorized(16):
                                                T[i, j + 32] = masked(B[j + 32], j < 7)

LLVM carries a vector of any other width round a loop as separate scalars. The spare lanes are
masked, except at the end of a row of a small buffer: that grows, so it can stay in registers.
"""

import math
from dataclasses import replace

from refcomp.ir.algebra import Facts, polynomial
from refcomp.ir.nodes import ZERO, Call, Checked, Const, Load, Node, Var, conjunction
from refcomp.ir.statements import (
    Allocate,
    Body,
    Buffer,
    CallPacked,
    For,
    Function,
    Statement,
    Store,
    replace_buffers,
    rewrite_statements,
    substitute_in,
    walk_statements,
)
from refcomp.ir.traversal import rewrite
from refcomp.lowering.context import descend, transform_function
from refcomp.lowering.passes.vectorize import MOST_LANES

_LARGEST_TILE = 1024  # elements


def round_vector_widths(function: Function, vector_bytes: int) -> Function:
    if not any(map(_odd_width, walk_statements(function.body))):
        return function
    widths = _Widths(_row_ends(function), vector_bytes // 4)
    body = rewrite_statements(function.body, widths.rule)
    return replace(function, body=replace_buffers(body, widths.grown))


def _odd_width(statement: Statement) -> int:
    match statement:
        case For(_, Const(start), Const(stop), body, "vectorized"):
            if 2 < (count := stop - start) < MOST_LANES and count & count - 1:
                return count if all(isinstance(inner, Store) for inner in body) else 0
    return 0


def _row_ends(function: Function) -> dict[Buffer, int]:
    """For each small buffer of the function's own, a last subscript that no store reaches."""
    ends: dict[Buffer, int] = {}

    def rule(statement: Statement, facts: Facts) -> list[Statement]:
        match statement:
            case Allocate(buffer) if buffer.extents:
                if math.prod(facts.interval(e)[1] for e in buffer.extents) <= _LARGEST_TILE:
                    ends[buffer] = 0
            case Store(buffer, indices) if buffer in ends:
                ends[buffer] = max(ends[buffer], facts.interval(indices[-1])[1] + 1)
            case CallPacked(_, args):
                for arg in args:
                    ends.pop(arg, None)  # type: ignore[arg-type]
        return [descend(statement, facts, rule)]

    transform_function(function, rule)
    return {buffer: end for buffer, end in ends.items() if isinstance(buffer.extents[-1], Const)}


class _Widths:
    def __init__(self, row_ends: dict[Buffer, int], register: int) -> None:
        self._row_ends, self._register = row_ends, register
        self.grown: dict[Buffer, Buffer] = {}

    def rule(self, loop: Statement) -> Body:
        if not (count := _odd_width(loop)):
            return (loop,)
        assert isinstance(loop, For)
        unit = min(self._register, 1 << (count - 1).bit_length())
        total, done, pieces = -(-count // unit) * unit, 0, []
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
            if not isinstance(node, Load | Checked) or self._has_room(node, lane, live, width):
                return node
            return node.with_args([*node.args[:-1], conjunction(is_live, node.mask)])

        assert isinstance(store, Store)
        place, value = (
            rewrite(node, rule, enter=lambda part: lane in part.vars)
            for node in (Load(store.buffer, store.indices, store.mask), store.value)
        )
        assert isinstance(place, Load)
        mask = place.mask if lane in place.vars else conjunction(is_live, place.mask)
        return Store(store.buffer, place.indices, value, mask)

    def _has_room(self, access: Node, lane: Var, live: int, width: int) -> bool:
        if not isinstance(access, Load) or (end := self._row_ends.get(access.source)) is None:
            return False
        *row, column = access.indices
        if any(lane in i.vars for i in row) or (polynomial(column) - lane - end + live).terms:
            return False
        old = self.grown.get(access.source, access.source)
        extent = Const(max(old.extents[-1].value, end - live + width))
        self.grown[access.source] = replace(old, extents=(*old.extents[:-1], extent))
        return True
