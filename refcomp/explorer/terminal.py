"""The views as plain text, for a terminal or a log."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from refcomp.explorer.derivations import Derivation
from refcomp.explorer.program import ProgramViews
from refcomp.explorer.timeline import Snapshot
from refcomp.graph.tables import table

if TYPE_CHECKING:
    from refcomp.explorer.model import ModelViews

_LONGEST_DIFF = 24  # lines


def program_text(views: ProgramViews) -> str:
    sections = {
        "Timeline": _timeline(views),
        "Bounds": (line for found in views.derivations for line in _derivation(found)),
        "Guards": _guards(views),
        "Loads and stores": _counts(views),
        "Speed": _speed(views),
    }
    return _joined(sections.items())


def _joined(sections: Iterable[tuple[str, Iterable[str]]]) -> str:
    """A name may hold anything, and must not reach the terminal as a command."""
    lines = [line for title, body in sections for line in ("", title, "=" * len(title), *body)]
    escaped = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines)
    return "\n".join(escaped).lstrip("\n")


def _timeline(views: ProgramViews) -> Iterator[str]:
    lines: list[str] = []
    frames = [frame for frame in views.timeline if frame.phase != "Code"]
    last_common = [frame for frame in frames if frame.phase == "Passes"][-1]
    for frame in frames:
        cited = [views.source[position] for position in frame.origins[:1]]
        place = "".join(f"  ({line.file}:{line.number})" for line in cited)
        yield f"{frame.title}{place}{'' if frame.listing else '  (no change)'}"
        if frame.listing:
            before, lines = lines, frame.listing.text.split("\n")
            yield from _difference(frame, before, lines) if before else _indented(lines)
        if frame is last_common:
            yield from ("The lowered loops", *_indented(lines))


def _difference(frame: Snapshot, before: Sequence[str], after: Sequence[str]) -> Iterator[str]:
    lines = []
    for a, b, c, d in frame.edits:
        lines += [*(f"  - {line}" for line in before[a:b]), *(f"  + {line}" for line in after[c:d])]
    yield from lines[:_LONGEST_DIFF]
    if len(lines) > _LONGEST_DIFF:
        yield f"    ... and {len(lines) - _LONGEST_DIFF} more lines"


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"    {line}" for line in lines)


def _derivation(found: Derivation) -> Iterator[str]:
    yield f"{found.name}: {found.place}"
    for read in found.reads:
        yield f"  read by {read.reader} as {read.defined}, which is {read.in_loops}"
        relaxed = ", ".join(read.relaxed) or "no loop"
        yield f"    relaxing {relaxed} gives {' x '.join(read.intervals)}"
    for number, dimension in enumerate(found.dimensions):
        yield (
            f"  dimension {number}: hull {dimension.hull}, clamp: {dimension.clamp}; "
            f"extent {dimension.extent} of {dimension.size}"
        )
    if found.allocation:
        size = "" if found.bytes is None else f", {found.bytes:,} bytes"
        yield f"  stored as {found.allocation}{size}"


def _guards(views: ProgramViews) -> Iterator[str]:
    for guard in views.guards:
        yield from (guard.code, *_indented([*guard.causes, guard.verdict]))
    if not views.guards:
        yield "No guard is left in the loops."


def _counts(views: ProgramViews) -> Iterator[str]:
    if not (trace := views.trace):
        yield views.gaps["trace"]
        return
    yield f"Run on {', '.join(trace.cuts) or 'the whole program'}" + (
        "." if trace.is_complete else ", and stopped early."
    )
    rows = [
        (
            grid.name,
            *map(str, (len(grid.cells), grid.loads, grid.stores, grid.computed, grid.footprint)),
        )
        for grid in trace.grids
    ]
    yield from table(
        [("", "elements", "loads", "stores", "computed", "footprint"), *rows], "<>>>>>"
    )


def _speed(views: ProgramViews) -> Iterator[str]:
    speed = views.speed
    sizes = "".join(f", {name} = {size}" for name, size in views.sizes.items())
    yield f"{speed.flops:,} FLOPs on {speed.bytes:,} bytes{sizes}"
    if speed.seconds:
        scaled = f", scaled from {speed.timed_share:.0%} of the work" * (speed.timed_share < 1)
        rates = _rates(speed.flops / speed.seconds, speed.bytes / speed.seconds)
        yield f"{speed.seconds * 1e3:.3g} ms{scaled}: {rates}"
    for roof in speed.roofs:
        rates = _rates(roof.flops, roof.bytes)
        yield f"The roof of {views.machine}, threads = {roof.threads}: {rates}"
    yield from (views.gaps["speed"],) if "speed" in views.gaps else ()
    yield from views.findings
    rows = [(f"{x.share:.0%}", f"{x.name} of {x.writes}", x.verdict, x.reason) for x in views.loops]
    yield from table(rows, "><<<")


def _rates(flops: float, size: float) -> str:
    return f"{flops / 1e9:.3g} GFLOP/s, {size / 1e9:.3g} GB/s"


def model_text(views: "ModelViews") -> str:
    nodes, kernels = views.snapshots[0].rows, views.snapshots[-1].rows
    passes = [
        (snapshot.title, str(len(snapshot.rows)), snapshot.note) for snapshot in views.snapshots
    ]
    rows = [
        (
            str(number),
            f"{kernel.seconds * 1e3:.3f}" if kernel.seconds else "",
            f"{kernel.flops / kernel.seconds / 1e9:.1f}" if kernel.seconds else "",
            row.detail,
            row.layout,
            " + ".join(nodes[node].name for node in row.nodes) or row.name,
        )
        for number, (row, kernel) in enumerate(zip(kernels, views.kernels, strict=True))
    ]
    seconds = sum(kernel.seconds or 0 for kernel in views.kernels)
    total = [f"{seconds * 1e3:.4g} ms in all, on {views.machine}, threads = {views.threads}"]
    memory = (
        f"{len(views.blocks)} intermediate tensors of {sum(b.bytes for b in views.blocks):,} bytes "
        f"share an arena of {views.arena_bytes:,} bytes. The weights take {views.weight_bytes:,}."
    )
    heading = ("", "ms", "GFLOP/s", "result", "layout", "nodes")
    sections: dict[str, Iterable[str]] = {
        "Graph": table([("", "rows", ""), *passes], "<><"),
        "Kernels": [*table([heading, *rows], ">>><<<"), *(total if seconds else ())],
        "Memory": [memory],
    }
    if placed := [(n.name, n.detail, n.region, n.placement) for n in nodes if n.placement]:
        sections["Placement"] = table(placed, "<<<<")
    return _joined(sections.items())
