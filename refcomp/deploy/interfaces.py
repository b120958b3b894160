"""A model with the inputs and outputs that its list gives it.

    x: [1, 3, 8, 8] -> Conv -> y -> Softmax         input x as 1,8,8,3; output y

    [1, 8, 8, 3] -> Transpose -> x -> Conv -> y

The graph is cut at the listed tensors. Nodes at its edges change layouts, shapes and dtypes, so
they are compiled, and checked against the oracle, like any others.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import count
from typing import Any

import numpy as np
import onnx

from refcomp.deploy.listed_tensors import ListedTensor
from refcomp.deploy.problems import Problem, at_line
from refcomp.export.standalone_plan import likely_inputs
from refcomp.graph.input_checks import with_shapes
from refcomp.graph.ir import Graph, Network, Node, Port, Size, ValueType
from refcomp.graph.network_trace import request_for, trace_network
from refcomp.graph.operator_lookup import check_support
from refcomp.ir.dtypes import to_numpy
from refcomp.ir.nodes import Const

TO_CHANNELS_FIRST, TO_CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)
_OPSET = 21

Shape = tuple[int, ...]


@dataclass(frozen=True)
class EdgeTensor:
    """An input or an output as a caller sees it. It `is_transposed` if the model's is NCHW."""

    name: str
    dtype: str
    shape: Shape
    is_transposed: bool = False
    listed: ListedTensor | None = None

    @property
    def size(self) -> int:
        """In bytes."""
        return int(np.prod(self.shape, dtype=object)) * to_numpy(self.dtype).itemsize


@dataclass(frozen=True)
class Interface:
    """The tensors are in the order of the ports of `network`, whose names may differ."""

    network: Network
    inputs: tuple[EdgeTensor, ...]
    outputs: tuple[EdgeTensor, ...]


def interface_of(
    network: Network, inputs: Sequence[ListedTensor], outputs: Sequence[ListedTensor], line: int
) -> Interface:
    """Where the list names no inputs or no outputs, the model keeps its own."""
    graph, here = network.graph, {"name": line}
    inputs = inputs or [ListedTensor(port.name, lines=here) for port in graph.required_inputs]
    outputs = outputs or [ListedTensor(port.name, lines=here) for port in graph.outputs]
    graph = _cut(graph, inputs, outputs)
    edges = _Edges(graph)
    given = [edges.input(tensor, port) for tensor, port in zip(inputs, graph.inputs, strict=True)]
    for tensor, edge in zip(inputs, given, strict=True):
        shape = _permuted(edge.shape, TO_CHANNELS_FIRST) if edge.is_transposed else edge.shape
        with at_line(tensor.line("shape")):
            graph = with_shapes(graph, {tensor.name: shape})
    with at_line(line):
        check_support(network := replace(network, graph=graph))
        trace = trace_network(network, request_for(likely_inputs(graph), True), has_sizes=False)
    if trace.nesting is not None:
        raise Problem(outputs[0].line(), "each output must be a tensor")
    taken = [edges.output(*pair) for pair in zip(outputs, trace.results, strict=True)]
    return Interface(replace(network, graph=edges.around(graph)), tuple(given), tuple(taken))


def _cut(graph: Graph, inputs: Sequence[ListedTensor], outputs: Sequence[ListedTensor]) -> Graph:
    """What lies between those tensors."""
    ports = {port.name: port for port in graph.inputs}
    made = {name for node in graph.nodes for name in node.outputs if name}
    known = {*made, *ports, *graph.initializers}
    for tensor in (tensor for tensor in (*inputs, *outputs) if tensor.name not in known):
        near = get_close_matches(tensor.name, known, 1)
        own = graph.required_inputs if tensor in inputs else graph.outputs
        hint = f"did you mean {near[0]!r}?" if near else f"it has {[port.name for port in own]}"
        raise Problem(tensor.line(), f"the model has no tensor {tensor.name!r}; {hint}")
    fed = {tensor.name for tensor in inputs}
    needed, kept = {tensor.name for tensor in outputs}, []
    for node in reversed(graph.nodes):
        if any(name in needed and name not in fed for name in node.outputs):
            results = tuple(f"{name} (unused)" if name in fed else name for name in node.outputs)
            kept.append(replace(node, outputs=results))
            needed.update(node.reads)
    for port in graph.required_inputs:
        if port.name in needed and port.name not in fed:
            raise Problem(inputs[0].line(), f"the outputs also need the input {port.name!r}")
    return Graph(
        tuple(
            ports.get(t.name) or Port(t.name, ValueType(dtype=t.dtype or "float32")) for t in inputs
        ),
        tuple(Port(tensor.name) for tensor in outputs),
        tuple(reversed(kept)),
        {name: x for name, x in graph.initializers.items() if name in needed and name not in fed},
        graph.name,
    )


class _Edges:
    """The nodes between the caller's tensors and the model's."""

    def __init__(self, graph: Graph) -> None:
        self._names = {name for part in graph.walk() for name in _names_in(part)}
        self._inputs: list[Port] = []
        self._outputs: list[Port] = []
        self._before: list[Node] = []
        self._after: list[Node] = []
        self._constants: dict[str, Any] = {}

    def around(self, graph: Graph) -> Graph:
        nodes = (*self._before, *graph.nodes, *self._after)
        constants = {**graph.initializers, **self._constants}
        return Graph(tuple(self._inputs), tuple(self._outputs), nodes, constants, graph.name)

    def input(self, tensor: ListedTensor, port: Port) -> EdgeTensor:
        declared = port.type or ValueType()
        if declared.kind != "tensor":
            raise Problem(tensor.line(), f"the input {port.name!r} is a {declared}, not a tensor")
        if not declared.dtype:
            raise Problem(tensor.line(), f"the model does not declare the type of {port.name!r}")
        shape = declared.fixed_shape if tensor.shape is None else tensor.shape
        if shape is None:
            problem = f"the input {port.name!r} is {declared}, so it needs input_shapes"
            raise Problem(tensor.line(), problem)
        is_transposed = _is_transposed(tensor, declared.shape)
        if tensor.shape is None and is_transposed:
            shape = _permuted(shape, TO_CHANNELS_LAST)
        elif not (is_transposed or _fits(shape, declared.shape)):
            raise _misfit(tensor, declared)
        name, dtype = port.name, tensor.dtype or declared.dtype
        if is_transposed:
            name, inner = self._fresh(f"{name} as NHWC"), name
            self._before.insert(0, _node("Transpose", name, inner, perm=TO_CHANNELS_FIRST))
        if dtype != declared.dtype:
            name, inner = self._fresh(f"{name} as {dtype}"), name
            self._before.insert(0, _cast(name, inner, declared.dtype))
        self._inputs.append(Port(name, ValueType("tensor", dtype, shape)))
        return EdgeTensor(tensor.name, dtype, shape, is_transposed, tensor)

    def output(self, tensor: ListedTensor, result: Any) -> EdgeTensor:
        if not all(isinstance(extent, Const) for extent in result.extents):
            problem = f"data decides the shape of {tensor.name!r}, and a library's shapes are fixed"
            raise Problem(tensor.line(), f"{problem}; compile this model with `refcomp compile`")
        name, shape = tensor.name, tuple(extent.value for extent in result.extents)
        if is_transposed := _is_transposed(tensor, shape):
            name, inner = self._fresh(f"{name} as NHWC"), name
            self._after.append(_node("Transpose", inner, name, perm=TO_CHANNELS_LAST))
            shape = _permuted(shape, TO_CHANNELS_LAST)
        if tensor.shape not in (None, shape):  # MACE pads a shape with ones, as in 1,1,1,1000
            if [n for n in shape if n != 1] != [n for n in tensor.shape or () if n != 1]:
                raise _misfit(tensor, ValueType("tensor", result.dtype, shape))
            shape, sizes = tensor.shape or (), self._fresh("listed shape")
            self._constants[sizes] = np.array(shape, np.int64)
            name, inner = self._fresh(f"{name} as listed"), name
            self._after.append(Node("Reshape", (inner, sizes), (name,), _OPSET, {"allowzero": 1}))
        if (dtype := tensor.dtype or result.dtype) != result.dtype:
            name, inner = self._fresh(f"{name} as {dtype}"), name
            self._after.append(_cast(inner, name, dtype))
        self._outputs.append(Port(name, ValueType("tensor", dtype, shape)))
        return EdgeTensor(tensor.name, dtype, shape, is_transposed, tensor)

    def _fresh(self, name: str) -> str:
        while name in self._names:
            name += "'"
        self._names.add(name)
        return name


def _is_transposed(tensor: ListedTensor, own: Sequence[Size] | None) -> bool:
    """NHWC is the default, as in MACE, unless only the model's own order fits the listed shape."""
    if tensor.shape is None:
        return tensor.data_format == "NHWC" and len(own or ()) == 4
    is_image = len(tensor.shape) == 4 and tensor.data_format in ("", "NHWC")
    return is_image and _fits(_permuted(tensor.shape, TO_CHANNELS_FIRST), own)


def _fits(shape: Shape, own: Sequence[Size] | None) -> bool:
    if own is None:
        return True
    pairs = zip(shape, own, strict=False)
    return len(shape) == len(own) and all(n == m for n, m in pairs if isinstance(m, int))


def _permuted(shape: Shape, order: Sequence[int]) -> Shape:
    return tuple(shape[axis] for axis in order)


def _misfit(tensor: ListedTensor, own: ValueType) -> Problem:
    listed = f"{list(tensor.shape or ())}{f' in {tensor.data_format}' * bool(tensor.data_format)}"
    return Problem(tensor.line("shape"), f"{tensor.name!r} is {own} in the model, not {listed}")


def _node(op_type: str, source: str, result: str, **attributes: Any) -> Node:
    return Node(op_type, (source,), (result,), _OPSET, attributes)


def _cast(source: str, result: str, dtype: str) -> Node:
    return _node("Cast", source, result, to=onnx.helper.np_dtype_to_tensor_dtype(to_numpy(dtype)))


def _names_in(graph: Graph) -> Collection[str]:
    made = (name for node in graph.nodes for name in node.outputs)
    return {*made, *graph.initializers, *(port.name for port in graph.inputs)}


def obfuscated(network: Network) -> Network:
    """The same with numbers for the names of its values, and none for its nodes."""
    numbers = count()
    new: defaultdict[str, str] = defaultdict(lambda: f"t{next(numbers)}", {"": ""})

    def ports(old: Sequence[Port]) -> tuple[Port, ...]:
        return tuple(Port(new[port.name], port.type) for port in old)

    def node(old: Node) -> Node:
        attributes = {k: graph(v) if isinstance(v, Graph) else v for k, v in old.attributes.items()}
        inputs, outputs = (tuple(new[name] for name in x) for x in (old.inputs, old.outputs))
        return replace(old, inputs=inputs, outputs=outputs, attributes=attributes, name="")

    def graph(old: Graph) -> Graph:
        weights = {new[name]: array for name, array in old.initializers.items()}
        return Graph(ports(old.inputs), ports(old.outputs), tuple(map(node, old.nodes)), weights)

    functions = {name: replace(f, body=graph(f.body)) for name, f in network.functions.items()}
    return Network(graph(network.graph), functions)
