"""The table of motifs, which are the pieces of graphs: one node, or a few that belong together.

A motif takes a value and gives another of the same dtype. None makes a NaN or an infinity.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from refcomp.conformance.cases.graphs.builder import Edge, GraphBuilder, Open

Build = Callable[[GraphBuilder, Edge], Edge]
IMAGES, MATRICES, SEQUENCES = range(4, 5), range(2, 6), range(3, 4)


@dataclass(frozen=True)
class Motif:
    """It needs `operators` on the graph's dtype, and `helpers` on any.

    It takes values of `ranks`, whose `fixed` axis must have the same size in every call.
    """

    build: Build
    operators: tuple[str, ...]
    helpers: tuple[str, ...] = ()
    ranks: range = range(1, 6)
    fixed: int | None = None
    floats_only: bool = False
    since: int = 0

    def takes(self, x: Edge) -> bool:
        if len(x.shape) not in self.ranks:
            return False
        return self.fixed is None or not isinstance(x.shape[self.fixed], Open)


# By the function's name or, if that is private, by the first operator's.
MOTIFS: dict[str, Motif] = {}


def motif(*operators: str, **options: Any) -> Callable[[Build], Build]:
    """Register the decorated function."""

    def register(build: Build) -> Build:
        name = operators[0] if build.__name__.startswith("_") else build.__name__
        MOTIFS[name] = Motif(build, operators, **options)
        return build

    return register


def for_each(*operators: str, **options: Any) -> Callable[[Callable[..., Edge]], None]:
    """Register a motif for each operator, which the decorated function takes first."""

    def register(build: Callable[..., Edge]) -> None:
        MOTIFS.update({op: Motif(partial(build, op), (op,), **options) for op in operators})

    return register
