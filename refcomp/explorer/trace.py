"""Every load and store of a miniature, as the checked interpreter makes them, for the player."""

import math
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from refcomp.checking.program_inputs import Feeds
from refcomp.errors import UnsupportedError
from refcomp.explorer.miniature import MOST_ACCESSES, Miniature
from refcomp.explorer.origins import Origins
from refcomp.explorer.sample import Sample
from refcomp.explorer.timeline import Listing, listing_of
from refcomp.ir import statements as ir
from refcomp.ir.algebra import Facts, simplify
from refcomp.ir.dtypes import itemsize
from refcomp.ir.nodes import Const, Node
from refcomp.ir.printer import function_lines
from refcomp.ir.traversal import loads, substitute
from refcomp.lowering.interpreter import interpret
from refcomp.lowering.trip_counts import visits
from refcomp.te import ComputeOp, Tensor

_MOST_ELEMENTS = 2**22  # that the interpreter is asked to hold
_MOST_MOMENTS = 14_000


@dataclass
class Grid:
    """A tensor. `cells` are the subscripts of the elements that were touched.

    `computed` counts an element once for each buffer in which it was written, and `footprint` is
    the most elements that one buffer held.
    """

    name: str
    role: str
    itemsize: int
    origins: list[int]
    cells: list[tuple[int, ...]] = field(default_factory=list)
    loads: int = 0
    stores: int = 0
    computed: int = 0
    footprint: int = 0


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
class Trace:
    """`loops` has the lines of the loops around each line that runs."""

    cuts: list[str]
    listing: Listing
    loops: dict[int, list[int]]
    grids: list[Grid]
    moments: list[Moment]
    is_complete: bool


class _Enough(Exception):
    """Stops a program that could not be made small."""


def trace(small: Miniature, sample: Sample, origins: Origins) -> Trace:
    function = _with_inputs_cut(small.function, sample)
    buffers = [
        b for b in (*function.params, *ir.buffers_used(function.body)) if isinstance(b, ir.Buffer)
    ]
    shapes = {b: tuple(max(sample.number(e) or 0, 0) for e in b.extents) for b in buffers}
    if sum(map(math.prod, shapes.values())) > _MOST_ELEMENTS:
        raise UnsupportedError("even a corner of this program needs too much memory to be played")
    params: dict[Any, Any] = dict(zip(small.args, function.params, strict=True))

    def run(feeds: Feeds) -> Trace:
        values: dict[Any, Any] = {params[source]: feeds[source] for source in sample.sources}
        values |= {output: np.empty(shapes[output], output.dtype) for output in function.outputs}
        recorder, is_complete = _Recorder(function, small, sample, origins), False
        with suppress(_Enough):
            interpret(function, values | sample.sizes, recorder.observe)
            is_complete = True
        listing = listing_of(function, origins)
        return Trace(
            small.cuts, listing, recorder.loops, recorder.grids, recorder.moments, is_complete
        )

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
        self.memory, self._positions, self.written = memory, dict[int, int](), set[int]()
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
        self, function: ir.Function, small: Miniature, sample: Sample, origins: Origins
    ) -> None:
        self._function, self._small, self._sample, self._origins = function, small, sample, origins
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
        grid, cell = place.grid, place.cell(position)
        if kind == "load":
            grid.loads += 1
            moment.loads.extend((place.number, cell))
            return
        grid.stores += 1
        grid.computed += cell not in place.written
        place.written.add(cell)
        grid.footprint = max(grid.footprint, len(place.written))
        moment.stores.extend((place.number, cell))

    def _place(self, buffer: ir.Buffer) -> _Place:
        function, small = self._function, self._small
        tensor = dict(zip(function.params, small.args, strict=True)).get(buffer, buffer.tensor)
        starts: list[Node] = [Const(0)] * len(buffer.extents)
        if isinstance(buffer.tensor, Tensor) and isinstance(buffer.tensor.op, ComputeOp):
            region = small.bounds.skeletons[buffer.tensor.op].region
            starts = [substitute(span.start, self._sample.constants) for span in region]
        role = "intermediate"
        if buffer in function.outputs or buffer.tensor in small.outputs:
            role = "output"
        elif buffer in (*function.params, *(constant for constant, _ in function.constants)):
            role = "input"
        self.grids.append(
            Grid(buffer.name, role, itemsize(buffer.dtype), self._origins.of_tensor(tensor))
        )
        self._places[buffer] = _Place(len(self.grids) - 1, self.grids[-1], starts)
        return self._places[buffer]
