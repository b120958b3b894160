"""Two schedules of one program, side by side: their time, memory, recomputation and loops."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from refcomp.errors import ArgumentError
from refcomp.explorer.counts import Counts
from refcomp.explorer.listings import Listing
from refcomp.explorer.program import ProgramViews
from refcomp.explorer.speed import SHORTEST_TELLING, TOO_SHORT
from refcomp.explorer.wording import digits, duration, listed, percent, size_text

Sides = Sequence[ProgramViews]


@dataclass(frozen=True)
class Measure:
    """One row of the table. `values` draw its bars, and `meaning` defines it."""

    label: str
    meaning: str
    texts: list[str]
    values: list[float | None]


@dataclass(frozen=True)
class ScheduleComparison:
    """Each list has an item for each side. A row of `stages` is a name, and then those items."""

    title: str
    machine: str
    sizes: dict[str, int]
    names: list[str]
    answers: list[str]
    measures: list[Measure]
    stages: list[list[str]]
    steps: list[list[str]]
    loops: list[Listing]


def compare(first: ProgramViews, second: ProgramViews, names: Sequence[str]) -> ScheduleComparison:
    if isinstance(names, str) or len(names) != 2 or names[0] == names[1]:
        raise ArgumentError(f"names must be two different strings, not {names!r}")
    if first.signature != second.signature:
        raise ArgumentError(
            "only schedules of one program can be compared, on the same sizes, but one takes "
            f"{listed(first.signature)}, and the other {listed(second.signature)}"
        )
    sides, names = (first, second), [*map(str, names)]
    memory = [_total(counts.bytes for counts in side.totals.intermediates) for side in sides]
    operations = [side.totals.operations for side in sides]
    answer = [
        _on_time(sides, names),
        *[TOO_SHORT] * any(0 < (side.speed.seconds or 0) < SHORTEST_TELLING for side in sides),
        *_ratio(names, memory, "memory besides its arguments", size_text),
        *_ratio(names, operations, "arithmetic", lambda count: f"{count:,} operations"),
    ]
    return ScheduleComparison(
        f"{names[0]} against {names[1]}: {first.title}",
        first.machine,
        first.sizes,
        names,
        answer,
        [*_measures(sides, memory, operations)],
        [*_stages(sides)],
        [[e.title for e in side.timeline[1:] if e.phase == "Schedule"] for side in sides],
        [side.lowered for side in sides],
    )


def _total(counts: Iterable[int | None]) -> int | None:
    found = list(counts)
    return None if None in found else sum(count or 0 for count in found)


def _on_time(sides: Sides, names: Sequence[str]) -> str:
    if not all(side.speed.seconds for side in sides):
        return "They were not both timed."
    timings = [
        (s.speed.seconds or 0, s.speed.slowest or 0, n) for s, n in zip(sides, names, strict=True)
    ]
    (fast, its_worst, winner), (slow, _, loser) = sorted(timings)
    best = f"{duration(fast)} against {duration(slow)}"
    if its_worst >= slow:
        return f"At its best “{winner}” is faster, {best}, but their timings overlap."
    return f"“{winner}” is {digits(slow / fast)} times as fast as “{loser}”: {best}."


def _ratio(
    names: Sequence[str], values: Sequence[int | None], what: str, text: Callable[[int], str]
) -> Iterator[str]:
    first, second = values
    if first is None or second is None:
        return
    (less, _), (more, name) = sorted([(first, names[0]), (second, names[1])])
    if less == more:
        yield f"Each needs {f'the same {what}: {text(more)}' if more else f'no {what}'}."
    elif not less:
        yield f"Only “{name}” needs any {what}: {text(more)}."
    else:
        extra = (
            f"{digits(more / less)} times the"
            if more >= 2 * less
            else f"{percent(more / less - 1)} more"
        )
        yield f"“{name}” needs {extra} {what}: {text(more)} against {text(less)}."


def _measures(
    sides: Sides, memory: Sequence[int | None], operations: Sequence[int | None]
) -> Iterator[Measure]:
    def measure(
        label: str, meaning: str, values: Sequence[float | None], text: Callable[[float], str]
    ) -> Measure:
        texts = ["not counted" if value is None else text(value) for value in values]
        return Measure(label, meaning, texts, [*values])

    times = [
        f"{duration(speed.seconds)} to {duration(speed.slowest or 0)}"
        if speed.seconds
        else "not timed"
        for speed in (side.speed for side in sides)
    ]
    seconds = [side.speed.seconds for side in sides]
    yield Measure("Time", "of one call, from the best timing to the worst", times, seconds)
    yield measure("Memory", "of the buffers that are not arguments, one of each", memory, size_text)
    number = "{:,}".format
    yield measure("Arithmetic", "operations, with all that are repeated", operations, number)
    loads = [_total(counts.loads for counts in side.totals.buffers) for side in sides]
    yield measure("Loads", "reads of an element, in the loops as written", loads, number)
    stores = [_total(counts.stores for counts in side.totals.buffers) for side in sides]
    yield measure("Stores", "writes of an element, in the loops as written", stores, number)
    shares = [min(sum(x.share for x in side.loops if x.verdict == "vector"), 1) for side in sides]
    yield measure("Vector code", "its share of the loads and stores", shares, percent)
    yield measure("Threads", "that share the work", [side.speed.threads for side in sides], number)


def _stages(sides: Sides) -> Iterator[list[str]]:
    """What each side does with each stage that is not an argument."""
    found = [
        {d.name: "inlined: computed at every read" for d in s.derivations if not d.allocation}
        for s in sides
    ]
    for texts, side in zip(found, sides, strict=True):
        texts |= {counts.name: _treatment(counts) for counts in side.totals.intermediates}
    for name in found[0] | found[1]:
        yield [name, *(texts.get(name, "no such stage") for texts in found)]


def _treatment(counts: Counts) -> str:
    text = "a buffer" + ("" if counts.bytes is None else f" of {size_text(counts.bytes)}")
    if counts.times is None:
        return text
    often = "once" if counts.times == 1 else f"{digits(counts.times)} times"
    return f"{text}; each element is computed {often}"
