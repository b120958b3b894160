"""Keeping Python's collector of cycles out of the way of a compile, or of an import.

A compile makes millions of small objects. Python would look through the young ones after every few
hundred, and often through all that the process holds: a tenth of the time, or more.
"""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from refcomp.runtime.system import forget_library, trim_heap

_ALLOCATIONS = 100_000  # between two collections
_FEWEST_SWEPT = 150_000  # new objects; a model of a few hundred nodes never makes so many


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """The threshold is the whole process's, so the first to enter is the one to restore it."""
    usual, *older = gc.get_threshold()
    if not 0 < usual < _ALLOCATIONS:
        yield
        return
    try:
        gc.set_threshold(_ALLOCATIONS, *older)
        yield
    finally:
        gc.set_threshold(usual, *older)


def sweeper() -> Callable[[], None]:
    """What to call between graph passes, each of which leaves the graph before it as garbage.

    It collects once there are many more objects than last time. Python keeps the memory that
    they took, so that is best used again.
    """
    kept = sys.getallocatedblocks()

    def sweep() -> None:
        nonlocal kept
        if sys.getallocatedblocks() - kept > max(_FEWEST_SWEPT, kept // 8):
            gc.collect()
            trim_heap()
            kept = sys.getallocatedblocks()

    return sweep


def give_back_memory() -> None:
    """After a large plan is made or read. Its graphs, or LLVM, may take as much as its weights."""
    gc.collect()
    trim_heap()
    forget_library("libllvmlite")
