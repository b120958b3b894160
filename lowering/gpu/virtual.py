"""Interleaves virtual threads, so that what they share is done once.

    for v in thread("vthread", 2):          L = allocate(float32[2])
        L = allocate(float32[()])           S[t] = A[t]
        S[t] = A[t]                         barrier()
        barrier()                           for v in thread("vthread", 2):
        L[()] = S[v]                            L[v] = S[v]

The loop sinks to the statements that depend on it, and a buffer that those write gets a copy for
each virtual thread. A loop with no barrier in it stays where it is.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import groupby

from refcomp.ir.nodes import ZERO, Load, Node
from refcomp.ir.statements import (
    Allocate,
    Body,
    Buffer,
    For,
    If,
    Let,
    Statement,
    Store,
    buffers_used,
    expressions,
    rewrite_statements,
    walk_statements,
    with_bodies,
    with_expressions,
)
from refcomp.ir.traversal import replace_loads
from refcomp.lowering.gpu.cooperation import waits
from refcomp.lowering.rewrite_with_facts import renamed
from refcomp.te.loops import stored_buffers
from refcomp.te.schedule.threads import VIRTUAL_TAG


def interleave_virtual_threads(body: Body) -> Body:
    def rule(statement: Statement) -> Body:
        is_virtual = isinstance(statement, For) and statement.thread == VIRTUAL_TAG
        return _interleaved(statement) if is_virtual and waits(statement) else (statement,)  # type: ignore[arg-type]

    return rewrite_statements(body, rule)


def _pieces(body: Body, loop: For, change: Callable[[Body], Body]) -> Body:
    """`body`, with `change` applied to each of the pieces that `loop` can be put around."""
    result: list[Statement] = []
    for together, run in groupby(body, lambda statement: isinstance(statement, Let | Store)):
        if together:  # a value must stay beside the stores that use it
            result += change(tuple(run))
            continue
        for statement in run:
            is_same = not any(loop.var in n.vars or n.reads for n in expressions(statement))
            if isinstance(statement, For | If) and is_same:
                result.append(with_bodies(statement, lambda inner: _pieces(inner, loop, change)))
            else:
                result += change((statement,))
    return tuple(result)


def _interleaved(loop: For) -> Body:
    if loop.stop is ZERO:  # then not even what the threads share may run
        return ()
    pieces: list[Body] = []
    _pieces(loop.body, loop, lambda piece: pieces.append(piece) or piece)  # type: ignore[func-returns-value]
    inside = {piece[0].buffer for piece in pieces if isinstance(piece[0], Allocate)}
    widened: dict[Buffer, Buffer] = {}

    def varies(piece: Body) -> bool:
        nodes = (node for statement in walk_statements(piece) for node in expressions(statement))
        return any(loop.var in n.vars for n in nodes) or any(
            buffer in widened for buffer in buffers_used(piece)
        )

    while new := {b for p in pieces if varies(p) for b in stored_buffers(p) & inside - {*widened}}:
        widened |= {b: replace(b, extents=(loop.stop, *b.extents)) for b in new}

    def own_element(load: Load) -> Node:
        buffer = widened.get(load.source)
        return Load(buffer, (loop.var, *load.indices), load.mask) if buffer else load

    def own_copies(statement: Statement) -> Body:
        match statement := with_expressions(statement, lambda n: replace_loads(n, own_element)):
            case Store(buffer, indices) if buffer in widened:
                return (replace(statement, buffer=widened[buffer], indices=(loop.var, *indices)),)
        return (statement,)

    def repeated(piece: Body) -> Body:
        if isinstance(piece[0], Allocate):
            return (Allocate(widened.get(piece[0].buffer, piece[0].buffer)),)
        if not varies(piece):
            return piece
        return renamed((replace(loop, body=rewrite_statements(piece, own_copies)),))

    return _pieces(loop.body, loop, repeated)
