"""A model's graph as rows, in the order in which they run: as imported, and after each pass."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from refcomp.compiler.rewrite import nodes_of, operations
from refcomp.explorer.repeats import Repeat, repeats_in
from refcomp.explorer.wording import identifier, listed, plural
from refcomp.graph import ir, tracing
from refcomp.te import ComputeOp, IterVar, Operation, Tensor
from refcomp.te.tensor import ConstantOp

_LONGEST_DEFINITION = 360


@dataclass(frozen=True)
class Row:
    """A node, a stage or a kernel. It does the work of `nodes`, the rows of the ONNX graph.

    `place` says where it stands in the model, as in "layer1.0.conv2".
    """

    name: str
    place: str
    detail: str
    nodes: tuple[int, ...]
    definition: str = ""
    layout: str = ""
    weights: tuple[str, ...] = ()
    part: str = ""  # of a node that takes several kernels
    region: str = ""  # of another back end
    placement: str = ""  # who runs it and why, if any part of the model is offloaded


class Vertex(NamedTuple):
    """A row, and the positions of those that it reads."""

    row: Row
    inputs: list[int]


@dataclass(frozen=True)
class GraphListing:
    """The whole graph at one point of the compiler. `rows` are numbers in the page's `RowTable`."""

    title: str
    answer: str
    rows: list[int]
    inputs: list[list[int]]
    repeats: list[Repeat]


class RowTable:
    """Each distinct row once. A pass leaves most rows alone, so this keeps the page small."""

    def __init__(self) -> None:
        self.numbers: dict[Row, int] = {}

    def listing(
        self, title: str, answer: str, graph: Sequence[Vertex], kind: Callable[[Row], Hashable]
    ) -> GraphListing:
        """Blocks repeat if their rows are of the same `kind`."""
        rows = [self.numbers.setdefault(row, len(self.numbers)) for row, _ in graph]
        repeats = repeats_in([kind(row) for row, _ in graph])
        return GraphListing(title, answer, rows, [inputs for _, inputs in graph], repeats)


def imported(graph: ir.Graph, placements: Mapping[ir.Node, tuple[str, str]]) -> list[Vertex]:
    ports = graph.required_inputs
    found = [Vertex(Row("input", port.name, str(port.type), ()), []) for port in ports]
    makers = {port.name: n for n, port in enumerate(ports)}
    for node in graph.nodes:
        weights = {name: graph.initializers.get(name) for name in node.reads}
        plain = [
            f"{k}={v!r}"
            for k, v in node.attributes.items()
            if isinstance(v, int | float | str | tuple)
        ]
        region, placement = placements.get(node, ("", ""))
        call = f"{node.op_type}({', '.join([*node.inputs, *plain])})"
        row = Row(
            node.operator,
            _place(node),
            node.name if node.module else "",
            (len(found),),
            _cut(f"{', '.join(node.outputs)} = {call}"),
            weights=tuple(
                f"{k}: {x.dtype}{[*x.shape]}" for k, x in weights.items() if x is not None
            ),
            region=region,
            placement=placement,
        )
        found.append(Vertex(row, [makers[name] for name in node.reads if name in makers]))
        makers |= dict.fromkeys(node.outputs, len(found) - 1)
    return found


def _place(node: ir.Node) -> str:
    """A Conv that absorbed a normalisation is recorded under that, but keeps its own weight."""
    parent = node.module.rpartition(".")[0]
    for owner, _, role in (name.rpartition(".") for name in node.inputs if node.module):
        if role == "weight" and owner.rpartition(".")[0] == parent:
            return owner
    return node.module or node.name or next(filter(None, node.outputs), "")


def type_of(tensor: Tensor) -> str:
    return f"{tensor.dtype}{list(tensor.extents)}"


def constants_in(tensors: Iterable[Tensor]) -> tuple[str, ...]:
    return tuple(f"{t.name}: {type_of(t)}" for t in tensors if isinstance(t.op, ConstantOp))


class Describer:
    """Describes the stages of `graph` by its nodes, and by the axes that they began with."""

    def __init__(self, graph: ir.Graph) -> None:
        self.by_row = dict(enumerate(graph.nodes, len(graph.required_inputs)))
        self._rows = {node.label: row for row, node in self.by_row.items()}
        self._positions: dict[Hashable, int] = {}

    def remember(self, traced: Sequence[Tensor]) -> None:
        """Take the order of the axes in `traced` as the one that layouts are relative to."""
        for op in operations(traced):
            axes: Sequence[IterVar] = op.axis if isinstance(op, ComputeOp) else ()
            self._positions |= {axis.symbol: n for n, axis in enumerate(axes)}

    def nodes(self, labels: Iterable[str]) -> tuple[int, ...]:
        rows = (self._rows.get(tracing.outermost(label)) for label in labels)
        return tuple(sorted({row for row in rows if row is not None}))

    def owner(self, op: Operation) -> int | None:
        """The node whose definition made `op`. The others among its nodes were fused into it."""
        own = self.nodes([op.attrs.get("node", "")]) or self.nodes(nodes_of(op))
        return own[-1] if own else None

    def place(self, op: Operation) -> str:
        return "" if (owner := self.owner(op)) is None else _place(self.by_row[owner])

    def layout(self, op: Operation) -> str:
        """How the dimensions lie in memory, if that is not the model's own order."""
        order = [self._positions.get(axis.symbol, -1) for axis in getattr(op, "axis", ())]
        if -1 in order or order == sorted(order):
            return ""
        is_channels_last = order == [0, *range(2, len(order)), 1] and len(order) > 3
        return "channels last" if is_channels_last else f"axes {' '.join(map(str, order))}"

    def stages(self, outputs: Sequence[Tensor], first: int) -> list[Vertex]:
        """Each operation but the constants, numbered from `first`."""
        ops = [op for op in operations(outputs) if not isinstance(op, ConstantOp)]
        numbers: Mapping[Operation, int] = {op: n for n, op in enumerate(ops, first)}
        return [
            Vertex(
                Row(
                    op.name,
                    self.place(op),
                    ", ".join(map(type_of, op.outputs)),
                    self.nodes(nodes_of(op)),
                    _definition(op),
                    self.layout(op),
                    constants_in(op.input_tensors),
                ),
                [numbers[t.op] for t in op.input_tensors if t.op in numbers],
            )
            for op in ops
        ]


def effect(before: Sequence[Vertex], after: Sequence[Vertex]) -> str:
    """One sentence on what a pass did."""
    old, new = (Counter(row for row, _ in graph) for graph in (before, after))
    gone, come = (old - new).total(), (new - old).total()
    if not gone and not come:
        return "This pass finds nothing to change here."
    deeds = [f"takes out {plural(gone, 'stage')}"] * bool(gone)
    deeds += [f"puts in {plural(come, 'new one' if gone else 'stage')}"] * bool(come)
    return f"This pass {listed(deeds)}, which leaves {len(after):,}."


def _definition(op: Operation) -> str:
    if not isinstance(op, ComputeOp):
        return ""
    axes = ", ".join(identifier(axis.name) for axis in op.axis) or "()"
    value = ", ".join(map(str, op.values))
    if op.reduction:
        over = ", ".join(f"{axis.symbol} < {axis.extent}" for axis in op.reduce_axis)
        value = f"{op.reduction.combiner.name}({value} for {over})"
    return _cut(f"{identifier(op.name)}[{axes}] = {value}")


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_DEFINITION else f"{text[:_LONGEST_DEFINITION]} ..."
