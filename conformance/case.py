"""A case: a model, and the inputs of one call or of several."""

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
from refcomp.graph.ir import Graph, Node, Port, ValueType
from refcomp.graph.onnx_export import export_graph
from refcomp.graph.onnx_import import import_model
from refcomp.graph.values import Value, signature, tensors_in


@dataclass(frozen=True)
class Published:
    """The outputs that ONNX gives for one of its own cases, and its tolerances."""

    outputs: Sequence[Value]
    rtol: float
    atol: float


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """An ONNX `model`, and its `inputs` by name. Reports file it under `dtype`.

    `later` holds the inputs of further calls, which are made on the same prepared model.
    """

    model: onnx.ModelProto
    inputs: Mapping[str, Value]
    dtype: str
    published: Published | None = None
    later: tuple[Mapping[str, Value], ...] = ()

    @property
    def calls(self) -> list[Mapping[str, Value]]:
        """The inputs of every call, in order."""
        return [self.inputs, *self.later]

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
        """Its initializers and the inputs of its first call, by name."""
        return {**self.graph.initializers, **self.inputs}

    @property
    def digest(self) -> str:
        """A few characters that change if the model or an input does."""
        digest = hashlib.sha256(self.model.SerializeToString(deterministic=True))
        for array in tensors_in(x for inputs in self.calls for x in inputs.values()):
            digest.update(
                repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
            )
        return digest.hexdigest()[:8]

    def __repr__(self) -> str:
        later = f", later={self.later}" if self.later else ""
        return f"Case({onnx.printer.to_text(self.model)}, inputs={self.inputs}{later})"


def changes_shape(case: Case) -> bool:
    """Whether some input has another shape in a later call."""
    return len({signature(list(inputs.values())) for inputs in case.calls}) > 1


def single_calls(case: Case) -> list[Case]:
    """A case for each call alone."""
    cases = [Case(case.model, inputs, case.dtype) for inputs in case.calls]
    for single in cases:
        vars(single)["graph"] = case.graph  # import the model once
    return cases


def type_of(value: Value) -> ValueType:
    """The declaration that fits an array, or a list of them."""
    if value is None:
        raise UnsupportedError("an empty optional does not show its type")
    if isinstance(value, list):
        return ValueType(
            "sequence", element=ValueType(dtype=value[0].dtype.name if value else None)
        )
    return ValueType("tensor", value.dtype.name, value.shape)


def _common_type(values: Sequence[Value], names: dict[tuple[int, ...], str]) -> ValueType:
    """The declaration that fits a value in every call. Sizes that are always equal share a name."""
    first, *others = map(type_of, values)
    if first.shape is None:
        return first
    shapes = [other.shape or () for other in others]
    if any(len(shape) != len(first.shape) for shape in shapes):
        raise UnsupportedError("a model declares one rank for all its calls")
    sizes: Any = zip(first.shape, *shapes, strict=True)
    shape = (names.setdefault(s, f"n{len(names)}") if len(set(s)) > 1 else s[0] for s in sizes)
    return replace(first, shape=tuple(shape))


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
    later: Sequence[Mapping[str, Any]] = (),
) -> Case:
    """The case of some nodes. It takes what they read from `values`, and embeds the `constants`.

    Each of `later` makes another call, with the values that it changes. A size that differs from
    one call to another is declared open.
    """
    bare = Graph((), tuple(map(Port, outputs)), tuple(nodes), name="case")
    fed = [name for name in bare.captures if name not in constants]
    calls = [{name: call.get(name, values[name]) for name in fed} for call in (values, *later)]
    sizes: dict[tuple[int, ...], str] = {}
    graph = replace(
        bare,
        inputs=tuple(Port(name, _common_type([c[name] for c in calls], sizes)) for name in fed),
        initializers={name: values[name] for name in bare.captures if name in constants},
    )
    model = model_of(graph)
    if not all(output.type.tensor_type.HasField("shape") for output in model.graph.output):
        # A valid model declares the rank of each output, even where ONNX cannot infer it.
        results = zip(*(backend.run_model(model, c, target="numpy") for c in calls), strict=True)
        types = (_common_type(values, sizes) for values in results)
        model = model_of(replace(graph, outputs=tuple(map(Port, outputs, types))))
    return Case(model, calls[0], dtype, later=tuple(calls[1:]))
