"""What a schedule has recorded. A `Scheme` holds all that was asked of one stage.

Schemes are immutable. A primitive such as `split` puts a new one in place of the old, so every
step of a schedule can be shown afterwards.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from refcomp.ir.algebra import Facts, simplify
from refcomp.ir.nodes import ZERO, Call, Node
from refcomp.ir.origin import Origin
from refcomp.ir.statements import LoopKind
from refcomp.te.computation import ComputeOp
from refcomp.te.expr import IterVar
from refcomp.te.intrinsics import TensorIntrin
from refcomp.te.recurrence import ScanOp
from refcomp.te.schedule.relations import Relation, pass_extents_down
from refcomp.te.tensor import Operation, Tensor


@dataclass(frozen=True, eq=False)
class Mark:
    """How a loop runs, and the line that said so. A "thread" loop is bound to `thread`."""

    kind: LoopKind
    origin: Origin
    thread: str = ""


@dataclass(frozen=True, eq=False)
class Attachment:
    """Computed in each iteration of the loop `axis` of the stage `parent`."""

    parent: Operation
    axis: IterVar
    origin: Origin


@dataclass(frozen=True, eq=False)
class Lookahead:
    """In the loop `axis`, prefetch what it will read of `tensor` `offset` iterations later."""

    tensor: Tensor
    axis: IterVar
    offset: int


@dataclass(frozen=True, eq=False)
class StorePredicate:
    """Only the threads for which `condition` holds need to store."""

    condition: Node
    origin: Origin


@dataclass(frozen=True, eq=False)
class Tensorization:
    """`intrinsic` takes the place of the loop `axis` and those inside it."""

    axis: IterVar
    intrinsic: TensorIntrin
    origin: Origin


@dataclass(frozen=True, eq=False)
class Scheme:
    """How one stage is computed.

    The schedule files it under a *key*: the operation that the stage's tensors belong to, which
    never changes. `op` is how they are computed now. It starts as the key, and `cache_write` and
    the like replace it. `definition` is the user's operation that `op` derives from, or None if
    the stage only copies.
    """

    op: Operation
    definition: Operation | None
    leaves: tuple[IterVar, ...]  # the loops, outermost first
    relations: tuple[Relation, ...] = ()  # the splits and fuses that lead from axes to loops
    marks: Mapping[IterVar, Mark] = field(default_factory=dict)  # the loops that are not serial
    attachment: Attachment | None = None  # from `compute_at`
    inlined: Origin | None = None  # the line that called `compute_inline`
    scope: str = "global"
    reordered: Origin | None = None  # the line that changed the order of the reduction's terms
    time: int | None = None  # in a step of a scan, the dimension of which it computes one row
    prefetches: tuple[Lookahead, ...] = ()
    store_predicate: StorePredicate | None = None
    tensorization: Tensorization | None = None
    unroll_limits: tuple[tuple[IterVar, int], ...] = ()  # steps, for the loops from an axis inward
    roots: tuple[IterVar, ...] = ()  # what the relations start from, if not the axes of `op`

    def position(self, axis: IterVar) -> int | None:
        """Where `axis` stands among the loops, if it is one."""
        return next((i for i, leaf in enumerate(self.leaves) if leaf is axis), None)

    @property
    def reduction_depth(self) -> int:
        """How many loops stand outside the place where the reduction gets its first value."""
        kinds = [leaf.kind for leaf in self.leaves]
        return 0 if "mixed" in kinds else [*kinds, "reduce"].index("reduce")

    def rewritten(self, change: Callable[[Node], Node]) -> Scheme:
        """The same loops for the operation with `change` applied to each of its expressions."""
        assert isinstance(self.op, ComputeOp)
        return replace(self, op=self.op.rewritten(change), roots=self.roots or root_axes(self.op))


Schemes = Mapping[Operation, Scheme]


@dataclass(frozen=True)
class Step:
    """One call of a schedule primitive, and the schemes that it changed or added."""

    description: str
    origin: Origin
    changed: Schemes


def root_axes(op: Operation) -> tuple[IterVar, ...]:
    """The loops of `op` before any scheduling."""
    if isinstance(op, ComputeOp):
        return (*op.axis, *op.reduce_axis)
    return (*op.axis, op.scan_axis) if isinstance(op, ScanOp) else ()


def trip_count(axis: IterVar) -> Node:
    """How many values `axis` takes. A reduction whose range ends before it starts takes none."""
    if axis.kind != "reduce":
        return axis.extent
    return simplify(Call("max", axis.extent, ZERO), Facts())


def premature_loop(scheme: Scheme) -> tuple[IterVar, IterVar] | None:
    """A loop whose extent depends on an axis that has no value there yet, and that axis."""
    roots = root_axes(scheme.op)
    if all(other.symbol not in axis.extent.vars for axis in roots for other in roots):
        return None
    extents = pass_extents_down(scheme.relations, {axis: axis.extent for axis in roots})
    decided = {leaf: position for position, leaf in enumerate(scheme.leaves)}
    for relation in reversed(scheme.relations):
        last = max(decided[result] for result in relation.results)
        decided.update(dict.fromkeys(relation.sources, last))
    for position, leaf in enumerate(scheme.leaves):
        for axis in roots:
            if axis.symbol in extents[leaf].vars and decided[axis] >= position:
                return leaf, axis
    return None
