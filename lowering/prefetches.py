"""Places the prefetches that a schedule asked for, spread evenly over the work that hides them.

    for j in range(8):                      for j in range(8):
        for k in range(64):                     for k in range(64):
            ... B[j, k, :] ...                      prefetch(B[j + 1, k, 0])
                                                    ... B[j, k, :] ...

All at once at the top of the loop, they would fill the processor's queue and stall it.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from refcomp.ir.algebra import Facts, Polynomial, Relaxation, polynomial
from refcomp.ir.dtypes import itemsize
from refcomp.ir.nodes import ZERO, Call, Const, Load, Node, Var
from refcomp.ir.statements import (
    Body,
    Buffer,
    For,
    If,
    Prefetch,
    Statement,
    expressions,
    rewrite_statements,
)
from refcomp.ir.traversal import loads, substitute
from refcomp.lowering.bounds import Bounds
from refcomp.lowering.passes.simplify import simplified
from refcomp.lowering.rewrite_with_facts import descend, transform
from refcomp.te import Tensor

_LINE_BYTES = 64
_SURE_TURNS = 4  # where sizes are open, the later turns of a loop over tiles may have no work
_LARGEST = 1 << 24  # elements; a region beyond this would only push itself out of the cache


def insert_prefetches(
    body: Body, facts: Facts, bounds: Bounds, given: Mapping[Tensor, Buffer]
) -> Body:
    """Prefetch from the `given` buffers. An intermediate was just written, so it is at hand."""
    requests = [
        (loop.var, given[request.tensor], request.offset)
        for skeleton in bounds.skeletons.values()
        for request in skeleton.scheme.prefetches
        for loop in skeleton.loops
        if loop.axis is request.axis and request.tensor in given
    ]

    def rule(statement: Statement, facts: Facts) -> list[Statement]:
        statement = descend(statement, facts, rule)
        for var, buffer, offset in requests:
            if isinstance(statement, For) and statement.var is var:
                for read in _streams(statement, buffer):
                    statement = _with_prefetch(statement, facts, *read, offset)
        return [statement]

    return transform(transform(body, facts, simplified), facts, rule) if requests else body


def _reads(
    body: Body, buffer: Buffer, around: tuple[For, ...]
) -> Iterator[tuple[Load, tuple[For, ...]]]:
    for statement in body:
        yield from ((x, around) for x in loads(*expressions(statement)) if x.source is buffer)
        if isinstance(statement, For):
            yield from _reads(statement.body, buffer, (*around, statement))
        elif isinstance(statement, If):
            yield from _reads(statement.body + statement.orelse, buffer, around)


def _streams(loop: For, buffer: Buffer) -> list[tuple[Load, tuple[For, ...]]]:
    """The first read of each part of a buffer that a constant first subscript picks."""
    found: dict[Node | None, tuple[Load, tuple[For, ...]]] = {}
    for load, around in _reads(loop.body, buffer, ()):
        part = next((index for index in load.indices[:1] if isinstance(index, Const)), None)
        found.setdefault(part, (load, around))
    return list(found.values())


def _with_prefetch(
    loop: For, facts: Facts, load: Load, around: tuple[For, ...], offset: int
) -> For:
    buffer = load.source
    inside = facts.within(loop.var, loop.start, loop.stop)
    relaxation = Relaxation(inside)
    for inner in around:
        relaxation.relax(inner.var, inner.start, inner.stop)
    box = [relaxation.bounds(index) for index in load.indices]
    widths = [inside.interval(high - low + 1)[1] for low, high in box]
    if not 0 < (total := math.prod(widths)) <= _LARGEST:
        return loop

    host, step, steps = loop, Polynomial(), 1
    for inner in around:
        if inner.kind != "serial" or inner.start is not ZERO or not isinstance(inner.stop, Const):
            break
        count, turn = inner.stop.value, polynomial(inner.var)
        if loop.stop.vars and inner is around[0] and len(around) > 3 and count > _SURE_TURNS:
            count, turn = _SURE_TURNS, polynomial(Call("min", inner.var, Const(_SURE_TURNS - 1)))
        host, step, steps = inner, step * count + turn, steps * count
    share, line = -(-total // steps), _LINE_BYTES // itemsize(buffer.dtype)
    counter = Var("line")
    element: Node = (step * share + polynomial(counter) * line).node()
    later = {loop.var: (polynomial(loop.var) + offset).node()}
    indices: list[Node] = []
    for (low, _), width in zip(box[::-1], widths[::-1], strict=True):
        # The outermost dimension of the region does not wrap: it runs on into what follows.
        is_outermost = math.prod(widths[: len(widths) - len(indices) - 1]) == 1
        within = element if is_outermost else Call("floormod", element, Const(width))
        indices.insert(0, Call("add", substitute(low.node(), later), within))
        element = ZERO if is_outermost else Call("floordiv", element, Const(width))
    lines = -(-share // line)
    hint = (Prefetch(buffer, tuple(indices)),)
    hints = For(counter, ZERO, Const(lines), hint, "unrolled" if lines <= 4 else "serial")

    def place(statement: Statement) -> list[Statement]:
        if isinstance(statement, For) and statement.var is host.var:
            return [replace(statement, body=(hints, *statement.body))]
        return [statement]

    return rewrite_statements((loop,), place)[0]  # type: ignore[return-value]
