"""A trace: a model or a function as tensor expressions, with the events that order them.

Tensors are computed when an event needs them, and the results at the end. What control flow hands
on is a placeholder, which a `Store` fills. So all the tensors form one graph without cycles, and
the graph passes need not know of control flow. A loop that doubles `x` three times is:

    Store(x, state)   Assign(i = 0)
    Loop(i < 3):      Store(state * 2, state)   Assign(i = i + 1)
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from refcomp.ir.guards import Guard
from refcomp.ir.nodes import Node
from refcomp.runtime.plans import Assign, Branch, Loop
from refcomp.te import Schedule, Tensor
from refcomp.te.sizes import Read

__all__ = ["Assign", "Branch", "Compute", "Guard", "Loop", "Read", "Store", "Trace"]


@dataclass(frozen=True)
class Compute:
    """These tensors must be in memory now: before a loop that reads them, or a change of state."""

    tensors: tuple[Tensor, ...]


@dataclass(frozen=True)
class Store:
    """The placeholder `target` becomes a copy of `source`, or gains it as the row `row`."""

    source: Tensor
    target: Tensor
    row: Node | None = None


@dataclass(frozen=True)
class Trace:
    """`names` are those of `results`, and `nesting` is as in a Plan.

    One that `is_probe` ends early, at a guard that always fails: it is run only to read the values
    that tracing needs in order to go on. One with a `schedule` is a single kernel, as it stands.
    """

    inputs: Sequence[Tensor]
    results: Sequence[Tensor]
    events: Sequence[Any] = ()
    names: Sequence[str] = ()
    nesting: list[Any] | None = None
    is_probe: bool = False
    schedule: Schedule | None = None

    @property
    def outputs(self) -> list[Tensor]:
        """The results, and then every other tensor that an event needs."""
        return list(dict.fromkeys([*self.results, *needed_by(self.events)]))


def needed_by(events: Sequence[Any]) -> Iterator[Tensor]:
    for event in events:
        match event:
            case Compute(tensors):
                yield from tensors
            case Read(_, tensor) | Store(tensor):
                yield tensor
            case Branch(_, body, orelse):
                yield from needed_by((*body, *orelse))
            case Loop(_, body):
                yield from needed_by(body)
