"""The views of a model: its graph after each pass, its kernels and their times, and its memory.

Control flow divides a model into several programs. Those that one run reaches are shown in turn.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from refcomp.compiler.kernel_builder import compile_trace, lower_plan
from refcomp.compiler.pipeline import graph_passes
from refcomp.compiler.planner import plan_trace
from refcomp.compiler.trace import Trace
from refcomp.driver.model import Model
from refcomp.explorer.graphs import (
    Describer,
    Row,
    Snapshot,
    compared,
    constants_in,
    imported,
    type_of,
)
from refcomp.explorer.timeline import Listing, clipped, summary_of
from refcomp.graph.example_inputs import example_inputs
from refcomp.graph.input_checks import checked_feeds
from refcomp.graph.ir import Graph, Node
from refcomp.graph.network_trace import request_for, trace_network
from refcomp.graph.offloading.partitioning import Partition, partition
from refcomp.graph.operator_lookup import check_support
from refcomp.graph.session import Session
from refcomp.graph.values import Value
from refcomp.ir.nodes import Var
from refcomp.ir.statements import Function
from refcomp.kernels.scheduling.accesses import assuming_sizes, likely
from refcomp.kernels.scheduling.records import Records
from refcomp.kernels.scheduling.scheduler import machine_for
from refcomp.lowering.target import Target
from refcomp.lowering.trip_counts import facts_at
from refcomp.runtime.executor import Run, Stopwatch
from refcomp.runtime.host import thread_count
from refcomp.runtime.plans import KernelCall, Plan, Size, as_node
from refcomp.te import Tensor
from refcomp.te.flops import count_flops

_TRACED = "tensor expressions"
_RUNS, _TIMED_SECONDS = 6, 1.0


@dataclass(frozen=True)
class Kernel:
    """The figures for the row of the same number in the last snapshot. `code` is in `listings`."""

    flops: int
    bytes: int
    seconds: float | None
    code: int


@dataclass(frozen=True)
class Block:
    """A tensor's place in the arena, from the kernel that writes it to the last that reads it."""

    type: str
    offset: int
    bytes: int
    first: int
    last: int


@dataclass(frozen=True)
class ModelViews:
    """The first of `snapshots` is the ONNX graph, and the last has a row for each kernel."""

    title: str
    machine: str
    threads: int
    shapes: dict[str, list[int]]
    snapshots: list[Snapshot]
    kernels: list[Kernel]
    listings: list[Listing]
    blocks: list[Block]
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
    stages: dict[str, list[Row]] = defaultdict(list)
    plans: list[Plan] = []

    def watch(name: str, outputs: Sequence[Tensor]) -> None:
        stages[name] += describer.rows(outputs, len(stages[name]))

    def compile_watched(trace: Trace) -> Any:
        describer.remember(trace.outputs)
        watch(_TRACED, trace.outputs)
        if not measure:
            return plans.append(plan_trace(trace, target, strict, watch))
        plans.append((executor := compile_trace(trace, target, strict, records, watch)).plan)
        return executor

    parts = partition(network, feeds, model.backends) if model.backends else None
    seconds: dict[KernelCall, float] = {}
    read: dict[Var, int] = {}
    if measure:
        session = Session(
            network, ahead=False, backends=model.backends, compile_with=compile_watched
        )
        session.runner.run(feeds, partial(_note_sizes, read))
        seconds = _timed(session, feeds)
    else:
        for part, blanks in _own_stages(parts) if parts else [(graph, feeds)]:
            compile_watched(trace_network(replace(network, graph=part), request_for(blanks)))

    rows: list[Row] = []
    kernels: list[Kernel] = []
    blocks: list[Block] = []
    texts: dict[str, int] = {}
    arena_bytes = 0
    for plan in plans:
        functions = lower_plan(plan, target, strict, records)
        with assuming_sizes(_sizes_of(plan, feeds) | read):  # the figures are those of this run
            blocks += _blocks(plan, len(rows))
            rows += _kernel_rows(plan, describer, len(rows))
            kernels += _kernels(plan, functions, seconds, texts)
            arena_bytes = max(arena_bytes, sum(map(_likely, plan.arenas.values())))
    note = (
        "Stages that share their loops are one kernel, so what passes between them stays in cache."
    )
    return ModelViews(
        graph.name or "model",
        target.cpu,
        thread_count(),
        {name: list(x.shape) for name, x in feeds.items() if isinstance(x, np.ndarray)},
        [
            imported(graph, _placements(parts) if parts else {}),
            *_snapshots(stages, target, strict),
            Snapshot("kernels", note, rows),
        ],
        kernels,
        list(map(Listing, texts)),
        blocks,
        arena_bytes,
        sum(entry.size for plan in plans for entry in plan.params),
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


def _note_sizes(
    sizes: dict[Var, int], call: KernelCall, run: Run, launch: Callable[[], None]
) -> None:
    sizes.update({size: run.value(size) for size in call.sizes})
    launch()


def _sizes_of(plan: Plan, feeds: Mapping[str, Value]) -> dict[Var, int]:
    """Those that the inputs' shapes give."""
    shapes = ((entry.shape, getattr(feeds.get(entry.name), "shape", ())) for entry in plan.inputs)
    return {v: n for pair in shapes for v, n in zip(*pair, strict=False) if isinstance(v, Var)}


def _timed(session: Session, feeds: Mapping[str, Value]) -> dict[KernelCall, float]:
    """The least time of each call over a few runs. A call in a loop counts with all its turns."""
    runs: list[Stopwatch] = []
    deadline = np.inf
    while len(runs) < _RUNS and time.perf_counter() < deadline:
        runs.append(Stopwatch())
        session.runner.run(feeds, runs[-1])
        deadline = min(deadline, time.perf_counter() + _TIMED_SECONDS)
    return {call: min(run.seconds[call] for run in runs) for call in runs[-1].seconds}


def _snapshots(stages: Mapping[str, list[Row]], target: Target, strict: bool) -> Iterator[Snapshot]:
    passes, before = graph_passes(machine_for(target), strict), None
    for name, rows in stages.items():
        if before is None:
            yield Snapshot(name, "Each node is traced into the stages that define it.", rows)
        else:
            yield Snapshot(name, summary_of(passes[name]), compared(before, rows))
        before = rows


def _kernel_rows(plan: Plan, describer: Describer, first: int) -> list[Row]:
    layers = [call.source for call in plan.calls]
    makers = {t: n for n, layer in enumerate(layers, first) for t in layer.outputs}
    return [
        Row(
            layer.name,
            ", ".join(map(type_of, layer.outputs)),
            [makers[tensor] for tensor in layer.inputs if tensor in makers],
            describer.nodes(layer.nodes),
            layout=describer.layout(layer.outputs[0].op),
            weights=constants_in(layer.inputs),
        )
        for layer in layers
    ]


def _likely(size: Size | None) -> int:
    return likely(as_node(size or 0))


def _kernels(
    plan: Plan,
    functions: Mapping[str, Function],
    seconds: Mapping[KernelCall, float],
    texts: dict[str, int],
) -> Iterator[Kernel]:
    printed = {key: clipped(str(function)) for key, function in functions.items()}
    for call in plan.calls:
        workload = call.source.workload
        facts = facts_at({size: likely(size) for size in workload.sizes})
        yield Kernel(
            sum(count_flops(op, facts) for op in workload.ops),
            sum(_likely(entry.size) for entry in (*call.inputs, *call.outputs)),
            seconds.get(call, 0.0) if seconds else None,
            texts.setdefault(printed[workload.key], len(texts)),
        )


def _blocks(plan: Plan, first: int) -> list[Block]:
    calls = list(enumerate(plan.calls, first))
    last_use = {entry: number for number, call in calls for entry in call.inputs}
    return [
        Block(type_of(t), _likely(e.offset), _likely(e.size), number, last_use.get(e, number))
        for number, call in calls
        for t, e in zip(call.source.outputs, call.outputs, strict=True)
        if e.offset is not None
    ]
