"""Bound inference: which part of each tensor is computed, and where.

A stage is computed at a *site*: at the top of the function, or inside a loop of a stage that reads
it. There it must compute whatever is read before control leaves the site, which is its *region*.
So readers are placed before their producers, and each dimension of a region is found in 3 steps:

1. Write the subscript of each read in terms of the reader's loops.
2. *Relax* the loops inside the site: let them take all their values. The subscript then covers an
   interval, whose ends depend only on the loops outside.
3. Take the smallest interval that covers those of all the reads, which is called their *hull*,
   and cut off what lies outside the tensor.

    Q[i] = P[i] + P[i + 2],   i = 4 * i.outer + i.inner,   P at i.outer:

    i.inner in [0, 3]   gives   [4 * i.outer, 4 * i.outer + 5],   so P has 6 elements
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce

from refcomp.errors import ScheduleError
from refcomp.ir.algebra import Facts, Relaxation, polynomial, simplify
from refcomp.ir.nodes import ONE, ZERO, Call, Const, Node, Var
from refcomp.ir.traversal import substitute, walk
from refcomp.lowering.gpu.placement import scope_at, thread_loops
from refcomp.lowering.skeleton import Site, Skeleton, Span, StageLoop
from refcomp.te import ComputeOp, Operation, PlaceholderOp
from refcomp.te.expr import ScalarVar
from refcomp.te.schedule.attach_points import attachments_of, describe_sites, reads_of
from refcomp.te.schedule.schemes import Attachment, Schemes
from refcomp.te.tensor import dependency_order

_VAST = 2**30
_WIDEST_PROVED = 4096  # the widest region of a symbolic dimension for which a constant is sought
_WIDEST_FIXED = 2**16  # a wider one may be a fraction of a dtype's range, so the size caps it


@dataclass(frozen=True)
class TensorRead:
    """A read by `reader`, inside its first `depth` loops. None stands for a whole dimension."""

    reader: Skeleton
    depth: int
    indices: tuple[Node | None, ...]


@dataclass(frozen=True)
class Footprint:
    """What one read covers: an interval for each subscript, while the `relaxed` loops run."""

    read: TensorRead
    indices: tuple[Node | None, ...]  # in terms of loops
    relaxed: tuple[StageLoop, ...]
    intervals: tuple[tuple[Node, Node], ...]


@dataclass(frozen=True)
class Bounds:
    """The skeleton of each stage, producers first, and how its region came about."""

    skeletons: dict[Operation, Skeleton]
    footprints: dict[Operation, list[Footprint]]
    top: Site


def infer_bounds(schemes: Schemes, wanted: Sequence[Operation], facts: Facts) -> Bounds:
    """Find a site and a region for each stage that `wanted` read. `wanted` are computed whole."""
    order = dependency_order(wanted, lambda key: schemes[key].op.input_tensors)
    attachments = attachments_of(schemes, order)
    top, whole = Site(facts), set(wanted)
    reads: dict[Operation, list[TensorRead]] = {key: [] for key in order}
    skeletons: dict[Operation, Skeleton] = {}
    footprints: dict[Operation, list[Footprint]] = {}
    for key in reversed(order):
        scheme = schemes[key]
        if isinstance(scheme.op, PlaceholderOp):
            continue
        site = top
        if attachment := attachments.get(key):
            site = _site(schemes, key, attachment, skeletons, reads[key], key in whole)
        extents = key.output(0).extents
        region = [Span(ZERO, extent) for extent in extents]
        if key not in whole and isinstance(scheme.op, ComputeOp):
            # A shared stage serves all the threads of its block at once.
            sharing = thread_loops(site) if scope_at(scheme, site) == "shared" else []
            found = footprints[key] = list(_footprints(reads[key], site, sharing, extents))
            region = [
                _span([footprint.intervals[d] for footprint in found], extent, site.facts, facts)
                for d, extent in enumerate(extents)
            ]
        skeletons[key] = Skeleton(key, scheme, site, region)
        for tensor, depth, indices in reads_of(scheme):
            reads[tensor.op].append(TensorRead(skeletons[key], depth, indices))
    return Bounds(dict(reversed(skeletons.items())), footprints, top)


def _site(
    schemes: Schemes,
    key: Operation,
    attachment: Attachment,
    skeletons: dict[Operation, Skeleton],
    reads: Sequence[TensorRead],
    is_wanted: bool,
) -> Site:
    """The site that `compute_at` asked for, if every read lies within it."""
    parent, axis = skeletons.get(attachment.parent), attachment.axis.name
    depth = parent.scheme.position(attachment.axis) if parent else None
    if parent is None:
        problem = f"{attachment.parent.name} is inlined, or does not read it"
    elif depth is None:
        problem = f"{axis} was split, fused or replaced afterwards"
    elif is_wanted:
        problem = "a step of a scan cannot be an output; use the result of the scan"
    else:
        site = parent.sites[depth + 1]
        outside = [r for r in reads if r.reader.sites[r.depth].loops_inside(site) is None]
        if not outside:
            return site
        problem = f"{outside[0].reader.key.name} reads it outside that loop"
    raise ScheduleError(
        f"{attachment.origin}: {key.name} cannot be computed at {axis} of "
        f"{attachment.parent.name}: {problem}. {describe_sites(schemes, key)}"
    )


def _relaxed(
    reader: Skeleton, up_front: bool, site: Site, sharing: list[StageLoop]
) -> tuple[dict[Var, Node], list[StageLoop], Relaxation]:
    """Steps 1 and 2: the reader's axes in terms of loops, and the loops that run inside `site`.

    A read is `up_front` if it comes before the reduce loops, as that of a first value does.
    `sharing` are the GPU threads that fill the stage together, which count as inside.
    """
    depth = next((n for n, own in enumerate(reader.sites) if own is site), 0)
    values, loops = reader.relaxed_inside(depth, up_front)
    loops = sharing + (reader.sites[depth].loops_inside(site) or []) + loops
    relaxation = Relaxation(site.facts)
    for loop in loops:
        # The first value of a reduction is read even if a reduce loop is empty.
        extent = Call("max", loop.extent, ONE) if up_front else loop.extent
        relaxation.relax(loop.var, ZERO, simplify(extent, site.facts))
    return values, loops, relaxation


def _footprints(
    reads: Sequence[TensorRead], site: Site, sharing: list[StageLoop], extents: Sequence[Node]
) -> Iterator[Footprint]:
    view = cache(partial(_relaxed, site=site, sharing=sharing))
    for read in reads:
        values, loops, relaxation = view(read.reader, read.depth < len(read.reader.loops))
        indices = [i and simplify(substitute(i, values), relaxation.facts) for i in read.indices]
        intervals = []
        for index, extent in zip(indices, extents, strict=True):
            low, high = (
                relaxation.bounds(index) if index else (polynomial(0), polynomial(extent) - 1)
            )
            intervals.append((simplify(low, site.facts), simplify(high, site.facts)))
        yield Footprint(read, tuple(indices), tuple(loops), tuple(intervals))


def hull(intervals: Sequence[tuple[Node, Node]], facts: Facts) -> tuple[Node, Node]:
    """The least interval that holds all of `intervals`."""
    low, high = (
        simplify(reduce(partial(Call, op), dict.fromkeys(ends)), facts)
        for op, ends in zip(("min", "max"), zip(*intervals, strict=True), strict=True)
    )
    return low, high


def _is_vast(end: Node, size: Node) -> bool:
    """Whether a bound rests on the range of a dtype. It then says little, and may overflow."""
    most = max(_VAST, size.value if isinstance(size, Const) else 0)
    return any(isinstance(node, Const) and abs(node.value) > most for node in walk(end))


def _span(intervals: Sequence[tuple[Node, Node]], size: Node, facts: Facts, at_top: Facts) -> Span:
    """Step 3: the hull of `intervals`, in a dimension of `size`.

    A buffer keeps one size while the loops around it run, so the extent is the widest that the
    hull ever gets, or else the whole dimension. The proof of that uses only the facts `at_top` of
    the function, since an allocation may move out of its loops.
    """
    last = (polynomial(size) - 1).node()
    low, high = hull(intervals, facts)
    low = ZERO if _is_vast(low, size) or facts.le(low, 0) else low
    high = last if _is_vast(high, size) or facts.le(last, high) else high
    width = polynomial(high) - low + 1
    limit = size.value - 1 if isinstance(size, Const) else _WIDEST_PROVED
    extent: Node | None = None
    if (constant := facts.greatest(width, limit) if width.atoms else width.constant) is not None:
        extent = Const(max(constant, 0))
    elif all(isinstance(var, ScalarVar) for var in width.node().vars):
        extent = simplify(Call("max", width.node(), ZERO), at_top)
    start = low
    if isinstance(extent, Const) and extent.value > _WIDEST_FIXED and not isinstance(size, Const):
        extent = simplify(Call("min", extent, size), at_top) if facts.le(0, low) else None
    if extent is None or (facts.le(size, extent) and extent is not size):
        start, extent = ZERO, size
    # Where the buffer may reach past the hull or the tensor, a guard keeps the stage within them.
    end = polynomial(start) + extent - 1
    lows = [bound for bound in dict.fromkeys((low, ZERO)) if not facts.le(bound, start)]
    highs = [bound for bound in dict.fromkeys((high, last)) if not facts.le(end, bound)]
    return Span(start, extent, tuple(lows), tuple(highs))
