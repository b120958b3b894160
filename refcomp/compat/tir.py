"""`tvm.tir`. Its statements are values, while those of `te.loops` are emitted where they stand."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from refcomp import te
from refcomp.compat import arrays  # noqa: F401  (it registers what `call_packed` may name)
from refcomp.compat.import_hook import Partial
from refcomp.errors import ExprError
from refcomp.ir import dtypes
from refcomp.ir.nodes import Const
from refcomp.ir.statements import Body
from refcomp.te import Expr, loops, typing_rules


class _Constants(type):
    """A class that makes constants of one kind, and recognises them."""

    is_kind: Callable[[str], bool]

    def __call__(cls, dtype: str, value: Any) -> Expr:
        return te.const(value, dtype)

    def __instancecheck__(cls, x: object) -> bool:
        return isinstance(x, Expr) and isinstance(x.node, Const) and cls.is_kind(x.dtype)


class IntImm(metaclass=_Constants):
    is_kind = dtypes.is_integer


class FloatImm(metaclass=_Constants):
    is_kind = dtypes.is_float


def Select(condition: Any, true_value: Any, false_value: Any) -> Expr:
    return te.if_then_else(condition, true_value, false_value)


def Cast(dtype: str, value: Any) -> Expr:
    return te.const(value).astype(dtype)


def Not(condition: Any) -> Expr:
    return ~te.const(condition)


def likely(condition: Any) -> Any:
    return condition


def convert(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [convert(item) for item in value]
    return te.const(value) if isinstance(value, int | float) else value


def flat_compute(*arguments: Any, **options: Any) -> Any:
    """`tvm.compute`. Scripts that spell it so may date from when `/` divided integers."""
    token = typing_rules.integers_divide.set(True)
    try:
        return te.compute(*arguments, **options)
    finally:
        typing_rules.integers_divide.reset(token)


@dataclass(frozen=True)
class Stmt:
    body: Body


def _made_by(write: Callable[[], object]) -> Stmt:
    with loops.collecting() as body:
        write()
    return Stmt(tuple(body))


def _emit(statement: Stmt | None) -> None:
    """None stands for a body that was written with `te.loops`."""
    if not isinstance(statement, Stmt | None):
        raise ExprError(f"expected a statement, such as ib.get(), but got {statement!r}")
    for part in statement.body if statement else ():
        loops.emit(part)


def SeqStmt(seq: Any) -> Stmt:
    return Stmt(tuple(part for statement in seq for part in statement.body))


def stmt_seq(*statements: Stmt) -> Stmt:
    return SeqStmt(statements)


def call_packed(name: str, *arguments: Any) -> Stmt:
    return _made_by(lambda: loops.call_packed(name, *arguments))


class _Buffer(loops.BufferHandle):
    def vload(self, begin: Any, dtype: str | None = None) -> Expr:
        return self[begin]

    def vstore(self, begin: Any, value: Any) -> Stmt:
        return _made_by(partial(self.__setitem__, begin, value))


def decl_buffer(shape: Any, dtype: Any = None, name: str = "buffer", **layout: Any) -> _Buffer:
    """Strides, offsets and alignment need no declaring, since a body indexes by dimension."""
    declared = loops.buffer(shape, dtype or "float32", name)
    return _Buffer(declared.name, declared.extents, declared.dtype)


def _buffer_for(tensor: te.Tensor) -> _Buffer:
    return decl_buffer(tensor.shape, tensor.dtype, tensor.name)


def extern(
    shape: Any, inputs: Any, fcompute: Callable[..., Any], *arguments: Any, **options: Any
) -> Any:
    def body(ins: list[loops.BufferHandle], outs: list[loops.BufferHandle]) -> None:
        _emit(fcompute(ins, outs))

    return te.extern(shape, list(inputs), body, *arguments, **options)


def decl_tensor_intrin(
    op: Any,
    fcompute: Callable[..., Any],
    name: str = "tensor_intrin",
    binds: Mapping[te.Tensor, loops.BufferHandle] | None = None,
    **layout: Any,
) -> Any:
    def body(ins: list[loops.BufferHandle], outs: list[loops.BufferHandle]) -> Any:
        parts = fcompute(ins, outs)
        if not isinstance(parts, list | tuple):
            return _emit(parts)
        return [part and partial(_emit, part) for part in (*parts, None, None)[:3]]

    buffers = {tensor: _buffer_for(tensor) for tensor in (*op.input_tensors, *op.outputs)}
    return te.decl_tensor_intrin(op, body, name, {**buffers, **(binds or {})})


class IRBuilder(Partial):
    """`tir.ir_builder.create()`: it gathers statements, and `get` gives them as one."""

    def __init__(self) -> None:
        self._blocks: list[list[Any]] = [[]]

    def emit(self, statement: Stmt) -> None:
        self._blocks[-1] += _made_by(partial(_emit, statement)).body

    def get(self) -> Stmt:
        return Stmt(tuple(self._blocks[0]))

    @contextmanager
    def _block(self, opened: AbstractContextManager[Any]) -> Iterator[Any]:
        outer = self._blocks[-1]
        with loops.collecting() as last:
            last += outer[-1:]  # `else_` changes the statement before it
            with opened as value:
                self._blocks.append([])
                yield value
                _emit(Stmt(tuple(self._blocks.pop())))
        outer[-1:] = last

    def for_range(
        self,
        begin: Any,
        end: Any,
        name: str = "i",
        dtype: str = "int32",
        kind: str = "serial",
        for_type: str | None = None,
    ) -> AbstractContextManager[Expr]:
        kind = {"vectorize": "vectorized", "unroll": "unrolled"}.get(kind := for_type or kind, kind)
        return self._block(loops.for_range(begin, end, name, kind))

    def while_loop(self, condition: Any) -> AbstractContextManager[None]:
        return self._block(loops.while_(condition))

    def if_scope(self, cond: Any) -> AbstractContextManager[None]:
        return self._block(loops.if_(cond))

    def else_scope(self) -> AbstractContextManager[None]:
        return self._block(loops.else_())

    def new_scope(self) -> AbstractContextManager[None]:
        return self.if_scope(True)

    def let(self, var_name: str, value: Any) -> Expr:
        return self._emitting(partial(loops.let, value, var_name))

    def allocate(self, dtype: str, shape: Any, name: str = "buf", scope: str = "") -> "_Pointer":
        return _Pointer(self, self._emitting(partial(loops.allocate, shape, dtype, name)))

    def buffer_ptr(self, buf: loops.BufferHandle) -> "_Pointer":
        return _Pointer(self, buf)

    def likely(self, condition: Any) -> Any:
        return condition

    def _emitting(self, write: Callable[[], Any]) -> Any:
        with loops.collecting() as body:
            result = write()
        self._blocks[-1] += body
        return result


class _Pointer:
    """A buffer within a builder. One subscript counts through all of its dimensions."""

    def __init__(self, builder: IRBuilder, buffer: loops.BufferHandle) -> None:
        self._builder, self._buffer = builder, buffer
        self.dtype, self.shape = buffer.dtype, buffer.shape

    def _indices(self, index: Any) -> tuple[Any, ...]:
        if isinstance(index, tuple | list):
            return tuple(index)
        quotients = [index // math.prod(self.shape[d + 1 :]) for d in range(len(self.shape))]
        # The first is left as it is, so that an index past the end stays out of range.
        return (
            *quotients[:1],
            *(q % n for q, n in zip(quotients[1:], self.shape[1:], strict=True)),
        )

    def __getitem__(self, index: Any) -> Expr:
        return self._buffer[self._indices(index)]

    def __setitem__(self, index: Any, value: Any) -> None:
        self._builder._emitting(partial(self._buffer.__setitem__, self._indices(index), value))
