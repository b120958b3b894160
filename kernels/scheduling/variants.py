"""Where the rows of a product are open, a few of them may want another schedule than many.

Copying an operand into panels pays only if many rows share the copy. So such a product is scheduled
again for each class of short lengths, and the kernel chooses among the variants when it is called.
Weights that are packed already need none: one tile, with its tails, serves any number of rows.
"""

from collections.abc import Callable, Sequence

from refcomp.ir.nodes import Call, Const, Node, Var
from refcomp.kernels.scheduling.accesses import Accesses, assuming_sizes, element_count
from refcomp.kernels.scheduling.tiles import Tile, is_packed
from refcomp.te import Schedule

_FEW_ROWS = (2, 6, 13)  # the most rows of each class
_LARGE_OPERAND = 1 << 14  # elements; how a smaller one is read matters little


def variants(
    products: Sequence[tuple[Accesses, Tile]], usual: Schedule, again: Callable[[], Schedule]
) -> list[tuple[Node, Schedule]]:
    """Each with its condition, the shortest first. `again` schedules anew."""
    for accesses, tile in sorted(products, key=lambda product: -product[0].work):
        load, axes = (tile.vector, tile.rows)
        if not accesses.is_open(*axes) and accesses.is_open(tile.column):
            load, axes = tile.scalar, (tile.column,)
        elif not accesses.is_open(*axes) or is_packed(accesses, tile):
            continue
        rows = element_count(axis.extent for axis in axes)
        found: list[tuple[Node, Schedule]] = [(Call("lt", Const(-1), rows), usual)]
        for most in _FEW_ROWS[::-1]:
            with assuming_sizes(_sizes_for(rows, most)):
                if Accesses(accesses.op).elements(load) >= _LARGE_OPERAND:
                    schedule = again()
                    if _calls(schedule) != _calls(found[0][1]):
                        found.insert(0, (Call("le", rows, Const(most)), schedule))
        return found[:-1]
    return []


def _sizes_for(rows: Node, most: int) -> dict[Var, int]:
    *others, last = sorted(rows.vars, key=lambda var: var.likely)
    return {**dict.fromkeys(others, 1), last: most}


def _calls(schedule: Schedule) -> list[str]:
    return [step.description for step in schedule.steps]
