"""The same schedule on less work, so that every load and store of it can be shown.

Shapes cannot be scaled, since definitions have them built in. But a program that is asked for
only a corner of each output computes, by bound inference, only what that corner needs. Long
reductions are cut short as well, and very large tiles made smaller.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from refcomp import te
from refcomp.errors import RefcompError
from refcomp.explorer.sample import Sample
from refcomp.explorer.wording import identifier, listed
from refcomp.ir.nodes import Const, Node, Var
from refcomp.ir.statements import Buffer, Function, buffers_used, substitute_in
from refcomp.ir.traversal import substitute
from refcomp.lowering import pipeline, simplify_statements
from refcomp.lowering.bounds import Bounds
from refcomp.lowering.parameters import is_output, with_whole_copies
from refcomp.lowering.trip_counts import accesses
from refcomp.te import ComputeOp, IterVar, Schedule, Tensor
from refcomp.te.schedule.relations import Fuse, Relation, Split
from refcomp.te.schedule.schemes import Scheme, root_axes

MOST_ACCESSES = 50_000


class _Scale(NamedTuple):
    """The most iterations of a loop: inside a tile, over tiles, and of an axis that is whole."""

    tile: int
    tiles: int
    whole: int


_SCALES = [
    *(_Scale(16, 3, 16), _Scale(16, 3, 8), _Scale(16, 2, 8), _Scale(8, 3, 6), _Scale(8, 2, 6)),
    *(_Scale(4, 2, 6), _Scale(4, 2, 3), _Scale(2, 2, 3), _Scale(2, 1, 2)),
]


@dataclass(frozen=True)
class Cuts:
    """The corners that are computed, the reductions that are shorter, and the smaller tiles."""

    corners: list[str] = field(default_factory=list)
    reductions: list[str] = field(default_factory=list)
    tiles: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        parts = [f"computes only {listed(self.corners[:3])}"] * bool(self.corners)
        parts += ["cuts its reductions short"] * bool(self.reductions)
        parts += ["uses smaller tiles"] * bool(self.tiles)
        if not parts:
            return "The pictures show the whole program."
        return f"The pictures show a small copy of the program, which {listed(parts)}."


@dataclass(frozen=True)
class Miniature:
    """Loops with constant sizes, whose parameters stand for `args`. `cuts` says what was cut.

    `outputs` has, for the tensor of each stage that stands for an output, that output.
    """

    function: Function
    args: Sequence[object]
    bounds: Bounds
    outputs: Mapping[Tensor, Tensor]
    cuts: Cuts


def miniature(schedule: Schedule, sample: Sample) -> Miniature:
    """The largest version of the program that is small enough, or else the smallest."""
    outputs = [arg for arg in sample.args if isinstance(arg, Tensor) and is_output(arg)]
    function, bounds = pipeline.to_loops(schedule, sample.args)
    best = Miniature(_specialised(function, sample), sample.args, bounds, {}, Cuts())
    for scale in _SCALES if outputs else ():
        if accesses(best.function.body, sample.facts) <= MOST_ACCESSES:
            break
        with suppress(RefcompError):  # a schedule may rely on its exact sizes, as `tensorize` does
            best = _corner(schedule, outputs, sample, scale)
    return best


def _specialised(function: Function, sample: Sample) -> Function:
    body = substitute_in(function.body, sample.constants)
    return simplify_statements(replace(function, body=body))


def _corner(
    schedule: Schedule, outputs: Sequence[Tensor], sample: Sample, scale: _Scale
) -> Miniature:
    schemes, stored = with_whole_copies(schedule.schemes, outputs, schedule.substitutes)
    cuts = Cuts()
    windows = []
    for output in stored.values():
        scheme = schemes[output.op]
        shape = [min(sample.number(extent) or 0, scale.whole) for extent in output.extents]
        if isinstance(scheme.op, ComputeOp):
            axes = zip(scheme.roots or root_axes(scheme.op), output.extents, strict=False)
            shape = [min(sample.number(n) or 0, _wanted(a, scheme, scale)) for a, n in axes]
        if shape != list(map(sample.number, output.extents)):
            corner = ", ".join(f":{size}" for size in shape)
            cuts.corners.append(f"{identifier(output.name)}[{corner}]")
        windows.append(te.compute(shape, output.__call__, "window"))
    small = Schedule([window.op for window in windows])
    small.record("", {key: _shrunk(scheme, sample, scale, cuts) for key, scheme in schemes.items()})

    function, bounds = pipeline.to_loops(small, [*sample.sources, *windows])
    asking: set[Buffer] = set(function.outputs)
    body = tuple(s for s in function.body if asking.isdisjoint(buffers_used([s])))
    function = replace(
        function, params=function.params[: -len(windows)], outputs=(), body=body, in_place=()
    )
    function = _specialised(function, sample)
    return Miniature(function, sample.sources, bounds, {v: k for k, v in stored.items()}, cuts)


def _wanted(axis: IterVar, scheme: Scheme, scale: _Scale, as_leaf: int = 0) -> int:
    """The extent at which `axis` gives each loop that comes of it a few iterations."""
    match next((r for r in scheme.relations if any(axis is s for s in r.sources)), None):
        case Split(_, outer) as split:
            return _wanted(outer, scheme, scale, scale.tiles) * _tile(split, scheme, scale)
        case Fuse(_, _, fused) if not as_leaf:
            return min(_wanted(fused, scheme, scale), scale.whole)
    return as_leaf or scale.whole


def _tile(split: Split, scheme: Scheme, scale: _Scale) -> int:
    wanted = _wanted(split.inner, scheme, scale, scale.tile)
    return min(split.factor or wanted, wanted)


def _shrunk(scheme: Scheme, sample: Sample, scale: _Scale, cuts: Cuts) -> Scheme:
    """`scheme` with smaller tiles and shorter reductions."""
    if not isinstance(op := scheme.op, ComputeOp):
        return scheme
    roots = scheme.roots or root_axes(op)

    def smaller(relation: Relation) -> Relation:
        if isinstance(relation, Split) and (relation.factor or 0) > (
            size := _tile(relation, scheme, scale)
        ):
            loop = f"{identifier(relation.parent.name)} of {identifier(op.name)}"
            cuts.tiles.append(f"{loop} is split by {size} instead of {relation.factor}")
            return replace(relation, factor=size)
        return relation

    def shorter(axis: IterVar, root: IterVar) -> IterVar:
        if (sample.number(axis.extent) or 0) <= (terms := _wanted(root, scheme, scale)):
            return axis
        loop = f"{identifier(axis.name)} of {identifier(op.name)}"
        cuts.reductions.append(f"{loop} takes {terms} values instead of {axis.extent}")
        return IterVar(axis.name, "reduce", Const(terms), axis.start)

    if op.reduction:
        op = _over(op, list(map(shorter, op.reduce_axis, roots[len(op.axis) :])))
    return replace(scheme, op=op, roots=roots, relations=tuple(map(smaller, scheme.relations)))


def _over(op: ComputeOp, axes: Sequence[IterVar]) -> ComputeOp:
    """The reduction `op`, over other axes. One whose range depends on them is left as it is."""
    values: dict[Var, Node] = {
        a.symbol: b.symbol for a, b in zip(op.reduce_axis, axes, strict=True)
    }
    if not op.reduction or any(values.keys() & (a.start.vars | a.extent.vars) for a in axes):
        return op
    reduction = replace(
        op.reduction, axes=tuple(axes), where=substitute(op.reduction.where, values)
    )
    terms = [substitute(term, values) for term in op.values]
    return ComputeOp(op.name, op.axis, terms, reduction, [t.dtype for t in op.outputs])
