"""A case: a model, and the inputs to run it on."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import onnx
from onnx import helper

from refcomp import backend
from refcomp.errors import UnsupportedError
from refcomp.graph.exporting import export_graph
from refcomp.graph.importing import import_model
from refcomp.graph.ir import Graph, Node, Port, ValueType
from refcomp.graph.values import Value, tensors_in


@dataclass(frozen=True)
class Published:
    """The outputs that ONNX gives for one of its own cases, and its tolerances."""

    outputs: Sequence[Value]
    rtol: float
    atol: float


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """An ONNX `model`, and its `inputs` by name. Reports file it under `dtype`."""

    model: onnx.ModelProto
    inputs: Mapping[str, Value]
    dtype: str
    published: Published | None = None

    @cached_property
    def graph(self) -> Graph:
        """The model in refcomp's graph IR."""
        return import_model(self.model).graph

    @property
    def ops(self) -> tuple[str, ...]:
        """The operators that it uses, sorted."""
        return tuple(sorted({node.op_type for node in self.model.graph.node}))

    @property
    def opset(self) -> int:
        """The version of the default domain, or else of the first one."""
        return int(min(self.model.opset_import, key=lambda entry: bool(entry.domain)).version)

    @property
    def operands(self) -> dict[str, Value]:
        """Its initializers and its inputs, by name."""
        return {**self.graph.initializers, **self.inputs}

    @property
    def digest(self) -> str:
        """A few characters that change if the model or an input does."""
        digest = hashlib.sha256(self.model.SerializeToString(deterministic=True))
        for array in tensors_in(self.inputs.values()):
            digest.update(
                repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
            )
        return digest.hexdigest()[:8]

    def __repr__(self) -> str:
        return f"Case({onnx.printer.to_text(self.model)}, inputs={self.inputs})"


def type_of(value: Value) -> ValueType:
    """The declaration that fits an array, or a list of them."""
    if value is None:
        raise UnsupportedError("an empty optional does not show its type")
    if isinstance(value, list):
        return ValueType(
            "sequence", element=ValueType(dtype=value[0].dtype.name if value else None)
        )
    return ValueType("tensor", value.dtype.name, value.shape)


def model_of(graph: Graph) -> onnx.ModelProto:
    """The model of a graph, whose outputs are typed as far as ONNX can infer."""
    versions = {node.domain: node.opset for inner in graph.walk() for node in inner.nodes}
    opsets = [helper.make_opsetid(*entry) for entry in sorted(versions.items())]
    # The lowest IR version serves the most back ends. From 4 on, initializers need not be inputs.
    ir_version = max(4, helper.find_min_ir_version_for(opsets, ignore_unknown=True))
    model = helper.make_model(export_graph(graph), opset_imports=opsets, ir_version=ir_version)
    for output, port in zip(model.graph.output, graph.outputs, strict=True):
        if port.type is None:
            output.ClearField("type")
    model = onnx.shape_inference.infer_shapes(model)
    model.graph.ClearField("value_info")
    return model


def assemble(
    nodes: Sequence[Node],
    outputs: Sequence[str],
    values: Mapping[str, Any],
    constants: Any,
    dtype: str,
) -> Case:
    """The case of some nodes. It takes what they read from `values`, and embeds the `constants`."""
    bare = Graph((), tuple(map(Port, outputs)), tuple(nodes), name="case")
    inputs = {name: values[name] for name in bare.captures if name not in constants}
    graph = replace(
        bare,
        inputs=tuple(Port(name, type_of(value)) for name, value in inputs.items()),
        initializers={name: values[name] for name in bare.captures if name in constants},
    )
    model = model_of(graph)
    if not all(output.type.tensor_type.HasField("shape") for output in model.graph.output):
        # A valid model declares the rank of each output, even where ONNX cannot infer it.
        results = backend.run_model(model, inputs, target="numpy")
        typed = tuple(Port(name, type_of(x)) for name, x in zip(outputs, results, strict=True))
        model = model_of(replace(graph, outputs=typed))
    return Case(model, inputs, dtype)
