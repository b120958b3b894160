"""What an exported function does when it is called, in a form that serves a kernel and a model."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from refcomp.errors import ArgumentError, UnsupportedError
from refcomp.ir import dtypes
from refcomp.ir.nodes import Const, Var
from refcomp.ir.statements import Buffer, Function
from refcomp.runtime.kernel import Kernel, slot_order
from refcomp.runtime.memory import pack
from refcomp.runtime.plans import Entry, Plan

WEIGHTS, ARENA = "weights", "arena"


class Place(NamedTuple):
    """What a slot holds: a parameter of the entry, or an address in the weights or the arena."""

    region: Buffer | Var | str
    offset: int = 0


class Launch(NamedTuple):
    """One call of a kernel. Its status `n` means `messages[n - 1]`."""

    symbol: str
    places: tuple[Place, ...]
    messages: tuple[str, ...]
    label: str = ""


class Copy(NamedTuple):
    """Fills an output that no kernel writes, since it repeats another tensor."""

    output: Buffer
    source: Place
    size: int


@dataclass(frozen=True)
class Routine:
    """The launches and then the copies, under the name and the parameters of `function`."""

    function: Function
    launches: tuple[Launch, ...]
    copies: tuple[Copy, ...] = ()
    arena_bytes: int = 0


def check_name(name: str) -> None:
    """An exported name starts several C symbols."""
    if not (isinstance(name, str) and re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name)):
        raise ArgumentError(
            f"{name!r} cannot name exported code; use a letter, then letters, digits and '_'"
        )


def check_exportable(function: Function, kernel: Kernel) -> None:
    """Refuse what cannot be called from C, or cannot run without Python."""
    check_name(function.name)
    if kernel.calls_python:
        raise UnsupportedError(f"{function.name} calls Python, so it runs only in this process")
    for param in function.params:
        if isinstance(param, Var) and (
            param.dtype in dtypes.NARROW_FLOATS or 1 < dtypes.bits(param.dtype) < 8
        ):
            raise UnsupportedError(
                f"C has no {param.dtype} for the scalar {param.name}; pass a wider type and cast it"
            )


def kernel_routine(
    function: Function, symbol: str, messages: tuple[str, ...]
) -> tuple[Routine, bytes]:
    """The routine that calls one kernel, and its weights."""
    arrays = [np.asarray(array, buffer.dtype) for buffer, array in function.constants]
    offsets, _ = pack(array.nbytes for array in arrays)
    constants = {buffer: at for (buffer, _), at in zip(function.constants, offsets, strict=True)}
    places = tuple(
        Place(WEIGHTS, constants[held]) if held in constants else Place(held)  # type: ignore[index]
        for held in slot_order(function)
    )
    return Routine(function, (Launch(symbol, places, messages),)), joined(arrays)


def model_routine(plan: Plan, name: str) -> Routine:
    """The routine that runs a model. Its weights are `joined` from the params, in their order."""

    def buffer(entry: Entry) -> Buffer:
        return Buffer(entry.name, tuple(map(Const, entry.shape)), entry.dtype)

    inputs = [buffer(entry) for entry in plan.inputs]
    outputs = [buffer(output.entry) for output in plan.outputs]
    offsets, _ = pack(entry.size for entry in plan.params)
    places = dict(zip(plan.inputs, map(Place, inputs), strict=True))
    places |= {entry: Place(WEIGHTS, at) for entry, at in zip(plan.params, offsets, strict=True)}
    places |= {
        entry: Place(ARENA, at) for entry in plan.made if isinstance(at := entry.offset, int)
    }
    copies = []
    for (entry, source), given in zip(plan.outputs, outputs, strict=True):
        if places.setdefault(source, Place(given)).region is not given:
            copies.append(Copy(given, places[source], entry.size))
    launches = tuple(
        Launch(
            call.symbol,
            tuple(places[entry] for entry in (*call.inputs, *call.outputs)),
            tuple(f"{call.label}: {message}" for message in call.messages),
            call.label,
        )
        for call in plan.calls
    )
    function = Function(name, (*inputs, *outputs), tuple(outputs), ())
    return Routine(
        function,
        launches,
        tuple(copies),
        sum(n for n in plan.arenas.values() if isinstance(n, int)),
    )


def joined(arrays: Iterable[NDArray[Any]]) -> bytes:
    """The arrays end to end, each at the offset that `pack` gives it."""
    flat = [np.ascontiguousarray(array).reshape(-1).view(np.uint8) for array in arrays]
    offsets, size = pack(part.size for part in flat)
    block = np.zeros(size, np.uint8)
    for part, offset in zip(flat, offsets, strict=True):
        block[offset : offset + part.size] = part
    return block.tobytes()
