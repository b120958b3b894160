"""A store predicate may drop only duplicate stores.

The lowering never stores an element twice: of the threads that would, it lets the first. So a
predicate that passes this check has nothing left to do.
"""

import itertools
from collections.abc import Mapping

from refcomp.errors import ScheduleError
from refcomp.ir.algebra import simplify
from refcomp.ir.nodes import TRUE, ZERO, Const, Node, Var
from refcomp.ir.traversal import substitute
from refcomp.lowering.gpu.placement import scope_at
from refcomp.lowering.skeleton import Skeleton
from refcomp.te.schedule.threads import THREAD_TAGS, ThreadVar

_MOST_THREADS = 1024  # in a block of any GPU


def check_predicate(skeleton: Skeleton, block: Mapping[str, int | None]) -> None:
    """Of the threads that hold each element, the predicate must be proved to let one store it."""
    if (predicate := skeleton.scheme.store_predicate) is None:
        return
    innermost = skeleton.sites[-1]
    loops = {loop.thread: loop for loop in innermost.bound}
    # These threads all come to the same element, so one store among them is enough.
    alike = {
        tag: loops.get(tag)
        for tag in (*block, *loops)
        if tag in THREAD_TAGS
        and scope_at(skeleton.scheme, skeleton.sites[0]) != "local"
        and not (loops.get(tag) in skeleton.loops and loops[tag].axis.kind == "spatial")
    }
    indices: dict[str, Var] = {tag: loop.var for tag, loop in loops.items()}
    indices |= {tag: Var(tag) for tag in block if tag not in loops}
    values: dict[Var, Node] = {
        loop.axis.symbol: ZERO if loop.is_trivial else loop.var for loop in skeleton.loops
    }
    values |= skeleton.values
    for var in predicate.condition.vars:
        if isinstance(var, ThreadVar):
            values[var] = indices.get(var.tag, ZERO)
    facts = innermost.facts
    for guard in (*skeleton.split_guards.values(), *skeleton.region_guards):
        facts = facts.assuming(simplify(guard, facts))
    condition = substitute(predicate.condition, values)

    counts = {
        indices[tag]: loop.extent.value if loop and isinstance(loop.extent, Const) else 1
        for tag, loop in alike.items()
        if indices[tag] in condition.vars
    }
    threads = itertools.product(*(range(min(n, _MOST_THREADS) or 1) for n in counts.values()))
    for thread in itertools.islice(threads, _MOST_THREADS):
        chosen: dict[Var, Node] = dict(zip(counts, map(Const, thread), strict=True))
        if simplify(substitute(condition, chosen), facts) is TRUE:
            return
    choice = f"choose among the threads of {', '.join(alike)}" if alike else "be always true here"
    raise ScheduleError(
        f"{predicate.origin}: the store predicate of {skeleton.key.name} may leave an element "
        f"unwritten. It may drop only duplicate stores, so it must {choice}"
    )
