"""Loop IR by hand: for the body of a `te.extern`, or for a whole function.

    x, y = loops.buffer((n,), name="x"), loops.buffer((n,), name="y")

    def body():
        total = loops.allocate((), "float32")
        total[()] = 0
        with loops.for_range(0, n) as i:
            total[()] += x[i]
            y[i] = total[()]

    cumsum = rc.build(loops.function([x, y], body))

An expression is evaluated by each statement that uses it. `let` evaluates one once, on the spot.
Subscripts that cannot be proved in range are checked when the function runs.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from refcomp.errors import ExprError
from refcomp.ir import dtypes
from refcomp.ir import statements as ir
from refcomp.ir.nodes import Load, Node, Var
from refcomp.ir.origin import caller
from refcomp.te import typing_rules
from refcomp.te.dependence import contested_buffer
from refcomp.te.expr import (
    AxisVar,
    Expr,
    Variable,
    as_condition,
    as_index,
    as_node,
    defining,
    from_index,
    operand,
)
from refcomp.te.python_variables import watching_variables
from refcomp.te.tensor import as_extents, subscripts

__all__ = [
    *("allocate", "buffer", "call_packed", "else_", "for_range", "function"),
    *("if_", "let", "require", "while_"),
]

_open_body: ContextVar[list[ir.Statement]] = ContextVar("body")
_depths: ContextVar[tuple[int, int]] = ContextVar("depths", default=(0, 0))  # loops, all blocks


class BufferHandle(ir.Buffer):
    """Memory in hand-written IR: `b[i, j]` reads it, and `b[i, j] = x` emits a store."""

    __iter__ = None

    @property
    def shape(self) -> tuple[Expr, ...]:
        """The extents."""
        return tuple(map(from_index, self.extents))

    def __getitem__(self, indices: Any) -> Expr:
        return Expr(Load(self, subscripts(self, indices)))

    def __setitem__(self, indices: Any, value: Any) -> None:
        node = typing_rules.unify([operand(value), Var("", self.dtype)])[0]
        if node.dtype != self.dtype:
            raise ExprError(
                f"cannot store {node.dtype} in {self.name}, of {self.dtype}; use astype"
            )
        emit(ir.Store(self, subscripts(self, indices), node))


def _statements() -> list[ir.Statement]:
    body = _open_body.get(None)
    if body is None:
        raise ExprError("a statement belongs in the body of a te.extern or a loops.function")
    return body


def emit(statement: ir.Statement) -> None:
    """Add a statement to the body that is being written."""
    _statements().append(statement)


@contextmanager
def collecting() -> Iterator[list[ir.Statement]]:
    """Gathers the statements that are emitted within."""
    body: list[ir.Statement] = []
    token = _open_body.set(body)
    try:
        with defining():
            yield body
    finally:
        _open_body.reset(token)


@contextmanager
def _block(is_loop: bool) -> Iterator[list[ir.Statement]]:
    """The body of a loop or of a branch."""
    loops, blocks = _depths.get()
    if loops + is_loop > ir.DEPTH_LIMIT:
        raise ExprError(f"{caller()}: this is more than {ir.DEPTH_LIMIT} loops deep; fuse some")
    if blocks >= ir.BLOCK_LIMIT:
        raise ExprError(f"{caller()}: this is more than {ir.BLOCK_LIMIT} loops and branches deep")
    token = _depths.set((loops + is_loop, blocks + 1))
    try:
        with collecting() as body, watching_variables(is_loop):
            yield body
    finally:
        _depths.reset(token)


def buffer(shape: Any, dtype: Any = "float32", name: str = "buffer") -> BufferHandle:
    """A parameter for `function`."""
    return BufferHandle(str(name), as_extents(shape), dtypes.canonical(dtype))


def allocate(shape: Any, dtype: Any = "float32", name: str = "scratch") -> BufferHandle:
    """Unwritten memory that lasts to the end of the current block. Shape `()` is a variable."""
    scratch = buffer(shape, dtype, name)
    emit(ir.Allocate(scratch))
    return scratch


def let(value: Any, name: str = "value") -> Expr:
    """Evaluate `value` here, so that later stores do not change it."""
    node = as_node(value)
    var = AxisVar(str(name), node.dtype)
    emit(ir.Let(var, node))
    return Expr(var)


def require(condition: Any, message: str) -> None:
    """Fail the call with an ArgumentError that says `message`, unless `condition` holds."""
    emit(ir.Assert(as_condition(condition), str(message)))


@contextmanager
def for_range(begin: Any, end: Any, name: str = "i", kind: str = "serial") -> Iterator[Expr]:
    """A loop. A "parallel" or "vectorized" one whose iterations may meet warns, and is serial."""
    if kind not in ("serial", "parallel", "vectorized", "unrolled"):
        raise ExprError(f"a loop is 'serial', 'parallel', 'vectorized' or 'unrolled', not {kind!r}")
    var, start, stop = AxisVar(str(name)), as_index(begin, "a bound"), as_index(end, "a bound")
    with _block(is_loop=True) as body:
        yield from_index(var)
    origin = caller()
    loop = ir.For(var, start, stop, tuple(body), kind, origin=origin)  # type: ignore[arg-type]
    if kind in ("parallel", "vectorized") and (contested := contested_buffer(loop)):
        message = (
            f"the {kind} loop {name} runs in order instead, since one iteration may store to an "
            f"element of {contested.name} that another uses"
        )
        warnings.warn_explicit(message, UserWarning, *origin)
        loop = replace(loop, kind="serial")
    emit(loop)


@contextmanager
def while_(condition: Any) -> Iterator[None]:
    """A loop that evaluates `condition` again before each iteration."""
    with _block(is_loop=True) as body:
        yield
    emit(ir.While(as_condition(condition), tuple(body)))


@contextmanager
def if_(condition: Any) -> Iterator[None]:
    """A block that runs if `condition` holds."""
    with _block(is_loop=False) as body:
        yield
    emit(ir.If(as_condition(condition), tuple(body)))


@contextmanager
def else_() -> Iterator[None]:
    """A block that runs if the condition of the `if_` just before did not hold."""
    outer = _statements()
    if not outer or not isinstance(test := outer[-1], ir.If) or test.orelse:
        raise ExprError("else_ must directly follow an if_")
    with _block(is_loop=False) as body:
        yield
    outer[-1] = replace(test, orelse=tuple(body))


def call_packed(name: str, *args: Any) -> None:
    """Call the function registered as `name` with `rc.register_func`. Buffers arrive as arrays."""
    emit(
        ir.CallPacked(
            str(name), tuple(a if isinstance(a, BufferHandle) else as_node(a) for a in args)
        )
    )


def check_scopes(body: Sequence[ir.Statement], known: set[Any]) -> None:
    """Every buffer and loop variable in `body` is `known`, or is used within its own block."""
    known = set(known)
    for statement in body:
        nodes: tuple[Node, ...] = ir.expressions(statement)
        used: list[Any] = [v for node in nodes for v in node.vars if isinstance(v, AxisVar)]
        for thing in (*used, *ir.buffers_used([ir.with_bodies(statement, lambda _: ())])):
            if thing not in known:
                raise ExprError(
                    f"{thing.name} is used outside the block that defines it, or is not a parameter"
                )
        match statement:
            case ir.Let(thing) | ir.Allocate(thing):
                known.add(thing)
            case ir.For(var):
                check_scopes(statement.body, known | {var})
            case ir.While():
                check_scopes(statement.body, known)
            case ir.If():
                check_scopes(statement.body, known)
                check_scopes(statement.orelse, known)


def stored_buffers(body: Sequence[ir.Statement]) -> set[ir.Buffer]:
    """The buffers that `body` stores to."""
    return {s.buffer for s in ir.walk_statements(body) if isinstance(s, ir.Store)}


def function(
    params: Sequence[BufferHandle | Variable], body: Callable[[], object], name: str = "main"
) -> ir.Function:
    """A function for `rc.build`, whose statements are those that `body()` emits.

    Its outputs are the buffers that it stores to, or hands to a Python function. It may read
    what the caller left in them.
    """
    if not all(isinstance(param, BufferHandle | Variable) for param in params):
        raise ExprError("the parameters of a function come from loops.buffer and te.var")
    with collecting() as statements:
        body()
    check_scopes(statements, {param for param in params if isinstance(param, BufferHandle)})
    calls = [s for s in ir.walk_statements(statements) if isinstance(s, ir.CallPacked)]
    written = stored_buffers(statements).union(*(call.args for call in calls))
    outputs = tuple(p for p in params if isinstance(p, BufferHandle) and p in written)
    return ir.Function(
        str(name),
        tuple(p.symbol if isinstance(p, Variable) else p for p in params),
        outputs,
        tuple(statements),
        tuple((output, output) for output in outputs),
    )
