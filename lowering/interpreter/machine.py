"""The state of one run, and the checks that every load and store goes through."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from refcomp.errors import RefcompError
from refcomp.ir import dtypes
from refcomp.ir.nodes import Var
from refcomp.ir.statements import Buffer, Statement
from refcomp.lowering.interpreter.encoding import decode, encode, same_bits
from refcomp.lowering.interpreter.races import AccessHistory, Clock

# Called with "load" or "store", the buffer, the row-major position, the statement, and the value
# of each variable at that moment.
Observer = Callable[[str, Buffer, int, Statement, Mapping[Any, Any]], object]


class Trap(RefcompError):
    """The loop IR did something that has no meaning in native code."""


class StatementSite(NamedTuple):
    """A statement, and the variables of the loops around it."""

    statement: Statement
    loops: tuple[Var, ...]


@dataclass(slots=True)
class Memory:
    """The elements of a buffer, None where unwritten."""

    buffer: Buffer
    shape: tuple[int, ...]
    cells: list[Any]
    # The concurrent loops around the allocation; only deeper ones share it. Infinite if constant.
    depth: float
    writable: bool = True
    array: NDArray[Any] | None = None  # the caller's
    history: defaultdict[int, AccessHistory] = field(
        default_factory=lambda: defaultdict(AccessHistory)
    )

    @classmethod
    def unwritten(cls, buffer: Buffer, shape: tuple[int, ...], depth: int) -> "Memory":
        return cls(buffer, shape, [None] * math.prod(max(extent, 0) for extent in shape), depth)

    def to_array(self) -> NDArray[Any]:
        """The caller's array, or else a new one, with all that has been written."""
        dtype = dtypes.to_numpy(self.buffer.dtype)
        array = np.zeros(self.shape, dtype) if self.array is None else self.array.view(dtype)
        if self.writable:
            written = [position for position, cell in enumerate(self.cells) if cell is not None]
            np.put(array, written, encode([self.cells[p] for p in written], self.buffer.dtype))
        return array

    def element(self, indices: Sequence[int]) -> str:
        return f"{self.buffer.name}[{', '.join(map(str, indices)) or '()'}]"


class MachineState:
    """What the closures of one run share."""

    def __init__(self, observer: Observer | None, eager: bool = False) -> None:
        self.observer, self.eager = observer, eager
        self.bindings: dict[Any, Any] = {}  # a Var's value (a list, if a vector), a Buffer's Memory
        self.clock = Clock()
        self.lane = 0
        self.thread: dict[str, int] = {}  # in a launch, the running thread's index on each tag
        self.shared: dict[tuple[Buffer, tuple[int, ...]], Memory] = {}  # the running block's

    def trap(self, site: StatementSite, problem: str) -> Trap:
        """The error for `problem`, which says where the run had got to."""
        place = [f"{var.name} = {self.bindings[var]}" for var in site.loops]
        place += [f"{tag} = {index}" for tag, index in self.thread.items()]
        return Trap(f"{problem}, at {', '.join(place)}" if place else problem)

    def position(self, memory: Memory, indices: Sequence[int], site: StatementSite) -> int:
        """The row-major position of an element. A single index is one already."""
        shape = (len(memory.cells),) if len(indices) == 1 else memory.shape
        position = 0
        for index, extent in zip(indices, shape, strict=True):
            if not 0 <= index < extent:
                problem = f"{memory.element(indices)} is out of range: the shape is {memory.shape}"
                raise self.trap(site, problem)
            position = position * extent + index
        return position

    def load(self, memory: Memory, position: int, site: StatementSite) -> Any:
        """The value at `position`."""
        value = memory.cells[position]
        if value is None:
            raise self._fault(memory, position, site, "is read before it is written")
        if len(self.clock.levels) > memory.depth and (
            rival := self.clock.load(memory.history[position])
        ):
            raise self._fault(memory, position, site, f"is read in a race with {rival}")
        if self.observer:
            self.observer("load", memory.buffer, position, site.statement, self.bindings)
        return value

    def store(self, memory: Memory, position: int, value: Any, site: StatementSite) -> None:
        """Write `value` at `position`."""
        if not memory.writable:
            raise self._fault(memory, position, site, "is written, but belongs to an input")
        if len(self.clock.levels) > memory.depth:
            changes = not same_bits(memory.cells[position], value)
            if rival := self.clock.store(memory.history[position], changes):
                raise self._fault(memory, position, site, f"is written in a race with {rival}")
        memory.cells[position] = value
        if self.observer:
            self.observer("store", memory.buffer, position, site.statement, self.bindings)

    def absorb(self, memory: Memory, array: NDArray[Any], site: StatementSite) -> None:
        """Take in what a Python function did to `array`.

        Nothing shows which elements it wrote, so all count as written from now on.
        """
        for position, value in enumerate(decode(array, memory.buffer.dtype)):
            if not same_bits(memory.cells[position], value):
                self.store(memory, position, value, site)

    def _fault(self, memory: Memory, position: int, site: StatementSite, problem: str) -> Trap:
        indices = [int(index) for index in np.unravel_index(position, memory.shape)]
        return self.trap(site, f"{memory.element(indices)} {problem}")
