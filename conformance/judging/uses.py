"""One use of an operator in a case, as the rules on what is unspecified see it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refcomp import te
from refcomp.graph.ir import Node
from refcomp.graph.operator_lookup import apply_definition
from refcomp.kernels.registry import find
from refcomp.oracle import evaluate
from refcomp.oracle.scalars import Array


def real(x: Array) -> Array:
    """The elements as float64, in which every dtype can be compared."""
    return x.astype(np.float64)


@dataclass(frozen=True)
class Use:
    """A node, with its inputs and refcomp's outputs."""

    node: Node
    inputs: Sequence[Any]
    outputs: Sequence[Any]

    @property
    def x(self) -> Array:
        """The first input, as real numbers."""
        return real(self.inputs[0])

    @property
    def y(self) -> Array:
        """The first output, as real numbers."""
        return real(self.outputs[0])

    @property
    def dtype(self) -> str:
        """The dtype of the first output."""
        return str(self.outputs[0].dtype.name)

    def given(self, position: int) -> bool:
        """Whether the node has an optional input."""
        return position < len(self.inputs) and self.inputs[position] is not None

    def any_input(self, test: Callable[[Array], Any]) -> bool:
        """Whether any element of any input passes a test."""
        return any(test(real(x)).any() for x in self.inputs if x is not None)

    def rerun(self, *inputs: Any, operator: str = "", **attributes: Any) -> Any:
        """The outputs for other inputs, and perhaps more attributes or another operator."""
        definition = find(operator) if operator else find(self.node.op_type, self.node.opset)
        assert definition is not None
        node = replace(self.node, attributes={**self.node.attributes, **attributes})
        operands = [None if x is None else te.constant(np.asarray(x)) for x in inputs]
        return evaluate(apply_definition(definition, node, operands))
