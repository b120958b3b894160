"""The axes of a GPU, to which loops are bound.

A launch is a grid of blocks, and a block is a grid of threads that share memory and can wait for
each other. A virtual thread is a loop that one real thread runs, interleaved with its fellows.
"""

from typing import Any

from refcomp.errors import ScheduleError
from refcomp.ir.nodes import ZERO, Cast
from refcomp.ir.origin import caller
from refcomp.te.expr import AxisVar, IterVar
from refcomp.te.schedule.schemes import Scheme

BLOCK_TAGS = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
THREAD_TAGS = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
VIRTUAL_TAG = "vthread"
SCOPES = ("global", "shared", "local")  # memory for all, for a block, and for a thread
_VIRTUAL_SPELLINGS = (VIRTUAL_TAG, "vthread.x", "vthread.y", "vthread.z", "cthread")


class ThreadVar(AxisVar):
    """The node of a GPU axis. It stands for whichever loop is bound to its tag."""

    __slots__ = ("tag",)
    tag: str


class ThreadAxis(IterVar):
    """What `thread_axis` returns."""

    def __init__(self, tag: str, name: str) -> None:
        super().__init__(name, "thread", ZERO, thread_tag=tag)
        self.symbol = symbol = ThreadVar(name)
        symbol.tag, self._node = tag, Cast(symbol, "int32")


def thread_axis(dom: Any = None, tag: str = "", name: str = "") -> IterVar:
    """A GPU axis for `Stage.bind`: "blockIdx.x", "threadIdx.y" and so on, or "vthread".

    The tag may stand in first place. `dom` is accepted and not needed: the loop gives the extent.
    """
    tag = dom if isinstance(dom, str) else tag
    if tag not in (*BLOCK_TAGS, *THREAD_TAGS, *_VIRTUAL_SPELLINGS):
        tags = ", ".join((*BLOCK_TAGS, *THREAD_TAGS, VIRTUAL_TAG))
        raise ScheduleError(f"{caller()}: a thread axis is one of {tags}, not {tag!r}")
    return ThreadAxis(VIRTUAL_TAG if tag in _VIRTUAL_SPELLINGS else tag, str(name) or tag)


def binding_fault(scheme: Scheme, axis: IterVar, thread: Any) -> str | None:
    """Why the loop `axis` cannot be bound to `thread`, if it cannot."""
    if not isinstance(thread, ThreadAxis):
        return f'it takes an axis such as te.thread_axis("threadIdx.x"), not {thread!r}'
    tag = thread.thread_tag
    if axis.kind != "spatial" and tag not in THREAD_TAGS:
        return (
            f"the iterations of {axis.name} all update one element, and only the threads of a "
            "block can combine their results. Bind it to a threadIdx, or use s.rfactor first"
        )
    if axis.kind == "mixed":
        return f"{axis.name} is a spatial loop fused with a reduce loop; bind them apart"
    for other, mark in scheme.marks.items():
        if mark.thread == tag != VIRTUAL_TAG and other is not axis:
            return f"{other.name} is bound to {tag} already, at {mark.origin}; fuse the two loops"
    return None
