"""Keeping Python's collector of cycles out of the way of a compile, or of an import.

A compile makes millions of small objects. Python would look through the young ones after every few
hundred, and often through all that the process holds: a tenth of the time, or more.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from refcomp.runtime.system import forget_library, trim_heap

_ALLOCATIONS = 100_000  # between two collections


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


def give_back_memory() -> None:
    """After a large plan is made or read. Its graphs, or LLVM, may take as much as its weights."""
    gc.collect()
    trim_heap()
    forget_library("libllvmlite")
