"""Moves each large allocation out of the serial loops around it, and makes sure that it can exist.

    for i in range(m):                      P = allocate(float32[n])
        P = allocate(float32[n])            for i in range(m):
        ...                                     ...

A small buffer stays where it is: it costs nothing on the stack, and may end up in registers.
"""

import math
from dataclasses import replace
from functools import partial, reduce

from refcomp.ir.nodes import ZERO, Call, Const, cast, conjunction
from refcomp.ir.statements import (
    Allocate,
    Assert,
    Body,
    Buffer,
    For,
    Function,
    Statement,
    with_bodies,
)

_SMALL = 1024  # elements
_MOST_ELEMENTS = 2**56  # so that no offset or size in bytes overflows


def place_allocations(function: Function) -> Function:
    return replace(function, body=_scope(function.body))


def _scope(body: Body) -> Body:
    """A body that one thread runs, with the large buffers of each statement just before it."""
    result: list[Statement] = []
    for statement in body:
        found: list[Buffer] = []
        rest = _without_large((statement,), found)
        for buffer in found:
            result += [*_size_check(buffer), Allocate(buffer)]
        result += rest
    return tuple(result)


def _without_large(body: Body, found: list[Buffer]) -> Body:
    result: list[Statement] = []
    for statement in body:
        match statement:
            case Allocate(buffer) if (_elements(buffer) or math.inf) > _SMALL:
                found.append(buffer)
            case For(kind="parallel"):
                result.append(with_bodies(statement, _scope))
            case _:
                result.append(with_bodies(statement, lambda inner: _without_large(inner, found)))
    return tuple(result)


def _elements(buffer: Buffer) -> int | None:
    sizes = [extent.value for extent in buffer.extents if isinstance(extent, Const)]
    return math.prod(sizes) if len(sizes) == len(buffer.extents) else None


def _size_check(buffer: Buffer) -> Body:
    if (elements := _elements(buffer)) is not None and elements < _MOST_ELEMENTS:
        return ()
    size = reduce(partial(Call, "mul"), [cast(extent, "float64") for extent in buffer.extents])
    possible = conjunction(
        *(Call("le", ZERO, extent) for extent in buffer.extents if extent.vars),
        Call("lt", size, Const(_MOST_ELEMENTS, "float64")),
    )
    return (Assert(possible, f"with these sizes, {buffer.name} cannot be allocated"),)
