"""The graph IR: what an ONNX model says, as immutable Python objects that hold no protobuf.

A node names its inputs and outputs, and an empty name leaves one out. Nodes are in an order in
which they can run. An attribute is an int, a float, a str, a NumPy array, a `Graph`, a
`ValueType`, a tuple of one of those, or inside a function a `Reference`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

# A number, the name of a size that is chosen when the model runs, or None for any size.
Size = int | str | None


@dataclass(frozen=True)
class ValueType:
    """The declared type of a value. What the model leaves open is None.

    `kind` is "tensor", or "sequence" or "optional" with an `element`, or another of ONNX's kinds.
    """

    kind: str = "tensor"
    dtype: str | None = None
    shape: tuple[Size, ...] | None = None
    element: ValueType | None = None

    @property
    def fixed_shape(self) -> tuple[int, ...] | None:
        """The shape, if all of it is known."""
        sizes = tuple(size for size in self.shape or () if isinstance(size, int))
        return sizes if sizes == self.shape else None

    def __str__(self) -> str:
        if self.kind != "tensor":
            return f"{self.kind} of {self.element}" if self.element else self.kind
        sizes = ("...",) if self.shape is None else self.shape
        shape = ", ".join("?" if size is None else str(size) for size in sizes)
        return f"{self.dtype or 'tensor'}[{shape}]"


@dataclass(frozen=True)
class Port:
    """An input or an output of a graph."""

    name: str
    type: ValueType | None = None


@dataclass(frozen=True)
class Reference:
    """In a function's body, the value that the caller gives to the attribute `name`."""

    name: str


@dataclass(frozen=True, eq=False)
class Node:
    """One use of an operator. `opset` is the version of `domain` that gives it its meaning."""

    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    opset: int
    attributes: Mapping[str, Any] = field(default_factory=dict)
    domain: str = ""
    name: str = ""
    overload: str = ""
    module: str = ""  # of the PyTorch model that it was exported from, such as "layer1.0.conv2"

    @property
    def operator(self) -> str:
        """The operator's name, with its domain unless that is the default one."""
        name = f"{self.domain}.{self.op_type}" if self.domain else self.op_type
        return f"{name}:{self.overload}" if self.overload else name

    @property
    def label(self) -> str:
        """The node in words, by its name or else by its first output."""
        output = next(filter(None, self.outputs), "")
        which = repr(self.name) if self.name else f"that makes {output!r}"
        return f"node {which} ({self.operator}, opset {self.opset})"

    @property
    def subgraphs(self) -> list[Graph]:
        """The graphs among the attributes."""
        return [value for value in self.attributes.values() if isinstance(value, Graph)]

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """The values that it needs: its inputs, and what its subgraphs capture."""
        captured = [name for graph in self.subgraphs for name in graph.captures]
        return tuple(dict.fromkeys(filter(None, (*self.inputs, *captured))))


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes between inputs and outputs. An initializer that is also an input is its default."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    nodes: tuple[Node, ...]
    initializers: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    name: str = ""

    @property
    def required_inputs(self) -> list[Port]:
        """The inputs that have no default."""
        return [port for port in self.inputs if port.name not in self.initializers]

    @cached_property
    def last_use(self) -> dict[str, int]:
        """The position of the last node that reads each value. An output is read after them all."""
        uses = {name: position for position, node in enumerate(self.nodes) for name in node.reads}
        return uses | {port.name: len(self.nodes) for port in self.outputs}

    @cached_property
    def captures(self) -> tuple[str, ...]:
        """The values that it takes from the graphs around it."""
        own = {*self.initializers, *(port.name for port in self.inputs)}
        own.update(name for node in self.nodes for name in node.outputs)
        return tuple(name for name in self.last_use if name not in own)

    def walk(self) -> Iterator[Graph]:
        """This graph, and every graph within it."""
        pending = [self]
        while pending:
            yield (graph := pending.pop())
            pending += [inner for node in graph.nodes for inner in node.subgraphs]


@dataclass(frozen=True, eq=False)
class Function:
    """An operator defined by a graph. `attributes` holds the default of each, or None."""

    body: Graph
    attributes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Network:
    """A model's main graph, and its own functions by `Node.operator`."""

    graph: Graph
    functions: Mapping[str, Function] = field(default_factory=dict)
