"""How a stage's loops derive from its axes: a list of splits and fuses.

Extents pass down the list, from the axes to the loops. Values pass back up it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from refcomp.ir.algebra import polynomial
from refcomp.ir.constants import fold
from refcomp.ir.nodes import ONE, Call, Const, Node
from refcomp.te.expr import IterVar


def _ceildiv(extent: Node, divisor: int) -> Node:
    if divisor == 1:
        return extent
    return fold(Call("floordiv", (polynomial(extent) + (divisor - 1)).node(), Const(divisor)))


def split_extents(extent: Node, factor: int | None, nparts: int | None) -> tuple[Node, Node]:
    """The extents of the outer and the inner loop. One of `factor` and `nparts` is given."""
    if nparts is not None:
        return Const(nparts), _ceildiv(extent, nparts)
    assert factor is not None
    if isinstance(extent, Const) and 0 < extent.value < factor:
        return ONE, extent
    return _ceildiv(extent, factor), Const(factor)


@dataclass(frozen=True, eq=False)
class Split:
    """`parent = outer * extent(inner) + inner`."""

    parent: IterVar
    outer: IterVar
    inner: IterVar
    factor: int | None
    nparts: int | None

    @property
    def sources(self) -> tuple[IterVar, ...]:
        return (self.parent,)

    @property
    def results(self) -> tuple[IterVar, ...]:
        return self.outer, self.inner


@dataclass(frozen=True, eq=False)
class Fuse:
    """`fused = outer * extent(inner) + inner`."""

    outer: IterVar
    inner: IterVar
    fused: IterVar

    @property
    def sources(self) -> tuple[IterVar, ...]:
        return self.outer, self.inner

    @property
    def results(self) -> tuple[IterVar, ...]:
        return (self.fused,)


Relation = Split | Fuse
ByAxis = dict[IterVar, Node]


def pass_extents_down(relations: Sequence[Relation], roots: Mapping[IterVar, Node]) -> ByAxis:
    """The extent of every axis, given those of the root axes."""
    extents = dict(roots)
    for r in relations:
        if isinstance(r, Split):
            extents[r.outer], extents[r.inner] = split_extents(
                extents[r.parent], r.factor, r.nparts
            )
        else:
            extents[r.fused] = (polynomial(extents[r.outer]) * extents[r.inner]).node()
    return extents


def _join(outer: Node, inner: Node, inner_extent: Node) -> Node:
    return (polynomial(outer) * inner_extent + inner).node()


def _part(whole: Node, inner_extent: Node) -> tuple[Node, Node]:
    return Call("floordiv", whole, inner_extent), Call("floormod", whole, inner_extent)


def pass_values_up(
    relations: Sequence[Relation], extents: ByAxis, known: Mapping[IterVar, Node]
) -> tuple[ByAxis, ByAxis]:
    """The value of every axis, counted from 0, given those of the loops; and the guards.

    Each split that may not divide has a guard of its own. One on the root axis is not enough:
    an inner loop that overshoots would repeat the elements of the next tile.
    """
    values = dict(known)
    guards: ByAxis = {}
    for r in reversed(relations):
        if not all(result in values for result in r.results):
            continue
        if isinstance(r, Fuse):
            values[r.outer], values[r.inner] = _part(values[r.fused], extents[r.inner])
            continue
        values[r.parent] = _join(values[r.outer], values[r.inner], extents[r.inner])
        if (polynomial(extents[r.outer]) * extents[r.inner] - extents[r.parent]).terms:
            guards[r.parent] = Call("lt", values[r.parent], extents[r.parent])
    return values, guards


def pass_values_down(
    relations: Sequence[Relation], extents: ByAxis, roots: Mapping[IterVar, Node]
) -> ByAxis:
    """The value of every loop at which the root axes have these values."""
    values = dict(roots)
    for r in relations:
        if not all(source in values for source in r.sources):
            continue
        if isinstance(r, Split):
            values[r.outer], values[r.inner] = _part(values[r.parent], extents[r.inner])
        else:
            values[r.fused] = _join(values[r.outer], values[r.inner], extents[r.inner])
    return values
