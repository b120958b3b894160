"""Every load and store of a miniature, as the checked interpreter makes them, for the player."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from refcomp.checking.program_inputs import Feeds
from refcomp.errors import UnsupportedError
from refcomp.explorer.counts import Counts, identities
from refcomp.explorer.listings import Listing, listing_of
from refcomp.explorer.miniature import MOST_ACCESSES, Miniature
from refcomp.explorer.origins import Origins
from refcomp.explorer.sample import Sample
from refcomp.ir import statements as ir
from refcomp.ir.algebra import Facts, simplify
from refcomp.ir.nodes import Const, Node
from refcomp.ir.printer import Names, function_lines
from refcomp.ir.traversal import loads, substitute
from refcomp.lowering.interpreter import interpret
from refcomp.lowering.trip_counts import visits
from refcomp.te import ComputeOp, Schedule, Tensor

_MOST_ELEMENTS = 2**22  # that the interpreter is asked to hold
_MOST_MOMENTS = 14_000


@dataclass
class Grid:
    """A tensor. `cells` are the subscripts of the elements that the miniature touched.

    `counts` are those of the real program. A buffer that only the miniature has, has none.
    """

    name: str
    role: str
    origins: list[int]
    counts: Counts | None
    cells: list[tuple[int, ...]] = field(default_factory=list)


class Moment(NamedTuple):
    """One run of a statement, in all the lanes of a vectorized loop around it.

    `values` are those of the loops around `line`. `loads` and `stores` hold a grid and a cell in
    turn. `renewed` are the grids whose buffer was allocated anew.
    """

    line: int
    values: list[int | None]
    loads: list[int]
    stores: list[int]
    renewed: list[int]


@dataclass(frozen=True)
class AccessLog:
    """`loops` has the lines of the loops around each line that runs."""

    caption: str
    cuts: list[str]
    listing: Listing
    loops: dict[int, list[int]]
    grids: list[Grid]
    moments: list[Moment]


class _Enough(Exception):
    """Stops a program that could not be made small."""


def log_accesses(
    small: Miniature,
    real: Mapping[Hashable, Counts],
    schedule: Schedule,
    sample: Sample,
    origins: Origins,
) -> AccessLog:
    """`real` has the counts of the whole program, by the `identities` of its buffers."""
    function = _with_inputs_cut(small.function, sample)
    arguments: dict[Any, Any] = dict(zip(function.params, small.args, strict=True))
    arguments.update(small.outputs)
    counts = {b: real.get(key) for b, key in identities(function, arguments, schedule).items()}
    names = Names()
    for buffer, found in counts.items():  # so that each is named as in the real code
        names.give(buffer, found.name if found else buffer.name)
    listing = listing_of(function, origins, names)
    buffers = [
        b for b in (*function.params, *ir.buffers_used(function.body)) if isinstance(b, ir.Buffer)
    ]
    shapes = {b: tuple(max(sample.number(e) or 0, 0) for e in b.extents) for b in buffers}
    if sum(map(math.prod, shapes.values())) > _MOST_ELEMENTS:
        raise UnsupportedError("even a corner of this program needs too much memory to be played")
    params: dict[Any, Any] = dict(zip(small.args, function.params, strict=True))

    def grid_for(buffer: ir.Buffer) -> Grid:
        found, tensor = counts[buffer], arguments.get(buffer, buffer.tensor)
        role = found.role if found else "intermediate"
        return Grid(names[buffer], role, origins.of_tensor(tensor), found)

    def run(feeds: Feeds) -> AccessLog:
        values: dict[Any, Any] = {params[source]: feeds[source] for source in sample.sources}
        values |= {output: np.empty(shapes[output], output.dtype) for output in function.outputs}
        recorder, is_complete = _Recorder(function, small, sample, grid_for), False
        with suppress(_Enough):
            interpret(function, values | sample.sizes, recorder.observe)
            is_complete = True
        caption = str(small.cuts) + " Only its beginning is played." * (not is_complete)
        cuts = [*dict.fromkeys([*small.cuts.reductions, *small.cuts.tiles])]
        return AccessLog(caption, cuts, listing, recorder.loops, recorder.grids, recorder.moments)

    return sample.attempt(
        run, {t: shapes[params[t]] for t in sample.sources if params[t] in shapes}
    )


def _with_inputs_cut(function: ir.Function, sample: Sample) -> ir.Function:
    """`function` with each input no larger than its reads of it reach."""
    reach: Counter[tuple[object, int]] = Counter()
    passed_on: set[object] = set()
    for statement, _, facts, _ in visits(function.body, sample.facts):
        passed_on.update(statement.args if isinstance(statement, ir.CallPacked) else ())
        for load in loads(*ir.expressions(statement)):
            for d, index in enumerate(load.indices):
                reach[load.source, d] = max(reach[load.source, d], facts.interval(index)[1] + 1)

    def cut(buffer: ir.Buffer) -> ir.Buffer:
        sizes = [max(sample.number(extent) or 0, 0) for extent in buffer.extents]
        if buffer not in (*function.outputs, *passed_on):
            sizes = [min(size, reach[buffer, d]) for d, size in enumerate(sizes)]
        return replace(buffer, extents=tuple(map(Const, sizes)))

    new = {param: cut(param) for param in function.params if isinstance(param, ir.Buffer)}
    return replace(
        function,
        params=tuple(new.get(param, param) for param in function.params),  # type: ignore[arg-type]
        outputs=tuple(new[output] for output in function.outputs),
        body=ir.replace_buffers(function.body, new),
        in_place=(),
    )


class _Place:
    """Follows one buffer: where its present allocation lies in the tensor, and what it holds."""

    def __init__(self, number: int, grid: Grid, starts: list[Node]) -> None:
        self.number, self.grid, self._starts = number, grid, starts
        self.memory: Any = None
        self._cells: dict[tuple[int, ...], int] = {}

    def move(self, memory: Any, bindings: Mapping[Any, Any]) -> None:
        self.memory, self._positions = memory, dict[int, int]()
        # A loop of one iteration has been simplified away, and stands at 0.
        point = {v: Const(bindings.get(v, 0)) for start in self._starts for v in start.vars}
        corner = [simplify(substitute(start, point), Facts()) for start in self._starts]
        self._corner = [start.value if isinstance(start, Const) else 0 for start in corner]

    def cell(self, position: int) -> int:
        if position not in self._positions:
            offsets = np.unravel_index(position, self.memory.shape)
            element = tuple(int(n) + start for n, start in zip(offsets, self._corner, strict=True))
            if element not in self._cells:
                self._cells[element] = len(self._cells)
                self.grid.cells.append(element)
            self._positions[position] = self._cells[element]
        return self._positions[position]


class _Recorder:
    def __init__(
        self,
        function: ir.Function,
        small: Miniature,
        sample: Sample,
        grid_for: Callable[[ir.Buffer], Grid],
    ) -> None:
        self._bounds, self._sample, self._grid_for = small.bounds, sample, grid_for
        self._lines = {
            id(s): n
            for n, (text, s) in enumerate(function_lines(function))
            if text.strip() != "else:"
        }
        self._around = {
            id(visit.statement): visit.loops for visit in visits(function.body, Facts())
        }
        self._places: dict[ir.Buffer, _Place] = {}
        self._count = 0
        self.loops: dict[int, list[int]] = {}
        self.grids: list[Grid] = []
        self.moments: list[Moment] = []

    def observe(
        self,
        kind: str,
        buffer: ir.Buffer,
        position: int,
        statement: ir.Statement,
        bindings: Mapping[Any, Any],
    ) -> None:
        line, around = self._lines[id(statement)], self._around[id(statement)]
        values = [None if loop.kind == "vectorized" else bindings[loop.var] for loop in around]
        if not self.moments or self.moments[-1][:2] != (line, values):
            if self._count > 2 * MOST_ACCESSES or len(self.moments) >= _MOST_MOMENTS:
                raise _Enough
            self.moments.append(Moment(line, values, [], [], []))
            self.loops[line] = [self._lines[id(loop)] for loop in around]
        self._count += 1
        moment, place = self.moments[-1], self._places.get(buffer) or self._place(buffer)
        if bindings[buffer] is not place.memory:
            place.move(bindings[buffer], bindings)
            moment.renewed.append(place.number)
        accesses = moment.loads if kind == "load" else moment.stores
        accesses.extend((place.number, place.cell(position)))

    def _place(self, buffer: ir.Buffer) -> _Place:
        starts: list[Node] = [Const(0)] * len(buffer.extents)
        if isinstance(buffer.tensor, Tensor) and isinstance(buffer.tensor.op, ComputeOp):
            region = self._bounds.skeletons[buffer.tensor.op].region
            starts = [substitute(span.start, self._sample.constants) for span in region]
        self.grids.append(self._grid_for(buffer))
        self._places[buffer] = _Place(len(self.grids) - 1, self.grids[-1], starts)
        return self._places[buffer]
