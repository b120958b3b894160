"""How much arithmetic a definition asks for, whatever its schedule."""

import math

from refcomp.ir.algebra import Facts
from refcomp.ir.dtypes import INDEX
from refcomp.ir.nodes import Call, Load, Node
from refcomp.ir.operations import PREDICATES
from refcomp.ir.traversal import walk
from refcomp.te.computation import ComputeOp
from refcomp.te.tensor import Operation


def operations_in(*values: Node) -> int:
    """Those of one evaluation, by the rule of `count_flops`."""
    nodes = walk(*values, enter=lambda n: n.reads and not isinstance(n, Load))
    return sum(isinstance(n, Call) and n.op not in PREDICATES and n.dtype != INDEX for n in nodes)


def count_flops(op: Operation, facts: Facts | None = None) -> int:
    """Operations on elements, integers too. Subscripts, comparisons and casts are not counted.

    An axis counts once unless its extent is a constant, or `facts` make it one.
    """
    if not isinstance(op, ComputeOp):
        return 0
    extents = [(facts or Facts()).interval(axis.extent) for axis in (*op.axis, *op.reduce_axis)]
    points = math.prod(max(low, 0) for low, high in extents if low == high)
    return points * (operations_in(*op.values) + bool(op.reduction))
