"""A model's graph as rows, in the order in which they run: as imported, and after each pass."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from refcomp.compiler.rewrite import nodes_of, operations
from refcomp.explorer.derivations import identifier
from refcomp.graph import ir, tracing
from refcomp.te import ComputeOp, IterVar, Operation, Tensor
from refcomp.te.tensor import ConstantOp

_LONGEST_DEFINITION = 360


@dataclass(frozen=True)
class Row:
    """A node, a stage or a kernel. It does the work of `nodes`, the rows of the ONNX graph."""

    name: str
    detail: str
    inputs: list[int]
    nodes: list[int]
    definition: str = ""
    layout: str = ""
    weights: list[str] = field(default_factory=list)
    is_new: bool = False
    region: str = ""  # of another back end
    placement: str = ""  # who runs it and why, if any part of the model is offloaded


@dataclass(frozen=True)
class Snapshot:
    """The whole graph at one point of the compiler."""

    title: str
    note: str
    rows: list[Row]


def imported(graph: ir.Graph, placements: Mapping[ir.Node, tuple[str, str]]) -> Snapshot:
    rows = [Row("input", f"{port.name}: {port.type}", [], []) for port in graph.required_inputs]
    makers = {port.name: n for n, port in enumerate(graph.required_inputs)}
    for node in graph.nodes:
        weights = [
            (name, graph.initializers[name]) for name in node.reads if name in graph.initializers
        ]
        plain = [
            f"{k}={v!r}"
            for k, v in node.attributes.items()
            if isinstance(v, int | float | str | tuple)
        ]
        region, placement = placements.get(node, ("", ""))
        row = Row(
            node.operator,
            node.name or next(filter(None, node.outputs), ""),
            [makers[name] for name in node.reads if name in makers],
            [len(rows)],
            _cut(
                f"{', '.join(node.outputs)} = {node.op_type}({', '.join([*node.inputs, *plain])})"
            ),
            weights=[f"{name}: {array.dtype}{list(array.shape)}" for name, array in weights],
            region=region,
            placement=placement,
        )
        makers |= dict.fromkeys(node.outputs, len(rows))
        rows.append(row)
    return Snapshot("ONNX", "The model as it was imported.", rows)


def type_of(tensor: Tensor) -> str:
    return f"{tensor.dtype}{list(tensor.extents)}"


def constants_in(tensors: Iterable[Tensor]) -> list[str]:
    return [f"{t.name}: {type_of(t)}" for t in tensors if isinstance(t.op, ConstantOp)]


class Describer:
    """Describes the stages of `graph` by its nodes, and by the axes that they began with."""

    def __init__(self, graph: ir.Graph) -> None:
        first = len(graph.required_inputs)
        self._rows = {node.label: row for row, node in enumerate(graph.nodes, first)}
        self._positions: dict[Hashable, int] = {}

    def remember(self, traced: Sequence[Tensor]) -> None:
        """Take the order of the axes in `traced` as the one that layouts are relative to."""
        for op in operations(traced):
            axes: Sequence[IterVar] = op.axis if isinstance(op, ComputeOp) else ()
            self._positions |= {axis.symbol: n for n, axis in enumerate(axes)}

    def nodes(self, labels: Iterable[str]) -> list[int]:
        rows = (self._rows.get(tracing.outermost(label)) for label in labels)
        return sorted({row for row in rows if row is not None})

    def layout(self, op: Operation) -> str:
        """How the dimensions lie in memory, if that is not the model's own order."""
        order = [self._positions.get(axis.symbol, -1) for axis in getattr(op, "axis", ())]
        if -1 in order or order == sorted(order):
            return ""
        is_channels_last = order == [0, *range(2, len(order)), 1] and len(order) > 3
        return "channels last" if is_channels_last else f"axes {' '.join(map(str, order))}"

    def rows(self, outputs: Sequence[Tensor], first: int) -> list[Row]:
        """A row for each operation but the constants, numbered from `first`."""
        ops = [op for op in operations(outputs) if not isinstance(op, ConstantOp)]
        numbers: Mapping[Operation, int] = {op: n for n, op in enumerate(ops, first)}
        return [
            Row(
                op.name,
                ", ".join(map(type_of, op.outputs)),
                [numbers[t.op] for t in op.input_tensors if t.op in numbers],
                self.nodes(nodes_of(op)),
                _definition(op),
                self.layout(op),
                constants_in(op.input_tensors),
            )
            for op in ops
        ]


def compared(before: Sequence[Row], after: Sequence[Row]) -> list[Row]:
    """`after`, with the rows that `before` lacks marked as new."""

    def key(row: Row) -> Hashable:
        return row.name, row.detail, row.definition, *row.nodes, *row.weights

    old = set(map(key, before))
    return [replace(row, is_new=key(row) not in old) for row in after]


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
