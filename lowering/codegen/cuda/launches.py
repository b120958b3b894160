"""The shape of a launch, and the limits that every CUDA device since 2012 sets on it."""

import math
from collections.abc import Iterator

from refcomp.errors import ScheduleError
from refcomp.ir.algebra import Facts, simplify
from refcomp.ir.dtypes import itemsize
from refcomp.ir.nodes import FALSE, ONE, TRUE, Call, Const, Node
from refcomp.ir.statements import Allocate, Assert, Body, Buffer, For, Statement, walk_statements
from refcomp.te.schedule.threads import BLOCK_TAGS, THREAD_TAGS

TAGS = (*BLOCK_TAGS, *THREAD_TAGS)
MOST_THREADS = 1024  # in a block
SHARED_BYTES = 48 << 10  # that a kernel may declare
_LIMITS = dict(zip(TAGS, (2**31 - 1, 65535, 65535, 1024, 1024, 64), strict=True))


def is_launch(statement: Statement) -> bool:
    return isinstance(statement, For) and statement.thread in TAGS


def product(*factors: Node) -> Node:
    total: Node = ONE
    for factor in factors:
        total = Call("mul", total, factor)
    return simplify(total, Facts())


def constant_bytes(buffer: Buffer) -> int | None:
    """The size of a buffer, unless that depends on the sizes of the call."""
    sizes = [extent.value for extent in buffer.extents if isinstance(extent, Const)]
    return math.prod(sizes) * itemsize(buffer.dtype) if len(sizes) == len(buffer.extents) else None


def launch_extents(body: Body) -> dict[str, Node]:
    """How many blocks or threads each axis has: as many as its longest loop, and at least one."""
    extents: dict[str, Node] = dict.fromkeys(TAGS, ONE)
    for loop in walk_statements(body):
        if isinstance(loop, For) and loop.thread in TAGS:
            extents[loop.thread] = simplify(Call("max", extents[loop.thread], loop.stop), Facts())
    return extents


def check_limits(body: Body, extents: dict[str, Node]) -> Iterator[Assert]:
    """Refuse a launch that is too large, or give the tests that only a call can decide."""
    origin = getattr(body[0], "origin", None)
    counts = [(f"on {tag}", extents[tag], limit) for tag, limit in _LIMITS.items()]
    counts.append(("threads in a block", product(*map(extents.get, THREAD_TAGS)), MOST_THREADS))  # type: ignore[arg-type]
    for what, count, limit in counts:
        fits = simplify(Call("le", count, Const(limit)), Facts())
        problem = f"the launch has {count} {what}, and a GPU allows {limit}; split the loop further"
        if fits is FALSE:
            raise ScheduleError(f"{origin}: {problem}")
        if fits is not TRUE:
            yield Assert(fits, f"with these sizes, {problem}")
    shared = {
        statement.buffer: constant_bytes(statement.buffer) or 0
        for statement in walk_statements(body)
        if isinstance(statement, Allocate) and statement.buffer.scope == "shared"
    }
    if is_launch(body[0]) and (total := sum(shared.values())) > SHARED_BYTES:
        raise ScheduleError(
            f"{origin}: {', '.join(buffer.name for buffer in shared)} would take {total} bytes of "
            f"shared memory, and a block has {SHARED_BYTES}; compute them at an inner loop"
        )
