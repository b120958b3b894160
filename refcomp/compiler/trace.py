"""A trace: a model or a function as tensor expressions, with the events that order them.

An *event* is whatever must happen at a certain moment: a guard, a branch, a loop, or reading a size
from data. A tensor is computed when an event needs it, and the results at the end.

A value that leaves a branch, or goes round a loop, is a placeholder that a `Fill` event fills. So
all the tensors form one graph without cycles, and the graph passes need not know of control flow.
A loop that doubles `x` three times is:

    Fill(x, state)    Assign(i = 0)
    Loop(i < 3):      Fill(state * 2, state)   Assign(i = i + 1)
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from refcomp.ir.guards import Guard
from refcomp.ir.nodes import Node, Var
from refcomp.runtime.plans import Assign, Branch, Loop
from refcomp.te import Schedule, Tensor
from refcomp.te.sizes import SizeRead

__all__ = [
    "AppendRows",
    "Assign",
    "Branch",
    "Compute",
    "Fill",
    "Guard",
    "Loop",
    "SizeRead",
    "Trace",
]


@dataclass(frozen=True)
class Compute:
    """These tensors must be in memory now: before a loop that reads them, or a change of state."""

    tensors: tuple[Tensor, ...]


@dataclass(frozen=True)
class Fill:
    """The placeholder `target` becomes a copy of `source`, or gains it as the row `row`."""

    source: Tensor
    target: Tensor
    row: Node | None = None


@dataclass(frozen=True)
class AppendRows:
    """The input `target`, which is state, gets `source` as its rows from the row `start` on."""

    source: Tensor
    target: Tensor
    start: Node


@dataclass(frozen=True)
class Carried:
    """The input `given` is state: the result of this number replaces it, and has `extents`.

    If it grows along an `axis`, its memory has room for `capacity` rows. `views` are then
    placeholders for that memory, before and after its `AppendRows`. The latter is the result.
    """

    given: Tensor
    result: int
    extents: Sequence[Node]
    axis: int | None = None
    capacity: Var | None = None
    views: tuple[Tensor, ...] = ()


@dataclass(frozen=True)
class Trace:
    """`names` are those of `results`, and `nesting` is as in a Plan.

    If `is_probe`, tracing stopped for want of a value that only a run can give. Such a trace ends
    at a guard that always fails, and is run just to read that value. With a `schedule`, the trace
    becomes a single kernel, and no graph pass touches it.
    """

    inputs: Sequence[Tensor]
    results: Sequence[Tensor]
    events: Sequence[Any] = ()
    names: Sequence[str] = ()
    nesting: list[Any] | None = None
    is_probe: bool = False
    schedule: Schedule | None = None
    state: Sequence[Carried] = ()

    @property
    def outputs(self) -> list[Tensor]:
        """The results, and then every other tensor that an event needs."""
        return list(dict.fromkeys([*self.results, *needed_by(self.events)]))


def needed_by(events: Sequence[Any]) -> Iterator[Tensor]:
    for event in events:
        match event:
            case Compute(tensors):
                yield from tensors
            case SizeRead(_, tensor) | Fill(tensor) | AppendRows(tensor):
                yield tensor
            case Branch(_, body, orelse):
                yield from needed_by((*body, *orelse))
            case Loop(_, body):
                yield from needed_by(body)


def with_tensors(events: Sequence[Any], new: Mapping[Tensor, Tensor]) -> tuple[Any, ...]:
    """The same events, each needing the tensors that stand for its own."""

    def changed(event: Any) -> Any:
        match event:
            case Compute(tensors):
                return Compute(tuple(new[tensor] for tensor in tensors))
            case SizeRead(_, tensor):
                return replace(event, tensor=new[tensor])
            case Fill(source) | AppendRows(source):
                return replace(event, source=new[source])
            case Branch(condition, body, orelse):
                return Branch(condition, with_tensors(body, new), with_tensors(orelse, new))
            case Loop(condition, body):
                return Loop(condition, with_tensors(body, new))
        return event

    return tuple(map(changed, events))
