"""Scan and SequenceMap: loops over the rows of tensors, and over the items of sequences."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from refcomp import te
from refcomp.errors import ExprError
from refcomp.graph.control_flow.loops import Repetition
from refcomp.graph.control_flow.subgraph_calls import TracedNode
from refcomp.graph.values import Value
from refcomp.ir.nodes import Const
from refcomp.ir.nodes import Node as Index
from refcomp.kernels import static
from refcomp.kernels.operators.axes import normal_axis
from refcomp.kernels.operators.reshaping import moved, unsqueeze
from refcomp.kernels.operators.slicing import concat
from refcomp.te import Expr, Tensor
from refcomp.te.expr import as_index, from_index

if TYPE_CHECKING:
    pass


def _row(x: Tensor, position: Any) -> Tensor:
    return te.compute(x.shape[1:], lambda *at: x(position, *at), "row")  # type: ignore[no-any-return]


def _directed(x: Tensor, is_backward: int) -> Tensor:
    if not is_backward:
        return x
    return te.compute(x.shape, lambda t, *at: x(x.shape[0] - 1 - t, *at), "reversed")  # type: ignore[no-any-return]


def _scan_once(site: TracedNode, operands: list[Value]) -> list[Value]:
    attributes = site.node.attributes

    def listed(name: str, length: int) -> Sequence[int]:
        values = attributes.get(name, [0] * length)
        if len(values) != length:
            raise ExprError(f"{name} must have {length} entries, not {len(values)}")
        return values  # type: ignore[no-any-return]

    scans = attributes["num_scan_inputs"]
    count = len(operands) - scans
    directions = listed("directions" if site.node.opset < 9 else "scan_input_directions", scans)
    sources = [
        _directed(moved(x, normal_axis(axis, x.ndim), 0), is_backward)
        for x, axis, is_backward in zip(
            operands[count:], listed("scan_input_axes", scans), directions, strict=True
        )
    ]
    lengths = [static.shape_of(source)[0] for source in sources]
    are_equal = static.same_shape(lengths, lengths[:1] * scans)
    static.require(are_equal, f"the scan inputs must have one length, but have {lengths}")

    def feed(number: Index, states: list[Value]) -> list[Value]:
        if static.is_certain(lengths[0] == 0):  # only the shapes of its results are wanted
            return [*states, *(te.placeholder(x.shape[1:], x.dtype) for x in sources)]
        return [*states, *(_row(source, from_index(number)) for source in sources)]

    results = Repetition(site, as_index(lengths[0]), operands[:count], feed).results(operands)
    stacks = results[count:]
    axes = listed("scan_output_axes", len(stacks))
    directions = listed("scan_output_directions", len(stacks))
    return results[:count] + [
        moved(_directed(stack, is_backward), 0, normal_axis(axis, stack.ndim))
        for stack, axis, is_backward in zip(stacks, axes, directions, strict=True)
    ]


def _resized(x: Tensor, length: Any) -> Tensor:
    """The first rows of `x`, and zeros if it has too few."""

    def element(t: Expr, *at: Expr) -> Expr:
        return te.if_then_else(t < x.shape[0], x(t, *at), te.const(0, x.dtype))

    return te.compute((length, *x.shape[1:]), element, "rows")  # type: ignore[no-any-return]


def trace_scan(site: TracedNode, operands: list[Value]) -> list[Value]:
    if site.node.opset >= 9:
        return _scan_once(site, operands)
    # Scan-8 has a batch axis, and a length for each item. Shorter results are padded with zeros.
    given, *operands = operands
    count = len(operands) - site.node.attributes["num_scan_inputs"]
    batch, longest = static.shape_of(operands[-1])[:2]
    items = []
    for item, length in enumerate(
        [longest] * int(batch) if given is None else static.sizes_of(given)
    ):
        rows = [_row(x, item) for x in operands]
        results = _scan_once(site, rows[:count] + [_resized(x, length) for x in rows[count:]])
        items.append(results[:count] + [_resized(x, longest) for x in results[count:]])
    return [
        concat(*(unsqueeze(x, [0]) for x in parts), axis=0) for parts in zip(*items, strict=True)
    ]


def trace_sequence_map(site: TracedNode, operands: list[Value]) -> list[Value]:
    if len(lengths := {len(value) for value in operands if isinstance(value, list)}) != 1:
        raise ExprError(f"the sequences must have one length, but have {sorted(lengths)}")
    rows = [
        site.call("body", [x[n] if isinstance(x, list) else x for x in operands], Const(n))
        for n in range(lengths.pop())
    ]
    return [[row[output] for row in rows] for output in range(len(site.node.outputs))]
