"""A graph that grows a node at a time, and knows the shape of every value in it.

A graph may be called at two shapes. It is built for the smaller, and checked for both.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
from hypothesis import strategies as st
from hypothesis.strategies import DrawFn
from onnx.helper import make_opsetid, make_tensor_type_proto
from onnx.numpy_helper import from_array
from onnx.shape_inference import InferenceError, infer_node_outputs

from refcomp.conformance.case import Case, assemble
from refcomp.conformance.cases.schemas import type_code
from refcomp.conformance.cases.values import RANDOM, Shape, arrays, one_in, real_sizes, sizes
from refcomp.graph.ir import Node
from refcomp.graph.onnx_export import export_node

# Names that collide, or are keywords, once a code generator has made identifiers of them.
_AWKWARD_NAMES = ("a.b", "a_b", "a/b:0", "for")
_TERMS = 6  # that differ from zero, in each sum over sparse weights
_LONGEST_STATIC = 16  # elements of a constant that may decide a shape


class Open(int):
    """A size that is `larger` in some calls. Arithmetic sees the smaller value."""

    larger: int

    def __new__(cls, size: int, larger: int) -> "Open":
        self = super().__new__(cls, size)
        self.larger = larger
        return self


def larger(shape: Sequence[int]) -> Shape:
    """A shape in the calls that are larger."""
    return tuple(size.larger if isinstance(size, Open) else size for size in shape)


def closed(shape: Sequence[int]) -> Shape:
    """The shape of a constant that broadcasts to `shape` in every call."""
    return tuple(1 if isinstance(size, Open) else size for size in shape)


class Edge(NamedTuple):
    """A value of the graph."""

    name: str
    shape: Shape


class ValueTypes(NamedTuple):
    """The type of each value in the calls of one shape, and the `data` of the small constants."""

    types: dict[str, onnx.TypeProto]
    data: dict[str, onnx.TensorProto]


class GraphBuilder:
    """`edges` are the values that later nodes may read again. They all have `dtype`.

    `operators` are those that it may use. With `real`, sizes are those of real networks.
    """

    def __init__(
        self, draw: DrawFn, opset: int, dtype: str, operators: Collection[str], real: bool
    ) -> None:
        self.draw, self.opset, self.dtype = draw, opset, dtype
        self.operators, self.real = operators, real
        self.nodes: list[Node] = []
        self.edges: list[Edge] = []
        self.made: list[Edge] = []  # every node's result of `dtype`, also inside a motif
        self._constants: dict[str, Any] = {}
        self._inputs: dict[str, tuple[Shape, Callable[[Shape], Any]]] = {}
        self._imports = [make_opsetid("", opset)]
        self._traces = [ValueTypes({}, {})]  # then one for the larger shapes
        self._spare_names = list(_AWKWARD_NAMES) if draw(one_in(8)) else []
        self._feeds_weights = draw(one_in(5))
        self._has_summed = False
        self.side = 0  # if not 0, most sizes are this one, so that a wrong axis fits too

    def pick(self, *options: Any) -> Any:
        """One of the options. It shrinks toward the first."""
        return options[self.draw(st.integers(0, len(options) - 1))]

    def mostly(self, usual: Any, *near_misses: Any) -> Any:
        """What a pattern expects, or now and then what a careless one matches all the same."""
        return self.pick(*near_misses) if self.draw(one_in(4)) else usual

    def width(self, most: int) -> int:
        """A number of channels or features. A real one may be up to `most`."""
        return self.side or self.draw(
            real_sizes(most) if self.real and most >= 16 else sizes(1, 17)
        )

    def open(self, size: int, larger_size: int) -> Open:
        """A size for the first input, which differs between calls."""
        self._traces[1:] = [ValueTypes({}, {})]
        return Open(size, larger_size)

    def input(
        self, shape: Sequence[int], low: float = -2, high: float = 2, dtype: str = ""
    ) -> Edge:
        """A new input of the graph, with new values in each call."""
        dtype = dtype or self.dtype
        return self._fed(shape, dtype, lambda shape: self.draw(arrays(dtype, shape, low, high)))

    def constant(self, value: Any, dtype: str | None = None) -> Edge:
        """A new initializer."""
        array = self._constants[name := self._name("c")] = np.array(value, dtype or self.dtype)
        data = {name: from_array(array)} if array.size <= _LONGEST_STATIC else {}
        for trace in self._traces:
            trace.types[name] = make_tensor_type_proto(type_code(dtype or self.dtype), array.shape)
            trace.data.update(data)
        return Edge(name, array.shape)

    def weight(self, shape: Sequence[int], low: float = -1, high: float = 1) -> Edge:
        """Random values: mostly an initializer, for only that can be folded."""
        return self._weight(shape, lambda shape: self.draw(arrays(self.dtype, shape, low, high)))

    def matrix(self, shape: Sequence[int], outputs_axis: int) -> Edge:
        """The weights of a layer that sums over all their axes but one.

        Each layer widens the oracle's bounds by the sum of its weights' magnitudes. So only the
        first may be dense. In the others a few terms of each sum count, the last among them.
        """
        dense, self._has_summed = not self._has_summed and self.pick(True, False), True
        return self._weight(shape, partial(self._matrix, outputs_axis, dense))

    def _matrix(self, outputs_axis: int, dense: bool, shape: Shape) -> Any:
        weights, terms = self.draw(arrays(self.dtype, shape, -1, 1)), math.prod(shape)
        terms //= shape[outputs_axis]
        if not dense:
            kept = self.draw(RANDOM).random(shape) * terms < _TERMS
            rows = np.moveaxis(kept, outputs_axis, 0)
            last: Any = (-1,) * (len(shape) - 1)
            rows[::2, *last] = True
            weights, terms = np.where(kept, weights, 0), min(terms, _TERMS)
        is_float = weights.dtype.kind == "f"
        return (weights / 2 ** (terms.bit_length() // 2 - 1) if is_float else weights).astype(
            self.dtype
        )

    def _weight(self, shape: Sequence[int], values: Callable[[Shape], Any]) -> Edge:
        fixed = tuple(map(int, shape))
        if self._feeds_weights and self.pick(False, True):
            return self._fed(fixed, self.dtype, values)
        return self.constant(values(fixed))

    def _fed(self, shape: Sequence[int], dtype: str, values: Callable[[Shape], Any]) -> Edge:
        name = self._spare_names.pop(0) if self._spare_names else self._name("x")
        self._inputs[name] = tuple(shape), values
        for trace, own in self._each_trace(shape):
            trace.types[name] = make_tensor_type_proto(type_code(dtype), own)
        return Edge(name, tuple(shape))

    def _name(self, letter: str) -> str:
        return f"{letter}{len(self._constants) + len(self._inputs)}"

    def apply(self, operator: str, *inputs: Edge | None, **settings: Any) -> Edge:
        """The output of a new node."""
        return self.apply_many(operator, 1, *inputs, **settings)[0]

    def commuted(self, operator: str, a: Edge, b: Edge) -> Edge:
        """The output of a new node, with its operands in either order."""
        return self.apply(operator, *self.pick((a, b), (a, b), (b, a)))

    def apply_many(
        self, operator: str, count: int, *inputs: Edge | None, **settings: Any
    ) -> list[Edge]:
        """The outputs of a new node. A setting is an attribute or an input, as the opset has it."""
        schema = onnx.defs.get_schema(operator, self.opset)
        names = [edge.name if edge else "" for edge in inputs]
        for position, formal in enumerate(schema.inputs):
            if formal.name in settings:
                value = settings.pop(formal.name)
                edge = self.constant(value, "int64" if isinstance(value, list) else None)
                names += [""] * (position - len(names)) + [edge.name]
        while not names[-1]:
            names.pop()
        outputs = tuple(f"t{len(self.nodes)}" + "abc"[n] * (count > 1) for n in range(count))
        node = Node(operator, tuple(names), outputs, self.opset, settings)
        infer = partial(infer_node_outputs, schema, export_node(node))
        return self.add(node, lambda trace: infer(*trace, opset_imports=self._imports))

    def add(
        self, node: Node, results: Callable[[ValueTypes], dict[str, onnx.TypeProto]]
    ) -> list[Edge]:
        """The outputs of a node, whose types `results` gives."""
        self.nodes.append(node)
        smaller, *others = self._traces
        smaller.types.update(results(smaller))
        try:
            for trace in others:
                trace.types.update(results(trace))
        except InferenceError:  # the node fixes an open size, so every call has the smaller one
            self._traces = [smaller]
        edges = []
        for name in node.outputs:
            small, large = (self._traces[n].types[name].tensor_type for n in (0, -1))
            pairs = (
                (a.dim_value, b.dim_value)
                for a, b in zip(small.shape.dim, large.shape.dim, strict=True)
            )
            edges.append(Edge(name, tuple(a if a == b else Open(a, b) for a, b in pairs)))
            self.made += edges[-1:] * (small.elem_type == type_code(self.dtype))
        return edges

    def holding(self, edge: Edge, sizes: Sequence[int]) -> Edge:
        """Tell the shape inference which sizes a value holds."""
        for trace, own in self._each_trace(sizes):
            trace.data[edge.name] = from_array(np.array(own, "int64"))
        return edge

    def shape_of(self, x: Edge) -> Edge:
        """The output of a new Shape."""
        return self.holding(self.apply("Shape", x), x.shape)

    def _each_trace(self, shape: Sequence[int]) -> Iterator[tuple[ValueTypes, Shape]]:
        return zip(self._traces, (tuple(map(int, shape)), larger(shape)), strict=False)

    def finish(self, outputs: Sequence[Edge], calls: Sequence[bool]) -> Case:
        """The case that computes `outputs`. `calls` says for each whether it is a larger one."""
        first, *later = (
            {
                name: values(
                    larger(shape) if is_larger and self._traces[1:] else (*map(int, shape),)
                )
                for name, (shape, values) in self._inputs.items()
            }
            for is_larger in calls
        )
        names = list(dict.fromkeys(edge.name for edge in outputs))
        operands = first | self._constants
        return assemble(self.nodes, names, operands, self._constants, self.dtype, later)
