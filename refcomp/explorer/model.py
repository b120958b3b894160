"""The views of a model, gathered: its graph after each pass, its kernels, and its memory.

Control flow can divide a model into several plans. Those that one run reaches are shown in turn.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from refcomp.compiler.kernel_builder import compile_trace, lower_plan
from refcomp.compiler.pipeline import graph_passes
from refcomp.compiler.planner import plan_trace
from refcomp.compiler.trace import Trace
from refcomp.driver.model import Model
from refcomp.errors import ArgumentError
from refcomp.explorer.graphs import Describer, GraphListing, Row, RowTable, Vertex, effect, imported
from refcomp.explorer.kernels import (
    KernelFigures,
    KernelListings,
    Timings,
    Variant,
    kernel_rows,
    time_kernels,
)
from refcomp.explorer.memory import Placement, blocks_of, live_bytes
from refcomp.explorer.timeline import summary_of
from refcomp.explorer.wording import duration, listed, percent, plural, size_text
from refcomp.graph.example_inputs import example_inputs
from refcomp.graph.input_checks import checked_feeds
from refcomp.graph.ir import Graph, Node
from refcomp.graph.network_trace import request_for, trace_network
from refcomp.graph.offloading.partitioning import Partition, partition
from refcomp.graph.operator_lookup import check_support
from refcomp.graph.session import Session
from refcomp.graph.state import with_state
from refcomp.graph.values import Value
from refcomp.ir.nodes import Var
from refcomp.kernels.scheduling.accesses import assuming_sizes
from refcomp.kernels.scheduling.records import Records
from refcomp.kernels.scheduling.scheduler import machine_for
from refcomp.lowering.target import Target
from refcomp.runtime.host import thread_count
from refcomp.runtime.plans import Plan
from refcomp.te import Tensor

_TRACED = "tensor expressions"
_MOST_SIZES = 6  # that a sentence names


@dataclass(frozen=True)
class ModelViews:
    """The first of `graphs` is the ONNX graph, and the last has a row for each of `kernels`.

    `answers` has the sentences that each view opens with, and `live` the bytes in use at each
    kernel. `rows` begins with the ONNX graph's.
    """

    title: str
    machine: str
    threads: int
    runs: int
    sizes: dict[str, int]
    answers: dict[str, list[str]]
    rows: list[Row]
    graphs: list[GraphListing]
    kernels: list[KernelFigures]
    codes: list[list[Variant]]
    blocks: list[Placement]
    live: list[int]
    arena_bytes: int
    weight_bytes: int


def model_views(
    model: Model,
    target: Target,
    inputs: Mapping[str, Any],
    strict: bool,
    records: Records | None,
    measure: bool,
) -> ModelViews:
    check_support(network := model.network)
    graph, describer = network.graph, Describer(network.graph)
    feeds = checked_feeds(graph, example_inputs(graph, inputs, seed=0))
    stages: dict[str, list[Vertex]] = defaultdict(list)
    plans: list[Plan] = []

    def watch(name: str, outputs: Sequence[Tensor]) -> None:
        stages[name] += describer.stages(outputs, len(stages[name]))

    def compile_watched(trace: Trace) -> Any:
        describer.remember(trace.outputs)
        watch(_TRACED, trace.outputs)
        if not measure:
            return plans.append(plan_trace(trace, target, strict, watch))
        plans.append((executor := compile_trace(trace, target, strict, records, watch)).plan)
        return executor

    parts = partition(network, feeds, model.backends) if model.backends else None
    timings = Timings()
    if measure:
        session = Session(
            network,
            ahead=False,
            backends=model.backends,
            compile_with=compile_watched,
            state=model.state,
        )
        try:
            timings = time_kernels(partial(session.runner.run, feeds))
        except ArgumentError as error:
            if feeds.keys() <= inputs.keys():
                raise
            advice = "Its inputs were made up: give real ones, as inputs= or --inputs"
            raise ArgumentError(f"{error}. {advice}") from None
    else:
        for part, blanks in _own_stages(parts) if parts else [(graph, feeds)]:
            trace = trace_network(replace(network, graph=part), request_for(blanks))
            compile_watched(with_state(trace, part, {} if parts else model.state))

    calls: list[Vertex] = []
    kernels: list[KernelFigures] = []
    blocks: list[Placement] = []
    codes, sizes, axes, arena_bytes = KernelListings(), dict[str, int](), dict[str, str](), 0
    for plan in plans:
        functions, given = lower_plan(plan, target, strict, records), _sizes_of(plan, feeds)
        sizes |= {size.name: value for size, value in given.items()}
        axes |= {v.name: f"axis {d.axis} of {d.entry.name}" for v, d in plan.bindings.items()}
        with assuming_sizes(given | timings.sizes):  # the figures are those of this run
            own = kernel_rows(plan.calls, describer, len(calls))
            names: dict[object, str] = {
                entry: f"result of {_called(row)}"
                for call, (row, _) in zip(plan.calls, own, strict=True)
                for entry in call.outputs
            }
            placed, size = blocks_of(plan, len(calls), names)
            kernels += [
                codes.figures(call, functions[call.source.workload.key], timings, names)
                for call in plan.calls
            ]
        calls, blocks, arena_bytes = calls + own, blocks + placed, max(arena_bytes, size)

    table, rows = RowTable(), [row for row, _ in calls]
    nodes, live = (
        imported(graph, _placements(parts) if parts else {}),
        live_bytes(blocks, len(calls)),
    )
    fusion = (
        f"{plural(len(graph.nodes), 'node')} became {plural(len(calls), 'call')} of "
        f"{plural(len(codes.variants), 'distinct kernel')}."
    )
    code_of = {row: kernel.code for row, kernel in zip(rows, kernels, strict=True)}
    graphs = [
        table.listing("ONNX", "This is the model as it was imported.", nodes, _kind_of_node),
        *_after_passes(table, stages, target, strict),
        table.listing(
            "kernels", "Stages that share their loops are one kernel.", calls, code_of.get
        ),
    ]
    return ModelViews(
        _title(model),
        target.cpu,
        thread_count(),
        len(timings.runs),
        sizes,
        {
            "Graph": [fusion, *_on_sizes(sizes, axes)],
            "Kernels": [_on_time(rows, kernels), *_on_noise(kernels)],
            "Memory": [_on_memory(rows, blocks, live, arena_bytes)],
        },
        [*table.numbers],
        graphs,
        kernels,
        codes.variants,
        blocks,
        live,
        arena_bytes,
        sum(entry.size for plan in plans for entry in plan.params),
    )


def _title(model: Model) -> str:
    """Exporters give every graph the same name, and many a file too."""
    if model.files:
        path = model.files[0]
        return f"{path.parent.name}/{path.name}" if path.stem == "model" else path.name
    graph = model.network.graph
    ports = [[port.name for port in ports] for ports in (graph.required_inputs, graph.outputs)]
    inputs, outputs = (", ".join(names[:2]) + ", ..." * (len(names) > 2) for names in ports)
    return f"a model from {inputs or 'nothing'} to {outputs}"


def _called(row: Row) -> str:
    """A kernel, as a sentence names it."""
    return row.name + f" at {row.place}" * bool(row.place) + f" ({row.part})" * bool(row.part)


def _kind_of_node(row: Row) -> object:
    return row.name, *(weight.rpartition(": ")[2] for weight in row.weights)


def _after_passes(
    table: RowTable, stages: Mapping[str, list[Vertex]], target: Target, strict: bool
) -> Iterator[GraphListing]:
    passes = graph_passes(machine_for(target), strict)
    for (_, before), (name, after) in pairwise([("", []), *stages.items()]):
        if name == _TRACED:
            answer = f"Each node is replaced by the stages that define it: {len(after):,} in all."
        else:
            answer = f"{effect(before, after)} Its job: {summary_of(passes[name])}"
        yield table.listing(
            name, answer, after, lambda row: (bool(row.nodes) and row.name, row.detail)
        )


def _on_sizes(sizes: Mapping[str, int], axes: Mapping[str, str]) -> Iterator[str]:
    if sizes:
        shown = [f"{name} = {value} ({axes[name]})" for name, value in sizes.items()]
        if len(shown) > _MOST_SIZES:
            shown[_MOST_SIZES - 1 :] = [plural(len(shown) - _MOST_SIZES + 1, "other")]
        yield f"Sizes that the model leaves open stay open. The figures are for {listed(shown)}."


def _on_time(rows: Sequence[Row], kernels: Sequence[KernelFigures]) -> str:
    is_timed = any(kernel.seconds for kernel in kernels)
    weights = [kernel.seconds[0] if kernel.seconds else kernel.flops for kernel in kernels]
    if not (total := sum(weights)):
        return "No kernel does any arithmetic." if kernels else "The model needs no kernel."
    alike = defaultdict(list)
    for number, kernel in enumerate(kernels):
        alike[kernel.code].append(number)
    first, *others = most = max(alike.values(), key=lambda each: sum(weights[n] for n in each))
    who = _called(rows[first])
    who += f" and {plural(len(others), 'other call')} of the same kernel" * bool(others)
    share = percent(sum(weights[number] for number in most) / total)
    if is_timed:
        return (
            f"At their best the kernels take {duration(total)}, and {share} of that goes to {who}."
        )
    return f"Nothing was timed. Of the arithmetic, {share} is in {who}."


def _on_noise(kernels: Sequence[KernelFigures]) -> Iterator[str]:
    best, median = (sum(each.seconds[n] for each in kernels if each.seconds) for n in (0, 1))
    if median > 2 * best:
        yield f"Their median times add up to {duration(median)}, so the machine may have been busy."


def _on_memory(
    rows: Sequence[Row], blocks: Sequence[Placement], live: list[int], arena: int
) -> str:
    if not blocks:
        return "No tensor passes from one kernel to another, so there is no arena."
    peak = live.index(max(live))
    alive = sum(block.first <= peak <= block.last for block in blocks)
    return (
        f"{plural(len(blocks), 'tensor')} of {size_text(sum(block.bytes for block in blocks))} in "
        f"all fit{'s' * (len(blocks) == 1)} in an arena of {size_text(arena)}. The peak is "
        f"{size_text(live[peak])}, in {plural(alive, 'tensor')}, during kernel {peak}: "
        f"{_called(rows[peak])}."
    )


def _own_stages(parts: Partition) -> Iterator[tuple[Graph, dict[str, Value]]]:
    """Each of refcomp's stages that can be planned without a run, and blanks for its inputs."""
    for stage in parts.stages:
        known = [parts.operands.get(port.name) for port in stage.inputs]
        if isinstance(stage, Graph) and all(known):
            yield stage, {x.name: np.empty(x.shape, x.dtype) for x in known if x}


def _placements(parts: Partition) -> dict[Node, tuple[str, str]]:
    """For each node, the region that runs it, or the reason why none does."""
    placed = {node: ("", f"Left to refcomp. {why}") for node, why in parts.reasons.items()}
    for region in parts.regions:
        for match in region.composites:
            note = f"{region.backend} runs it, as the composite {match.name}."
            placed |= dict.fromkeys(match.nodes, (region.name, note))
    return placed


def _sizes_of(plan: Plan, feeds: Mapping[str, Value]) -> dict[Var, int]:
    """Those that the inputs' shapes give."""
    shapes = ((entry.shape, getattr(feeds.get(entry.name), "shape", ())) for entry in plan.inputs)
    return {v: n for pair in shapes for v, n in zip(*pair, strict=False) if isinstance(v, Var)}
