"""Expression nodes, shared by tensor definitions and the loop IR.

    node = Var | Const | Call(op, args) | Cast(value) | Reinterpret(value)
         | Select(condition, if_true, if_false)
         | Load(source, indices, mask) | Checked(index, extent, mask)
         | Ramp(base, stride) | Broadcast(value)                       (vectors only)

Nodes are immutable and interned: building the same node twice gives the same object. So equality
is identity, hashing takes constant time, and an expression is a graph whose shared parts exist
once. Constructors trust their caller; the DSL is where types are checked.
"""

from __future__ import annotations

import itertools
import struct
import threading
import weakref
import zlib
from collections.abc import Sequence
from functools import lru_cache, singledispatch
from typing import Any, Self

from refcomp.ir.dtypes import INDEX
from refcomp.ir.operations import PREDICATES


class _Entry(weakref.ref[Any]):
    """A node's place in the table. `WeakValueDictionary` does the same in twice the time."""

    __slots__ = ("identity",)
    identity: tuple[Any, ...]


_interned: dict[tuple[Any, ...], _Entry] = {}
_interning = threading.RLock()
_serials = itertools.count()
_NO_VARS: frozenset[Var] = frozenset()
TYPICAL_SIZE = 1000  # what a size is taken to be if nobody says


def _forget(entry: _Entry, table: Any = _interned, lock: Any = _interning) -> None:
    """A node has died. That may happen at exit, when this module's globals are gone."""
    with lock:
        if table.get(entry.identity) is entry:
            del table[entry.identity]


class Node:
    """A typed value: one scalar, or a vector of `lanes` scalars."""

    __slots__ = (
        "__weakref__", "args", "checks", "dtype", "lanes", "polynomial", "rank", "reads", "vars",
    )  # fmt: skip

    args: tuple[Node, ...]
    dtype: str
    lanes: int
    vars: frozenset[Var]  # the variables anywhere beneath
    reads: bool  # whether a Load is anywhere beneath
    checks: bool  # whether a Checked is
    # An order for terms: the newest variable beneath, the height, and a hash of the structure that
    # is the same in every process. A node ranks above all that it contains.
    rank: tuple[int, int, int]
    polynomial: Any  # where the index algebra keeps the normal form, once it has worked it out

    @classmethod
    def _intern(
        cls, dtype: str, args: tuple[Node, ...], key: object = None, lanes: int = 1, **fields: Any
    ) -> Self:
        # The table holds ids, so that it keeps nothing alive. The node itself holds the objects.
        identity = (cls, dtype, key, lanes, *map(id, args))
        if (entry := _interned.get(identity)) and (found := entry()):
            return found
        node = object.__new__(cls)
        for name in fields:
            setattr(node, name, fields[name])
        variables, reads, checks = _NO_VARS, "source" in fields, "message" in fields
        newest, tallest = -1, -1
        digests = [_checksum(dtype, fields["source"].name if reads else key)]
        for arg in args:  # without `max`, which would double the time that a node takes to make
            serial, height, digest = arg.rank
            newest = serial if serial > newest else newest
            tallest = height if height > tallest else tallest
            lanes = arg.lanes if arg.lanes > lanes else lanes
            digests.append(digest)
            if not arg.vars <= variables:
                variables = arg.vars if variables <= arg.vars else variables | arg.vars
            reads, checks = reads or arg.reads, checks or arg.checks
        node.args, node.dtype, node.lanes = args, dtype, lanes
        node.vars, node.reads, node.checks = variables, reads, checks
        node.rank, node.polynomial = (newest, tallest + 1, hash(tuple(digests))), None
        entry = _Entry(node, _forget)
        entry.identity = identity
        with _interning:
            if found := _interned.setdefault(identity, entry)():  # perhaps another thread's
                return found
            _interned[identity] = entry
        return node

    def with_args(self, args: Sequence[Node]) -> Node:
        """The same kind of node over other children."""
        return self

    def __repr__(self) -> str:
        return as_text(self)


@singledispatch
def as_text(thing: object) -> str:
    """A node or a function, for people to read. `printer.py` registers how each is written."""
    raise NotImplementedError


@lru_cache(4096)
def _checksum(text: str, label: object = "") -> int:
    return zlib.crc32(f"{text}{label}".encode(errors="replace"))


class Var(Node):
    """A loop variable, a size or a scalar argument. Two variables of one name are distinct.

    An integer argument is an index in the IR; `declared` is the dtype that its value must fit.
    A size may have a `likely` value, which only chooses among correct schedules, and `bounds` that
    whoever gives it a value has checked.
    """

    __slots__ = ("bounds", "declared", "likely", "name", "serial")
    name: str
    serial: int
    declared: str
    likely: int
    bounds: tuple[int, int] | None

    def __init__(self, name: str, dtype: str = INDEX, lanes: int = 1, declared: str = "") -> None:
        self.declared, self.likely, self.bounds = declared or dtype, TYPICAL_SIZE, None
        self.name, self.serial = name, next(_serials)
        self.rank, self.polynomial = (self.serial, 0, _checksum(name)), None
        self.args, self.dtype, self.lanes = (), dtype, lanes
        self.vars, self.reads, self.checks = frozenset((self,)), False, False


class Const(Node):
    """A constant, whose value is exactly representable in its dtype. 0.0 is not -0.0."""

    __slots__ = ("value",)
    __match_args__ = ("value",)
    value: Any

    def __new__(cls, value: float, dtype: str = INDEX) -> Self:
        if dtype == INDEX:
            return _index_constant(int(value))
        if "float" in dtype:
            return cls._intern(dtype, (), struct.pack("<d", value), value=float(value))
        return cls._intern(dtype, (), int(value), value=(bool if dtype == "bool" else int)(value))


@lru_cache(4096)
def _index_constant(value: int) -> Any:
    """The algebra asks for the same few numbers again and again, so recent ones are kept alive."""
    return Const._intern(INDEX, (), value, value=value)


class Call(Node):
    """A scalar operation from `refcomp.ir.operations`, applied lane by lane."""

    __slots__ = ("op",)
    __match_args__ = ("op", "args")
    op: str

    def __new__(cls, op: str, *args: Node) -> Self:
        return cls._intern("bool" if op in PREDICATES else args[0].dtype, args, op, op=op)

    def with_args(self, args: Sequence[Node]) -> Node:
        return Call(self.op, *args)


class Cast(Node):
    """A conversion of a value.

    To an integer: an integer wraps; a float truncates and saturates, and NaN gives 0. To bool:
    whether the value differs from 0. To a float: the nearest value, ties to even. An integer
    reaches a narrow float by way of float64. What is too large for a float becomes its infinity,
    failing that its NaN, failing that its largest value; a float without NaN takes NaN as -0.0.
    """

    __slots__ = ("value",)
    __match_args__ = ("value",)
    value: Node

    def __new__(cls, value: Node, dtype: str) -> Self:
        return cls._intern(dtype, (value,), value=value)

    def with_args(self, args: Sequence[Node]) -> Node:
        return Cast(args[0], self.dtype)


class Reinterpret(Node):
    """The bits of a value, read as another dtype of the same size in memory."""

    __slots__ = ("value",)
    __match_args__ = ("value",)
    value: Node

    def __new__(cls, value: Node, dtype: str) -> Self:
        return cls._intern(dtype, (value,), value=value)

    def with_args(self, args: Sequence[Node]) -> Node:
        return Reinterpret(args[0], self.dtype)


class Select(Node):
    """A conditional. A load or a check in the arm that is not taken does not happen."""

    __slots__ = ("condition", "if_false", "if_true")
    __match_args__ = ("condition", "if_true", "if_false")
    condition: Node
    if_true: Node
    if_false: Node

    def __new__(cls, condition: Node, if_true: Node, if_false: Node) -> Self:
        args = (condition, if_true, if_false)
        return cls._intern(
            if_true.dtype, args, condition=condition, if_true=if_true, if_false=if_false
        )

    def with_args(self, args: Sequence[Node]) -> Node:
        return Select(*args)


class Source:
    """What a `Load` reads: a tensor in a definition, a buffer in the loop IR."""

    name: str
    dtype: str
    extents: tuple[Node, ...]


TRUE = Const(True, "bool")
FALSE = Const(False, "bool")
ZERO = Const(0)
ONE = Const(1)


class Load(Node):
    """An element of `source`. Where `mask` is false, nothing is read and the value is 0."""

    __slots__ = ("indices", "mask", "source")
    __match_args__ = ("source", "indices")
    source: Any
    indices: tuple[Node, ...]
    mask: Node

    def __new__(cls, source: Source, indices: Sequence[Node], mask: Node = TRUE) -> Self:
        return cls._intern(
            source.dtype,
            (*indices, mask),
            id(source),
            source=source,
            indices=tuple(indices),
            mask=mask,
        )

    def with_args(self, args: Sequence[Node]) -> Node:
        return Load(self.source, args[:-1], args[-1])


class Checked(Node):
    """`index`, tested at run time: outside `[0, extent)` the call fails with `message`.

    Where `mask` is false, nothing is tested.
    """

    __slots__ = ("extent", "index", "mask", "message")
    __match_args__ = ("index", "extent")
    index: Node
    extent: Node
    mask: Node
    message: str

    def __new__(cls, index: Node, extent: Node, message: str, mask: Node = TRUE) -> Self:
        args = (index, extent, mask)
        return cls._intern(
            INDEX, args, message, index=index, extent=extent, message=message, mask=mask
        )

    def with_args(self, args: Sequence[Node]) -> Node:
        return Checked(args[0], args[1], self.message, args[2])


class Ramp(Node):
    """The index vector `base, base + stride, base + 2 * stride, ...`."""

    __slots__ = ("base", "stride")
    __match_args__ = ("base", "stride")
    base: Node
    stride: Node

    def __new__(cls, base: Node, stride: Node, lanes: int) -> Self:
        return cls._intern(INDEX, (base, stride), lanes=lanes, base=base, stride=stride)

    def with_args(self, args: Sequence[Node]) -> Node:
        return Ramp(args[0], args[1], self.lanes)


class Broadcast(Node):
    """A vector with one scalar in every lane."""

    __slots__ = ("value",)
    __match_args__ = ("value",)
    value: Node

    def __new__(cls, value: Node, lanes: int) -> Self:
        return cls._intern(value.dtype, (value,), lanes=lanes, value=value)

    def with_args(self, args: Sequence[Node]) -> Node:
        return Broadcast(args[0], self.lanes)


def cast(node: Node, dtype: str) -> Node:
    """`node` as a `dtype`, with no cast if it is one already."""
    return node if node.dtype == dtype else Cast(node, dtype)


def conjunction(*conditions: Node) -> Node:
    """The node that is true when all of `conditions` are."""
    result: Node = TRUE
    for condition in dict.fromkeys(conditions):
        if condition is FALSE:
            return FALSE
        if condition is not TRUE:
            result = condition if result is TRUE else Call("and", result, condition)
    return result


def conjuncts(condition: Node) -> list[Node]:
    """The inverse of `conjunction`: the parts of `a and b and ...`, left to right."""
    parts: dict[Node, None] = {}
    seen, pending = {TRUE}, [condition]
    while pending:
        node = pending.pop()
        if node in seen:
            continue
        seen.add(node)  # type: ignore[arg-type]
        if isinstance(node, Call) and node.op == "and":
            pending += reversed(node.args)
        else:
            parts[node] = None
    return list(parts)


def negation(condition: Node) -> Node:
    """The node that is true when `condition` is not."""
    match condition:
        case Const(value):
            return Const(not value, "bool")
        case Call("not", (inner,)):
            return inner
    return Call("not", condition)
