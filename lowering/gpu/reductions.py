"""A reduce loop that is spread over threads.

Each thread reduces its own terms into a slot of shared memory, and the slots are then combined in
pairs, half of them at each step:

    for k in thread("threadIdx.x", 4):      slots[k] = slots[k] + A[k]
    barrier()
    for k in thread("threadIdx.x", 2):      slots[k] = slots[k] + slots[k + 2]
    barrier()
    for k in thread("threadIdx.x", 1):      slots[k] = slots[k] + slots[k + 1]
    barrier()
    for k in thread("threadIdx.x", 1):      B[()] = slots[k]
"""

from collections.abc import Sequence
from dataclasses import replace

from refcomp.ir.nodes import ONE, ZERO, Call, Const, Load, Node, cast
from refcomp.ir.statements import Allocate, Barrier, Body, Buffer
from refcomp.lowering.nest_pieces import assign, nest
from refcomp.lowering.rewrite_with_facts import renamed
from refcomp.lowering.skeleton import Skeleton
from refcomp.te.reduction import Combiner
from refcomp.te.schedule.threads import THREAD_TAGS


def across_threads(
    skeleton: Skeleton, combiner: Combiner, init: Sequence[Node], results: Sequence[Node]
) -> tuple[list[Node], Body, Body]:
    """Where each thread keeps its total, and the statements before and after the terms."""
    threads = [loop for loop in skeleton.loops if loop.thread in THREAD_TAGS]
    shape = tuple(loop.extent for loop in threads)
    name = f"{skeleton.key.name}.slots"
    buffers = [Buffer(name, shape, value.dtype, "shared") for value in combiner.identities]
    slots: list[Node] = [Load(buffer, [loop.var for loop in threads]) for buffer in buffers]
    loops = [loop for loop in threads if loop.axis.kind == "reduce"]
    has_slots = ZERO not in shape
    before = (
        *map(Allocate, buffers),
        *renamed(nest(loops, (), assign(slots, combiner.identities)) if has_slots else ()),
    )

    after: Body = (Barrier(),)
    for position, loop in enumerate(loops):
        assert isinstance(loop.extent, Const)
        count = loop.extent.value
        while count > 1 and has_slots:
            pairs, count = count // 2, count - count // 2
            far = Call("add", loop.var, Const(count))
            partner = [far if other.var is loop.var else other.var for other in threads]
            step = assign(slots, combiner.combine(slots, [Load(b, partner) for b in buffers]))
            loops[position] = replace(loop, extent=Const(pairs))
            after += (*renamed(nest(loops, (), step)), Barrier())
        loops[position] = replace(loop, extent=ONE)

    totals = slots if tuple(init) == combiner.identities else combiner.combine(init, slots)
    totals = totals if has_slots else list(init)
    final = assign(results, [cast(t, r.dtype) for t, r in zip(totals, results, strict=True)])
    return slots, before, after + renamed(nest(loops, (), final))
