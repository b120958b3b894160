"""Why each buffer has its size: the steps of bound inference, in words."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from refcomp.explorer.origins import Origins
from refcomp.ir.algebra import Facts, polynomial, simplify
from refcomp.ir.dtypes import itemsize
from refcomp.ir.nodes import ZERO, Const, Node
from refcomp.ir.printer import Names
from refcomp.lowering.bounds import Bounds, Footprint, hull
from refcomp.lowering.skeleton import Skeleton, Span
from refcomp.te import ComputeOp, Schedule

_MOST_READS = 12  # shown for one stage; the hull is still that of them all


@dataclass(frozen=True)
class Read:
    """A read as it was defined, then in terms of loops, then with the inner loops relaxed."""

    reader: str
    defined: str
    in_loops: str
    relaxed: list[str]
    intervals: list[str]


@dataclass(frozen=True)
class Dimension:
    """From the hull of the reads to the extent of the buffer."""

    size: str
    hull: str
    clamp: str
    start: str
    extent: str


@dataclass(frozen=True)
class Derivation:
    """The region of one stage. `bytes` and `whole_bytes` are None where sizes are symbolic."""

    name: str
    place: str
    origins: list[int]
    allocation: str = ""
    bytes: int | None = None
    whole_bytes: int | None = None
    reads: list[Read] = field(default_factory=list)
    more_reads: int = 0
    dimensions: list[Dimension] = field(default_factory=list)


def derive(schedule: Schedule, bounds: Bounds, origins: Origins) -> Iterator[Derivation]:
    """Readers come first, as they do in bound inference."""
    owners = {site: s for s in bounds.skeletons.values() for site in s.sites[1:]}
    for skeleton in reversed(bounds.skeletons.values()):
        site, place = skeleton.sites[0], "at root"
        if site.loop:
            place = (
                f"in each iteration of {identifier(site.loop.axis.name)} of {owners[site].key.name}"
            )
        yield _derivation(skeleton, place, bounds.footprints.get(skeleton.key), origins)
    for key in (key for key, scheme in schedule.schemes.items() if scheme.inlined):
        place = "Inlined: computed at every read, and never stored."
        yield Derivation(key.name, place, origins.of_tensor(key.output(0)))


def identifier(name: str) -> str:
    """A name as the loop IR prints it."""
    return Names().fresh(name)


def _derivation(
    skeleton: Skeleton, place: str, footprints: Sequence[Footprint] | None, origins: Origins
) -> Derivation:
    key, facts = skeleton.key, skeleton.sites[0].facts
    tensor, extents = key.output(0), [span.extent for span in skeleton.region]
    each = sum(itemsize(output.dtype) for output in key.outputs)
    dimensions = []
    if footprints is not None:
        place = f"Computed {place}, only where it is read."
        dimensions = [
            _dimension([footprint.intervals[d] for footprint in footprints], size, span, facts)
            for d, (size, span) in enumerate(zip(tensor.extents, skeleton.region, strict=True))
        ]
    elif isinstance(skeleton.scheme.op, ComputeOp):
        place = f"Computed {place}, and whole, since it is an output."
    else:
        place = f"Computed {place}, and whole, since only a te.compute can be computed in parts."
    return Derivation(
        key.name,
        place,
        origins.of_tensor(tensor),
        ", ".join(f"{output.dtype}[{_listed(extents)}]" for output in key.outputs),
        _bytes(extents, each),
        _bytes(tensor.extents, each),
        [_read(footprint, key.name) for footprint in (footprints or ())[:_MOST_READS]],
        max(len(footprints or ()) - _MOST_READS, 0),
        dimensions,
    )


def _read(footprint: Footprint, name: str) -> Read:
    return Read(
        footprint.read.reader.key.name,
        f"{identifier(name)}[{_listed(footprint.read.indices)}]",
        f"{identifier(name)}[{_listed(footprint.indices)}]",
        [
            f"{loop.var} in {_interval(ZERO, (polynomial(loop.extent) - 1).node())}"
            for loop in footprint.relaxed
            if any(index and loop.var in index.vars for index in footprint.indices)
        ],
        [_interval(*ends) for ends in footprint.intervals],
    )


def _dimension(
    intervals: Sequence[tuple[Node, Node]], size: Node, span: Span, facts: Facts
) -> Dimension:
    low, high = hull(intervals, facts)
    last = simplify((polynomial(size) - 1).node(), facts)
    limits = [f"at least {ZERO}"] * (not facts.le(0, low))
    limits += [f"at most {last}"] * (not facts.le(high, last))
    clamp = " and ".join(limits) or "none needed"
    if (
        span.extent is size
        and span.start is ZERO
        and not (facts.le(low, 0) and facts.le(last, high))
    ):
        clamp += "; no smaller extent could be proved for every iteration, so it is all allocated"
    return Dimension(str(size), _interval(low, high), clamp, str(span.start), str(span.extent))


def _interval(low: Node, high: Node) -> str:
    return f"[{low}, {high}]"


def _listed(nodes: Sequence[Node | None]) -> str:
    return ", ".join(":" if node is None else str(node) for node in nodes) or "()"


def _bytes(extents: Sequence[Node], each: int) -> int | None:
    sizes = [extent.value for extent in extents if isinstance(extent, Const)]
    return each * math.prod(sizes) if len(sizes) == len(extents) else None
