"""Finds the guards that hold throughout some tiles, and not throughout others."""

from collections.abc import Iterator
from dataclasses import dataclass

from refcomp.ir.algebra import Facts, Polynomial
from refcomp.ir.algebra.facts import slack
from refcomp.ir.nodes import Const, Node, conjuncts
from refcomp.ir.statements import Barrier, Body, For, If, Let, walk_statements
from refcomp.te.expr import ScalarVar

_SHORT = 16  # iterations


@dataclass(frozen=True)
class TileGuard:
    """`condition` means `corner + offset >= 0`. Only `offset` changes in a tile: from `least`.

    `kinds` are those of the loops that change it.
    """

    condition: Node
    corner: Polynomial
    offset: Polynomial
    least: int
    greatest: int
    kinds: frozenset[str]

    @property
    def is_open(self) -> bool:
        """Whether a symbolic size decides it."""
        return any(isinstance(var, ScalarVar) for var in self.corner.node().vars)

    @property
    def is_vector(self) -> bool:
        return "vectorized" in self.kinds


def tile_guards(body: Body, facts: Facts, longest: int | None = _SHORT) -> Iterator[TileGuard]:
    """A tile is the vectorized and unrolled loops, and the serial ones up to `longest`."""
    statements = list(walk_statements(body))
    conditions = [c for s in statements if isinstance(s, If) for c in conjuncts(s.condition)]
    kinds = {s.kind for s in statements if isinstance(s, For)}
    if not kinds & {"vectorized", "unrolled"} or any(isinstance(s, Barrier) for s in statements):
        return
    inner = {s.var: s for s in statements if isinstance(s, For | Let)}
    for condition in dict.fromkeys(conditions):
        loops = [inner[var] for var in condition.vars if var in inner]
        claim = None if condition.reads or condition.checks else slack(condition)
        if not claim or not loops or not all(_is_tile_loop(loop, longest) for loop in loops):
            continue
        offset = claim.where(lambda monomial, _: any(v in inner for a in monomial for v in a.vars))
        if not offset.node().vars <= inner.keys():
            continue
        tile = Facts()
        for loop in loops:
            tile = tile.within(loop.var, loop.start, loop.stop)  # type: ignore[union-attr]
        least, greatest = tile.interval(offset)
        if not facts.le(claim - offset + least, -1):
            used = frozenset(loop.kind for loop in loops)  # type: ignore[union-attr]
            yield TileGuard(condition, claim - offset, offset, least, greatest, used)


def _is_tile_loop(loop: For | Let, longest: int | None) -> bool:
    match loop:
        case For(_, Const(start), Const(stop), _, kind):
            return kind in ("vectorized", "unrolled") or (
                kind == "serial" and (longest is None or stop - start <= longest)
            )
    return False
