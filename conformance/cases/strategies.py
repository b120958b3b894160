"""The public strategies: cases of one node, and of several."""

from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from hypothesis import strategies as st
from hypothesis.strategies import DrawFn

from refcomp.conformance.case import Case, assemble
from refcomp.conformance.cases.graphs.blocks import graphs, palettes
from refcomp.conformance.cases.later_calls import (
    HAVE_SETTINGS,
    Recording,
    results_of,
    with_larger_shape,
    with_turned_setting,
)
from refcomp.conformance.cases.model import node_graph
from refcomp.conformance.cases.registry import NodeCase, generators
from refcomp.conformance.cases.schemas import allowed_dtypes, exists, versions
from refcomp.conformance.cases.usage import share
from refcomp.conformance.cases.values import at_real_sizes, one_in
from refcomp.errors import ArgumentError, UnsupportedError

# What a case of one node is meant to show. A suite takes them in turn, so that few cases cover all.
AIMS = ("corners", "settings", "large", "shapes", "weights", "settings", "large", "corners")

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
_USUAL_OPSET = 18
_TRIES = 6


def operators() -> list[str]:
    """The standard's operators for which `node_cases` can be drawn."""
    return [name for name in generators() if "." not in name]


def node_choices(
    operator: str, opset: int | None, dtypes: Collection[str] | None
) -> dict[int, list[str]]:
    """The dtypes at each opset from which cases of an operator are drawn. There may be none."""
    if operator not in generators():
        return {}
    choices = {1: [d for d in generators()[operator].dtypes if not dtypes or d in dtypes]}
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
    return st.sampled_from(AIMS).flatmap(lambda aim: aimed_cases(operator, choices, aim))


def _version_and_dtype(draw: DrawFn, choices: dict[int, list[str]], aim: str) -> tuple[int, str]:
    """Corners lie in any version and dtype. The other aims mostly take those of real models."""
    opset = draw(st.sampled_from(list(choices)))
    if is_usual := aim != "corners" and not draw(one_in(2 if aim == "weights" else 8)):
        opset = max((n for n in choices if n <= _USUAL_OPSET), default=min(choices))
    ordered = sorted(choices[opset], key=lambda dtype: -_WEIGHTS.get(dtype, 1))
    if is_usual and ordered[0] == "float32":
        return opset, "float32"
    return opset, draw(st.sampled_from([d for d in ordered for _ in range(_WEIGHTS.get(d, 1))]))


def _calls(draw: DrawFn, operator: str, opset: int, dtype: str, aim: str) -> list[NodeCase]:
    """The node in each call. Not every draw suits the aim, so there may be a few."""

    def generate(draw: DrawFn) -> NodeCase:
        return generators()[operator].draw(draw, opset, dtype)

    if aim == "corners":
        return [generate(draw)]
    wants_settings = aim == "settings" and operator in HAVE_SETTINGS and opset >= 10
    for _ in range(_TRIES):
        with at_real_sizes() if aim == "large" else nullcontext():
            recording = Recording(draw, generate)
        for _ in range(_TRIES // 2):
            if wants_settings and not recording.settings:
                recording = Recording(draw, generate)
        case = recording.case
        if any(x is not None and not x.size for x in case.inputs[:1]):
            continue
        if aim == "large":
            return [case]
        if wants_settings:
            other = recording.with_new_settings(partial(results_of, operator, opset))
            if other := other or with_turned_setting(operator, opset, recording):
                return [replace(case, constant=()), other]
        elif aim != "shapes" or share(operator) == 1:
            break
        elif other := with_larger_shape(draw, operator, opset, recording.with_new_values()):
            return draw(st.sampled_from(([case, other], [other, case], [case, other, case])))
    later = 0 if aim == "large" else 1 + draw(one_in(3))
    return [case, *(recording.with_new_values() for _ in range(later))]


def _constants(draw: DrawFn, calls: list[NodeCase], aim: str) -> tuple[int, ...]:
    """A back end packs constant weights, and has other code again for folding a constant node."""
    first, *later = calls
    if aim == "settings" or not (aim == "weights" or draw(one_in(2 if aim == "large" else 4))):
        return first.constant
    shapes: Any = zip(*([getattr(x, "shape", None) for x in c.inputs] for c in calls), strict=True)
    fixed = [n for n, each in enumerate(shapes) if len(set(each)) == 1]
    data = not later and draw(one_in(4))
    return (*first.constant, *(n for n in fixed if (data or n) and (n < 3 or not draw(one_in(4)))))


@st.composite
def aimed_cases(draw: DrawFn, operator: str, choices: dict[int, list[str]], aim: str) -> Case:
    """Cases of one operator with one of the `AIMS`, as far as the operator allows."""
    opset, dtype = _version_and_dtype(draw, choices, aim)
    calls = _calls(draw, operator, opset, dtype, aim)
    graph, feeds = node_graph(
        operator, replace(calls[0], constant=_constants(draw, calls, aim)), opset
    )
    later = [node_graph(operator, replace(c, constant=()), opset)[1] for c in calls[1:] if feeds]
    parts = graph.nodes, graph.nodes[0].outputs, {**feeds, **graph.initializers}, graph.initializers
    try:
        return assemble(*parts, dtype, later)
    except UnsupportedError:  # the rank of an output differs between the calls
        return assemble(*parts, dtype)


def graph_cases(
    ops: Collection[str] | None = None,
    opset: int | None = None,
    dtypes: Collection[str] | None = None,
) -> st.SearchStrategy[Case]:
    """Valid graphs that invite fusion, folding and changes of layout. They use only `ops`."""
    if not (choices := palettes(ops, opset, dtypes)):
        raise ArgumentError("no graph can be made of those operators, that opset and those dtypes")
    return graphs(choices)
