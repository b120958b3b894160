"""The shape of a launch, and whether a device can take it."""

import math

from refcomp.errors import ScheduleError
from refcomp.ir.algebra import Facts, simplify
from refcomp.ir.dtypes import itemsize
from refcomp.ir.nodes import ONE, ZERO, Call, Const, Node
from refcomp.ir.statements import Allocate, Body, Buffer, For, Statement, walk_statements
from refcomp.runtime.devices.device import TAGS, Limits
from refcomp.te.schedule.threads import THREAD_TAGS


def is_launch(statement: Statement) -> bool:
    return isinstance(statement, For) and statement.thread in TAGS


def product(*factors: Node) -> Node:
    total: Node = ONE
    for factor in factors:
        total = Call("mul", total, factor)
    return simplify(total, Facts())


def element_count(buffer: Buffer) -> Node:
    return product(*(Call("max", extent, ZERO) for extent in buffer.extents))


def constant_bytes(buffer: Buffer) -> int | None:
    """The size of a buffer, unless that depends on the sizes of the call."""
    sizes = [max(extent.value, 0) for extent in buffer.extents if isinstance(extent, Const)]
    return math.prod(sizes) * itemsize(buffer.dtype) if len(sizes) == len(buffer.extents) else None


def launch_extents(body: Body) -> dict[str, Node]:
    """How many blocks or threads each axis has: as many as its longest loop.

    That is at least one, unless the loop is around all the rest. Then none means no launch.
    """
    loops = [s for s in walk_statements(body) if isinstance(s, For) and is_launch(s)]
    extents = dict.fromkeys(TAGS, ONE) | {loop.thread: loop.stop for loop in loops[:1]}
    for loop in loops[1:]:
        extents[loop.thread] = simplify(Call("max", extents[loop.thread], loop.stop), Facts())
    return extents


def shared_bytes(body: Body) -> dict[str, int]:
    """The size of each shared buffer of a launch, by name. One of an open size is not on chip."""
    sizes: dict[str, int] = {}
    for statement in walk_statements(body):
        if isinstance(statement, Allocate) and (buffer := statement.buffer).scope == "shared":
            sizes[buffer.name] = sizes.get(buffer.name, 0) + (constant_bytes(buffer) or 0)
    return sizes


def check_limits(body: Body, limits: Limits) -> None:
    """Refuse a launch that is too large whatever the sizes, and blame the line that bound it."""
    for statement in body:
        if not is_launch(statement):
            check_limits(
                (*getattr(statement, "body", ()), *getattr(statement, "orelse", ())), limits
            )
            continue
        extents = launch_extents((statement,))
        counts = limits.on_counts([*extents.values()], product(*(extents[t] for t in THREAD_TAGS)))
        problems = [said for n, most, said in counts if isinstance(n, Const) and n.value > most]
        for problem in filter(
            None, [*problems, limits.on_shared_memory(shared_bytes((statement,)))]
        ):
            raise ScheduleError(f"{statement.origin}: {problem}")  # type: ignore[union-attr]
