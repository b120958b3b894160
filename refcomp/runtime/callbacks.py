"""How a kernel calls a registered Python function, and how its exception gets back out.

The kernel passes a description of the call and its arguments in slots; a buffer is followed by
its extents. An exception cannot unwind native code, so it waits here under a status.
"""

import ctypes
import itertools
import json
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from refcomp.ir.dtypes import itemsize, to_numpy
from refcomp.ir.statements import Buffer, CallPacked
from refcomp.runtime import bad_indices
from refcomp.runtime.global_functions import get_global_func

INTERRUPTED = -2  # the status of a call that a signal ended before it began: see pool.ll
_MOST_WAITING = 1024  # Several threads of one loop may fail, and only one failure is collected.
_exceptions: dict[int, BaseException] = {}
_serials = itertools.count()


def describe(call: CallPacked, original: CallPacked) -> str:
    """The name, and for each argument its stored dtype, its true dtype, and a buffer's rank."""
    arguments = [
        (arg.dtype, true.dtype, len(arg.extents) if isinstance(arg, Buffer) else None)
        for arg, true in zip(call.args, original.args, strict=True)
    ]
    return json.dumps([call.name, *arguments])


def describe_bad_index(number: int, message: str, source: str, count: int) -> str:
    """The same for a call of `bad_indices.refuse`, with `count` integers."""
    return json.dumps([[number, message, source], *[("int64", "int64", None)] * count])


def invoke(description: str, values: Iterator[Any]) -> int:
    """Make the call with the flat arrays and the scalars of unjitted source."""
    name, *described = json.loads(description)
    arguments: list[Any] = []
    for stored, dtype, rank in described:
        value = np.asarray(next(values), to_numpy(stored))
        if rank is not None:
            shape = [max(next(values), 0) for _ in range(rank)]
            arguments.append(value.view(to_numpy(dtype)).reshape(shape))
        else:
            arguments.append(value.item())
    callee = get_global_func(name) if isinstance(name, str) else partial(bad_indices.refuse, *name)
    callee(*arguments)
    return 0


def array_at(address: int, dtype: str, size: int) -> Any:
    """A flat array over memory that something else owns."""
    memory = (ctypes.c_char * (size * itemsize(dtype))).from_address(address)
    return np.frombuffer(memoryview(memory), to_numpy(dtype))


def _read_slots(description: str, slots: int) -> Iterator[Any]:
    for stored, _, rank in json.loads(description)[1:]:
        if rank is None:
            yield array_at(slots, stored, 1)[0]
        else:
            address, *extents = array_at(slots, "int64", 1 + rank).tolist()
            yield array_at(address, stored, math.prod(max(extent, 0) for extent in extents))
            yield from extents
        slots += 8 * (1 + (rank or 0))


@ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int32))
def call_python(description: bytes, slots: int, status: Any) -> None:
    """The service that native code calls."""
    try:
        status[0] = invoke(description.decode(), _read_slots(description.decode(), slots))
    except BaseException as error:
        failure = INTERRUPTED - 1 - next(_serials) % _MOST_WAITING
        _exceptions[failure] = error
        status[0] = failure


def take_exception(status: int) -> BaseException:
    """The exception for which `call_python` gave `status`."""
    return KeyboardInterrupt() if status == INTERRUPTED else _exceptions.pop(status)
