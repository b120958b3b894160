"""The statements of the loop IR. A body is a tuple of statements, as in Python's own syntax.

    statement = For(var, start, stop, body, kind) | While(condition, body)
              | If(condition, body, orelse) | Let(var, value) | Allocate(buffer)
              | Store(buffer, indices, value, mask) | Assert(condition, message)
              | Prefetch(buffer, indices) | Barrier() | CallPacked(name, args)

What `Let` and `Allocate` introduce lasts to the end of the body that holds them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from numpy.typing import NDArray

from refcomp.ir import traversal
from refcomp.ir.nodes import TRUE, Node, Source, Var, as_text
from refcomp.ir.origin import Origin

LoopKind = Literal["serial", "parallel", "vectorized", "unrolled", "thread"]

# Passes recurse over statements, so these limit the depth of loops, and of blocks of any kind.
DEPTH_LIMIT, BLOCK_LIMIT = 100, 160


@dataclass(frozen=True, eq=False)
class Buffer(Source):
    """Row-major memory. `scope` says who shares it on a GPU: "global", "shared" or "local".

    `tensor` is the intermediate tensor of which it holds a part, for the explorer.
    """

    name: str
    extents: tuple[Node, ...]
    dtype: str
    scope: str = "global"
    tensor: Source | None = field(default=None, repr=False)


@dataclass(frozen=True)
class For:
    """A loop over `range(start, stop)`, whose bounds are evaluated once.

    The iterations of a parallel or vectorized loop must not depend on each other. A "thread"
    loop is spread over the GPU axis that `thread` names, such as "threadIdx.x". `origin` is the
    line that wrote or marked it, and `axis` the symbol of the schedule's axis that it runs over.
    """

    var: Var
    start: Node
    stop: Node
    body: Body
    kind: LoopKind = "serial"
    thread: str = ""
    origin: Origin | None = field(default=None, compare=False)
    axis: Var | None = field(default=None, compare=False)


@dataclass(frozen=True)
class While:
    """A loop that tests `condition` before each iteration."""

    condition: Node
    body: Body


@dataclass(frozen=True)
class If:
    """Runs `body` if `condition` holds, and `orelse` if not."""

    condition: Node
    body: Body
    orelse: Body = ()


@dataclass(frozen=True)
class Let:
    """Gives `var` the value that `value` has at this point."""

    var: Var
    value: Node


@dataclass(frozen=True)
class Allocate:
    """Makes `buffer` exist. Its elements start unwritten."""

    buffer: Buffer


@dataclass(frozen=True)
class Store:
    """Writes an element, or one for each lane in which `mask` holds."""

    buffer: Buffer
    indices: tuple[Node, ...]
    value: Node
    mask: Node = TRUE


@dataclass(frozen=True)
class Assert:
    """Fails the call with an ArgumentError that says `message`, unless `condition` holds."""

    condition: Node
    message: str


@dataclass(frozen=True)
class Prefetch:
    """A hint that an element will be read soon. It may be out of range."""

    buffer: Buffer
    indices: tuple[Node, ...]


@dataclass(frozen=True)
class Barrier:
    """Waits for all the threads of a GPU block. `shares` names a stage that they fill together."""

    shares: str = ""


@dataclass(frozen=True)
class CallPacked:
    """Calls the Python function registered as `name`, with arrays for buffers."""

    name: str
    args: tuple[Buffer | Node, ...]


Statement = For | While | If | Let | Allocate | Store | Assert | Prefetch | Barrier | CallPacked
Body = tuple[Statement, ...]


@dataclass(frozen=True)
class Function:
    """A kernel: buffers and scalars in, `outputs` written, nothing returned.

    A size variable that is not among `params` takes its value from the first dimension that is
    exactly that variable. `in_place` holds the (input, output) pairs that may be one array.
    An output that is paired with itself may be read before it is written.
    `constants` are buffers that the body reads and the caller does not pass, with their values.
    """

    name: str
    params: tuple[Buffer | Var, ...]
    outputs: tuple[Buffer, ...]
    body: Body
    in_place: tuple[tuple[Buffer, Buffer], ...] = ()
    constants: tuple[tuple[Buffer, NDArray[Any]], ...] = field(default=(), compare=False)
    # Internal: the `in_place` pairs whose input is only copied, so that one array needs no copy.
    updated: tuple[tuple[Buffer, Buffer], ...] = ()

    @property
    def sizes(self) -> tuple[Var, ...]:
        """The index variables that the shapes of the parameters mention, oldest first."""
        buffers = [param for param in self.params if isinstance(param, Buffer)]
        found = {var for buffer in buffers for extent in buffer.extents for var in extent.vars}
        return tuple(sorted(found, key=lambda var: var.serial))

    def __str__(self) -> str:
        return as_text(self)

    __repr__ = __str__


def expressions(statement: Statement) -> tuple[Node, ...]:
    """The expressions that `statement` itself evaluates, without those of its bodies."""
    match statement:
        case For(_, start, stop):
            return start, stop
        case While(condition) | If(condition) | Assert(condition):
            return (condition,)
        case Let(_, value):
            return (value,)
        case Allocate(buffer):
            return buffer.extents
        case Store(_, indices, value, mask):
            return *indices, value, mask
        case Prefetch(_, indices):
            return indices
        case CallPacked(_, args):
            return tuple(arg for arg in args if isinstance(arg, Node))
    return ()


def with_expressions(statement: Statement, change: Callable[[Node], Node]) -> Statement:
    """`statement` with its own expressions changed. A buffer's extents are left alone."""
    match statement:
        case For(_, start, stop):
            if (bounds := (change(start), change(stop))) != (start, stop):
                return replace(statement, start=bounds[0], stop=bounds[1])
        case While(condition) | If(condition) | Assert(condition):
            return replace(statement, condition=change(condition))
        case Let(var, value):
            return Let(var, change(value))
        case Store(buffer, indices, value, mask):
            return Store(buffer, tuple(map(change, indices)), change(value), change(mask))
        case Prefetch(buffer, indices):
            return Prefetch(buffer, tuple(map(change, indices)))
        case CallPacked(name, args):
            return CallPacked(name, tuple(change(a) if isinstance(a, Node) else a for a in args))
    return statement


def with_bodies(statement: Statement, change: Callable[[Body], Body]) -> Statement:
    """`statement` with each of its bodies changed."""
    match statement:
        case For() | While():
            return replace(statement, body=change(statement.body))
        case If(condition, body, orelse):
            return If(condition, change(body), change(orelse))
    return statement


def walk_statements(body: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement in `body`, in the order of the text."""
    stack = list(body)[::-1]
    while stack:
        statement = stack.pop()
        yield statement
        if isinstance(statement, If):
            stack += reversed(statement.orelse)
        if isinstance(statement, For | While | If):
            stack += reversed(statement.body)


def rewrite_statements(body: Body, rule: Callable[[Statement], Iterable[Statement]]) -> Body:
    """Replace each statement, inner ones first, by the statements that `rule` gives for it."""
    result: list[Statement] = []
    for statement in body:
        result += rule(with_bodies(statement, lambda inner: rewrite_statements(inner, rule)))
    return tuple(result)


def map_expressions(body: Body, change: Callable[[Node], Node]) -> Body:
    """`body` with every expression in it changed."""
    return rewrite_statements(body, lambda statement: [with_expressions(statement, change)])


def replace_buffers(body: Body, buffers: Mapping[Buffer, Buffer]) -> Body:
    """`body` using other buffers, at the same indices."""

    def rule(statement: Statement) -> list[Statement]:
        statement = with_expressions(statement, lambda node: traversal.redirect(node, buffers))
        match statement:
            case Store(buffer) | Allocate(buffer) | Prefetch(buffer) if buffer in buffers:
                return [replace(statement, buffer=buffers[buffer])]
            case CallPacked(name, args):
                new = tuple(buffers.get(a, a) if isinstance(a, Buffer) else a for a in args)
                return [CallPacked(name, new)]
        return [statement]

    return rewrite_statements(body, rule)


def substitute_in(body: Body, values: Mapping[Var, Node]) -> Body:
    """`body` with variables replaced, in the extents of the buffers that it allocates too."""
    resized = {
        s.buffer: replace(
            s.buffer, extents=tuple(traversal.substitute(e, values) for e in s.buffer.extents)
        )
        for s in walk_statements(body)
        if isinstance(s, Allocate) and any(v in values for e in s.buffer.extents for v in e.vars)
    }
    body = map_expressions(body, lambda node: traversal.substitute(node, values))
    return replace_buffers(body, resized) if resized else body


def buffers_used(body: Iterable[Statement]) -> list[Buffer]:
    """The buffers that `body` reads, writes or passes on, in order of appearance."""
    found: list[Buffer] = []
    for statement in walk_statements(body):
        found += [load.source for load in traversal.loads(*expressions(statement))]
        if isinstance(statement, Store | Prefetch):
            found.append(statement.buffer)
        elif isinstance(statement, CallPacked):
            found += [arg for arg in statement.args if isinstance(arg, Buffer)]
    return list(dict.fromkeys(found))
