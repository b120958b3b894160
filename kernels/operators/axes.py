"""Axis numbers as ONNX writes them: a negative one counts back from the last axis."""

from collections.abc import Iterable, Sequence
from typing import Any

from refcomp.errors import ExprError


def normal_axis(axis: int, rank: int) -> int:
    """The position in `range(rank)` that `axis` names."""
    if not -rank <= axis < rank:
        allowed = f"use {-rank} to {rank - 1}" if rank else "a scalar has no axes"
        raise ExprError(f"axis {axis} is out of range for rank {rank}: {allowed}")
    return int(axis) % rank


def normal_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """The positions that `axes` name, in the order given. No axis may be named twice."""
    given = [int(axis) for axis in axes]
    positions = tuple(normal_axis(axis, rank) for axis in given)
    if len(set(positions)) != len(positions):
        raise ExprError(f"axes {given} name an axis twice for rank {rank}: list each once")
    return positions


def replaced(items: Sequence[Any], axis: int, *others: Any) -> tuple[Any, ...]:
    """A shape or its subscripts, with `others` in the place of the one at position `axis`."""
    return (*items[:axis], *others, *items[axis + 1 :])
