"""The views of a scheduled program, gathered."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from refcomp.errors import ArgumentError, UnsupportedError
from refcomp.explorer import speed as timing
from refcomp.explorer.access_log import AccessLog, log_accesses
from refcomp.explorer.assembly import emit_with_origins, is_instruction
from refcomp.explorer.counts import Totals, count_accesses, identities, recomputation
from refcomp.explorer.derivations import Derivation, derive
from refcomp.explorer.guards import GuardNote, remaining_guards
from refcomp.explorer.listings import Listing, listing_of
from refcomp.explorer.miniature import miniature
from refcomp.explorer.origins import Origins, SourceLine
from refcomp.explorer.sample import Sample
from refcomp.explorer.timeline import Timeline, TimelineEntry
from refcomp.explorer.vectors import InnerLoop, inner_loops
from refcomp.explorer.wording import digits, identifier, listed, percent, plural, size_text
from refcomp.ir.statements import Function
from refcomp.lowering import pipeline, simplify_statements
from refcomp.lowering.custom_passes import Pass, pass_name
from refcomp.lowering.target import Target
from refcomp.te import Schedule


@dataclass(frozen=True)
class ProgramViews:
    """`answers` has the sentences that each view opens with. `signature` is of the arguments.

    If the program cannot be run, `log` is None or `speed` has no time, and the answers say why.
    """

    title: str
    machine: str
    sizes: dict[str, int]
    signature: list[str]
    answers: dict[str, list[str]]
    source: list[SourceLine]
    timeline: list[TimelineEntry]
    lowered: Listing
    derivations: list[Derivation]
    guards: list[GuardNote]
    totals: Totals
    log: AccessLog | None
    speed: timing.Speed
    loops: list[InnerLoop]


def program_views(
    schedule: Schedule,
    args: Sequence[Any],
    target: Target,
    sizes: Mapping[Any, int] | None,
    inputs: Mapping[Any, Any] | None,
    strict: bool,
    passes: Sequence[Pass] | None,
    measure: bool,
) -> ProgramViews:
    common, own = pipeline.common_passes(passes), pipeline.native_passes(target, strict)
    function, bounds = pipeline.to_loops(schedule, args, strict=strict)
    sample, remarks = Sample(function, args, sizes, inputs), []
    if chosen := next((pair for pair in schedule.variants if sample.number(pair[0])), None):
        remarks = [f"This is the variant of the schedule that runs when {chosen[0]}."]
        function, bounds = pipeline.to_loops(schedule := chosen[1], args, strict=strict)
    origins = Origins(schedule, args)

    timeline = Timeline(origins)
    timeline.replay(schedule, args, function.name)
    note = "This is what the schedule really builds. The steps before it were shown simplified."
    timeline.add("Passes", "before any pass", note, function)
    *_, lowered = function, *timeline.run("Passes", function, common)
    later = dict(zip(map(pass_name, own), timeline.run("For this CPU", lowered, own), strict=True))
    *_, prepared = later.values()
    timeline.finish(emitted := emit_with_origins(prepared, lowered, target), prepared)
    journey = (
        f"{plural(len(schedule.steps) - 1, 'step')} of the schedule, and then "
        f"{len(common) + len(own)} passes, turn the definitions into "
        f"{plural(sum(is_instruction(line.text) for line in emitted.assembly), 'instruction')}."
    )

    plain = simplify_statements(function)
    counts, totals = count_accesses(plain, lowered, bounds, sample)
    keys = identities(plain, dict(zip(plain.params, args, strict=True)), schedule)
    real = {key: counts[buffer] for buffer, key in keys.items() if buffer in counts}
    try:
        log, gap = log_accesses(miniature(schedule, sample), real, schedule, sample, origins), []
    except (ArgumentError, UnsupportedError) as error:
        log, gap = None, [f"It could not be played: {error}."]

    speed, untimed = _timed(lowered, prepared, sample, target, strict, measure)
    names: dict[object, str] = {b.tensor: found.name for b, found in counts.items() if b.tensor}
    loops = inner_loops(lowered, later, emitted.assembly, sample, target, origins, names)
    guards = remaining_guards(lowered, bounds, sample, origins)
    return ProgramViews(
        _title(lowered, schedule, origins),
        target.cpu,
        {identifier(var.name): value for var, value in sample.sizes.items()},
        [f"{tensor.dtype}{list(shape)}" for tensor, shape in sample.shapes.items()],
        {
            "Timeline": [journey, *remarks],
            "Bounds": [*_memory(totals), _guards_left(guards)],
            "Player": [recomputation(totals), *_extra_arithmetic(totals, speed), *gap],
            "Speed": [*timing.findings(speed), *untimed, *_vector_share(loops)],
        },
        origins.lines,
        timeline.entries,
        listing_of(lowered, origins),
        list(derive(schedule, bounds, names, origins)),
        guards,
        totals,
        log,
        speed,
        loops,
    )


def _title(function: Function, schedule: Schedule, origins: Origins) -> str:
    """Such as "C[512, 512] in matmul.py"."""
    outputs = function.outputs or [op.output(0) for op in schedule.outputs]
    shown = ", ".join(f"{output.name}{list(output.extents)}" for output in outputs[:3])
    return shown + ", ..." * (len(outputs) > 3) + f" in {origins.file}" * bool(origins.file)


def _timed(
    lowered: Function,
    prepared: Function,
    sample: Sample,
    target: Target,
    strict: bool,
    wanted: bool,
) -> tuple[timing.Speed, list[str]]:
    """The figures, and the reason if they have no time."""
    speed = timing.count(prepared, sample)
    if not wanted:
        return speed, ["It was not timed, as asked."]
    if speed.bytes > timing.MOST_BYTES:
        return speed, [f"It was not timed, since its arguments pass {timing.MOST_BYTES >> 30} GiB."]
    try:
        return timing.measure(speed, lowered, prepared, sample, target, strict), []
    except (ArgumentError, MemoryError) as error:
        return speed, [f"It could not be timed: {error}."]


def _memory(totals: Totals) -> Iterator[str]:
    buffers = sorted(totals.intermediates, key=lambda counts: -(counts.bytes or 0))
    if not buffers:
        yield "The program needs no memory besides its arguments."
    elif any(counts.bytes is None for counts in buffers):
        yield f"The program needs {plural(len(buffers), 'buffer')} besides its arguments."
    else:
        parts = [f"{size_text(counts.bytes or 0)} for {counts.name}" for counts in buffers[:3]]
        if rest := buffers[3:]:
            size = size_text(sum(counts.bytes or 0 for counts in rest))
            parts.append(f"{size} for {plural(len(rest), 'other buffer')}")
        yield f"Besides its arguments, the program needs {listed(parts)}."


def _extra_arithmetic(totals: Totals, speed: timing.Speed) -> Iterator[str]:
    """An inlined stage stores nothing, so only this shows that it is computed again."""
    if totals.operations and totals.operations > 1.05 * speed.flops > 0:
        times = digits(totals.operations / speed.flops)
        yield f"Its loops do {times} times the arithmetic that its definitions ask for."


def _guards_left(guards: Sequence[GuardNote]) -> str:
    if not guards:
        return "No guard is left in its loops."
    return f"{'One guard is' if len(guards) == 1 else 'Some guards are'} left in its loops."


def _vector_share(loops: Sequence[InnerLoop]) -> Iterator[str]:
    slow = sum(loop.share for loop in loops if loop.verdict in ("scalar", "lane by lane"))
    if slow > 0.05:
        yield (
            f"Loops that take one number at a time make {percent(min(slow, 1))} of its loads and "
            "stores."
        )
    elif fast := sum(loop.share for loop in loops if loop.verdict == "vector"):
        yield f"Loops with vector code make {percent(min(fast, 1))} of its loads and stores."
