"""`Stage`, the user's handle on one operation of a schedule, and its primitives."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

from refcomp.errors import ScheduleError
from refcomp.ir.algebra import polynomial
from refcomp.ir.dtypes import MAX_SIZE
from refcomp.ir.nodes import Const
from refcomp.ir.origin import caller
from refcomp.ir.statements import LoopKind
from refcomp.te.computation import ComputeOp
from refcomp.te.expr import IterVar, as_condition
from refcomp.te.intrinsics import TensorIntrin
from refcomp.te.schedule.attach_points import describe_sites
from refcomp.te.schedule.pragmas import UNROLL_LIMIT, pragma_fault
from refcomp.te.schedule.relations import Fuse, Relation, Split, split_extents
from refcomp.te.schedule.schemes import (
    Attachment,
    Lookahead,
    Mark,
    Scheme,
    StorePredicate,
    Tensorization,
    premature_loop,
)
from refcomp.te.schedule.threads import SCOPES, binding_fault
from refcomp.te.tensor import Operation, Tensor

if TYPE_CHECKING:
    from refcomp.te.schedule.schedule import Schedule


class Stage:
    """The loops of one operation, as `s[tensor]` gives them."""

    def __init__(self, schedule: Schedule, origin_op: Operation) -> None:
        self._schedule, self.origin_op = schedule, origin_op

    @property
    def scheme(self) -> Scheme:
        return self._schedule.schemes[self.origin_op]

    @property
    def op(self) -> Any:
        """The operation as it is now, after any `cache_read`, `cache_write` or `rfactor`."""
        return self.scheme.op

    @property
    def leaf_iter_vars(self) -> tuple[IterVar, ...]:
        """The loops, outermost first."""
        return self.scheme.leaves

    def __repr__(self) -> str:
        return f"Stage({self.origin_op.name!r}, loops=[{self._loop_names()}])"

    def split(
        self, parent: IterVar, factor: Any = None, nparts: Any = None
    ) -> tuple[IterVar, IterVar]:
        """Make two loops of one: the inner of `factor` iterations, or the outer of `nparts`."""
        position = self.locate(parent, "split")
        if (factor is None) == (nparts is None):
            self.refuse("split", "give either factor or nparts")
        factor, nparts = (None if n is None else self._count(n) for n in (factor, nparts))
        extents = split_extents(parent.extent, factor, nparts)
        outer = IterVar(f"{parent.name}.outer", parent.kind, extents[0])
        inner = IterVar(f"{parent.name}.inner", parent.kind, extents[1])
        amount = f"factor={factor}" if factor else f"nparts={nparts}"
        self._relate(
            f"split({parent.name}, {amount})", position, Split(parent, outer, inner, factor, nparts)
        )
        return outer, inner

    def tile(
        self, x_parent: IterVar, y_parent: IterVar, x_factor: Any, y_factor: Any
    ) -> tuple[IterVar, IterVar, IterVar, IterVar]:
        """Split two loops, and order them as (x.outer, y.outer, x.inner, y.inner)."""
        self._positions((x_parent, y_parent), "tile")
        x_factor, y_factor = self._count(x_factor), self._count(y_factor)
        with self._rearranging("tile"):
            x_outer, x_inner = self.split(x_parent, x_factor)
            y_outer, y_inner = self.split(y_parent, y_factor)
            self.reorder(x_outer, y_outer, x_inner, y_inner)
        return x_outer, y_outer, x_inner, y_inner

    def fuse(self, *axes: IterVar) -> IterVar:
        """Make one loop of loops that stand directly inside each other."""
        positions = sorted(self._positions(axes, "fuse"))
        if not positions or positions[-1] - positions[0] >= len(positions):
            self.refuse(
                "fuse", f"it takes adjacent loops, of {self._loop_names()}; reorder them first"
            )
        fused, *others = self.scheme.leaves[positions[0] : positions[-1] + 1]
        with self._rearranging("fuse"):
            for inner in others:
                outer, kind = fused, fused.kind if fused.kind == inner.kind else "mixed"
                extent = (polynomial(outer.extent) * inner.extent).node()
                fused = IterVar(f"{outer.name}.{inner.name}.fused", kind, extent)
                description = f"fuse({outer.name}, {inner.name})"
                self._relate(description, positions[0], Fuse(outer, inner, fused))
        return fused

    def reorder(self, *axes: IterVar) -> None:
        """Put these loops in this order, in the places that they hold between them."""
        leaves = list(self.scheme.leaves)
        for position, axis in zip(sorted(self._positions(axes, "reorder")), axes, strict=True):
            leaves[position] = axis
        with self._rearranging("reorder"):
            self.change(f"reorder({', '.join(axis.name for axis in axes)})", leaves=tuple(leaves))

    def vectorize(self, var: IterVar) -> None:
        """Run the iterations of a loop of constant extent in the lanes of vectors."""
        self._mark(var, "vectorize", "vectorized")

    def unroll(self, var: IterVar) -> None:
        """Write out the iterations of a loop of constant extent."""
        self._mark(var, "unroll", "unrolled")

    def parallel(self, var: IterVar) -> None:
        """Share the iterations of a loop among threads. Within another such loop it is serial."""
        self._mark(var, "parallel", "parallel")

    def bind(self, ivar: IterVar, thread_ivar: IterVar) -> None:
        """Spread a loop over an axis from `te.thread_axis`. Threads can share a reduce loop."""
        self.locate(ivar, "bind")
        if fault := binding_fault(self.scheme, ivar, thread_ivar):
            self.refuse("bind", fault)
        mark = Mark("thread", caller(), thread_ivar.thread_tag)
        self.change(f"bind({ivar.name}, {mark.thread})", marks={**self.scheme.marks, ivar: mark})

    def set_store_predicate(self, predicate: Any) -> None:
        """Say which of the threads that hold an element stores it. At least one must."""
        self.computation("set_store_predicate")
        if (condition := as_condition(predicate)).reads:
            self.refuse("set_store_predicate", "it may drop only duplicate stores, not test data")
        request = StorePredicate(condition, caller())
        self.change(f"set_store_predicate({predicate})", store_predicate=request)

    def tensorize(self, var: IterVar, tensor_intrin: TensorIntrin) -> None:
        """Replace a loop and those inside it by an intrinsic, which must compute what they do."""
        self.locate(var, "tensorize")
        if not isinstance(tensor_intrin, TensorIntrin):
            self.refuse("tensorize", "it takes an intrinsic from te.decl_tensor_intrin")
        request = Tensorization(var, tensor_intrin, caller())
        self.change(f"tensorize({var.name}, {tensor_intrin.name})", tensorization=request)

    def pragma(self, var: IterVar, pragma_type: str, pragma_value: Any = None) -> None:
        """A hint on a loop: "unroll", "vectorize" or "auto_unroll_max_step". Others do nothing."""
        self.locate(var, "pragma")
        if fault := pragma_fault(pragma_type, pragma_value):
            self.refuse("pragma", fault)
        if pragma_type in ("unroll", "vectorize"):
            return getattr(self, pragma_type)(var)
        limits = [(var, operator.index(pragma_value))] if pragma_type == UNROLL_LIMIT else []
        call = f"pragma({var.name}, {pragma_type!r}, {pragma_value!r})"
        self.change(call, unroll_limits=(*self.scheme.unroll_limits, *limits))

    def prefetch(self, tensor: Tensor, var: IterVar, offset: int) -> None:
        """In the loop `var`, fetch into the cache what it reads of `tensor` `offset` steps later.

        It is only a hint, and is dropped if the loop is later split or fused.
        """
        self.locate(var, "prefetch")
        if not isinstance(tensor, Tensor) or not self._schedule.feeds(
            self._schedule[tensor].origin_op, self.origin_op
        ):
            self.refuse("prefetch", f"it does not read {getattr(tensor, 'name', tensor)}")
        request = Lookahead(tensor, var, self._count(offset, "prefetch", "an offset"))
        self.change(
            f"prefetch({tensor.name}, {var.name}, {request.offset})",
            prefetches=(*self.scheme.prefetches, request),
        )

    def compute_at(self, parent: Stage, scope: IterVar) -> None:
        """In each iteration of the loop `scope` of `parent`, compute what that iteration reads."""
        self.computation("compute_at")
        if not isinstance(parent, Stage) or parent._schedule is not self._schedule:
            self.refuse("compute_at", "it takes a stage of the same schedule, such as s[C]")
        name = parent.origin_op.name
        if not self._schedule.feeds(self.origin_op, parent.origin_op):
            problem = f"{name} does not read {self.origin_op.name}"
        elif parent.scheme.position(scope) is None:
            problem = parent.why_no_loop(scope)
        else:
            attachment = Attachment(parent.origin_op, scope, caller())
            self.change(f"compute_at({name}, {scope.name})", attachment=attachment, inlined=None)
            return
        sites = describe_sites(self._schedule.schemes, self.origin_op)
        self.refuse("compute_at", f"{problem}. {sites}")

    def compute_inline(self) -> None:
        """Store nothing: put the expression in place of each read."""
        if self.computation("compute_inline").reduction:
            self.refuse("compute_inline", "a reduction needs loops of its own; use compute_at")
        for reader in self._schedule.readers[self.origin_op]:
            if not isinstance(reader, ComputeOp):
                self.refuse("compute_inline", f"{reader.name} needs it in memory; leave it at root")
        self.change("compute_inline()", attachment=None, inlined=caller())

    def compute_root(self) -> None:
        """Compute the stage by itself, before its readers. This is the default."""
        self.change("compute_root()", attachment=None, inlined=None)

    def set_scope(self, scope: str) -> None:
        """Say who shares the stage's memory on a GPU: "global", "shared" or "local"."""
        self.check_scope("set_scope", scope)
        self.change(f"set_scope({scope!r})", scope=scope)

    def double_buffer(self) -> None:
        """A hint of classic TVM, to fill a second copy while the first is read. It does nothing."""
        self.change("double_buffer()")

    def storage_align(self, axis: IterVar, factor: int, offset: int) -> None:
        """A hint of classic TVM, to pad the stride of `axis`. It does nothing."""
        if not isinstance(axis, IterVar):
            self.refuse("storage_align", f"it takes one of the stage's axes, not {axis!r}")
        self.change(f"storage_align({axis.name}, {factor}, {offset})")

    # What follows serves the primitives, here and in the schedule.

    def refuse(self, primitive: str, reason: str) -> NoReturn:
        raise ScheduleError(f"{caller()}: {primitive} on {self.origin_op.name}: {reason}")

    def change(self, call: str, **changes: Any) -> None:
        changed = {self.origin_op: replace(self.scheme, **changes)}
        self._schedule.record(f"s[{self.origin_op.name}].{call}", changed)

    def check_scope(self, primitive: str, scope: str) -> None:
        if scope not in SCOPES:
            self.refuse(primitive, f"the scope is one of {', '.join(SCOPES)}, not {scope!r}")

    def computation(self, primitive: str) -> ComputeOp:
        if not isinstance(op := self.scheme.op, ComputeOp):
            kind = type(op).__name__.removesuffix("Op").lower()
            self.refuse(primitive, f"it is a te.{kind}, and only a te.compute can be scheduled")
        return op

    def locate(self, axis: IterVar, primitive: str) -> int:
        if not any(axis is leaf and leaf.kind == "spatial" for leaf in self.scheme.leaves):
            self.computation(primitive)  # a scan, too, may have outer loops
        if (position := self.scheme.position(axis)) is not None:
            return position
        why = self.why_no_loop(axis)
        if any(leaf.name == getattr(axis, "name", None) for leaf in self.scheme.leaves):
            self.refuse(primitive, f"{why}. The two only share a name")
        self.refuse(primitive, f"{why}. The loops are {self._loop_names()}")

    def why_no_loop(self, axis: Any) -> str:
        """Why `axis` is not among the loops. It may well have the name of one that is."""
        if not isinstance(axis, IterVar):
            return f"{axis!r} is not an axis"
        own = self.origin_op.name
        if any(axis is source for r in self.scheme.relations for source in r.sources):
            return f"{axis.name} was split or fused already"
        schemes = self._schedule.schemes.items()
        owner = next((key.name for key, other in schemes if other.position(axis) is not None), None)
        why = f"{axis.name} is " + (f"a loop of {owner}, not" if owner else "not a loop")
        why += f" of {own}"
        if self.scheme.op is not self.origin_op:
            why += f", whose operation was replaced: see s[{own}].op"
        for position, leaf in enumerate(self.scheme.leaves):
            if leaf.name == axis.name:
                return f"{why}. Its own {leaf.name} is s[{own}].leaf_iter_vars[{position}]"
        return why

    @contextmanager
    def _rearranging(self, primitive: str) -> Iterator[None]:
        """Checks the order of the loops afterwards. A call that is refused changes nothing."""
        schedule, before, steps = self._schedule, self.scheme, len(self._schedule.steps)
        try:
            yield
            if found := premature_loop(self.scheme):
                loop, axis = (part.name for part in found)
                reason = f"the extent of {loop} would depend on {axis}, which must be outside it"
                self.refuse(primitive, reason)
        except ScheduleError:
            schedule.schemes[self.origin_op] = before
            del schedule.steps[steps:]
            raise

    def _loop_names(self) -> str:
        return ", ".join(leaf.name for leaf in self.scheme.leaves) or "none"

    def _positions(self, axes: tuple[IterVar, ...], primitive: str) -> list[int]:
        positions = [self.locate(axis, primitive) for axis in axes]
        if len(set(positions)) < len(positions):
            self.refuse(primitive, "a loop is named twice")
        return positions

    def _count(self, given: Any, primitive: str = "split", what: str = "a factor") -> int:
        try:
            count = operator.index(given)
        except TypeError:
            count = 0
        if not 0 < count <= MAX_SIZE:
            self.refuse(primitive, f"{what} is a constant from 1 to {MAX_SIZE}, not {given!r}")
        return count

    def _relate(self, call: str, position: int, relation: Relation) -> None:
        scheme = self.scheme
        after = position + len(relation.sources)
        leaves = (*scheme.leaves[:position], *relation.results, *scheme.leaves[after:])
        marks = {leaf: scheme.marks[leaf] for leaf in leaves if leaf in scheme.marks}
        self.change(call, leaves=leaves, relations=(*scheme.relations, relation), marks=marks)

    def _mark(self, axis: IterVar, primitive: str, kind: LoopKind) -> None:
        self.locate(axis, primitive)
        if kind != "unrolled" and axis.kind != "spatial":
            self.refuse(
                primitive,
                f"the iterations of {axis.name} all update one element. Use "
                f"s.rfactor({self.origin_op.name}, axis) to give each a partial result of its own",
            )
        is_final = not self._schedule.readers[self.origin_op]  # otherwise its region decides
        if kind != "parallel" and is_final and not isinstance(axis.extent, Const):
            self.refuse(primitive, needs_constant_extent(axis))
        self.change(
            f"{primitive}({axis.name})", marks={**self.scheme.marks, axis: Mark(kind, caller())}
        )


def needs_constant_extent(axis: IterVar) -> str:
    """Why a loop cannot be vectorized or unrolled."""
    return (
        f"the extent of {axis.name} is not a constant. "
        "Split it by a constant factor, and use the inner loop"
    )
