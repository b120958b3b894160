"""How a stage walks through memory: the stride of each load along each axis."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, lru_cache, reduce
from types import MappingProxyType

from refcomp.ir import dtypes
from refcomp.ir.algebra import Facts, Polynomial, polynomial, simplify
from refcomp.ir.algebra.simplifier import flat_offset
from refcomp.ir.nodes import TYPICAL_SIZE, ZERO, Call, Const, Load, Node, Var
from refcomp.ir.traversal import loads, substitute, walk
from refcomp.te import ComputeOp, IterVar

_AXIS = Var("axis")
_assumed: ContextVar[Mapping[Var, int]] = ContextVar("assumed", default=MappingProxyType({}))


@contextmanager
def assuming_sizes(values: Mapping[Var, int]) -> Iterator[None]:
    """Within this, schedules are made as if these sizes were fixed. They still serve any."""
    token = _assumed.set(values)
    try:
        yield
    finally:
        _assumed.reset(token)


def is_open(size: Node) -> bool:
    """Whether a size is neither fixed nor assumed."""
    return not size.vars <= _assumed.get().keys()


def likely(size: Node | Polynomial) -> int:
    """The value of an index at the likely sizes. It may only choose among correct results."""
    node = size.node() if isinstance(size, Polynomial) else size
    if not isinstance(node, Const):
        values = {var: Const(_assumed.get().get(var, var.likely)) for var in node.vars}
        node = simplify(substitute(node, values), Facts())
    return node.value if isinstance(node, Const) else TYPICAL_SIZE  # type: ignore[no-any-return]


def estimate(size: Node | Polynomial) -> int:
    """The likely value, except that it is 0, 1 or -1 only for an index that is always so."""
    node = size if isinstance(size, Const) else polynomial(size).node()
    value = likely(node)
    return value if isinstance(node, Const) or abs(value) > 1 else 2


def volume(extents: Iterable[Node]) -> int:
    """An `estimate` of the number of elements of a shape."""
    return math.prod(max(estimate(extent), 0) for extent in extents)


def element_count(extents: Iterable[Node]) -> Node:
    """The exact number, in normal form."""
    return reduce(Polynomial.__mul__, extents, polynomial(1)).node()


def facts_of(op: ComputeOp) -> Facts:
    """What holds of the spatial axes of `op`, and of those reduce axes that have any values."""
    axes = (*op.axis, *op.reduce_axis)
    facts = Facts(var for axis in op.axis for var in axis.extent.vars)
    for axis in axes:
        facts = facts.within(axis.symbol, axis.start, (polynomial(axis.start) + axis.extent).node())
    return facts


def offset_of(load: Load, facts: Facts) -> Node:
    """Where an element is in its tensor's memory."""
    return flat_offset(load.indices, load.source.extents, facts)


def slope(offset: Node, var: Var) -> int | None:
    """By how much `offset` grows with `var`, if it grows evenly."""
    parts = polynomial(offset).linear_in(var)
    if parts is None or any(var in atom.vars for part in parts for atom in part.atoms):
        return None
    return estimate(parts[0])


def siblings(found: Iterable[Load]) -> list[list[Load]]:
    """The loads, gathered where they differ only in constant subscripts.

    Such neighbours are one operand of a sum, as the several words of a block of codes are.
    """
    groups: dict[object, list[Load]] = {}
    for load in found:
        varying = tuple(None if isinstance(index, Const) else index for index in load.indices)
        groups.setdefault((load.source, varying), []).append(load)
    return list(groups.values())


def _slope_in_runs(offset: Node, var: Var, extent: Node, width: int, facts: Facts) -> int | None:
    run, lane = Var("run"), Var("lane")
    runs = Call("floordiv", (polynomial(extent) + width - 1).node(), Const(width))
    facts = facts.within(run, ZERO, simplify(runs, facts)).within(lane, ZERO, Const(width))
    tiled = substitute(offset, {var: (polynomial(run) * width + lane).node()})
    return slope(simplify(tiled, facts), lane)


@lru_cache(4096)
def _known_slope(offset: Node, extent: Node, width: int) -> int | None:
    """In terms of `_AXIS` alone, so that all layers of one shape share the answer."""
    return _slope_in_runs(offset, _AXIS, extent, width, Facts())


class Accesses:
    """An operation with its inlined producers expanded, computed `sizes` elements at a time."""

    def __init__(self, op: ComputeOp, sizes: Mapping[IterVar, int] | None = None) -> None:
        self.op, self.facts = op, facts_of(op)
        self.sizes = {a: max(estimate(a.extent), 0) for a in (*op.axis, *op.reduce_axis)}
        self.sizes.update(sizes or {})
        self.spatial = [axis for axis in op.axis if self.sizes[axis] > 1]
        self.reduce = [axis for axis in op.reduce_axis if self.sizes[axis] > 1]
        terms = (*op.values, op.reduction.where) if op.reduction else op.values
        self.terms = [simplify(term, self.facts) for term in terms]
        self.loads = loads(*self.terms)
        self.offsets = {load: offset_of(load, self.facts) for load in self.loads}

    @cached_property
    def cost(self) -> int:
        """Roughly how many instructions an element takes."""
        nodes = [n for n in walk(*self.terms, enter=lambda n: n.dtype != dtypes.INDEX) if n.args]
        slow = sum(isinstance(n, Call) and len(n.op) > 2 and n.op not in _QUICK for n in nodes)
        return 1 + len(nodes) + 12 * slow

    @property
    def work(self) -> int:
        """Roughly how many instructions the stage takes, without vectors."""
        return self.cost * math.prod(self.sizes.values())

    @property
    def is_ragged(self) -> bool:
        """Whether the range of a reduce axis depends on data or on another axis."""
        return any(bound.reads for bound in self._bounds) or any(map(self.moves_range, self.sizes))

    def moves_range(self, axis: IterVar) -> bool:
        """Whether the range of a reduce axis depends on this one."""
        return any(axis.symbol in bound.vars for bound in self._bounds)

    @property
    def _bounds(self) -> list[Node]:
        return [bound for axis in self.op.reduce_axis for bound in (axis.start, axis.extent)]

    @property
    def itemsize(self) -> int:
        """The bytes of the values that it computes with."""
        return max(4, *(dtypes.itemsize(value.dtype) for value in self.op.values))

    @property
    def may_be_large(self) -> bool:
        """Whether a model's open sizes decide its work. It then forks only if that is large."""
        return any(var.bounds for axis in self.sizes for var in axis.extent.vars)

    def is_open(self, *axes: IterVar) -> bool:
        """Whether the number of values that these axes take is known only when it runs."""
        return any(is_open(a.extent) and self.sizes[a] == estimate(a.extent) for a in axes)

    def elements(self, load: Load) -> int:
        """How many elements `load` reaches, counting those in overlapping windows again."""
        return math.prod(size for axis, size in self.sizes.items() if axis.symbol in load.vars)

    def largest(self) -> Load | None:
        """The load that reaches the most elements."""
        return max(self.loads, key=self.elements, default=None)

    def stride(self, load: Load, axis: IterVar, width: int | None = None) -> int | None:
        """The distance between neighbours along `axis`, within each aligned run of `width`."""
        offset, symbol = self.offsets[load], axis.symbol
        if symbol not in offset.vars:
            return 0
        if (even := slope(offset, symbol)) is not None or width is None:
            return even
        moving = polynomial(offset).where(lambda atoms, _: any(symbol in a.vars for a in atoms))
        node, extent = moving.node(), axis.extent
        if node.vars == {symbol} and not node.reads and isinstance(extent, Const):
            return _known_slope(substitute(node, {symbol: _AXIS}), extent, width)
        return _slope_in_runs(node, symbol, extent, width, self.facts)

    def is_dense(self, load: Load, axis: IterVar) -> bool:
        """Whether a vector along `axis` reads neighbours, though maybe each in several lanes."""
        return self.stride(load, axis, 4) == 1 or self.is_shuffled(load, axis)

    def is_shuffled(self, load: Load, axis: IterVar) -> bool:
        """Whether a few lanes at a time share each of some neighbours, as with `axis // 2`."""
        shares = [n for n in self.periods(axis) if n in (2, 4)]
        runs = ({axis.symbol: (polynomial(axis.symbol) * n).node()} for n in shares)
        offsets = (simplify(substitute(self.offsets[load], run), Facts()) for run in runs)
        return any(slope(offset, axis.symbol) == 1 for offset in offsets)

    def periods(self, axis: IterVar) -> list[int]:
        """The constants by which the subscripts divide `axis`."""
        nodes = walk(*self.offsets.values(), enter=lambda node: axis.symbol in node.vars)
        divisions = [n for n in nodes if isinstance(n, Call) and n.op in ("floordiv", "floormod")]
        return sorted({n.args[1].value for n in divisions if isinstance(n.args[1], Const)})

    def can_merge(self, outer: IterVar, inner: IterVar) -> bool:
        """Whether two axes walk through every tensor as one longer axis would."""
        if not isinstance(inner.extent, Const) or self.sizes[inner] != inner.extent.value:
            return False
        values = walk(*self.terms, enter=lambda node: not isinstance(node, Load))
        if any(node is outer.symbol or node is inner.symbol for node in values):
            return False
        steps = [(self.stride(load, outer), self.stride(load, inner)) for load in self.loads]
        return all(b is not None and a == b * self.sizes[inner] for a, b in steps)


_QUICK = frozenset(
    ("add", "sub", "mul", "neg", "abs", "min", "max", "and", "not", "xor", "shl", "shr")
)
