"""Cutting a long or deep function into parts, each of which becomes a function of its own.

Python allows 20 nested loops, and the time that Numba and LLVM take grows faster than a
function's length. A part is marked as `if True:`. A value that a later part needs travels
through a small buffer:

    x = a + b                 cell = allocate(1)
    ...                       if True: x = a + b; ...; cell[0] = x
    C[i] = x                  if True: x = cell[0]; C[i] = x
"""

from collections.abc import Iterator

from refcomp.ir import traversal
from refcomp.ir.nodes import ONE, TRUE, ZERO, Broadcast, Const, Load, Node, Ramp, Var
from refcomp.ir.statements import (
    Allocate,
    Body,
    Buffer,
    For,
    If,
    Let,
    Statement,
    Store,
    While,
    buffers_used,
    expressions,
    walk_statements,
    with_bodies,
    with_expressions,
)

MAX_DEPTH = 16
MAX_WEIGHT = 3000  # of one function, in expression nodes
_BLOCK_WEIGHT = 40  # a loop or a branch costs about as much to compile as this many nodes


def outline(body: Body, depth: int = 0) -> Body:
    """`body` with its parts marked, and each buffer allocated just before its first use."""
    if depth == MAX_DEPTH:
        return (If(TRUE, outline(body)),)
    body = _allocate_late(body)
    if weight(body) > MAX_WEIGHT:
        body = tuple(piece for statement in body for piece in _split_expressions(statement))
    body = tuple(with_bodies(s, lambda inner: inner and outline(inner, depth + 1)) for s in body)
    groups = _group(body)
    return body if len(groups) < 2 else tuple(_connect(groups))


def weight(body: Body) -> int:
    """The work of compiling `body`, without the parts that are already marked in it."""
    total = 0
    for statement in body:
        total += sum(1 for _ in traversal.walk(*expressions(statement)))
        if isinstance(statement, If):
            marked = statement.condition is TRUE
            total += _BLOCK_WEIGHT + (0 if marked else weight(statement.body + statement.orelse))
        elif isinstance(statement, For | While):
            total += _BLOCK_WEIGHT + weight(statement.body)
    return total


def uses(body: Body) -> list[Var | Buffer]:
    """The buffers and variables that `body` mentions, in an order that is the same in every run."""
    statements = list(walk_statements(body))
    roots = [node for statement in statements for node in expressions(statement)]
    for statement in statements:  # a Python function is told the shapes of its arrays
        passed = getattr(statement, "args", ())
        roots += [extent for arg in passed if isinstance(arg, Buffer) for extent in arg.extents]
    return [*buffers_used(body), *(n for n in traversal.walk(*roots) if isinstance(n, Var))]


def _allocate_late(body: Body) -> Body:
    waiting: dict[Var | Buffer, Statement] = {}
    result = []
    for statement in body:
        match statement:
            case Allocate(buffer) if not any(e.reads or e.checks for e in buffer.extents):
                waiting[buffer] = statement
                continue
        if waiting:
            result += [waiting.pop(used) for used in buffers_used([statement]) if used in waiting]
        result.append(statement)
    return tuple(result)


def _split_expressions(statement: Statement) -> Iterator[Statement]:
    """`statement`, after a `Let` for each operation in it if it is too long for one function."""
    roots = expressions(statement)
    if isinstance(statement, While | Allocate) or len(list(traversal.walk(*roots))) <= MAX_WEIGHT:
        yield statement
        return
    lets: list[Let] = []

    def bind(node: Node) -> Node:
        if not node.args or isinstance(node, Ramp | Broadcast):
            return node
        lets.append(Let(Var("t", node.dtype, node.lanes), node))
        return lets[-1].var

    memo: dict[Node, Node] = {}
    short = with_expressions(statement, lambda root: traversal.rewrite(root, bind, memo))
    yield from (*lets, short)


def _group(body: Body) -> list[Body]:
    if weight(body) <= MAX_WEIGHT:
        return [body]
    groups: list[list[Statement]] = [[]]
    room = MAX_WEIGHT
    bound: set[Var] = set()
    for statement in body:
        needed = weight((statement,))
        # An allocation may move to the front of its part, so its size must be known there.
        sized_here = isinstance(statement, Allocate) and any(
            extent.reads or extent.vars & bound for extent in statement.buffer.extents
        )
        if groups[-1] and (needed > room or sized_here):
            groups.append([])
            room, bound = MAX_WEIGHT, set()
        groups[-1].append(statement)
        room -= needed
        if isinstance(statement, Let):
            bound.add(statement.var)
    return [tuple(group) for group in groups]


def _connect(groups: list[Body]) -> Iterator[Statement]:
    """The groups as parts, with whatever outlives a part moved out of it."""
    last_use = {used: number for number, group in enumerate(groups) for used in uses(group)}
    cells: dict[Var | Buffer, Load] = {}

    def reloads(body: Body) -> list[Statement]:
        return [Let(v, cells[v]) for v in uses(body) if isinstance(v, Var) and v in cells]

    for number, group in enumerate(groups):
        part = reloads(group)
        for statement in group:
            match statement:
                case Allocate(buffer) if last_use.get(buffer, number) > number:
                    yield from (*reloads((statement,)), statement)
                case Let(var) if last_use.get(var, number) > number:
                    cell = Buffer(f"{var.name}_cell", (Const(var.lanes),), var.dtype)
                    at = ZERO if var.lanes == 1 else Ramp(ZERO, ONE, var.lanes)
                    cells[var] = Load(cell, (at,))
                    yield Allocate(cell)
                    part += [statement, Store(cell, (at,), var)]
                case _:
                    part.append(statement)
        yield If(TRUE, tuple(part))
