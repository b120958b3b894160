"""The views as plain text, for a terminal or a log. Each opens with its answer."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from refcomp.explorer.comparison import ScheduleComparison
from refcomp.explorer.derivations import Derivation
from refcomp.explorer.program import ProgramViews
from refcomp.explorer.timeline import TimelineEntry
from refcomp.explorer.wording import digits, duration, percent, plural, size_text
from refcomp.graph.tables import table

if TYPE_CHECKING:
    from refcomp.explorer.model import ModelViews

_LONGEST_DIFF = 24  # lines
_MOST_LOOPS = 16


def program_text(views: ProgramViews) -> str:
    answers = views.answers
    derivations = (line for found in views.derivations for line in _derivation(found))
    return _joined(
        {
            "Timeline": [*answers["Timeline"], *_timeline(views)],
            "Bounds": [*answers["Bounds"], *derivations, *_guards(views)],
            "Loads and stores": [*answers["Player"], *_counts(views)],
            "Speed": [*answers["Speed"], *_speed(views)],
        }
    )


def _joined(sections: Mapping[str, Iterable[str]]) -> str:
    """A name may hold anything, and must not reach the terminal as a command."""
    lines = [
        line for title, body in sections.items() for line in ("", title, "=" * len(title), *body)
    ]
    escaped = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines)
    return "\n".join(escaped).lstrip("\n")


def _timeline(views: ProgramViews) -> Iterator[str]:
    lines: list[str] = []
    entries = [entry for entry in views.timeline if entry.phase != "Code"]
    last_common = [entry for entry in entries if entry.phase == "Passes"][-1]
    for entry in entries:
        cited = [views.source[position] for position in entry.origins[:1]]
        place = "".join(f"  ({line.file}:{line.number})" for line in cited)
        yield f"{entry.title}{place}{'' if entry.listing else '  (no change)'}"
        if entry.phase == "Schedule":
            yield f"  {entry.note}"
        if entry.listing:
            before, lines = lines, entry.listing.text.split("\n")
            yield from _difference(entry, before, lines) if before else _indented(lines)
        if entry is last_common:
            yield from ("The lowered loops", *_indented(lines))


def _difference(entry: TimelineEntry, before: Sequence[str], after: Sequence[str]) -> Iterator[str]:
    lines = []
    for a, b, c, d in entry.edits:
        lines += [*(f"  - {line}" for line in before[a:b]), *(f"  + {line}" for line in after[c:d])]
    yield from lines[:_LONGEST_DIFF]
    if len(lines) > _LONGEST_DIFF:
        yield f"    ... and {len(lines) - _LONGEST_DIFF} more lines"


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"    {line}" for line in lines)


def _derivation(found: Derivation) -> Iterator[str]:
    yield found.answer
    for read in found.reads:
        in_loops = f", which in terms of loops is {read.in_loops}" * (read.in_loops != read.defined)
        yield f"  {read.reader} reads {read.defined}{in_loops}"
        moving = f"with {', '.join(read.relaxed)}" if read.relaxed else "no loop moves it, so"
        yield f"    {moving} that covers [{', '.join(read.intervals)}]"
    for number, dimension in enumerate(found.dimensions):
        yield (
            f"  dimension {number}: the hull (the smallest range that covers all reads) is "
            f"{dimension.hull}"
        )
        yield (
            f"    the clamp (which keeps it inside the tensor): {dimension.clamp}; "
            f"extent {dimension.extent} of {dimension.size}"
        )
    if found.allocation:
        size = "" if found.bytes is None else f", {found.bytes:,} bytes"
        yield f"  stored as {found.allocation}{size}"


def _guards(views: ProgramViews) -> Iterator[str]:
    for guard in views.guards:
        yield from (guard.code, *_indented([*guard.causes, guard.verdict]))


def _counts(views: ProgramViews) -> Iterable[str]:
    rows = [
        (
            counts.name,
            *("?" if n is None else f"{n:,}" for n in (counts.bytes, counts.loads, counts.stores)),
            digits(counts.times) if counts.times else "",
        )
        for counts in views.totals.buffers
    ]
    return table([("", "bytes", "loads", "stores", "times each is computed"), *rows], "<>>>>")


def _speed(views: ProgramViews) -> Iterator[str]:
    speed = views.speed
    sizes = "".join(f", {name} = {size}" for name, size in views.sizes.items())
    yield f"{speed.flops:,} FLOPs (arithmetic operations) on {speed.bytes:,} bytes{sizes}"
    if speed.seconds:
        scaled = f", scaled from {speed.timed_share:.0%} of the work" * (speed.timed_share < 1)
        rates = _rates(speed.flops / speed.seconds, speed.bytes / speed.seconds)
        spread = f"{duration(speed.seconds)} to {duration(speed.slowest or 0)}"
        yield f"{spread} in {speed.runs} timings{scaled}. At best: {rates}"
    for roof in speed.roofs:
        rates = _rates(roof.flops, roof.bytes)
        yield f"The limits of {views.machine} on {plural(roof.threads, 'thread')}: {rates}"
    rows = [(percent(x.share), f"{x.name} of {x.writes}", x.verdict, x.reason) for x in views.loops]
    yield from table(rows[:_MOST_LOOPS], "><<<")
    if rest := rows[_MOST_LOOPS:]:
        yield f"  ... and {plural(len(rest), 'more loop')}"


def _rates(flops: float, size: float) -> str:
    return f"{flops / 1e9:.3g} GFLOP/s, {size / 1e9:.3g} GB/s"


def comparison_text(views: ScheduleComparison) -> str:
    rows = [(f"{measure.label} ({measure.meaning})", *measure.texts) for measure in views.measures]
    sections: dict[str, Iterable[str]] = {
        "Summary": [*views.answers, *table([("", *views.names), *rows], "<>>")]
    }
    if views.stages:
        sections["Stages"] = table([("", *views.names), *map(tuple, views.stages)], "<<<")
    for name, listing in zip(views.names, views.loops, strict=True):
        sections[f"The loops of “{name}”"] = listing.text.split("\n")
    return _joined(sections)


def model_text(views: "ModelViews") -> str:
    passes = [(graph.title, graph.answer) for graph in views.graphs[1:]]
    calls, lines = views.graphs[-1], []
    for number, kernel in enumerate(views.kernels):
        row, (best, median, worst) = views.rows[calls.rows[number]], kernel.seconds or (0, 0, 0)
        lines.append(
            (
                str(number),
                *(f"{time * 1e3:.3f}" if time else "" for time in (best, median, worst)),
                f"{kernel.flops / best / 1e9:.1f}" if best else "",
                row.name + f", {row.part}" * bool(row.part),
                row.place,
                row.detail + f", {row.layout}" * bool(row.layout),
            )
        )
    for repeat in reversed(calls.repeats):
        rest = slice(repeat.start + repeat.length, repeat.start + repeat.length * repeat.count)
        remark = f"and the last {repeat.length}, {repeat.count - 1} more times"
        lines[rest] = [("...", "", "", "", "", remark, "", "")]
    timed = ("best ms", "median", "worst", "GFLOP/s") if views.runs else ("",) * 4
    method = (
        f"The times are from {plural(views.runs, 'run')}, on "
        f"{plural(views.threads, 'thread')} of {views.machine}."
    )
    sections: dict[str, Iterable[str]] = {
        "Graph": [*views.answers["Graph"], *table(passes, "<<")],
        "Kernels": [
            *views.answers["Kernels"],
            *table([("", *timed, "kernel", "at", "result"), *lines], ">>>>><<<"),
            *[method] * bool(views.runs),
        ],
        "Memory": [*views.answers["Memory"], f"The weights take {size_text(views.weight_bytes)}."],
    }
    if placed := [(n.name, n.place, n.region, n.placement) for n in views.rows if n.placement]:
        sections["Placement"] = table(placed, "<<<<")
    return _joined(sections)
