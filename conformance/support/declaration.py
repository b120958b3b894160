"""What a back end is declared to lack. A case that needs any of it is unsupported, and not run."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import onnx

from refcomp.conformance.adapters.tensor_files import fed_inputs
from refcomp.conformance.case import Case
from refcomp.graph.weights import dtype_name

Names = tuple[str, ...]
_READ_NO_VALUES = ("Shape", "Size")


@dataclass(frozen=True)
class Support:
    """The entries of a file for `--supports`. By default, nothing is lacking."""

    opset: int | None = None
    missing_operators: Names = ()
    missing_dtypes: Names = ()
    missing_dtypes_by_operator: Mapping[str, Names] = field(default_factory=dict)
    constant_inputs: Mapping[str, Names] = field(default_factory=dict)
    refusals: Names = ()

    def lack(self, case: Case) -> str:
        """Why a case is not for this back end, or nothing if it is."""
        reason = "" if self == Support(refusals=self.refusals) else next(self._lacks(case), "")
        return reason and f"{DECLARED}{reason}"

    def refuses(self, message: str) -> bool:
        """Whether an error holds one of the `refusals`, in any case and spacing."""
        text, *phrases = (" ".join(s.lower().split()) for s in (message, *self.refusals))
        return any(phrase in text for phrase in phrases)

    def _lacks(self, case: Case) -> Iterator[str]:
        opset = max((e.version for e in case.model.opset_import if not e.domain), default=0)
        if self.opset and opset > self.opset:
            yield f"the highest opset is {self.opset}"
        graphs = list(graphs_in(onnx.shape_inference.infer_shapes(case.model).graph))
        types, constants = _types(graphs), _constants(case.model, graphs)
        for node in (node for graph in graphs for node in graph.node):
            operator = node.op_type
            if operator in self.missing_operators:
                yield f"{operator} is missing"
            formals = input_names(node, opset)
            for name, formal in zip(node.input, formals, strict=False):
                if (
                    name
                    and name not in constants
                    and formal in self.constant_inputs.get(operator, ())
                ):
                    yield f"the input {formal} of {operator} must be constant"
            # Shapes and axes are int64 in every model, and no back end computes with them.
            data = [
                n for n in (*node.input[1:], *node.output) if not _is_shape(n, types, constants)
            ]
            for dtype in (d for n in (*node.input[:1], *data) for d in types.get(n, ())):
                if dtype in self.missing_dtypes:
                    yield f"{dtype} is missing"
                if dtype in self.missing_dtypes_by_operator.get(operator, ()):
                    yield f"{operator} lacks {dtype}"


DECLARED = "declared: "


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """A graph, and each graph within it."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def input_names(node: onnx.NodeProto, opset: int) -> list[str]:
    """What the standard calls each input of a node."""
    if node.domain or not onnx.defs.has(node.op_type, opset):
        return []
    names = [formal.name for formal in onnx.defs.get_schema(node.op_type, opset).inputs]
    return (names + names[-1:] * len(node.input))[: len(node.input)]


def _types(graphs: list[onnx.GraphProto]) -> dict[str, list[str]]:
    """Each value's dtype, after "sequence" or "optional" if it lies in one."""
    types = {x.name: [dtype_name(x.data_type)] for graph in graphs for x in graph.initializer}
    for port in (p for graph in graphs for p in (*graph.input, *graph.value_info, *graph.output)):
        declared, types[port.name] = port.type, []
        while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
            types[port.name].append(kind.removesuffix("_type"))
            declared = getattr(declared, kind).elem_type
        if code := declared.tensor_type.elem_type:
            types[port.name].append(
                "string" if code == onnx.TensorProto.STRING else dtype_name(code)
            )
    return types


def _constants(model: onnx.ModelProto, graphs: list[onnx.GraphProto]) -> set[str]:
    """The values that a compiler can know before the first call."""
    known = {"", *(tensor.name for graph in graphs for tensor in graph.initializer)}
    sizes = (size for port in fed_inputs(model) for size in port.type.tensor_type.shape.dim)
    has_fixed_shapes = all(size.HasField("dim_value") for size in sizes)
    for node in (node for graph in graphs for node in graph.node):
        if known.issuperset(node.input) or (has_fixed_shapes and node.op_type in _READ_NO_VALUES):
            known.update(node.output)
    return known


def _is_shape(name: str, types: Mapping[str, list[str]], constants: set[str]) -> bool:
    return name in constants and types.get(name) == ["int64"]
