"""`auto_schedule`: inline, form groups, give each its outer loops, and each unit its own."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from refcomp.ir.nodes import Call, Const, Node
from refcomp.kernels.scheduling.accesses import Accesses, volume
from refcomp.kernels.scheduling.choices import Choices
from refcomp.kernels.scheduling.contractions import schedule_contraction
from refcomp.kernels.scheduling.elementwise import schedule_elementwise
from refcomp.kernels.scheduling.gpu import schedule_for_gpu
from refcomp.kernels.scheduling.groups import Group, Unit, best_tiles, form_groups
from refcomp.kernels.scheduling.inlining_choice import choose_inlined
from refcomp.kernels.scheduling.keys import definition_key
from refcomp.kernels.scheduling.records import Picks, RecordFiles, Records
from refcomp.kernels.scheduling.reductions import chunk_terms, schedule_reduction
from refcomp.kernels.scheduling.rule_context import (
    WORTH_FORKING,
    Machine,
    Scheduling,
    StageLoops,
    ceildiv,
)
from refcomp.kernels.scheduling.scans import stream_scans
from refcomp.kernels.scheduling.tiles import Tile
from refcomp.kernels.scheduling.variants import variants
from refcomp.lowering.inlining import Inliner
from refcomp.lowering.target import Target
from refcomp.runtime.host import thread_count
from refcomp.te import ComputeOp, IterVar, Operation, ScanOp, Schedule, Stage, create_schedule
from refcomp.te.tensor import dependency_order

_TILE_ROWS = 12  # a multiple of the usual heights of a register tile


def machine_for(target: str | Target) -> Machine:
    return Machine(Target.parse(target), thread_count())


def auto_schedule(
    outputs: Any,
    target: str | Target = "numba",
    strict: bool = False,
    tuning_records: RecordFiles | None = None,
) -> Schedule:
    """A fast schedule for a tensor or a list of them, which can be changed further by hand.

    With `strict`, it keeps the order of float reductions. `tuning_records` is what `tune`
    returned, or a list of such paths. For symbolic sizes it may hold variants for short ones, of
    which a call takes the fitting one. A change by hand drops those.
    """
    target, picks = Target.parse(target), None
    if tuning_records is not None:
        key = definition_key(create_schedule(outputs).outputs)
        picks = tuned_picks(key, outputs, target, strict, Records(tuning_records))
    return schedule_with(Choices(picks), outputs, target, strict)


def schedule_with(choices: Choices, outputs: Any, target: Target, strict: bool) -> Schedule:
    """The same, with some of its decisions taken by a tuner."""
    schedule, products = _one_schedule(choices, outputs, target, strict)
    schedule.variants = variants(
        products, schedule, lambda: _one_schedule(Choices(), outputs, target, strict)[0]
    )
    return schedule


def _one_schedule(
    choices: Choices, outputs: Any, target: Target, strict: bool
) -> tuple[Schedule, list[tuple[Accesses, Tile]]]:
    """A schedule for the likely sizes, and each product in it that has a tile."""
    schedule = create_schedule(outputs)
    wanted = [tensor for op in schedule.outputs for tensor in op.outputs]
    if new := stream_scans(wanted, with_outer_loops=not target.traits.is_gpu):
        schedule = Schedule(list(dict.fromkeys(new.get(t, t).op for t in wanted)), new)
    if target.traits.is_gpu:
        return schedule_for_gpu(schedule, strict, choices, target.limits), []
    order = dependency_order(schedule.outputs)
    inlined = choose_inlined(order, schedule.outputs)
    inliner = Inliner({op: op for op in order if op in inlined and isinstance(op, ComputeOp)})
    run = Scheduling(schedule, machine_for(target), strict, choices, inliner)
    for op in order:
        if op in inlined:
            schedule[op].compute_inline()
    bodies: dict[Operation, ComputeOp] = {
        op: run.expanded(schedule[op])
        for op in order
        if isinstance(op, ComputeOp) and op not in inlined
    }
    groups, stages = plan_groups(order, bodies, schedule.outputs, run.machine)
    for group in groups:
        _schedule_group(run, group, stages)
    for scan in (op for op in order if isinstance(op, ScanOp) and op.axis):
        size = sum(volume(state.extents) for state in scan.state_placeholder)
        if volume(axis.extent for axis in scan.axis) > 1 and 4 * size >= WORTH_FORKING:
            schedule[scan].parallel(schedule[scan].fuse(*scan.axis))
    units = (unit for group in groups for unit in group.units)
    return schedule, [(stages[unit.anchor or unit.root], unit.tile) for unit in units if unit.tile]


def tuned_picks(key: str, outputs: Any, target: Target, strict: bool, records: Records) -> Picks:
    """What the tuner chose for `outputs`, which it knew by `key`."""
    return records.best_picks(
        key, target, strict, lambda picks: schedule_with(Choices(picks), outputs, target, strict)
    )


def plan_groups(
    order: Sequence[Operation],
    bodies: Mapping[Operation, ComputeOp],
    outputs: Sequence[Operation],
    machine: Machine,
) -> tuple[list[Group], dict[Operation, Accesses]]:
    """The groups of the operations that have `bodies`, and how each of those reads memory."""
    steps = {  # each with the dimensions of which one turn of its scan's loops computes one index
        member: (*range(len(op.axis)), op.time[member])
        for op in order
        if isinstance(op, ScanOp)
        for member in op.cell
    }
    shared = {t.op for op in order if not isinstance(op, ComputeOp) for t in op.input_tensors}
    stages = {
        key: Accesses(op, {op.axis[d]: 1 for d in steps.get(key, ())}) for key, op in bodies.items()
    }
    # What a step reads from outside the scan is computed once, and not again at every step.
    shared.update(
        t.op
        for key in steps.keys() & bodies.keys()
        for t in bodies[key].input_tensors
        if t.op not in steps
    )
    return form_groups(stages, shared.union(outputs), steps, machine), stages


def _blocks(run: Scheduling, group: Group, stages: Mapping[Operation, Accesses]) -> dict[Node, int]:
    """How many values of each coordinate one task takes: one, except for the rows."""
    blocks, target = dict.fromkeys(group.coordinates, 1), run.machine.target
    if group.overlapping is not None:
        size = 4 * sum(volume(unit.root.output(0).extents) for unit in group.units)
        fitting = target.l2_bytes // 2 * math.prod(group.coordinates.values()) // (size + 1)
        height = min(max(fitting, 8), 32)
        height = run.choices.choose(f"{run.stages_seen}.rows in a task", [height, 2 * height, 8])
        return blocks | {group.overlapping: height}
    tiled = next((unit for unit in group.units if unit.tile), None)
    rows = [c for c in group.coordinates if not tiled or not tiled.moves_vector(c)]
    if (
        not rows
        or not all(group.coordinates.values())
        or not any(stages[op].reduce for op in group.ops)
    ):
        return blocks
    count, tasks = group.coordinates[rows[-1]], math.prod(group.coordinates.values())
    row_bytes = 4 * sum(volume(unit.root.output(0).extents) for unit in group.units) // tasks + 1
    if tiled:
        parts = max(
            ceildiv(row_bytes * count, target.l2_bytes // 2),
            ceildiv(2 * run.machine.threads * count, tasks),
        )
        options = [
            min(count, _TILE_ROWS * ceildiv(count, _TILE_ROWS * parts * n)) for n in (1, 2, 4)
        ]
    else:  # Each step of a short row waits for the last, but the CPU overlaps several rows.
        most = min(8, target.l1_bytes // 2 // row_bytes, tasks // (4 * run.machine.threads))
        options = [*(n for n in range(most, 1, -1) if count % n == 0), 1]
    return blocks | {rows[-1]: run.choices.choose(f"{run.stages_seen}.rows in a task", options)}


def _schedule_group(run: Scheduling, group: Group, stages: Mapping[Operation, Accesses]) -> None:
    blocks = _blocks(run, group, stages) if len(group.units) > 1 else {}
    site: tuple[Stage, IterVar] | None = None
    for unit in group.units:
        stage, accesses = run.schedule[unit.root], stages[unit.root]
        parts = {unit.places[coordinate]: block for coordinate, block in blocks.items()}
        for coordinate in blocks if site is None else ():
            match coordinate:
                case Call("floordiv", (_, Const(period))):
                    parts[unit.places[coordinate]] *= period
        sizes = {axis: accesses.sizes[axis] for axis in accesses.op.axis} | parts
        anchor, own = _finished_apart(run, unit)
        loops: dict[IterVar, IterVar] = {}
        if site:
            stage.compute_at(*site)
        elif blocks:
            is_large = sum(stages[op].work for op in group.ops) >= WORTH_FORKING
            site, loops = _outer_loops(stage, parts, is_large or accesses.may_be_large)
        _schedule_unit(run, stage, anchor, own, sizes, loops, may_fork=not blocks)


def _finished_apart(run: Scheduling, unit: Unit) -> tuple[Stage | None, dict[IterVar, IterVar]]:
    """The unit's reduction as a stage apart from its root, with the axes that correspond."""
    s, stage = run.schedule, run.schedule[unit.root]
    if not stage.op.reduction:
        return (s[unit.anchor] if unit.anchor else None), unit.own
    work = s[s.cache_write(list(unit.root.outputs), "local")[0]]
    return work, dict(zip(stage.op.axis, work.op.axis, strict=True))


def _outer_loops(
    stage: Stage, sizes: Mapping[IterVar, int], forks: bool
) -> tuple[tuple[Stage, IterVar], dict[IterVar, IterVar]]:
    """One loop over the tasks of a group, and what is left of each axis within a task."""
    parts = {axis: stage.split(axis, size) if size > 1 else (axis,) for axis, size in sizes.items()}
    outer = [part[0] for part in parts.values()]
    stage.reorder(
        *outer, *(leaf for leaf in stage.leaf_iter_vars if all(leaf is not o for o in outer))
    )
    task = stage.fuse(*outer)
    if forks:
        stage.parallel(task)
    return (stage, task), {axis: part[1] for axis, part in parts.items() if len(part) > 1}


def _schedule_unit(
    run: Scheduling,
    stage: Stage,
    anchor: Stage | None,
    own: Mapping[IterVar, IterVar],
    sizes: Mapping[IterVar, int],
    loops: dict[IterVar, IterVar],
    may_fork: bool,
) -> None:
    frame = StageLoops(run, stage, Accesses(run.expanded(stage), sizes), may_fork, loops)
    if anchor is None:
        schedule_elementwise(frame)
        return

    def accesses_now() -> Accesses:
        return Accesses(run.expanded(anchor), {theirs: sizes[a] for a, theirs in own.items()})

    accesses = accesses_now()
    if candidates := best_tiles(accesses, run.machine):
        schedule_contraction(frame, anchor, accesses, own, frame.choose("tile", candidates[:8]))
        return
    before = anchor.op.axis
    if partial := chunk_terms(frame, anchor, accesses):
        renamed = dict(zip(before, anchor.op.axis, strict=True))
        chunks = {theirs: sizes[a] for a, theirs in own.items()}
        own = {axis: renamed[theirs] for axis, theirs in own.items()}
        work, its_own = _finished_apart(run, Unit(partial.op))
        whole = Accesses(run.schedule[partial].op).sizes
        _schedule_unit(run, run.schedule[partial], work, its_own, whole | chunks, {}, True)
        accesses = accesses_now()
    schedule_reduction(frame, anchor, accesses, own)
