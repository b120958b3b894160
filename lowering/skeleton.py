"""A stage's *skeleton*: its loops over the region that it must compute, with no statement yet.

The schedule split and fused axes that ran over the whole tensor. Here the same splits and fuses
are applied to the region, which gives the extent of each loop and the value of each axis:

    region [10, 16),  split by 4:     i.outer < 2,  i.inner < 4,  i = 10 + 4 * i.outer + i.inner

Since 4 does not divide 6, it also gives the guard `4 * i.outer + i.inner < 6`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from refcomp.errors import ScheduleError
from refcomp.ir.algebra import Facts, polynomial, simplify
from refcomp.ir.nodes import ONE, ZERO, Call, Const, Node, Var
from refcomp.ir.statements import DEPTH_LIMIT
from refcomp.ir.traversal import substitute
from refcomp.te import ComputeOp, IterVar, Operation
from refcomp.te.schedule.relations import ByAxis, pass_extents_down, pass_values_up
from refcomp.te.schedule.schemes import Mark, Scheme, root_axes, trip_count
from refcomp.te.schedule.stage import needs_constant_extent
from refcomp.te.schedule.threads import VIRTUAL_TAG


@dataclass(frozen=True)
class Span:
    """One dimension of a region.

    Memory and loops cover `extent` indices from `start`, and the extent is the same in every
    iteration of the loops outside. Only the indices from all `lows` to all `highs` are computed.
    """

    start: Node
    extent: Node
    lows: tuple[Node, ...] = ()
    highs: tuple[Node, ...] = ()


@dataclass(frozen=True, eq=False)
class Site:
    """A place in the function: its top, or the inside of `loop`, which stands at `outer`.

    `facts` are what is known there, such as the ranges of the loops around it.
    """

    facts: Facts
    outer: Site | None = None
    loop: StageLoop | None = None
    depth: int = 0
    bound: tuple[StageLoop, ...] = ()  # the loops around it that run on GPU axes, outermost first

    @property
    def launch(self) -> StageLoop | None:
        """The outermost loop around here that is bound to real blocks or threads."""
        return next((loop for loop in self.bound if loop.thread != VIRTUAL_TAG), None)

    def loops_inside(self, site: Site) -> list[StageLoop] | None:
        """The loops between `site` and here, outermost first; None if `site` is not around here."""
        loops, here = [], self
        while here is not site:
            if here.outer is None or here.loop is None:
                return None
            loops.append(here.loop)
            here = here.outer
        return loops[::-1]


@dataclass(frozen=True, eq=False)
class StageLoop:
    """`var` runs from 0 over `extent` values. A plain loop of one iteration is never emitted."""

    axis: IterVar
    var: Var
    extent: Node
    mark: Mark | None

    @property
    def thread(self) -> str:
        """The GPU axis that the loop is bound to, if any."""
        return self.mark.thread if self.mark else ""

    @property
    def is_trivial(self) -> bool:
        return self.extent is ONE and not self.thread


class Skeleton:
    """The `loops` of the stage that produces the tensors of the operation `key`.

    `sites[n]` is inside the first `n` loops, and `values` gives each axis in terms of the loops.
    A stage `is_ragged` if the range of one axis depends on another, as in a running sum.
    """

    def __init__(self, key: Operation, scheme: Scheme, site: Site, region: Sequence[Span]) -> None:
        self.key, self.scheme, self.region = key, scheme, tuple(region)
        self.axes = root_axes(scheme.op)
        self._roots = scheme.roots or self.axes
        spans = [*region] if isinstance(scheme.op, ComputeOp) else []
        self._spans = spans + [Span(a.start, trip_count(a)) for a in self.axes[len(spans) :]]
        self.extents = pass_extents_down(
            scheme.relations, {r: s.extent for r, s in zip(self._roots, self._spans, strict=True)}
        )
        own = {axis.symbol for axis in self.axes}
        self.is_ragged = any(own & (s.start.vars | s.extent.vars) for s in self._spans)

        loops = [
            StageLoop(leaf, Var(leaf.name), self.extents[leaf], scheme.marks.get(leaf))
            for leaf in scheme.leaves
        ]
        self.values, guards = self._values(
            {loop.axis: ZERO if loop.is_trivial else loop.var for loop in loops}
        )
        self.region_guards = list(self.bounded(self.values))
        self.split_guards = {axis: substitute(g, self.values) for axis, g in guards.items()}

        self.loops: list[StageLoop] = []
        self.sites = [site]
        for loop in loops:
            extent = simplify(substitute(loop.extent, self.values), site.facts)
            self._check(loop, extent, site.depth)
            if extent is ONE and not loop.is_trivial:  # only the loops outside have made it so
                self._fix_at_zero(loop.var)
            self.loops.append(loop := StageLoop(loop.axis, loop.var, extent, loop.mark))
            facts = site.facts.within(loop.var, ZERO, extent)
            bound = (*site.bound, loop) if loop.thread else site.bound
            site = Site(facts, site, loop, site.depth + (not loop.is_trivial), bound)
            self.sites.append(site)

    def bounded(self, values: dict[Var, Node]) -> Iterator[Node]:
        """The conditions under which the spatial axes, with these values, are to be computed."""
        for axis, span in zip(self.axes, self._spans, strict=True):
            yield from (Call("le", low, values[axis.symbol]) for low in span.lows)
            yield from (Call("le", values[axis.symbol], high) for high in span.highs)

    def relaxed_inside(
        self, depth: int, up_front: bool = False
    ) -> tuple[dict[Var, Node], list[StageLoop]]:
        """The axes' values with the first `depth` loops fixed, and the loops that then still run.

        If none of an axis's loops is fixed, one loop over the axis itself stands in for them. That
        gives tighter bounds: split loops may overshoot, and a fused one needs `//` and `%`.
        """
        if self.is_ragged:
            values, loops = dict(self.values), self.loops[depth:]
            # What is read `up_front` is read for every element, even if a mixed loop is empty.
            if up_front and any(loop.axis.kind == "mixed" for loop in loops):
                for axis, span in zip(self.axes, self.region, strict=False):
                    loops.append(StageLoop(axis, Var(axis.name), span.extent, None))
                    values[axis.symbol] = (polynomial(span.start) + loops[-1].var).node()
            return values, loops
        known: ByAxis = {
            loop.axis: ZERO if loop.is_trivial else loop.var for loop in self.loops[:depth]
        }
        touched = set(known)
        for relation in reversed(self.scheme.relations):
            if not touched.isdisjoint(relation.results):
                touched.update(relation.sources)
        needed = [r for r in self.scheme.relations if not touched.isdisjoint(r.results)]
        axes = [*self._roots, *(result for relation in needed for result in relation.results)]
        free = [StageLoop(a, Var(a.name), self.extents[a], None) for a in axes if a not in touched]
        return self._values(known | {loop.axis: loop.var for loop in free})[0], free

    def _values(self, known: ByAxis) -> tuple[dict[Var, Node], ByAxis]:
        offsets, guards = pass_values_up(self.scheme.relations, self.extents, known)
        values: dict[Var, Node] = {}
        for axis, root, span in zip(self.axes, self._roots, self._spans, strict=True):
            # An axis of one value has it wherever the guards hold, even if its loops overshoot.
            value = (polynomial(span.start) + (0 if span.extent is ONE else offsets[root])).node()
            values[axis.symbol] = value
        # An axis can depend on any other: a fused loop is divided by an extent that is ragged.
        for _ in self.axes if self.is_ragged else ():
            values = {symbol: substitute(value, values) for symbol, value in values.items()}
        return values, guards

    def _fix_at_zero(self, var: Var) -> None:
        zero = partial(substitute, values={var: ZERO})
        self.values = {symbol: zero(value) for symbol, value in self.values.items()}
        self.split_guards = {axis: zero(guard) for axis, guard in self.split_guards.items()}
        self.region_guards = list(map(zero, self.region_guards))

    def _check(self, loop: StageLoop, extent: Node, depth: int) -> None:
        name, mark = self.key.name, loop.mark
        if mark and mark.kind in ("vectorized", "unrolled") and not isinstance(extent, Const):
            raise ScheduleError(
                f"{mark.origin}: a loop of {name} cannot be {mark.kind}: "
                f"{needs_constant_extent(loop.axis)}"
            )
        if depth >= DEPTH_LIMIT:
            raise ScheduleError(
                f"{self.scheme.op.origin}: {name} would be more than {DEPTH_LIMIT} loops deep; "
                "fuse some loops, or compute a stage at root"
            )
