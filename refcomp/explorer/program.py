"""The views of a scheduled program, gathered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from refcomp.errors import ArgumentError, UnsupportedError
from refcomp.explorer import speed as timing
from refcomp.explorer.derivations import Derivation, derive
from refcomp.explorer.guards import Guard, remaining_guards
from refcomp.explorer.miniature import miniature
from refcomp.explorer.origins import Origins, SourceLine
from refcomp.explorer.sample import Sample
from refcomp.explorer.timeline import Snapshot, Timeline
from refcomp.explorer.trace import Trace, trace
from refcomp.explorer.vectors import InnerLoop, inner_loops
from refcomp.lowering import pipeline
from refcomp.lowering.builders import build_function
from refcomp.lowering.custom_passes import Pass, pass_name
from refcomp.lowering.target import Target
from refcomp.te import Schedule


@dataclass(frozen=True)
class ProgramViews:
    """If the program cannot be run, `trace` is None or `speed` has no time, and `gaps` say why."""

    title: str
    machine: str
    sizes: dict[str, int]
    source: list[SourceLine]
    timeline: list[Snapshot]
    derivations: list[Derivation]
    guards: list[Guard]
    trace: Trace | None
    speed: timing.Speed
    findings: list[str]
    loops: list[InnerLoop]
    gaps: dict[str, str]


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
    origins, sample = Origins(schedule, args), Sample(function, args, sizes, inputs)

    timeline = Timeline(origins)
    timeline.replay(schedule, args, function.name)
    note = "The loops as they are built. The schedule's steps are shown simplified."
    timeline.add("Passes", "before any pass", note, function)
    *_, lowered = function, *timeline.run("Passes", function, common)
    later = dict(zip(map(pass_name, own), timeline.run("For this CPU", lowered, own), strict=True))
    *_, prepared = later.values()
    llvm_ir = timeline.finish(build_function(lowered, target, strict), prepared)

    gaps: dict[str, str] = {}
    played, speed = None, timing.count(lowered, sample)
    try:
        played = trace(miniature(schedule, sample), sample, origins)
    except (ArgumentError, UnsupportedError) as error:
        gaps["trace"] = f"It could not be played: {error}."
    if not measure:
        gaps["speed"] = "It was not timed, as asked."
    elif speed.bytes > timing.MOST_BYTES:
        gaps["speed"] = f"It was not timed, since its arguments pass {timing.MOST_BYTES >> 30} GiB."
    else:
        try:
            speed = timing.measure(speed, lowered, prepared, sample, target, strict)
        except (ArgumentError, MemoryError) as error:
            gaps["speed"] = f"It could not be timed: {error}."
    loops = inner_loops(lowered, later, llvm_ir, sample.facts, target, origins)
    return ProgramViews(
        ", ".join(output.name for output in lowered.outputs or schedule.outputs),
        target.cpu,
        {var.name: value for var, value in sample.sizes.items()},
        origins.lines,
        timeline.frames,
        list(derive(schedule, bounds, origins)),
        remaining_guards(lowered, bounds, origins),
        played,
        speed,
        [*timing.findings(speed), *_waste(played, loops)],
        loops,
        gaps,
    )


def _waste(played: Trace | None, loops: Sequence[InnerLoop]) -> list[str]:
    """Sentences on work that is done in scalars, or done more than once."""
    found = []
    if (scalar := sum(loop.share for loop in loops if loop.verdict == "scalar")) > 0.05:
        found.append(f"Scalar loops make {min(scalar, 1):.0%} of its loads and stores.")
    for grid in played.grids if played else ():
        if (times := grid.computed / len(grid.cells)) > 1.05:
            found.append(
                f"In the player, each element of {grid.name} is computed {times:.2g} times."
            )
    return found
