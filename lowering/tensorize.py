"""Puts an intrinsic in place of the innermost loops of a stage, if it computes what they do.

    C[i, j] = sum(A[i, k] * B[j, k]),  at j.inner        c[y] = sum(a[x] * b[y, x])

The intrinsic's axes are those loops, in order, and the two definitions must be the same
expression. Each buffer of the intrinsic is then a window on a tensor: `b[y, x]` is
`B[16 * j.outer + y, x]`.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from refcomp.errors import ScheduleError
from refcomp.ir import statements as ir
from refcomp.ir.algebra import polynomial, simplify
from refcomp.ir.dtypes import NARROW_FLOATS
from refcomp.ir.nodes import ONE, TRUE, ZERO, Call, Load, Node, Var
from refcomp.ir.traversal import replace_loads, substitute
from refcomp.lowering.intrinsic_checks import verified
from refcomp.lowering.nest_pieces import nest
from refcomp.lowering.rewrite_with_facts import renamed
from refcomp.lowering.skeleton import Skeleton
from refcomp.te import ComputeOp, Operation, Tensor

Lowered = Callable[[Node], Node]  # from tensors to buffers


@dataclass(frozen=True)
class _Window:
    """The part of `tensor` from `corner` on, along its `dimensions`. None is one of extent 1."""

    tensor: Tensor
    corner: tuple[Node, ...]
    dimensions: tuple[int | None, ...]

    def element(self, indices: Sequence[Node]) -> Load:
        place = list(self.corner)
        for dimension, index in zip(self.dimensions, indices, strict=True):
            if dimension is not None:
                place[dimension] = Call("add", place[dimension], index)
        return Load(self.tensor, place)


def tensorized(skeleton: Skeleton, lowered: Lowered, attached: Sequence[ir.Body]) -> ir.Body:
    """The nest of a stage that has an intrinsic. `attached[n]` stands inside `n` loops."""
    match = _Match(skeleton)
    if any(attached[match.depth + 1 :]):
        match.refuse("a stage is computed within those loops; compute it outside them")
    body, reset, update = (match.placed(part, lowered) for part in verified(match.intrinsic))
    loops = [replace(x, extent=lowered(x.extent)) for x in skeleton.loops[: match.depth]]
    spatial, others = ([lowered(guard) for guard in guards] for guards in match.guards())
    first = skeleton.scheme.reduction_depth
    if first >= match.depth:
        if others:
            match.refuse("it would run past the end of the reduction")
        return nest(loops, spatial, body, lambda n, inner: attached[n] + inner)
    if not update or any(t.dtype in NARROW_FLOATS for t in skeleton.key.outputs):
        match.refuse(
            "a reduce loop stands outside it, so it must return (body, reset, update), "
            "with results of the accumulator's dtype"
        )
    outer, inner = loops[:first], loops[first:]
    late = [guard for guard in spatial if guard.vars & {loop.var for loop in inner}]
    start = renamed(nest([loop for loop in inner if loop.axis.kind == "spatial"], late, reset))
    terms = nest(inner, late + others, update, lambda n, b: attached[first + n] + b if n else b)
    early = [guard for guard in spatial if guard not in late]
    return nest(outer, early, start + terms, lambda n, b: attached[n] + b)


class _Match:
    """Finds the window for each tensor of the intrinsic, or refuses."""

    def __init__(self, skeleton: Skeleton) -> None:
        request, op = skeleton.scheme.tensorization, skeleton.scheme.op
        assert request and isinstance(op, ComputeOp)
        self.skeleton, self.request, self.intrinsic = skeleton, request, request.intrinsic
        if (depth := skeleton.scheme.position(request.axis)) is None:
            self.refuse("that loop was split or fused afterwards")
        self.depth, self.facts = depth, skeleton.sites[-1].facts
        self.inner = {loop.var for loop in skeleton.loops[depth:]}
        self.windows: dict[Tensor, _Window] = {}
        declared, values = self.intrinsic.op, self._axes()
        if not _reduce_alike(op, declared):
            self.refuse("the two differ in their reducer, or in their number of results or dtypes")
        for theirs, ours in zip(_parts(declared, declared), _parts(op, skeleton.key), strict=True):
            pair = substitute(theirs, values), substitute(ours, skeleton.values)
            if not self._unify(*(simplify(node, self.facts) for node in pair)):
                self.refuse(f"it computes {theirs} where the stage has {ours}")

    def refuse(self, reason: str) -> NoReturn:
        raise ScheduleError(
            f"{self.request.origin}: {self.intrinsic.name} cannot replace the loops of "
            f"{self.skeleton.key.name} from {self.request.axis.name}: {reason}"
        )

    def _axes(self) -> dict[Var, Node]:
        """The loop that each axis of the intrinsic is."""
        loops, op = self.skeleton.loops, self.intrinsic.op
        if any(x.thread for x in loops[self.depth :]) or any(
            x.axis.kind == "mixed" or (x.thread and x.axis.kind == "reduce") for x in loops
        ):
            self.refuse("a loop is bound to threads, or is a spatial loop fused with a reduce loop")
        values: dict[Var, Node] = {a.symbol: a.start for a in (*op.axis, *op.reduce_axis)}
        for kind, axes in (("spatial", op.axis), ("reduce", op.reduce_axis)):
            theirs = [axis for axis in axes if axis.extent is not ONE]
            ours = [x for x in loops[self.depth :] if x.axis.kind == kind and not x.is_trivial]
            wanted, found = [axis.extent for axis in theirs], [loop.extent for loop in ours]
            if wanted != found:
                self.refuse(f"its {kind} axes have extents {wanted}, but the loops have {found}")
            for axis, loop in zip(theirs, ours, strict=True):
                values[axis.symbol] = Call("add", axis.start, loop.var)
        return values

    def guards(self) -> tuple[list[Node], list[Node]]:
        """The guards on elements and those on terms, neither of which may cut a tile."""
        spatial, others = list(self.skeleton.region_guards), list[Node]()
        for axis, guard in self.skeleton.split_guards.items():
            (spatial if axis.kind == "spatial" else others).append(guard)
        for guards in (spatial, others):
            guards[:] = [g for guard in guards if (g := simplify(guard, self.facts)) is not TRUE]
            if any(guard.vars & self.inner for guard in guards):
                self.refuse("a tile may be cut short; split by factors that divide the extents")
        return spatial, others

    def _unify(self, theirs: Node, ours: Node) -> bool:
        seen, pending = set(), [(theirs, ours)]
        while pending:
            if (pair := pending.pop()) in seen or pair[0] is pair[1]:
                continue
            seen.add(pair)
            theirs, ours = pair
            if isinstance(theirs, Load) and isinstance(ours, Load):
                if theirs.dtype != ours.dtype or not self._bind(theirs, ours):
                    return False
            elif len(theirs.args) != len(ours.args) or theirs.with_args(ours.args) is not ours:
                return False
            else:
                pending += zip(theirs.args, ours.args, strict=True)
        return True

    def _bind(self, theirs: Load, ours: Load) -> bool:
        """Find the window through which `theirs` is `ours`. A tensor has only one."""
        long = [n for n, extent in enumerate(theirs.source.extents) if extent is not ONE]
        for chosen in reversed(list(itertools.combinations(range(len(ours.indices)), len(long)))):
            along, corner = dict(zip(long, chosen, strict=True)), list(ours.indices)
            for own, dimension in along.items():
                offset = polynomial(corner[dimension]) - theirs.indices[own]
                corner[dimension] = simplify(offset, self.facts)
            if any(node.reads or node.checks or node.vars & self.inner for node in corner):
                continue
            dimensions = tuple(along.get(n) for n in range(len(theirs.indices)))
            window = _Window(ours.source, tuple(corner), dimensions)
            if self.windows.setdefault(theirs.source, window) == window:
                return True
        return False

    def placed(self, body: ir.Body, lowered: Lowered) -> ir.Body:
        """Statements of the intrinsic, working on the stage's own buffers."""
        windows = {self.intrinsic.buffers[t]: window for t, window in self.windows.items()}

        def element(load: Load) -> Node:
            if load.source not in windows:
                return load
            # The subscripts may read the intrinsic's own buffers, which `lowered` does not know.
            holes = {Var("index"): index for index in load.indices}
            return substitute(lowered(windows[load.source].element(list(holes))), holes)

        def rule(statement: ir.Statement) -> ir.Body:
            statement = ir.with_expressions(statement, lambda n: replace_loads(n, element))
            if isinstance(statement, ir.Store):
                place = element(Load(statement.buffer, statement.indices))
                assert isinstance(place, Load)
                return (replace(statement, buffer=place.source, indices=place.indices),)
            return (statement,)

        self._check_windows(windows, lowered)
        return renamed(ir.rewrite_statements(body, rule))

    def _check_windows(self, windows: Mapping[Any, _Window], lowered: Lowered) -> None:
        """The intrinsic may touch all of a buffer, so all of a window must exist."""
        facts = self.facts
        for guard in itertools.chain(*self.guards()):
            facts = facts.assuming(guard)
        for buffer, window in windows.items():
            corners = [ZERO] * len(buffer.extents), [Call("sub", e, ONE) for e in buffer.extents]
            first, last = (lowered(window.element(corner)) for corner in corners)
            assert isinstance(first, Load) and isinstance(last, Load)
            ends = zip(first.indices, last.indices, first.source.extents, strict=True)
            if not all(facts.le(ZERO, a) and facts.le(polynomial(b) + 1, n) for a, b, n in ends):
                self.refuse(f"its {buffer.name} may reach outside {window.tensor.name}")


def _reduce_alike(first: ComputeOp, second: ComputeOp) -> bool:
    """Whether two definitions have the same dtypes, and the same reducer or none."""
    if [t.dtype for t in first.outputs] != [t.dtype for t in second.outputs]:
        return False
    if not (first.reduction and second.reduction):
        return first.reduction is second.reduction
    combiner = first.reduction.combiner
    return second.reduction.combiner.combine(combiner.left, combiner.right) == combiner.results


def _parts(op: ComputeOp, results: Operation) -> list[Node]:
    """The elements that `op` writes, which are those of `results`, and its expressions."""
    element = [axis.symbol for axis in op.axis]
    written: list[Node] = [Load(tensor, element) for tensor in results.outputs]
    extras = (op.reduction.where, *op.reduction.init) if op.reduction else ()
    return [*written, *op.values, *extras]
