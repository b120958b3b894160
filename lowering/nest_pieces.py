"""The pieces of a stage's nest: its stores, and the loops and guards around them."""

from collections.abc import Callable, Sequence

from refcomp.ir.nodes import ZERO, Load, Node, Var
from refcomp.ir.statements import Body, For, If, Let, LoopKind, Store
from refcomp.lowering.skeleton import StageLoop

Around = Callable[[int, Body], Body]  # adds what stands at a depth to the loops inside it


def store(place: Load, value: Node) -> Store:
    """Writes `value` where `place` would read."""
    return Store(place.source, place.indices, value)


def nest(
    loops: Sequence[StageLoop], guards: Sequence[Node], body: Body, around: Around = lambda _, b: b
) -> Body:
    """`body` inside `loops`, where all of `guards` hold."""
    depths = {loop.var: depth for depth, loop in enumerate(loops, 1)}
    for depth in range(len(loops), -1, -1):
        body = around(depth, body)
        for guard in reversed(guards):
            if max((depths.get(var, 0) for var in guard.vars), default=0) == depth:
                body = (If(guard, body),)
        if depth and not (loop := loops[depth - 1]).is_trivial:
            kind: LoopKind = loop.mark.kind if loop.mark else "serial"
            origin, axis = loop.mark.origin if loop.mark else None, loop.axis.symbol
            body = (For(loop.var, ZERO, loop.extent, body, kind, loop.thread, origin, axis),)
    return body


def assign(places: Sequence[Node], values: Sequence[Node]) -> Body:
    """Store all of `values` at once, although each may read all of `places`."""
    if len(values) == 1:
        return (store(places[0], values[0]),)  # type: ignore[arg-type]
    names = [Var(f"next{n}", value.dtype) for n, value in enumerate(values)]
    return (*map(Let, names, values), *map(store, places, names))  # type: ignore[arg-type]
