"""The public strategies: cases of one node, and of several."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from hypothesis import strategies as st
from hypothesis.strategies import DrawFn

from refcomp.conformance.case import Case, assemble
from refcomp.conformance.cases.building import Builder, Edge
from refcomp.conformance.cases.model import node_graph
from refcomp.conformance.cases.motifs import MOTIFS, Motif
from refcomp.conformance.cases.registry import generators
from refcomp.conformance.cases.schemas import allowed_dtypes, exists, versions
from refcomp.conformance.cases.values import one_in, shapes, sizes
from refcomp.errors import ArgumentError
from refcomp.ir import dtypes as all_dtypes

# How often a dtype is drawn. Back ends refuse most of the others, and a refusal tests nothing.
_WEIGHTS = {
    "float32": 24,
    "int64": 6,
    "int32": 6,
    "float16": 6,
    "float64": 4,
    "int8": 2,
    "uint8": 2,
}
_GRAPH_DTYPES = (*["float32"] * 9, "int32", "float16", "float64")
_GRAPH_OPSETS = (13, 17, 18, 21, 11)
_LARGEST_VALUE = 20_000  # elements; a graph ends at a value with more

_SCALINGS = ("Add", "Mul", "Sub", "Div", "BatchNormalization")
_ACTIVATIONS = ("Relu", "Clip", "LeakyRelu", "Sigmoid", "HardSigmoid", "Tanh")
# What an optimizer would merge with each operator, or move past it.
_PARTNERS = {
    **dict.fromkeys(("Conv", "MatMul", "Gemm"), (*_SCALINGS, *_SCALINGS, *_ACTIVATIONS)),
    **dict.fromkeys(_SCALINGS, (*_SCALINGS, "Relu", "Conv", "MatMul")),
    **dict.fromkeys(("Relu", "Clip", "Max", "Min"), ("Clip", "Relu", "MaxPool")),
    "Pad": ("Conv", "MaxPool", "AveragePool"),
    "Transpose": ("Transpose", "MatMul", "Gemm", "Reshape", "ReduceSum", "Softmax", "Pad", "Add"),
    "Concat": ("Slice", "Split", "Concat"),
}


def operators() -> list[str]:
    """The operators for which `node_cases` can be drawn."""
    return list(generators())


def node_choices(
    operator: str, opset: int | None, dtypes: Collection[str] | None
) -> dict[int, list[str]]:
    """The dtypes at each opset from which cases of an operator are drawn. There may be none."""
    if operator not in generators():
        return {}
    choices = {}
    for version in [opset] if opset else versions(operator):
        if exists(operator, version):
            allowed = allowed_dtypes(operator, version, generators()[operator].varies)
            choices[version] = [dtype for dtype in allowed if not dtypes or dtype in dtypes]
    return {version: listed for version, listed in choices.items() if listed}


def node_cases(
    operator: str, opset: int | None = None, dtypes: Collection[str] | None = None
) -> st.SearchStrategy[Case]:
    """Valid cases of one operator, at any of its opsets and dtypes unless those are given."""
    if not (choices := node_choices(operator, opset, dtypes)):
        raise ArgumentError(f"there is no strategy for {operator} with that opset and those dtypes")
    return _node_cases(operator, choices)


@st.composite
def _node_cases(draw: DrawFn, operator: str, choices: dict[int, list[str]]) -> Case:
    opset = draw(st.sampled_from(list(choices)))
    ordered = sorted(choices[opset], key=lambda dtype: -_WEIGHTS.get(dtype, 1))
    dtype = draw(st.sampled_from([d for d in ordered for _ in range(_WEIGHTS.get(d, 1))]))
    case = generators()[operator].draw(draw, opset, dtype)
    # A back end packs constant weights, and has other code again for folding a constant node.
    if draw(one_in(4)):
        case = replace(case, constant=(*case.constant, *range(1, len(case.inputs))))
        case = replace(case, constant=(0, *case.constant)) if draw(one_in(4)) else case
    graph, feeds = node_graph(operator, case, opset)
    values = {**feeds, **graph.initializers}
    return assemble(graph.nodes, graph.nodes[0].outputs, values, graph.initializers, dtype)


def _fits(motif: Motif, opset: int, dtype: str, ops: Collection[str] | None) -> bool:
    if opset < motif.since or (motif.floats_only and not all_dtypes.is_float(dtype)):
        return False
    return all(
        (not ops or name in ops) and dtype in node_choices(name, opset, None).get(opset, ())
        for name in motif.operators
    )


def graph_choices(
    ops: Collection[str] | None, opset: int | None, dtypes: Collection[str] | None
) -> list[tuple[int, str, list[Motif]]]:
    """The opsets and dtypes from which graphs are drawn, with their motifs. There may be none."""
    wanted = [dtype for dtype in _GRAPH_DTYPES if not dtypes or dtype in dtypes]
    pairs = [
        (version, dtype) for dtype in wanted for version in ([opset] if opset else _GRAPH_OPSETS)
    ]
    fitting = {pair: [motif for motif in MOTIFS if _fits(motif, *pair, ops)] for pair in set(pairs)}
    return [(*pair, fitting[pair]) for pair in pairs if fitting[pair]]


def graph_cases(
    ops: Collection[str] | None = None,
    opset: int | None = None,
    dtypes: Collection[str] | None = None,
) -> st.SearchStrategy[Case]:
    """Valid graphs that invite fusion, folding and changes of layout. They use only `ops`."""
    if not (choices := graph_choices(ops, opset, dtypes)):
        raise ArgumentError("no graph can be made of those operators, that opset and those dtypes")
    return _graph_cases(choices)


def _first_input(graph: Builder, motif: Motif) -> Edge:
    rank = graph.pick(*[rank for rank in (2, 4, 4, 3) if rank in motif.ranks])
    if rank < 4:
        return graph.input(graph.draw(shapes(rank, rank, 1, 33, max_elements=1024)))
    if graph.draw(one_in(16)):  # large enough for a back end to try a fast convolution
        return graph.input((1, graph.pick(32, 64), graph.pick(14, 17), 16))
    channels, image = graph.draw(sizes(1, 17)), graph.draw(shapes(2, 2, 3, 9))
    return graph.input((graph.pick(1, 2), channels, *image))


def _next_motif(graph: Builder, motifs: Sequence[Motif], x: Edge) -> Motif | None:
    usable = [motif for motif in motifs if len(x.shape) in motif.ranks]
    last = graph.nodes[-1].op_type
    wanted = _PARTNERS.get(last, (last, "Conv", "MatMul", "Transpose"))
    partners = [motif for name in wanted for motif in usable if motif.operators == (name,)]
    if not usable or math.prod(x.shape) > _LARGEST_VALUE:
        return None
    return graph.pick(*(partners if partners and not graph.draw(one_in(3)) else usable))


@st.composite
def _graph_cases(draw: DrawFn, choices: list[tuple[int, str, list[Motif]]]) -> Case:
    opset, dtype, motifs = choices[draw(st.integers(0, len(choices) - 1))]
    graph = Builder(draw, opset, dtype)
    anchors = [
        m for m in motifs if m.operators in (("Conv",), ("MatMul",), ("Pad",), ("Transpose",))
    ]
    is_anchored = bool(anchors) and draw(st.booleans())
    motif = graph.pick(*(anchors if is_anchored else motifs))
    graph.edges.append(_first_input(graph, motif))
    for _ in range(draw(st.integers(2, 5))):
        graph.edges.append(motif.build(graph, graph.edges[-1]))
        if (motif := _next_motif(graph, motifs, graph.edges[-1])) is None:
            break
    # A value that is also an output must survive whatever is fused around it.
    inner = [graph.pick(*graph.edges[1:])] if draw(one_in(3)) else []
    return graph.finish([graph.edges[-1], *inner])
