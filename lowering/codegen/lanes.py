"""Takes a vector of indices apart into one scalar and a constant for each lane.

`i + ramp(0, 1, 4) // 2` is `i` and (0, 0, 1, 1). Such elements need no gather: they can be loaded
together, and then shuffled.
"""

import operator

from refcomp.ir.dtypes import INDEX
from refcomp.ir.nodes import ZERO, Broadcast, Call, Checked, Const, Node, Ramp

Pattern = tuple[Node, list[int]]


def pattern_of(at: Node) -> Pattern | None:
    """The scalar and the constants that add up to `at`, if there are any."""
    match at:
        case _ if at.dtype != INDEX:
            return None
        case Ramp(base, Const(stride)):
            return _normal(base, [lane * stride for lane in range(at.lanes)])
        case Broadcast(value):
            return _normal(value, [0] * at.lanes)
        case Checked(index) if index.lanes == at.lanes:
            return pattern_of(index)
        case Call(op, (a, b)) if (left := pattern_of(a)) and (right := pattern_of(b)):
            return _combined(op, left, right)
    return None


def _normal(start: Node, offsets: list[int]) -> Pattern:
    if isinstance(start, Const):
        return ZERO, [start.value + offset for offset in offsets]
    return start, offsets


def _combined(op: str, left: Pattern, right: Pattern) -> Pattern | None:
    (a, these), (b, those) = left, right
    if op in ("add", "sub"):
        start = a if b is ZERO else b if a is ZERO and op == "add" else Call(op, a, b)
        return start, list(map(getattr(operator, op), these, those))
    if b is not ZERO or len(set(those)) > 1:
        return None
    by = those[0]
    if op == "mul":
        return (a if a is ZERO else Call(op, a, Const(by))), [offset * by for offset in these]
    if op in ("floordiv", "floormod") and a is ZERO and by > 0:
        return ZERO, [divmod(offset, by)[op == "floormod"] for offset in these]
    return None
