"""Loop, Scan and SequenceMap, which call a compiled body once for each iteration.

NumPy only slices and stacks here. All arithmetic is in the body.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from refcomp.errors import ExprError
from refcomp.graph.ir import Node
from refcomp.graph.values import Value, signature
from refcomp.kernels.operators.axes import normal_axis


class Body(Protocol):
    """The subgraph of a node, ready to run."""

    def __call__(self, inputs: list[Value]) -> list[Value]:
        """Its outputs."""

    def empty_stack(self, inputs: list[Value], output: int) -> NDArray[Any]:
        """What stacking one of its outputs gives if it never runs on such inputs."""


def _stacked(
    body: Body, inputs: list[Value], rows: Sequence[list[Value]], outputs: range
) -> list[NDArray[Any]]:
    """The scan outputs, from the body's results in each iteration."""
    if not rows:
        return [body.empty_stack(inputs, output) for output in outputs]
    columns = list(zip(*rows, strict=True))
    if any(len(set(map(signature, column))) > 1 for column in columns):
        raise ExprError("a scan output must have the same shape in every iteration")
    return [np.stack(column) for column in columns]


def _loop(node: Node, operands: list[Value], body: Body) -> list[Value]:
    limit, condition, *carried = operands + [None] * (2 - len(operands))
    going = np.array(True) if condition is None else condition
    count, rows = len(carried), []
    ports = node.attributes["body"].inputs[:2]
    ranks = [len(port.type.shape) if port.type and port.type.shape else 0 for port in ports]

    def inputs(iteration: int) -> list[Value]:
        # The body may declare these two with any rank, as long as they hold one element.
        own = zip((np.array(iteration, np.int64), going), ranks, strict=False)
        return [*(np.array(value, ndmin=rank) for value, rank in own), *carried]

    for iteration in itertools.count() if limit is None else range(limit.item()):
        # Without a condition among the node's inputs, the standard ignores the body's.
        if condition is not None and not going.item():
            break
        going, *results = body(inputs(iteration))
        carried = results[:count]
        rows.append(results[count:])
    scanned = range(1 + count, len(node.attributes["body"].outputs))
    return carried + _stacked(body, inputs(0), rows, scanned)


def _scan_once(node: Node, operands: list[Value], body: Body) -> list[Value]:
    def listed(name: str, length: int) -> Sequence[int]:
        values = node.attributes.get(name, [0] * length)
        if len(values) != length:
            raise ExprError(f"{name} must have {length} entries, not {len(values)}")
        return values

    def directed(array: NDArray[Any], backwards: int) -> NDArray[Any]:
        return array[::-1] if backwards else array

    scans = node.attributes["num_scan_inputs"]
    count = len(operands) - scans
    states, rows = operands[:count], []
    directions = listed("directions" if node.opset < 9 else "scan_input_directions", scans)
    sources = [
        directed(np.moveaxis(array, normal_axis(axis, array.ndim), 0), backwards)
        for array, axis, backwards in zip(
            operands[count:], listed("scan_input_axes", scans), directions, strict=True
        )
    ]
    if len(lengths := {len(source) for source in sources}) != 1:
        raise ExprError(f"the scan inputs must have one length, but have {sorted(lengths)}")
    for step in range(lengths.pop()):
        results = body([*states, *(source[step, ...].copy() for source in sources)])
        states = results[:count]
        rows.append(results[count:])
    first = [*states, *(np.zeros(source.shape[1:], source.dtype) for source in sources)]
    stacks = _stacked(body, first, rows, range(count, len(node.attributes["body"].outputs)))
    axes = listed("scan_output_axes", len(stacks))
    directions = listed("scan_output_directions", len(stacks))
    return states + [
        np.moveaxis(directed(stack, backwards), 0, normal_axis(axis, stack.ndim)).copy()
        for stack, axis, backwards in zip(stacks, axes, directions, strict=True)
    ]


def _scan(node: Node, operands: list[Value], body: Body) -> list[Value]:
    if node.opset >= 9:
        return _scan_once(node, operands, body)
    # Scan-8 has a batch axis, and a length for each item. Shorter results are padded with zeros.
    lengths, *operands = operands
    count = len(operands) - node.attributes["num_scan_inputs"]
    batch, longest = operands[-1].shape[:2]
    items = []
    for item in range(batch):
        length = longest if lengths is None else int(lengths[item])
        states = [state[item, ...] for state in operands[:count]]
        results = _scan_once(node, states + [x[item, :length] for x in operands[count:]], body)
        padded = [
            np.concatenate([stack, np.zeros((longest - length, *stack.shape[1:]), stack.dtype)])
            for stack in results[count:]
        ]
        items.append(results[:count] + padded)
    return [np.stack(column) for column in zip(*items, strict=True)]


def _sequence_map(node: Node, operands: list[Value], body: Body) -> list[Value]:
    if len(lengths := {len(value) for value in operands if isinstance(value, list)}) != 1:
        raise ExprError(f"the sequences must have one length, but have {sorted(lengths)}")
    rows = [
        body([value[position] if isinstance(value, list) else value for value in operands])
        for position in range(lengths.pop())
    ]
    return [[row[output] for row in rows] for output in range(len(node.outputs))]


REPETITIONS: dict[str, Callable[[Node, list[Value], Body], list[Value]]] = {
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
}
