"""Simplifies the indices and conditions in an expression. It never touches a float operation.

    A[(4 * i + j) // 4] if int32(j) + 1 < 9 else 0.0     becomes     A[i]     when 0 <= j < 4

A run-time check is never folded away, so that bad data is an error under every schedule.
"""

from collections.abc import Sequence

from refcomp.ir.algebra.division import divide, recombine
from refcomp.ir.algebra.facts import Facts, lowest_terms, opposite, slack
from refcomp.ir.algebra.polynomials import RING, Polynomial, is_ring_operation, polynomial
from refcomp.ir.constants import fits, fold
from refcomp.ir.dtypes import INDEX, is_integer
from refcomp.ir.nodes import FALSE, TRUE, ZERO, Call, Cast, Checked, Const, Node, Select, Var
from refcomp.ir.operations import COMPARISONS, DIVISIONS
from refcomp.ir.traversal import rewrite, walk

_LIFTED = frozenset((*RING, *COMPARISONS, *DIVISIONS, "min", "max", "abs"))


def simplify(node: Node | Polynomial, facts: Facts) -> Node:
    """A simpler node that has the same value wherever `facts` hold."""
    root = node.node() if isinstance(node, Polynomial) else node
    return _normal(_stepped(root, facts), facts)


def flat_offset(indices: Sequence[Node], extents: Sequence[Node], facts: Facts) -> Node:
    """Where an element lies in row-major memory, simplified."""
    pairs = list(zip(indices, extents, strict=True))
    if any(node.checks or node.lanes > 1 for pair in pairs for node in pair):
        nested: Node = ZERO
        for index, extent in pairs:
            nested = Call("add", Call("mul", nested, extent), index)
        return simplify(nested, facts)
    offset = Polynomial()  # the same, without a node for each partial sum
    for index, extent in pairs:
        offset = offset * _stepped(extent, facts) + _stepped(index, facts)
    return recombine(offset, facts).node()


def _stepped(root: Node, facts: Facts) -> Node:
    if isinstance(root, Const):
        return root
    return rewrite(root, lambda part: _step(part, facts), facts.simplified)


def at_least_zero(claim: Polynomial) -> Node:
    """The condition `claim >= 0`, with no negative term on either side: `i * 4 + j < n`."""
    claim = lowest_terms(claim)
    right = claim.where(lambda monomial, c: monomial and c > 0)
    left = right + claim.constant - claim
    if not left.terms:
        return Call("le", Const(-claim.constant), right.node())
    if claim.constant >= -1 or not right.terms:
        return Call("lt", left.node(), (right + claim.constant + 1).node())
    return Call("lt", (left - claim.constant - 1).node(), right.node())


def _checks(node: Node) -> int:
    return sum(isinstance(part, Checked) for part in walk(node, enter=lambda n: n.checks))


def _keeping_checks(old: Node, new: Node) -> Node:
    return old if old.checks and new is not old and _checks(new) < _checks(old) else new


def _normal(node: Node, facts: Facts) -> Node:
    """Sums and products are put in normal form once, at the top, and not at each level."""
    if not is_ring_operation(node) or node.lanes > 1:
        return node
    return _keeping_checks(node, recombine(polynomial(node), facts).node())


def _step(node: Node, facts: Facts) -> Node:
    if isinstance(node, Const) or is_ring_operation(node) or node.lanes > 1:
        return node
    if any(map(is_ring_operation, node.args)):
        node = node.with_args([_normal(arg, facts) for arg in node.args])
    if isinstance(node, Select) and isinstance(node.condition, Const):
        return fold(node)
    return _keeping_checks(node, _rule(node, facts))


def _rule(node: Node, facts: Facts) -> Node:
    if node.args and (folded := fold(node)) is not node:
        return folded
    if node.dtype == INDEX and not node.reads:
        low, high = facts.interval(node)
        if low == high:
            return Const(low)
    match node:
        case Select(_, if_true, if_false) if if_true is if_false:
            return if_true
        case Cast(value) if is_integer(node.dtype) and (index := _as_index(value, facts)):
            return index if node.dtype == INDEX else Cast(index, node.dtype)
        case Call(op, args) if args[0].dtype == INDEX:
            return _on_indices(node, op, facts)
        case Call(op, args) if op in _LIFTED and is_integer(args[0].dtype):
            return _lifted(node, op, facts)
        case Call() | Var() if node.dtype == "bool":
            return _logical(node, facts)
    return node


def _as_index(node: Node, facts: Facts) -> Node | None:
    """The index that an integer value is equal to, if it was made from one and did not wrap."""
    match node:
        case Const(value) if is_integer(node.dtype) and fits(value, "int64"):
            return Const(value)
        case Cast(index) if index.dtype == INDEX and is_integer(node.dtype):
            if all(fits(end, node.dtype) for end in facts.interval(index)):
                return index
    return None


def _lifted(node: Node, op: str, facts: Facts) -> Node:
    """`int32(i) + 1` as `int32(i + 1)`, where the algebra can see it."""
    indices = [index for arg in node.args if (index := _as_index(arg, facts))]
    if len(indices) < len(node.args):
        return node
    exact = Call(op, *indices)
    if op in COMPARISONS:
        return _step(exact, facts)
    if not all(fits(end, "int64") for end in facts.interval(exact)):
        return node
    return fold(Cast(_normal(_step(exact, facts), facts), node.dtype))


def _on_indices(node: Node, op: str, facts: Facts) -> Node:
    a, b = node.args[0], node.args[-1]
    match op:
        case "truncdiv" | "truncmod" if not (facts.le(0, a) and facts.le(0, b)):
            return node  # rounding toward zero is rounding down only without negative numbers
        case "floordiv" | "floormod" | "truncdiv" | "truncmod":
            return divide(polynomial(a), b, facts)[op.endswith("mod")].node()
        case "abs" if facts.le(0, a):
            return a
        case "min" | "max":
            for low, high in ((a, b), (b, a)):
                if facts.le(low, high):
                    return low if op == "min" else high
            common = polynomial(a).where(lambda m, c: m and polynomial(b).terms.get(m) == c)
            return (common + Call(op, (-common + a).node(), (-common + b).node())).node()
        case "eq" | "ne":
            if facts.le(a, b) and facts.le(b, a):
                return Const(op == "eq", "bool")
            if facts.le(polynomial(a) + 1, b) or facts.le(polynomial(b) + 1, a):
                return Const(op == "ne", "bool")
            return _logical(node, facts)
        case _ if claim := slack(node):
            if facts.le(0, claim):
                return TRUE
            return FALSE if facts.le(claim, -1) else at_least_zero(claim)
    return node


def _logical(node: Node, facts: Facts) -> Node:
    if node in facts.truths:
        return TRUE
    if facts.truths and opposite(node) in facts.truths:
        return FALSE
    match node:
        case Call("not", (inner,)):
            return opposite(inner)
        case Call("and" | "or" as op, (a, b)):
            neutral, decisive = (TRUE, FALSE) if op == "and" else (FALSE, TRUE)
            if decisive in (a, b):
                return decisive
            if neutral in (a, b) or a is b:
                return b if a is neutral else a
    return node
