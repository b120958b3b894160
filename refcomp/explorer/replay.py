"""A schedule taken one step at a time, so that each step owns the change that it makes.

A step may make sense only after a later one: a stage can be computed inside a loop only once its
readers are there too. Such a step waits, and is taken as soon as the loops can be built with it.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from refcomp.errors import RefcompError
from refcomp.explorer.wording import identifier, listed
from refcomp.ir.statements import Function
from refcomp.lowering import pipeline, simplify_statements
from refcomp.te import IterVar, Operation, Schedule
from refcomp.te.schedule.relations import Split
from refcomp.te.schedule.schemes import Scheme, Schemes

_MOST_WORK = 3000  # steps times stages: a longer schedule is shown several steps at a time
_MARKS = {
    "parallel": "shares the iterations of {} among threads",
    "vectorized": "asks for the iterations of {} to run at once, as one vector",
    "unrolled": "asks for the body of {} to be written out once for each iteration",
    "thread": "binds {} to the threads or blocks of a GPU",
}


class Taken(NamedTuple):
    """The numbers of some steps, a sentence on what they did, and the loops after them."""

    steps: list[int]
    sentence: str
    function: Function


def replay(schedule: Schedule, args: Sequence[Any], name: str) -> Iterator[Taken]:
    steps = schedule.steps
    stride = math.ceil(len(steps) * len(schedule.schemes) / _MOST_WORK)
    schemes: Schemes = {}

    def take(numbers: list[int], remark: str = "") -> Taken | None:
        nonlocal schemes
        changed = {key: scheme for n in numbers for key, scheme in steps[n].changed.items()}
        trial = Schedule(schedule.outputs, schedule.substitutes)
        trial.record("", {**schemes, **changed})
        try:
            function = simplify_statements(pipeline.to_loops(trial, args, name)[0])
        except RefcompError:
            return None
        sentence, schemes = _sentence(schemes, changed) + remark, {**schemes, **changed}
        return Taken(numbers, sentence, function)

    def stages(numbers: list[int]) -> set[Operation]:
        return {key for n in numbers for key in steps[n].changed}

    def needs(numbers: list[int], earlier: list[int]) -> bool:
        """Whether these steps build on the others: on the same stage, or inside a new one."""
        places = (scheme.attachment for n in numbers for scheme in steps[n].changed.values())
        parents = {place.parent for place in places if place} - schemes.keys()
        return bool((stages(numbers) | parents) & stages(earlier))

    waiting: list[list[int]] = []
    later = range(1, len(steps), stride)
    for numbers in [[0], *([*range(n, min(n + stride, len(steps)))] for n in later)]:
        waiting.append(numbers)
        position = len(waiting) - 1  # the others have been tried on these schemes
        while position < len(waiting):
            group, earlier = waiting[position], [n for each in waiting[:position] for n in each]
            remark = _LATE if group is not numbers else ""
            if not needs(group, earlier) and (taken := take(group, remark)):
                yield taken
                del waiting[position]
                position = 0
            else:
                position += 1
        if len(waiting) > 1 and (taken := take([n for each in waiting for n in each], _TOGETHER)):
            yield taken
            waiting.clear()


_LATE = " It was written earlier, but can take effect only after the steps above it here."
_TOGETHER = " These steps can take effect only together, and after those above them here."


def _sentence(before: Schemes, changed: Schemes) -> str:
    if not before:
        return "Before any step, each stage has loops of its own, and is computed in full."
    clauses = [text for key, new in changed.items() for text in _clauses(key, before.get(key), new)]
    if len(clauses) > 4:
        clauses[3:] = [f"makes {len(clauses) - 3} more changes"]
    return f"This {'. It also '.join(clauses or ['changes how a stage is computed'])}."


def _clauses(key: Operation, old: Scheme | None, new: Scheme) -> Iterator[str]:
    stage = identifier(key.name)

    def loops(*axes: IterVar) -> str:
        return listed(identifier(axis.name) for axis in axes)

    if old is None:
        yield f"adds the stage {stage}, which has a buffer of its own"
        return
    for relation in new.relations[len(old.relations) :]:
        if isinstance(relation, Split):
            how = f"by {relation.factor}" if relation.factor else f"in {relation.nparts} parts"
            yield f"splits the loop {loops(relation.parent)} of {stage} {how}"
        else:
            yield f"fuses the loops {loops(*relation.sources)} of {stage} into one"
    if (
        old.relations == new.relations
        and old.op is new.op
        and any(old.position(axis) != position for position, axis in enumerate(new.leaves))
    ):
        yield f"puts the loops of {stage} in the order {loops(*new.leaves)}, outermost first"
    for axis, mark in new.marks.items():
        if old.marks.get(axis) is not mark and mark.kind in _MARKS:
            yield _MARKS[mark.kind].format(loops(axis))
    if new.inlined and not old.inlined:
        yield f"puts the formula of {stage} wherever it is read, so that it needs no buffer"
    elif (place := new.attachment) and place is not old.attachment:
        loop = f"{loops(place.axis)} of {identifier(place.parent.name)}"
        yield f"moves {stage} into the loop {loop}, to compute only what each iteration reads"
    elif (old.attachment or old.inlined) and not (new.attachment or new.inlined):
        yield f"moves {stage} out of all loops"
