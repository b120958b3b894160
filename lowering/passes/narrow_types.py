"""Replaces each narrow type by its bits in memory, and by a wider type in arithmetic.

    C[i] = A[i] * B[i]    becomes    C[i] = encode(decode(A[i]) * decode(B[i]))

where the buffers now hold unsigned integers. Every operation is rounded or wrapped to its dtype.
A value that is only moved is never converted, so it keeps its bits, even as a NaN.
"""

from dataclasses import replace
from typing import Any, NamedTuple

from refcomp.ir.nodes import Call, Cast, Const, Load, Node, Reinterpret, Select, Var, cast
from refcomp.ir.statements import (
    Allocate,
    Buffer,
    CallPacked,
    Function,
    Let,
    Prefetch,
    Statement,
    Store,
    rewrite_statements,
    with_expressions,
)
from refcomp.ir.traversal import walk
from refcomp.lowering.passes.narrow_formats import CARRIERS, decode, encode, storage, stored
from refcomp.te.expr import Expr

_EXACT = ("min", "max")  # their result is one of their operands


class _Forms(NamedTuple):
    """An expression as it is stored, and as it is computed with. Only narrow types differ."""

    bits: Node
    value: Node


def emulate_narrow_types(function: Function, converts_halves: bool = False) -> Function:
    """With `converts_halves`, casts between float16 and float32 are left to the CPU."""
    emulator = _Emulator(converts_halves)
    buffer = emulator.buffer
    return replace(
        function,
        params=tuple(
            buffer(param) if isinstance(param, Buffer) else emulator.variable(param)
            for param in function.params
        ),
        outputs=tuple(map(buffer, function.outputs)),
        body=rewrite_statements(function.body, lambda statement: [emulator.statement(statement)]),
        in_place=tuple((buffer(read), buffer(written)) for read, written in function.in_place),
        updated=tuple((buffer(read), buffer(written)) for read, written in function.updated),
        constants=tuple(
            (buffer(old), stored(array, old.dtype) if old.dtype in CARRIERS else array)
            for old, array in function.constants
        ),
    )


class _Emulator:
    """Builds both forms of each expression. The one that nothing uses is never emitted."""

    def __init__(self, converts_halves: bool) -> None:
        self.converts_halves = converts_halves
        self.buffers: dict[Buffer, Buffer] = {}
        self.done: dict[Node, _Forms] = {}

    def buffer(self, old: Buffer) -> Buffer:
        if old not in self.buffers:
            extents = tuple(self.forms(extent).value for extent in old.extents)
            dtype = storage(old.dtype) if old.dtype in CARRIERS else old.dtype
            same = (extents, dtype) == (old.extents, old.dtype)
            self.buffers[old] = old if same else replace(old, extents=extents, dtype=dtype)
        return self.buffers[old]

    def variable(self, old: Var) -> Any:
        return self.forms(old).bits

    def statement(self, statement: Statement) -> Statement:
        match statement:
            case CallPacked(name, args):
                passed = (
                    self.buffer(a) if isinstance(a, Buffer) else self.forms(a).value for a in args
                )
                return CallPacked(name, tuple(passed))
            case Let(var, value):
                return Let(self.variable(var), self.forms(value).bits)
            case Store(buffer) | Allocate(buffer) | Prefetch(buffer):
                statement = replace(statement, buffer=self.buffer(buffer))
        return with_expressions(statement, lambda node: self.forms(node).bits)

    def forms(self, root: Node) -> _Forms:
        for node in walk(root, enter=lambda node: node not in self.done):
            self.done[node] = self._convert(node, [self.done[arg] for arg in node.args])
        return self.done[root]

    def _convert(self, node: Node, args: list[_Forms]) -> _Forms:
        dtype, values = node.dtype, [arg.value for arg in args]
        narrow = dtype in CARRIERS
        result: Node
        match node:
            case Load(source):
                return self._from_bits(Load(self.buffer(source), values[:-1], values[-1]), dtype)
            case Reinterpret():
                bits, holder = args[0].bits, storage(dtype) if narrow else dtype
                return self._from_bits(
                    bits if bits.dtype == holder else Reinterpret(bits, holder), dtype
                )
            case Cast() if not narrow:
                return self._from_bits(cast(values[0], dtype), dtype)
            case _ if not narrow:
                unchanged = tuple(values) == node.args
                return self._from_bits(node if unchanged else node.with_args(values), dtype)
            case Var():
                return self._from_bits(Var(node.name, storage(dtype)), dtype)
            case Const(value):
                bits = Const(int(stored(value, dtype)), storage(dtype))
                return _Forms(bits, Const(value, CARRIERS[dtype]))
            case Select():
                return _Forms(Select(*(arg.bits for arg in args)), Select(*values))
            case Call("popcount"):  # the carrier of a negative number has more bits set
                result = Call("popcount", encode(Expr(values[0]), dtype).node)
            case Call(op) if op in _EXACT:
                exact = Call(op, *values)
                return _Forms(self._encoded(exact, dtype), exact)
            case Cast():
                result = values[0]
            case _:
                result = node.with_args(values)
        return self._from_bits(self._encoded(result, dtype), dtype)

    def _encoded(self, value: Node, dtype: str) -> Node:
        if self.converts_halves and dtype == "float16" and value.dtype == "float32":
            return Reinterpret(Cast(value, dtype), storage(dtype))
        return encode(Expr(value), dtype).node

    def _from_bits(self, bits: Node, dtype: str) -> _Forms:
        if self.converts_halves and dtype == "float16":
            return _Forms(bits, Cast(Reinterpret(bits, dtype), "float32"))
        return _Forms(bits, decode(Expr(bits), dtype).node if dtype in CARRIERS else bits)
