"""Whether the iterations of a hand-written loop can run at the same time.

They can if no element that one of them stores to is touched by another. For each pair of accesses
to a buffer, the second is moved to a later iteration, and some subscript must then differ.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

from refcomp.ir import dtypes
from refcomp.ir import statements as ir
from refcomp.ir.algebra import Facts
from refcomp.ir.algebra.polynomials import Polynomial, polynomial
from refcomp.ir.dtypes import INDEX
from refcomp.ir.nodes import ONE, Call, Cast, Load, Node, Var
from refcomp.ir.traversal import loads, rewrite, substitute
from refcomp.te.typing_rules import widen

Scope = tuple[ir.For, ...]  # the loops around a statement


@dataclass(frozen=True, eq=False)
class _Access:
    place: Load
    scope: Scope
    stored: Node | None = None


def contested_buffer(loop: ir.For) -> ir.Buffer | None:
    """A buffer in which two iterations may meet, as far as can be proved.

    Where data chooses the elements of a buffer that is only stored to, as in a scatter, the
    author's word is taken. So it is where every iteration stores the same constant.
    """
    accesses: dict[ir.Buffer, list[_Access]] = defaultdict(list)
    for access in _accesses(loop.body, (), {}):
        accesses[access.place.source].append(access)
    private = {s.buffer for s in ir.walk_statements(loop.body) if isinstance(s, ir.Allocate)}
    changing = {buffer for buffer, found in accesses.items() if any(a.stored for a in found)}
    comparisons: dict[tuple[int, int], _Comparison] = {}
    for buffer, found in accesses.items():
        if buffer in private or buffer not in changing or _is_trusted(found):
            continue
        # A store stands for the loads of its own element too.
        distinct = {(a.place, id(a.scope)): a for a in sorted(found, key=lambda a: bool(a.stored))}
        for a, b in product(distinct.values(), repeat=2):
            if (scopes := (id(a.scope), id(b.scope))) not in comparisons:
                comparisons[scopes] = _Comparison(loop, a.scope, b.scope, changing)
            if (a.stored or b.stored) and not comparisons[scopes].are_apart(a.place, b.place):
                return buffer
    return None


def _accesses(body: ir.Body, scope: Scope, named: dict[Var, Node]) -> Iterator[_Access]:
    """With each name from a `Let` replaced by its value."""
    for statement in body:
        statement = ir.with_expressions(statement, lambda node: substitute(node, named))
        yield from (_Access(load, scope) for load in loads(*ir.expressions(statement)))
        match statement:
            case ir.Let(var, value):
                named[var] = value
            case ir.Store(buffer, indices, value):
                yield _Access(Load(buffer, indices), scope, value)
            case ir.For():
                yield from _accesses(statement.body, (*scope, statement), named)
            case ir.While():
                yield from _accesses(statement.body, scope, named)
            case ir.If():
                yield from _accesses(statement.body + statement.orelse, scope, named)


def _is_trusted(found: list[_Access]) -> bool:
    def is_chosen_by_data(access: _Access) -> bool:
        bounds = (n for s in access.scope for n in (s.start, s.stop))
        return any(node.reads for node in (*access.place.indices, *bounds))

    values = {access.stored for access in found}
    is_constant = len(values) == 1 and not any(v is None or v.vars or v.reads for v in values)
    return is_constant or (None not in values and all(map(is_chosen_by_data, found)))


class _Comparison:
    """Of accesses in the scope `first` with those in the scope `second` of any later iteration."""

    def __init__(self, loop: ir.For, first: Scope, second: Scope, changing: set[ir.Buffer]) -> None:
        gap, self._changing = Var("gap"), changing
        self._inner = [inner.var for inner in (*first, *second)]
        self._later: dict[Var, Node] = {var: Var(var.name) for var in self._inner}
        self._later[loop.var] = Call("add", loop.var, gap)
        self._facts = Facts().within(loop.var, loop.start, loop.stop)
        self._facts = self._facts.within(gap, ONE, Call("sub", loop.stop, loop.var))
        for scope, names in ((first, {}), (second, self._later)):
            for inner in scope:
                start, stop = (substitute(_plain(n), names) for n in (inner.start, inner.stop))
                self._facts = self._facts.within(substitute(inner.var, names), start, stop)  # type: ignore[arg-type]
        # A body that Python has unrolled has many pairs, but few subscripts and few distances.
        self._now = cache(lambda index: polynomial(_plain(index)))
        self._then = cache(lambda index: polynomial(substitute(_plain(index), self._later)))
        self._verdicts: dict[frozenset[Any], bool] = {}

    def are_apart(self, first: Load, second: Load) -> bool:
        return any(map(self._differ, first.indices, second.indices))

    def _differ(self, first: Node, second: Node) -> bool:
        read = loads(first, second) if first.reads or second.reads else []
        if any(load.source in self._changing for load in read):
            return False
        distance, facts = self._now(first) - self._then(second), self._facts
        if (key := frozenset(distance.terms.items())) not in self._verdicts:
            strides = (found[0] for var in self._inner if (found := distance.linear_in(var)))
            self._verdicts[key] = _is_nonzero(distance, facts) or any(
                _is_between(distance, stride, facts) for stride in strides
            )
        return self._verdicts[key]


def _plain(index: Node) -> Node:
    """The index, without the round trip through int32 that a `Let` in it may have left."""

    def rule(node: Node) -> Node:
        if isinstance(node, Cast) and node.dtype == INDEX and dtypes.is_integer(node.value.dtype):
            return widen(node.value)
        return node

    return rewrite(index, rule)


def _is_nonzero(distance: Polynomial, facts: Facts) -> bool:
    return facts.le(1, distance) or facts.le(distance, -1)


def _is_between(distance: Polynomial, stride: Polynomial, facts: Facts) -> bool:
    """Whether `distance` is no multiple of `stride`, as for two columns of a flattened matrix."""
    if len(stride.terms) != 1:
        return False
    ((atoms, factor),) = stride.terms.items()
    rest = distance.where(lambda term, c: c % factor or Counter(atoms) - Counter(term))
    return _is_nonzero(rest, facts) and facts.le(rest, stride - 1) and facts.le(-rest, stride - 1)
