"""Finds the loops that only copy an input to an output. If the two are one array, they can go."""

from collections.abc import Collection

from refcomp.ir.nodes import Load
from refcomp.ir.statements import Buffer, For, If, Statement, Store, walk_statements

Pair = tuple[Buffer, Buffer]


def copied_pair(statement: Statement, updated: Collection[Pair]) -> Pair | None:
    """One of the `updated` pairs, if `statement` does nothing but copy its elements."""
    pairs = set()
    for inner in walk_statements([statement] if updated else []):
        match inner:
            case Store(target, indices, Load(source, read)) if read == indices:
                pairs.add((source, target))
            case For() | If():
                pass
            case _:
                return None
    return pairs.pop() if len(pairs) == 1 and pairs <= set(updated) else None
