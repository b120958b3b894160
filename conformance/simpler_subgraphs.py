"""Simpler forms of a node that has subgraphs: a body in the node's place, or a smaller body."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from refcomp.graph.ir import Graph, Node

# The nodes that replace one, and the new constants that they read.
Replacement = tuple[Sequence[Node], Mapping[str, Any]]


def simpler_bodies(node: Node, values: Mapping[str, Any]) -> Iterator[Replacement]:
    """`values` are those of the graph around the node."""
    if node.op_type == "If":
        body = node.attributes["then_branch" if values[node.inputs[0]].item() else "else_branch"]
        pairs = zip(body.outputs, node.outputs, strict=True)
        links = [Node("Identity", (port.name,), (name,), node.opset) for port, name in pairs]
        yield [*body.nodes, *links], body.initializers
    elif (first := _first_turn(node, values)) is not None:
        body = node.attributes["body"]
        turn = dict(zip((port.name for port in body.inputs), first, strict=True))
        yield body.nodes, {**body.initializers, **turn}
    for key, body in node.attributes.items():
        if isinstance(body, Graph) and not _may_not_end(node):
            for smaller in _smaller(body):
                yield [replace(node, attributes={**node.attributes, key: smaller})], {}


def _first_turn(node: Node, values: Mapping[str, Any]) -> list[Any] | None:
    """What the body of a Loop or a Scan is given first, if those are all tensors."""
    given: list[Any] = [values.get(name) for name in node.inputs]
    if node.op_type == "Loop":
        given = [np.array(0), np.array(True), *given[2:]]
    elif node.op_type == "Scan" and node.opset > 8:
        count = node.attributes["num_scan_inputs"]
        axes = node.attributes.get("scan_input_axes", [0] * count)
        rows = [np.moveaxis(x, axis, 0) for x, axis in zip(given[-count:], axes, strict=True)]
        given[-count:] = [np.asarray(x[0]) if len(x) else None for x in rows]
    else:
        return None
    return given if all(isinstance(x, np.ndarray) for x in given) else None


def _may_not_end(node: Node) -> bool:
    """With another body. The oracle has no timeout."""
    nodes = [node, *(n for graph in node.subgraphs for inner in graph.walk() for n in inner.nodes)]
    return any(n.op_type == "Loop" and (n is not node or not n.inputs[0]) for n in nodes)


def _smaller(body: Graph) -> Iterator[Graph]:
    """With one node passed over, and without those that only it needed."""
    for node in body.nodes:
        if node.op_type != "Identity" and len(node.outputs) == 1:
            for name in node.reads:
                yield _without(body, node, Node("Identity", (name,), node.outputs, node.opset))


def _without(body: Graph, node: Node, link: Node) -> Graph:
    """The body with `link` for `node`. Readers skip the link, so only an output still needs it."""
    rename = {node.outputs[0]: link.inputs[0]}
    nodes = [
        link
        if other is node
        else replace(other, inputs=tuple(rename.get(n, n) for n in other.inputs))
        for other in body.nodes
    ]
    return replace(body, nodes=tuple(_needed(nodes, [port.name for port in body.outputs])))


def _needed(nodes: Sequence[Node], names: Sequence[str]) -> list[Node]:
    """The nodes that lead to some values, in order."""
    wanted, found = set(names), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs):
            wanted.update(node.reads)
            found.append(node)
    return found[::-1]
