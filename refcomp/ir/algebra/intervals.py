"""Interval arithmetic: the least and greatest value of an integer node, from its operands'."""

from collections.abc import Mapping, Sequence

from refcomp.ir.dtypes import INDEX, integer_range, is_float
from refcomp.ir.nodes import TRUE, Call, Cast, Checked, Const, Node, Select, Var
from refcomp.ir.traversal import walk

Interval = tuple[int, int]  # both ends belong to it


def product(a: Interval, b: Interval) -> Interval:
    """The interval of `x * y`."""
    corners = (a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1])
    return min(corners), max(corners)


def hull(*intervals: Interval) -> Interval:
    """The smallest interval that covers them all."""
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def _magnitude(a: Interval) -> int:
    return max(abs(a[0]), abs(a[1]))


def _quotient(a: Interval, b: Interval) -> Interval:
    if b[0] < 0:
        return -_magnitude(a), _magnitude(a)
    corners = [x // max(y, 1) for x in a for y in b] + [0] * (b[0] == 0)
    return min(corners), max(corners)


def _remainder(a: Interval, b: Interval) -> Interval:
    if b[0] < 0:
        return -_magnitude(b), _magnitude(b)
    if b[0] == b[1] > 0 and a[0] // b[0] == a[1] // b[0]:
        return a[0] % b[0], a[1] % b[0]
    greatest = max(b[1] - 1, 0)
    return 0, min(greatest, a[1]) if a[0] >= 0 else greatest


def _of_call(op: str, a: Interval, b: Interval) -> Interval | None:
    match op:
        case "add":
            return a[0] + b[0], a[1] + b[1]
        case "sub":
            return a[0] - b[1], a[1] - b[0]
        case "mul":
            return product(a, b)
        case "neg":
            return -a[1], -a[0]
        case "abs":
            return max(a[0], -a[1], 0), _magnitude(a)
        case "min":
            return min(a[0], b[0]), min(a[1], b[1])
        case "max":
            return max(a[0], b[0]), max(a[1], b[1])
        case "floordiv":
            return _quotient(a, b)
        case "floormod":
            return _remainder(a, b)
        case "truncdiv":
            return _quotient(a, b) if a[0] >= 0 else (-_magnitude(a), _magnitude(a))
        case "truncmod":
            return _remainder(a, b) if a[0] >= 0 else (-_magnitude(b), _magnitude(b))
        case "and" if a[0] >= 0 or b[0] >= 0:
            return 0, min(side[1] for side in (a, b) if side[0] >= 0)
    return None


def operands(node: Node) -> Sequence[Node]:
    """The children whose intervals decide that of `node`."""
    if node.dtype == "bool" or any(is_float(arg.dtype) for arg in node.args):
        return ()
    return node.args if isinstance(node, Call | Cast | Select | Checked) else ()


def of_node(node: Node, given: Sequence[Interval]) -> Interval:
    """The interval of `node`, given that of each of its `operands`."""
    whole = integer_range(node.declared if isinstance(node, Var) else node.dtype)
    found: Interval | None = None
    match node:
        case Const(value):
            return int(value), int(value)
        case Var() if node.bounds:
            return node.bounds
        case Call(op) if given:
            found = _of_call(op, given[0], given[-1])
        case Cast() if given:
            found = given[0]
        case Select() if given:
            found = min(given[1][0], given[2][0]), max(given[1][1], given[2][1])
        case Checked() if node.mask is TRUE:
            found = 0, max(given[1][1] - 1, 0)
    if found is None:
        return whole
    exact = node.dtype == INDEX and not isinstance(node, Cast)
    return found if exact or (whole[0] <= found[0] and found[1] <= whole[1]) else whole


def interval_of(root: Node, ranges: Mapping[Var, Interval]) -> Interval:
    """The interval of an integer expression, where each variable in `ranges` has that one."""
    done: dict[Node, Interval] = {}
    for node in (node for node in walk(root) if not is_float(node.dtype)):
        given = ranges.get(node) if isinstance(node, Var) else None
        done[node] = given or of_node(node, [done[arg] for arg in operands(node)])
    return done[root]
