"""A region: the part of a model that one call of another back end computes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper

from refcomp.graph.ir import Graph, Node, Port, ValueType
from refcomp.graph.offloading.patterns import Match, Operand
from refcomp.graph.onnx_export import export_graph

_LEAST_IR_VERSION = 4  # the first in which an initializer need not be an input


@dataclass(frozen=True, eq=False)
class Region:
    """Composites in running order, between `inputs` and `outputs`. Every shape is fixed.

    `constants` are bound to it by name, and are not among its inputs.
    """

    name: str
    backend: str
    composites: tuple[Match, ...] = field(repr=False)
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    constants: Mapping[str, NDArray[Any]] = field(repr=False)

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The nodes of all its composites, in running order."""
        return tuple(node for composite in self.composites for node in composite.nodes)

    def to_onnx(self) -> onnx.ModelProto:
        """The region as a model of its own, with the constants as initializers."""
        opsets = [helper.make_opsetid(*pair) for pair in {(n.domain, n.opset) for n in self.nodes}]
        version = max(helper.find_min_ir_version_for(opsets, True), _LEAST_IR_VERSION)
        graph = export_graph(graph_of(self))
        return helper.make_model(graph, opset_imports=opsets, ir_version=version)


def graph_of(region: Region) -> Graph:
    inputs, outputs = (
        tuple(Port(x.name, ValueType("tensor", x.dtype, x.shape)) for x in operands)
        for operands in (region.inputs, region.outputs)
    )
    return Graph(inputs, outputs, region.nodes, region.constants, region.name)


def region_of(
    name: str, backend: str, composites: Sequence[Match], needed: Collection[str]
) -> Region:
    """`needed` names those of the composites' results that are read outside them."""
    operands, nodes = composites[0].operands, [n for match in composites for n in match.nodes]
    made = [name for node in nodes for name in node.outputs if name]
    own, names = set(made), dict.fromkeys(name for node in nodes for name in node.reads)
    read = [operands[name] for name in names if name not in own]
    return Region(
        name,
        backend,
        tuple(composites),
        tuple(operand for operand in read if operand.constant is None),
        tuple(operands[name] for name in made if name in needed),
        {operand.name: operand.constant for operand in read if operand.constant is not None},
    )


def alone(composite: Match, backend: str = "") -> Region:
    """The region of one composite."""
    return region_of(composite.name or "region", backend, [composite], composite.node.outputs)
