"""A graph that grows a node at a time, and knows the shape of every value in it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from hypothesis import strategies as st
from hypothesis.strategies import DrawFn

from refcomp import te
from refcomp.conformance.case import Case, assemble
from refcomp.conformance.cases.values import Shape, arrays, one_in
from refcomp.graph.ir import Node
from refcomp.graph.support import apply_definition
from refcomp.kernels import registry
from refcomp.kernels.static import shape_of

# Names that collide, or are keywords, once a code generator has made identifiers of them.
_AWKWARD_NAMES = ("a.b", "a_b", "a/b:0", "for")


class Edge(NamedTuple):
    """A value of the graph."""

    name: str
    shape: Shape


class Builder:
    """`edges` are the values that later nodes may read again. They all have `dtype`."""

    def __init__(self, draw: DrawFn, opset: int, dtype: str) -> None:
        self.draw, self.opset, self.dtype = draw, opset, dtype
        self.nodes: list[Node] = []
        self.edges: list[Edge] = []
        self._arrays: dict[str, Any] = {}
        self._constants: set[str] = set()
        self._tensors: dict[str, te.Tensor] = {}
        self._spare_names = list(_AWKWARD_NAMES) if draw(one_in(8)) else []

    def pick(self, *options: Any) -> Any:
        """One of the options. It shrinks toward the first."""
        return self.draw(st.sampled_from(options))

    def input(self, shape: Sequence[int], low: float = -2, high: float = 2) -> Edge:
        """A new input of the graph."""
        name = self._spare_names.pop(0) if self._spare_names else f"x{len(self._arrays)}"
        return self._source(name, self.draw(arrays(self.dtype, shape, low, high)))

    def constant(self, value: Any, dtype: str | None = None) -> Edge:
        """A new initializer."""
        self._constants.add(name := f"c{len(self._arrays)}")
        return self._source(name, np.array(value).astype(dtype or self.dtype))

    def weight(self, shape: Sequence[int], low: float = -1, high: float = 1) -> Edge:
        """Random values: mostly an initializer, for only that can be folded."""
        if self.draw(one_in(5)):
            return self.input(shape, low, high)
        return self.constant(self.draw(arrays(self.dtype, shape, low, high)))

    def _source(self, name: str, array: Any) -> Edge:
        self._arrays[name], self._tensors[name] = array, te.constant(array)
        return Edge(name, array.shape)

    def apply(self, operator: str, *inputs: Edge, **settings: Any) -> Edge:
        """The output of a new node."""
        return self.apply_many(operator, 1, *inputs, **settings)[0]

    def apply_many(self, operator: str, count: int, *inputs: Edge, **settings: Any) -> list[Edge]:
        """The outputs of a new node. A setting is an attribute or an input, as the opset has it."""
        schema, names = onnx.defs.get_schema(operator, self.opset), [edge.name for edge in inputs]
        for position, formal in enumerate(schema.inputs):
            if formal.name in settings:
                value = settings.pop(formal.name)
                edge = self.constant(value, "int64" if isinstance(value, list) else None)
                names += [""] * (position - len(names)) + [edge.name]
        outputs = tuple(f"t{len(self.nodes)}" + "abc"[n] * (count > 1) for n in range(count))
        self.nodes.append(node := Node(operator, tuple(names), outputs, self.opset, settings))
        definition = registry.find(operator, self.opset)
        assert definition is not None
        results = apply_definition(definition, node, [self._tensors.get(name) for name in names])
        self._tensors.update(zip(outputs, results, strict=False))
        return [Edge(name, shape_of(self._tensors[name])) for name in outputs]

    def finish(self, outputs: Sequence[Edge]) -> Case:
        """The case that computes `outputs`."""
        names = list(dict.fromkeys(edge.name for edge in outputs))
        return assemble(self.nodes, names, self._arrays, self._constants, self.dtype)
