"""Inlines what it can, and picks a rule for each stage that is left."""

from collections import defaultdict
from collections.abc import Mapping

from refcomp.ir.nodes import ONE, ZERO
from refcomp.ir.traversal import loads
from refcomp.kernels.scheduling.accesses import Accesses
from refcomp.kernels.scheduling.choices import Choices
from refcomp.kernels.scheduling.gpu import threads
from refcomp.kernels.scheduling.gpu.contractions import schedule_contraction
from refcomp.kernels.scheduling.gpu.rule_context import Launching
from refcomp.kernels.scheduling.gpu.tiles import best_tiling
from refcomp.kernels.scheduling.inlining_choice import choose_inlined, is_view
from refcomp.lowering.inlining import inline_stages
from refcomp.runtime.devices.device import Limits
from refcomp.te import ComputeOp, Operation, ScanOp, Schedule
from refcomp.te.tensor import dependency_order


def schedule_for_gpu(
    schedule: Schedule, strict: bool, choices: Choices, limits: Limits
) -> Schedule:
    """Bind the loops of `schedule`, which is as `create_schedule` left it."""
    order = dependency_order(schedule.outputs)
    steps = {member for op in order if isinstance(op, ScanOp) for member in op.cell}
    launches = {op: Launching(choices, limits, number) for number, op in enumerate(order)}
    tilings = {
        op: tiling
        for op in order
        if isinstance(op, ComputeOp) and op not in steps
        if (tiling := best_tiling(launches[op], op, strict))
    }
    inlined = choose_inlined(order, schedule.outputs)
    for op in order:
        # Padding costs little where a block copies its operands, once for many products.
        only_copied = is_view(op) and all(reader in tilings for reader in schedule.readers[op])
        if op in inlined or (only_copied and op not in schedule.outputs):
            schedule[op].compute_inline()
    schemes = inline_stages({op: schedule.schemes[op] for op in order})
    bodies = {key: scheme.op for key, scheme in schemes.items() if isinstance(scheme.op, ComputeOp)}
    readers = defaultdict(list)
    for key, scheme in schemes.items():
        for source in dict.fromkeys(tensor.op for tensor in scheme.op.input_tensors):
            readers[source].append(key)

    done: set[Operation] = set()
    for key in sorted(bodies, key=lambda key: not bodies[key].reduction):
        op, stage, launch = bodies[key], schedule[key], launches[key]
        if key in done:
            continue
        if not op.reduction or key in steps:
            threads.spread_elements(launch, stage)
        elif key not in tilings and threads.wants_many_threads(Accesses(op), strict):
            threads.spread_terms(launch, schedule, stage)
        else:
            last = None if key in schedule.outputs else _epilogue(key, readers[key], bodies)
            if last and last not in done and last not in steps:
                result, work = schedule[last], stage
                done.add(last)
            else:
                result, work = stage, schedule[schedule.cache_write(list(key.outputs), "local")[0]]
            if key in tilings:
                schedule_contraction(schedule, result, work, tilings[key])
            else:
                threads.spread_elements(launch, result, work)
    return schedule


def _epilogue(
    key: Operation, readers: list[Operation], bodies: Mapping[Operation, ComputeOp]
) -> Operation | None:
    """The stage that finishes each result of a reduction, as a bias and a ReLU do, if one does."""
    if len(readers) != 1 or (op := bodies.get(readers[0])) is None or op.reduction:
        return None
    if op.output(0).extents != key.output(0).extents:
        return None
    same = all(
        index is axis.symbol or (axis.extent is ONE and index is ZERO)
        for load in loads(*op.values)
        if load.source.op is key
        for index, axis in zip(load.indices, op.axis, strict=True)
    )
    return readers[0] if same else None
