"""Who shares each stage, and which threads each launch has."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NoReturn

from refcomp.errors import ScheduleError
from refcomp.ir.nodes import Const
from refcomp.lowering.skeleton import Site, Skeleton, StageLoop
from refcomp.te.schedule.schemes import Scheme
from refcomp.te.schedule.threads import BLOCK_TAGS, THREAD_TAGS, VIRTUAL_TAG


def scope_at(scheme: Scheme, site: Site) -> str:
    """Who shares a stage that is computed at `site`: a thread, a block, or all of them.

    Within a launch nothing is global. A stage that says nothing belongs to the thread if it is
    computed in a thread's loop, and to the block if it is not or has thread loops of its own.
    """
    if site.launch is None:
        return "global"
    if scheme.scope != "global":
        return scheme.scope
    cooperates = any(mark.thread in THREAD_TAGS for mark in scheme.marks.values())
    return "shared" if cooperates or not thread_loops(site) else "local"


def thread_loops(site: Site) -> list[StageLoop]:
    """The loops around `site` in which the threads of one block differ, virtual ones included."""
    return [loop for loop in site.bound if loop.thread not in BLOCK_TAGS]


def refuse(skeleton: Skeleton, loop: StageLoop, reason: str) -> NoReturn:
    """Blame the line that bound `loop`."""
    assert loop.mark
    raise ScheduleError(
        f"{loop.mark.origin}: {loop.axis.name} of {skeleton.key.name} cannot be bound to "
        f"{loop.thread}: {reason}"
    )


def check_bindings(skeleton: Skeleton) -> None:
    """Refuse the bindings of one stage that no GPU could run."""
    scheme, site = skeleton.scheme, skeleton.sites[0]
    for loop in (loop for loop in skeleton.loops if loop.thread):
        if any(leaf.kind == "mixed" for leaf in scheme.leaves):
            refuse(skeleton, loop, "the stage has a spatial loop fused with a reduce loop")
        if site.launch and loop.thread in BLOCK_TAGS:
            reason = "the stage is computed within a launch, whose blocks cannot share results"
            refuse(skeleton, loop, f"{reason}. Use compute_root, or bind it to a threadIdx")
        if site.launch and loop.thread in THREAD_TAGS and scheme.scope == "local":
            refuse(skeleton, loop, 'each thread needs all of a "local" stage. Make it "shared"')
        is_fixed = loop.thread == VIRTUAL_TAG or loop.axis.kind == "reduce"
        if is_fixed and not isinstance(loop.extent, Const):
            refuse(skeleton, loop, "its extent is not a constant. Split it by a constant first")
        inner = skeleton.loops[scheme.reduction_depth :]
        if loop.axis.kind == "reduce" and any(x.axis.kind == "spatial" for x in inner):
            refuse(skeleton, loop, "reorder the spatial loops to stand outside the reduce loops")


def launch_of(skeleton: Skeleton) -> StageLoop | None:
    """The outermost block or thread loop around the stores of a stage."""
    return skeleton.sites[-1].launch


def combines_threads(skeleton: Skeleton) -> bool:
    """Whether a reduce loop of the stage is spread over threads."""
    return any(loop.thread and loop.axis.kind == "reduce" for loop in skeleton.loops)


def block_shapes(skeletons: Iterable[Skeleton]) -> dict[StageLoop | None, dict[str, int | None]]:
    """For each launch, its thread axes, with the extent of those that barriers decide.

    Every thread of a block must reach each barrier, so a thread loop around one spans the block.
    """
    shapes: dict[StageLoop | None, dict[str, int | None]] = defaultdict(dict)
    members = [skeleton for skeleton in skeletons if launch_of(skeleton)]
    owners = {loop: skeleton for skeleton in members for loop in skeleton.loops}
    for loop, skeleton in owners.items():
        if loop.thread in THREAD_TAGS:
            shapes[launch_of(skeleton)].setdefault(loop.thread, None)
    for skeleton in members:
        shape = shapes[launch_of(skeleton)]
        for loop in _around_barriers(skeleton):
            if not isinstance(loop.extent, Const):
                reason = f"its threads wait for {skeleton.key.name}, so their number is a constant"
                refuse(owners[loop], loop, f"{reason}. Split the loop by a constant first")
            count, other = loop.extent.value, shape[loop.thread]
            if count and other not in (None, count):
                reason = f"it has {count} threads, and another loop around a barrier has {other}"
                refuse(owners[loop], loop, f"{reason}. Split them alike")
            shape[loop.thread] = count or other
    return shapes


def _around_barriers(skeleton: Skeleton) -> Iterator[StageLoop]:
    """The thread loops around the barriers that a stage brings."""
    if combines_threads(skeleton):
        site = skeleton.sites[skeleton.scheme.reduction_depth]
    elif scope_at(skeleton.scheme, skeleton.sites[0]) == "shared":
        site = skeleton.sites[0]
    else:
        return
    yield from (loop for loop in site.bound if loop.thread in THREAD_TAGS)
