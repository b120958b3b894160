"""The loops of a scatter: a copy of its base, and then the updates.

    for b in parallel(m):                   each b has elements of its own, so threads never meet
        for i in range(n):                  these may meet, so they keep their order
            for j in vectorized(64):        the lanes are different elements
                R[b, ids[i], j] += x[b, i, j]

Every element gets its updates in row-major order, so the result is the same on any number of
threads.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from refcomp.ir.algebra import Facts, polynomial, simplify
from refcomp.ir.constants import likely_value
from refcomp.ir.nodes import ONE, TRUE, ZERO, Call, Const, Load, Node, Var
from refcomp.ir.statements import Body, Buffer, For, If, Let, LoopKind, Store, substitute_in
from refcomp.te.updates import Updates

_LANES = 32
_WORTH_FORKING = 1 << 15  # elements
_SHARE_OF_ROW = 256  # the elements that one thread takes of every row, if rows are all it can share


class _Loop(NamedTuple):
    var: Var
    start: Node
    extent: Node
    kind: LoopKind = "serial"


def scatter_loops(
    result: Buffer, base: Buffer | Node, updates: Updates, checks_first: bool
) -> Body:
    """With `checks_first`, a bad index fails before any element has changed."""
    point = [Var(f"i{n}") for n in range(len(result.extents))]
    first = Store(result, tuple(point), Load(base, point) if isinstance(base, Buffer) else base)
    whole = [_Loop(var, ZERO, extent) for var, extent in zip(point, result.extents, strict=True)]

    loops = [_Loop(axis.symbol, axis.start, axis.extent) for axis in updates.axes]
    indices = tuple(simplify(index, Facts()) for index in updates.indices)
    place, value = Load(result, indices), updates.value
    if updates.combiner:
        (value,) = updates.combiner.combine([place], [value])
    update = _only_if(updates.where, (Store(result, indices, value),))
    checks = _checks(loops, place, updates.where) if checks_first and place.reads else ()
    return (*_fast_nest(whole, point, (first,)), *checks, *_fast_nest(loops, indices, update))


def _only_if(condition: Node, body: Body) -> Body:
    return body if condition is TRUE else (If(condition, body),)


def _nest(loops: Sequence[_Loop], body: Body) -> Body:
    for var, start, extent, kind in reversed(loops):
        body = (For(var, start, (polynomial(start) + extent).node(), body, kind),)
    return body


def _checks(loops: Sequence[_Loop], place: Load, where: Node) -> Body:
    """Reads of the elements to be updated, one for each subscript that comes from data."""
    nodes = [where, *(i for i in place.indices if i.reads)]
    nodes += [node for loop in loops for node in (loop.start, loop.extent)]
    needed = {var for node in nodes for var in node.vars}
    fewer = [x if x.var in needed else x._replace(extent=Call("min", x.extent, ONE)) for x in loops]
    body = _nest(fewer, _only_if(where, (Let(Var("old", place.dtype), place),)))
    return body if any(index.reads for index in place.indices) else ()


def _rest(index: Node, var: Var) -> Node | None:
    """`index` without its multiple of `var`, if each value of `var` gives it another value."""
    slope, rest = polynomial(index).linear_in(var) or (polynomial(0), polynomial(0))
    return None if slope.atoms or not slope.terms or var in rest.node().vars else rest.node()


def _fast_nest(loops: Sequence[_Loop], indices: Sequence[Node], body: Body) -> Body:
    """`body`, which updates the element at `indices`, in vectors and threads where that is safe."""
    own = {loop.var for loop in loops}
    sizes = {loop.var: likely_value(loop.extent) for loop in loops}

    def has_own_elements(loop: _Loop) -> bool:
        rests = [_rest(index, loop.var) for index in indices]
        is_box = own.isdisjoint(loop.start.vars | loop.extent.vars)
        return is_box and any(rest and own.isdisjoint(rest.vars) for rest in rests)

    outer, inner = list(loops), []
    if outer and indices and _rest(indices[-1], outer[-1].var) and not outer[-1].extent.reads:
        inner = [outer.pop()]
    if math.prod(sizes.values()) >= _WORTH_FORKING:
        if shared := next((x for x in outer if sizes[x.var] > 1 and has_own_elements(x)), None):
            outer = [shared._replace(kind="parallel"), *(x for x in outer if x is not shared)]
        elif inner and has_own_elements(inner[0]) and sizes[inner[0].var] >= 2 * _SHARE_OF_ROW:
            share = max(_SHARE_OF_ROW, sizes[inner[0].var] // (8 * _LANES) * _LANES)
            shares, inner[0], body = _split(inner[0], share, body)
            outer.insert(0, shares._replace(kind="parallel"))
    if inner and not isinstance(inner[0].extent, Const):
        strips, inner[0], body = _split(inner[0], _LANES, body)
        outer.append(strips)
    return _nest([*outer, *(loop._replace(kind="vectorized") for loop in inner)], body)


def _split(loop: _Loop, factor: int, body: Body) -> tuple[_Loop, _Loop, Body]:
    outer, inner = Var(f"{loop.var.name}.outer"), Var(f"{loop.var.name}.inner")
    count = Call("floordiv", (polynomial(loop.extent) + factor - 1).node(), Const(factor))
    offset = polynomial(outer) * factor + inner
    body = substitute_in(body, {loop.var: (offset + loop.start).node()})
    guarded = (If(Call("lt", offset.node(), loop.extent), body),)
    return _Loop(outer, ZERO, simplify(count, Facts())), _Loop(inner, ZERO, Const(factor)), guarded
