"""What an exported function does when it is called: it calls one kernel, which may be a model."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from refcomp.errors import ArgumentError, UnsupportedError
from refcomp.ir import dtypes
from refcomp.ir.nodes import Var
from refcomp.ir.statements import Buffer, Function
from refcomp.runtime.aligned_arrays import pack
from refcomp.runtime.kernel import Kernel
from refcomp.runtime.plans import Entry, Plan, as_node


class Routine(NamedTuple):
    """The kernel `symbol`, on the slots of `function`. Its status `n` means `messages[n - 1]`."""

    function: Function
    symbol: str
    messages: tuple[str, ...]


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


def signature(plan: Plan, name: str) -> Function:
    """A model as a function of its inputs and then its outputs. Their shapes must be fixed."""

    def buffer(entry: Entry) -> Buffer:
        return Buffer(entry.name, tuple(map(as_node, entry.shape)), entry.dtype)

    outputs = tuple(buffer(entry) for entry, _ in plan.outputs)
    return Function(name, (*map(buffer, plan.inputs), *outputs), outputs, ())


def joined(arrays: Iterable[NDArray[Any]]) -> bytes:
    """The arrays end to end, each at the offset that `pack` gives it."""
    flat = [np.ascontiguousarray(array).reshape(-1).view(np.uint8) for array in arrays]
    offsets, size = pack(part.size for part in flat)
    block = np.zeros(size, np.uint8)
    for part, offset in zip(flat, offsets, strict=True):
        block[offset : offset + part.size] = part
    return block.tobytes()
