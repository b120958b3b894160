"""Whole models: the graph, ONNX import, and the passes that turn a graph into kernels.

The names here are what a back end needs to take over a part of a model. The modules are internal.
"""

from refcomp.graph.ir import Node
from refcomp.graph.offloading.backends import register_backend
from refcomp.graph.offloading.patterns import Match, Operand, Pattern, is_constant, is_op, wildcard
from refcomp.graph.offloading.regions import Region

__all__ = [
    "Match",
    "Node",
    "Operand",
    "Pattern",
    "Region",
    "is_constant",
    "is_op",
    "register_backend",
    "wildcard",
]
