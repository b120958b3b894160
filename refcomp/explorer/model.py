"""The views of a model: its graph after each pass, its kernels and their times, and its memory.

Control flow divides a model into several programs. Those that one run reaches are shown in turn.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp.compiler.arena import size_in_bytes
from refcomp.compiler.kernels import compile_steps, lower_steps
from refcomp.compiler.pipeline import Blueprint, graph_passes, plan_program
from refcomp.compiler.program import NativeProgram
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
from refcomp.graph.examples import example_inputs
from refcomp.graph.execution import Executor
from refcomp.graph.feeds import checked_feeds
from refcomp.graph.ir import Graph, Node
from refcomp.graph.offloading.partitioning import Partition, partition
from refcomp.graph.offloading.running import RegionProgram, executor_for
from refcomp.graph.session import progress_bar
from refcomp.graph.support import check_support
from refcomp.graph.values import Value
from refcomp.kernels.scheduling.records import Records
from refcomp.kernels.scheduling.scheduler import machine_for
from refcomp.lowering.target import Target
from refcomp.runtime.host import thread_count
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
    blueprints: list[Blueprint] = []

    def watch(name: str, outputs: Sequence[Tensor]) -> None:
        stages[name] += describer.rows(outputs, len(stages[name]))

    def compile_watched(placeholders: list[Tensor], outputs: list[Tensor]) -> NativeProgram | None:
        describer.remember(outputs)
        watch(_TRACED, outputs)
        blueprints.append(blueprint := plan_program(placeholders, outputs, target, strict, watch))
        if not measure:
            return None
        with progress_bar() as progress:
            return NativeProgram(blueprint, compile_steps(blueprint, records, progress))

    parts = partition(network, feeds, model.backends) if model.backends else None
    seconds = {}
    if measure:
        seconds = _timed(executor_for(network, model.backends, compile_watched), feeds)
    else:
        for part, blanks in _own_stages(parts) if parts else [(graph, feeds)]:
            Executor(part, network.functions, compile_watched).prepare(blanks)

    rows: list[Row] = []
    kernels: list[Kernel] = []
    blocks: list[Block] = []
    texts: dict[str, int] = {}
    for blueprint in blueprints:
        blocks += _blocks(blueprint, len(rows))
        rows += _kernel_rows(blueprint, describer, len(rows))
        kernels += _kernels(blueprint, records, seconds.get(blueprint), texts)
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
        max((blueprint.arena_bytes for blueprint in blueprints), default=0),
        sum(size_in_bytes(tensor) for b in blueprints for tensor in b.constants),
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


def _timed(executor: Any, feeds: Mapping[str, Value]) -> dict[Blueprint, NDArray[Any]]:
    """The least time of each step over a few runs. A step in a loop counts with all its turns."""
    runs: list[dict[Blueprint, Any]] = []

    def launch(program: Any, arrays: list[NDArray[Any]]) -> Sequence[NDArray[Any]]:
        if not isinstance(program, RegionProgram):
            runs[-1][program.blueprint] += np.array(program.profile(arrays))
        return program(arrays)

    deadline = np.inf
    while len(runs) < _RUNS and time.perf_counter() < deadline:
        runs.append(defaultdict(float))
        executor.run(feeds, launch)
        deadline = min(deadline, time.perf_counter() + _TIMED_SECONDS)
    return {key: np.min([run[key] for run in runs if key in run], axis=0) for key in runs[0]}


def _snapshots(stages: Mapping[str, list[Row]], target: Target, strict: bool) -> Iterator[Snapshot]:
    passes, before = graph_passes(machine_for(target), strict), None
    for name, rows in stages.items():
        if before is None:
            yield Snapshot(name, "Each node is traced into the stages that define it.", rows)
        else:
            yield Snapshot(name, summary_of(passes[name]), compared(before, rows))
        before = rows


def _kernel_rows(blueprint: Blueprint, describer: Describer, first: int) -> list[Row]:
    makers = {t: n for n, step in enumerate(blueprint.steps, first) for t in step.outputs}
    return [
        Row(
            step.name,
            ", ".join(map(type_of, step.outputs)),
            [makers[tensor] for tensor in step.inputs if tensor in makers],
            describer.nodes(step.nodes),
            layout=describer.layout(step.outputs[0].op),
            weights=constants_in(step.inputs),
        )
        for step in blueprint.steps
    ]


def _kernels(
    blueprint: Blueprint,
    records: Records | None,
    seconds: NDArray[Any] | None,
    texts: dict[str, int],
) -> Iterator[Kernel]:
    functions = lower_steps(blueprint, records)
    printed = {key: clipped(str(f)) for key, f in {id(f): f for f in functions}.items()}
    for number, (step, function) in enumerate(zip(blueprint.steps, functions, strict=True)):
        yield Kernel(
            sum(map(count_flops, step.workload.ops)),
            sum(map(size_in_bytes, (*step.inputs, *step.outputs))),
            None if seconds is None else float(seconds[number]),
            texts.setdefault(printed[id(function)], len(texts)),
        )


def _blocks(blueprint: Blueprint, first: int) -> list[Block]:
    steps = list(enumerate(blueprint.steps, first))
    last_use = {tensor: number for number, step in steps for tensor in step.inputs}
    return [
        Block(type_of(t), blueprint.offsets[t], size_in_bytes(t), number, last_use.get(t, number))
        for number, step in steps
        for t in step.outputs
        if t in blueprint.offsets
    ]
