"""Why each buffer has its size: the steps of bound inference, in words."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from refcomp.explorer.origins import Origins
from refcomp.explorer.wording import identifier, listed, plural
from refcomp.ir.algebra import Facts, polynomial, simplify
from refcomp.ir.dtypes import itemsize
from refcomp.ir.nodes import ONE, ZERO, Const, Node, Var
from refcomp.lowering.bounds import Bounds, Footprint, hull
from refcomp.lowering.skeleton import Site, Skeleton, Span
from refcomp.te import ComputeOp, Operation, Schedule

_MOST_READS = 12  # shown for one stage; the hull is still that of them all


@dataclass(frozen=True)
class ReadSteps:
    """A read as it was defined, then in terms of loops, then with the inner loops relaxed."""

    reader: str
    defined: str
    in_loops: str
    relaxed: list[str]
    intervals: list[str]


@dataclass(frozen=True)
class DerivedDimension:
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
    answer: str
    origins: list[int]
    allocation: str = ""
    bytes: int | None = None
    whole_bytes: int | None = None
    reads: list[ReadSteps] = field(default_factory=list)
    more_reads: int = 0
    dimensions: list[DerivedDimension] = field(default_factory=list)


def derive(
    schedule: Schedule, bounds: Bounds, names: Mapping[object, str], origins: Origins
) -> Iterator[Derivation]:
    """Readers come first, as they do in bound inference. `names` are those of stages' buffers."""
    owners = {site: s for s in bounds.skeletons.values() for site in s.sites[1:]}

    def name_of(key: Operation) -> str:
        return names.get(key.output(0)) or identifier(key.name)

    for skeleton in reversed(bounds.skeletons.values()):
        site, place = skeleton.sites[0], "once, outside all loops"
        if site.loop:
            loop = identifier(site.loop.axis.name)
            place = f"in each iteration of {loop}, a loop of {name_of(owners[site].key)}"
        yield _derivation(skeleton, place, bounds.footprints.get(skeleton.key), name_of, origins)
    for key in (key for key, scheme in schedule.schemes.items() if scheme.inlined):
        answer = f"{name_of(key)} is inlined: it has no buffer, and is computed at every read."
        yield Derivation(name_of(key), answer, origins.of_tensor(key.output(0)))


def _derivation(
    skeleton: Skeleton,
    place: str,
    footprints: Sequence[Footprint] | None,
    name_of: Callable[[Operation], str],
    origins: Origins,
) -> Derivation:
    key, site, name = skeleton.key, skeleton.sites[0], name_of(skeleton.key)
    tensor, extents = key.output(0), [span.extent for span in skeleton.region]
    each = sum(itemsize(output.dtype) for output in key.outputs)
    dimensions = []
    if footprints:
        dimensions = [
            _dimension([each.intervals[d] for each in footprints], size, span, site.facts)
            for d, (size, span) in enumerate(zip(tensor.extents, skeleton.region, strict=True))
        ]
        answer = f"{_what_is_read(skeleton, footprints, name_of)} It is computed {place}."
    elif isinstance(skeleton.scheme.op, ComputeOp):
        answer = f"{name} is an output, so all of it is computed, {place}."
    else:
        answer = f"All of {name} is computed, {place}: only a te.compute can be computed in parts."
    return Derivation(
        name,
        answer,
        origins.of_tensor(tensor),
        ", ".join(f"{output.dtype}[{_listed(extents)}]" for output in key.outputs),
        _bytes(extents, each),
        _bytes(tensor.extents, each),
        [_read(footprint, name, name_of) for footprint in (footprints or ())[:_MOST_READS]],
        max(len(footprints or ()) - _MOST_READS, 0),
        dimensions,
    )


def _what_is_read(
    skeleton: Skeleton, footprints: Sequence[Footprint], name_of: Callable[[Operation], str]
) -> str:
    """Such as: A 4 by 5 tile of Q reads 4 + 2 rows and 5 columns of P, so ..."""
    name, site, sizes = name_of(skeleton.key), skeleton.sites[0], skeleton.key.output(0).extents
    readers = [*dict.fromkeys(footprint.read.reader for footprint in footprints)]
    subject = listed(name_of(reader.key) for reader in readers)
    verb = "reads" if len(readers) == 1 else "read"
    if tile := _tile(readers[0], site) if site.loop and len(readers) == 1 else "":
        subject = f"{tile} of {subject}"
    extents = [span.extent for span in skeleton.region]
    reaches = [_reach(footprints, d, site.facts) for d in range(len(sizes))]
    holds = f"{_by(extents)} of its {_by(sizes)} elements"
    holds = f"all {_by(sizes)} of its elements" if extents == [*sizes] else holds
    if not sizes:
        return f"{subject} {verb} {name}, which is one number."
    if any(reach.width is not extent for reach, extent in zip(reaches, extents, strict=True)):
        return f"The buffer of {name} holds {holds}, to cover whatever {subject} {verb}."
    nouns = {1: ["element"], 2: ["row", "column"]}.get(len(sizes))
    if nouns:
        amount = listed(plural(r.text, noun) for r, noun in zip(reaches, nouns, strict=True))
    else:
        parts = (f"({r.text})" if " " in str(r.text) else str(r.text) for r in reaches)
        amount = f"{' by '.join(parts)} elements"
    verb += "" if all(reach.is_dense for reach in reaches) and len(readers) == 1 else " within"
    subject = subject[0].upper() + subject[1:] if tile else subject
    return f"{subject} {verb} {amount} of {name}, so the buffer of {name} holds {holds}."


def _tile(reader: Skeleton, site: Site) -> str:
    """The part of `reader` that one visit of `site` computes, if that is a plain block."""
    if site not in reader.sites or not isinstance(reader.scheme.op, ComputeOp):
        return ""
    values, loops = reader.relaxed_inside(reader.sites.index(site))
    moving = {loop.var: loop.extent for loop in loops if loop.extent is not ONE}
    sides = []
    for axis in reader.scheme.op.axis:
        own = [var for var in moving if var in values[axis.symbol].vars]
        if len(own) > 1 or (own and not _moves_by_one(values[axis.symbol], own[0])):
            return ""
        sides.append(moving[own[0]] if own else ONE)
    if all(side is ONE for side in sides):
        return "one element"
    if len(sides) == 1:
        return f"a tile of {_by(sides)} elements"
    return f"{'an' if re.match('8|1[18] ', _by(sides)) else 'a'} {_by(sides)} tile"


class _Reach(NamedTuple):
    """How far the reads spread in one dimension. If it `is_dense`, they skip nothing between."""

    width: Node
    text: int | str
    is_dense: bool


def _reach(footprints: Sequence[Footprint], dimension: int, facts: Facts) -> _Reach:
    intervals = [footprint.intervals[dimension] for footprint in footprints]
    low, high = hull(intervals, facts)
    width = simplify((polynomial(high) - low + 1).node(), facts)
    moved = [
        (loop, index)
        for footprint in footprints
        if (index := footprint.indices[dimension])
        for loop in footprint.relaxed
        if loop.var in index.vars and loop.extent is not ONE
    ]
    is_dense = all(_moves_by_one(index, loop.var) for loop, index in moved)
    is_dense &= not any((index := f.indices[dimension]) and index.reads for f in footprints)
    ends = [[polynomial(end) - low for end in interval] for interval in intervals]
    if not isinstance(width, Const) or any(end.atoms for pair in ends for end in pair):
        return _Reach(width, str(width), is_dense and len({*intervals}) == 1)
    reached = -1
    for first, last in sorted((first.constant, last.constant) for first, last in ends):
        is_dense, reached = is_dense and first <= reached + 1, max(reached, last)
    sides = {loop.extent for loop, _ in moved if loop.axis.kind == "spatial"} or {ONE}
    side = sides.pop() if len(sides) == 1 and is_dense else ONE
    if isinstance(side, Const) and 1 < side.value < width.value:
        return _Reach(width, f"{side.value} + {width.value - side.value}", is_dense)
    return _Reach(width, width.value, is_dense)


def _moves_by_one(index: Node, var: Var) -> bool:
    parts = polynomial(index).linear_in(var)
    if parts is None or parts[0].atoms:
        return False
    return abs(parts[0].constant) == 1 and var not in parts[1].node().vars


def _by(extents: Sequence[Node]) -> str:
    return " by ".join(f"({x})" if x.args else str(x) for x in extents)


def _read(footprint: Footprint, name: str, name_of: Callable[[Operation], str]) -> ReadSteps:
    return ReadSteps(
        name_of(footprint.read.reader.key),
        f"{name}[{_listed(footprint.read.indices)}]",
        f"{name}[{_listed(footprint.indices)}]",
        [
            f"{loop.var} from {_interval(ZERO, (polynomial(loop.extent) - 1).node())}"
            for loop in footprint.relaxed
            if any(index and loop.var in index.vars for index in footprint.indices)
        ],
        [_interval(*ends) for ends in footprint.intervals],
    )


def _dimension(
    intervals: Sequence[tuple[Node, Node]], size: Node, span: Span, facts: Facts
) -> DerivedDimension:
    low, high = hull(intervals, facts)
    last = simplify((polynomial(size) - 1).node(), facts)
    limits = [f"at least {ZERO}"] * (not facts.le(0, low))
    limits += [f"at most {last}"] * (not facts.le(high, last))
    clamp = " and ".join(limits) or "not needed"
    if (
        span.extent is size
        and span.start is ZERO
        and not (facts.le(low, 0) and facts.le(last, high))
    ):
        clamp += "; no smaller size could be proved for every iteration, so all of it is stored"
    return DerivedDimension(
        str(size), _interval(low, high), clamp, str(span.start), str(span.extent)
    )


def _interval(low: Node, high: Node) -> str:
    return f"{low} to {high}"


def _listed(nodes: Sequence[Node | None]) -> str:
    return ", ".join(":" if node is None else str(node) for node in nodes) or "()"


def _bytes(extents: Sequence[Node], each: int) -> int | None:
    sizes = [extent.value for extent in extents if isinstance(extent, Const)]
    return each * math.prod(sizes) if len(sizes) == len(extents) else None
