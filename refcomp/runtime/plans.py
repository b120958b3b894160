"""The Plan: a compiled model, as the steps that one run takes.

Shapes, offsets and conditions are expressions in variables. A variable gets its value from a
dimension of an input, from data that a step reads, or from an assignment:

    inputs   x: float32[n]
    Reserve  arena 0: 64 bytes
    Call     count(x) -> total
    Read     m = total[0]
    Reserve  y: 8 * m bytes
    Call     positions(x, n, m) -> y
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from refcomp.ir import dtypes
from refcomp.ir.guards import Guard
from refcomp.ir.nodes import Call, Const, Node, Var

Size = int | Node


def as_node(size: Size) -> Node:
    return Const(size) if isinstance(size, int) else size


def as_size(node: Node) -> Size:
    return node.value if isinstance(node, Const) else node  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False)
class Entry:
    """A tensor. With an `offset` it lies in `arena`; otherwise it has memory of its own."""

    name: str
    dtype: str
    shape: tuple[Any, ...]  # of `Size`s
    offset: Size | None = None
    arena: Home = 0

    @property
    def home(self) -> Home:
        """The block of memory that it is in."""
        return self if self.offset is None else self.arena

    @property
    def size(self) -> Any:
        """In bytes: an int if the shape is fixed."""
        size: Any = dtypes.itemsize(self.dtype)
        for extent in sorted(self.shape, key=lambda extent: isinstance(extent, Node)):
            size = size * extent if isinstance(extent, int) else Call("mul", as_node(size), extent)
        return size

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


Home = Entry | int  # a tensor with memory of its own, or the number of an arena


@dataclass(frozen=True, eq=False)
class KernelCall:
    """One call of the kernel `symbol`, on its inputs, its outputs, and then `sizes`.

    `label` names the nodes of the model that it computes. `source` is what the compiler made it
    from, which a stored plan no longer has.
    """

    name: str
    symbol: str
    inputs: tuple[Entry, ...]
    outputs: tuple[Entry, ...]
    label: str
    messages: tuple[str, ...] = ()
    sizes: tuple[Var, ...] = ()
    source: Any = None

    @property
    def failures(self) -> list[str]:
        """What each status of the kernel means, from 1, under the name of its nodes."""
        return [f"{self.label}: {self.named(message)}" for message in self.messages]

    def named(self, message: str) -> str:
        """A kernel knows its inputs only by number. In this, they have their names in the plan."""
        names = {f"input{number}": entry.name for number, entry in enumerate(self.inputs)}
        return re.sub(r"\binput\d+\b", lambda found: names.get(found[0], found[0]), message)


@dataclass(frozen=True)
class Reserve:
    """Make each block at least so many bytes long. One that `grows` keeps what it held."""

    blocks: tuple[tuple[Home, Size], ...]
    grows: bool = False


@dataclass(frozen=True)
class Read:
    """Give `var` the value of an element of an int64 tensor. `key` names it across plans."""

    var: Var
    entry: Entry
    position: int
    key: str


@dataclass(frozen=True)
class Assign:
    """Give each variable its value, all at once."""

    values: tuple[tuple[Var, Node], ...]


@dataclass(frozen=True)
class Copy:
    """Put the bytes of `source` into `target`, from the byte `start` on."""

    source: Entry
    target: Entry
    start: Size = 0


class StateSlot(NamedTuple):
    """An input that the run replaces, in its own memory, with the output of this number.

    If it grows along an `axis`, its memory has room for `capacity` rows along that.
    """

    entry: Entry
    output: int
    axis: int | None = None
    capacity: Var | None = None


@dataclass(frozen=True)
class Append:
    """Make `source` the rows of a state from the row `start` on. That may raise its capacity."""

    source: Entry
    slot: StateSlot
    start: Size

    @property
    def end(self) -> Node:
        return Call("add", as_node(self.start), as_node(self.source.shape[self.slot.axis or 0]))


@dataclass(frozen=True)
class Branch:
    condition: Node
    body: Steps
    orelse: Steps


@dataclass(frozen=True)
class Loop:
    """Take the steps of `body` for as long as `condition` holds."""

    condition: Node
    body: Steps


Step = KernelCall | Reserve | Guard | Read | Assign | Copy | Append | Branch | Loop
Steps = tuple[Step, ...]


class Dimension(NamedTuple):
    """An axis of an input."""

    entry: Entry
    axis: int

    @property
    def size(self) -> Any:
        return self.entry.shape[self.axis]


class Output(NamedTuple):
    """`entry` is the memory of `source`, under the model's name and shape for it."""

    entry: Entry
    source: Entry


@dataclass(frozen=True, eq=False)
class Plan:
    """`weights` has the values of the params, by name, where the plan brings them along.

    `nesting` has, for each result of the model, its number among `outputs`, a list of those for a
    sequence, or None for no value. Without it the results are the outputs.
    `state` has the inputs that stay between runs. Each is the source of its output.
    """

    inputs: tuple[Entry, ...]
    params: tuple[Entry, ...]
    steps: Steps
    outputs: tuple[Output, ...]
    weights: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    nesting: list[Any] | None = None
    state: tuple[StateSlot, ...] = ()

    @property
    def calls(self) -> list[KernelCall]:
        """Every call, in the order in which they are written."""
        return [step for step in walk_steps(self.steps) if isinstance(step, KernelCall)]

    @property
    def made(self) -> list[Entry]:
        """The tensors that kernels write, in order."""
        return [entry for call in self.calls for entry in call.outputs]

    @property
    def arenas(self) -> dict[int, Size]:
        """The bytes of each."""
        reserves = (step for step in walk_steps(self.steps) if isinstance(step, Reserve))
        return {home: size for r in reserves for home, size in r.blocks if isinstance(home, int)}

    @property
    def dimensions(self) -> list[Dimension]:
        return [Dimension(entry, axis) for entry in self.inputs for axis in range(len(entry.shape))]

    @property
    def bindings(self) -> dict[Var, Dimension]:
        """A variable takes the first dimension that is exactly it. The others must then fit."""
        found: dict[Var, Dimension] = {}
        for dimension in self.dimensions:
            if isinstance(dimension.size, Var):
                found.setdefault(dimension.size, dimension)
        return found

    @property
    def has_fixed_shapes(self) -> bool:
        """Whether its inputs and outputs do, whatever happens between them."""
        entries = (*self.inputs, *(entry for entry, _ in self.outputs))
        return all(isinstance(size, int) for entry in entries for size in entry.shape)

    @property
    def is_fixed(self) -> bool:
        """Whether every run makes the same calls, on the same shapes."""
        is_straight = all(isinstance(step, KernelCall | Reserve) for step in self.steps)
        return is_straight and self.nesting is None and self.has_fixed_shapes

    def with_calls(self, change: Callable[[KernelCall], KernelCall]) -> Plan:
        def changed(step: Step) -> Step:
            match step:
                case KernelCall():
                    return change(step)
                case Branch(condition, body, orelse):
                    return Branch(condition, (*map(changed, body),), (*map(changed, orelse),))
                case Loop(condition, body):
                    return Loop(condition, (*map(changed, body),))
            return step

        return replace(self, steps=(*map(changed, self.steps),))


def walk_steps(steps: Steps) -> Iterator[Step]:
    """Each step, and then those within it."""
    for step in steps:
        yield step
        if isinstance(step, Branch | Loop):
            yield from walk_steps((*step.body, *getattr(step, "orelse", ())))


def output_names(name: str, count: int) -> list[str]:
    """What the tensors that a call writes are named."""
    return [name] if count == 1 else [f"{name}:{number}" for number in range(count)]


def assigned_in(steps: Steps) -> set[Var]:
    """The variables that may get a value in these steps."""
    found: set[Var] = set()
    for step in walk_steps(steps):
        match step:
            case Read(var):
                found.add(var)
            case Assign(values):
                found.update(var for var, _ in values)
            case Append(_, StateSlot(capacity=Var() as capacity)):
                found.add(capacity)
    return found
