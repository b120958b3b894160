"""A model's state: the inputs that are, in each call, outputs of the call before."""

import re
from collections.abc import Mapping
from dataclasses import replace

from refcomp.compiler.state import carry_state
from refcomp.compiler.trace import Trace
from refcomp.errors import ArgumentError
from refcomp.graph.ir import Graph
from refcomp.ir.nodes import Const

StatePairs = Mapping[str, str]  # for each such input, the name of its output


def state_pairs(graph: Graph, patterns: StatePairs) -> dict[str, str]:
    """The pairs that a user means. A `*` stands for the same text in both names."""
    if not isinstance(patterns, Mapping) or not all(
        isinstance(name, str) for pair in patterns.items() for name in pair
    ):
        raise ArgumentError("state maps names of inputs to outputs, as in {'past.*': 'present.*'}")
    inputs, outputs = ({p.name: p for p in ports} for ports in (graph.inputs, graph.outputs))
    pairs: dict[str, str] = {}
    for pattern, source in patterns.items():
        if not (found := _matches(pattern, source, [*inputs])):
            is_reversed = _matches(pattern, source, [*outputs]) and _matches(source, "", [*inputs])
            hint = "; write the input first" if is_reversed else f"; it has {_few([*inputs])}"
            raise ArgumentError(f"the state {pattern!r} is no input of the model{hint}")
        for name, output in found.items():
            if output not in outputs:
                raise ArgumentError(
                    f"the model has no output {output!r} for the state {name!r}; "
                    f"it has {_few([*outputs])}"
                )
            if pairs.setdefault(name, output) != output:
                raise ArgumentError(f"the state {name!r} is both {pairs[name]!r} and {output!r}")
    for name, output in pairs.items():
        if name in graph.initializers:
            raise ArgumentError(f"the input {name!r} has a default, so it cannot be state")
        if any(
            port.type and port.type.kind != "tensor" for port in (inputs[name], outputs[output])
        ):
            raise ArgumentError(f"only tensors can be state, and {name!r} or {output!r} is not one")
    if len({*pairs.values()}) < len(pairs):
        raise ArgumentError("each input of the state needs an output of its own")
    return {name: pairs[name] for name in inputs if name in pairs}


def _matches(pattern: str, source: str, names: list[str]) -> dict[str, str]:
    if pattern in names:
        return {pattern: source}
    start, star, end = pattern.partition("*")
    form = re.compile(f"{re.escape(start)}(.*){re.escape(end)}", re.DOTALL)
    found = filter(None, map(form.fullmatch, names if star else ()))
    return {match[0]: source.replace("*", match[1], 1) for match in found}


def _few(names: list[str]) -> str:
    return ", ".join(map(repr, names[:6])) + f" and {len(names) - 6} more" * (len(names) > 6)


def without_state(graph: Graph, pairs: StatePairs) -> Graph:
    """The graph with only the inputs and outputs that pass between it and its caller."""
    inputs = tuple(port for port in graph.inputs if port.name not in pairs)
    outputs = tuple(port for port in graph.outputs if port.name not in pairs.values())
    return replace(graph, inputs=inputs, outputs=outputs)


def with_state(trace: Trace, graph: Graph, pairs: StatePairs) -> Trace:
    """The trace of `graph`, for a plan that keeps these inputs. Their outputs must fit them."""
    if not pairs or trace.is_probe:
        return trace
    given, names = {tensor.name: tensor for tensor in trace.inputs}, list(trace.names)
    declared = {port.name: port.type.shape or () for port in graph.inputs if port.type}
    for name, output in pairs.items():
        if names.count(output) != 1:
            raise ArgumentError(f"only tensors can be state, and the output {output!r} is not one")
        before, after = given[name], trace.results[names.index(output)]
        sizes = zip(declared.get(name, ()), after.extents, strict=False)
        if (before.dtype, before.ndim) != (after.dtype, after.ndim) or any(
            isinstance(size, int) and isinstance(extent, Const) and extent.value != size
            for size, extent in sizes
        ):
            raise ArgumentError(
                f"the output {output!r}, {after.dtype}{list(after.shape)}, cannot be the next "
                f"input {name!r}, which is {before.dtype}{list(before.shape)}"
            )
    return carry_state(trace, [(given[name], names.index(pairs[name])) for name in pairs])
