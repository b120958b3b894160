"""Finds the subscripts that cannot be proved in range, and has them checked at run time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from refcomp.ir.algebra import Facts, polynomial, simplify
from refcomp.ir.algebra.facts import opposite
from refcomp.ir.nodes import FALSE, TRUE, ZERO, Checked, Load, Node, Select
from refcomp.ir.statements import Body, Function, Statement, Store, with_expressions
from refcomp.ir.traversal import loads, rewrite, walk
from refcomp.lowering.rewrite_with_facts import descend, transform

_VISITS = 50_000  # of a node under a set of conditions; shared parts can have very many such sets

Limits = Callable[[Load], Sequence[tuple[Node, Node]]]  # the start and stop of each subscript


@dataclass(frozen=True)
class Doubt:
    """A subscript that may be out of range where all of `conditions` hold."""

    load: Load
    dimension: int
    conditions: tuple[Node, ...]


def own_ranges(load: Load) -> Sequence[tuple[Node, Node]]:
    return [(ZERO, extent) for extent in load.source.extents]


def unproved(load: Load, facts: Facts, limits: Limits = own_ranges) -> list[int]:
    """The dimensions in which `load` may be out of range."""
    indices = [polynomial(simplify(index, facts)) for index in load.indices]
    return [
        dimension
        for dimension, (index, (start, stop)) in enumerate(zip(indices, limits(load), strict=True))
        if not (facts.le(start, index) and facts.le(index + 1, stop))
    ]


def doubts(root: Node, facts: Facts, limits: Limits = own_ranges) -> Iterator[Doubt]:
    """The subscripts beneath `root` that neither `facts` nor the conditionals above make safe."""
    suspects = [load for load in loads(root) if unproved(load, facts, limits)]
    if not suspects:
        return
    leads_to_one: set[Node] = set(suspects)
    for node in walk(root, enter=lambda n: n.reads):
        if not leads_to_one.isdisjoint(node.args):
            leads_to_one.add(node)
    seen: set[tuple[Node, Facts]] = set()
    pending: list[tuple[Node, Facts, tuple[Node, ...]]] = [(root, facts, ())]
    while pending and len(seen) < _VISITS + len(leads_to_one):
        node, known, conditions = pending.pop()
        if node not in leads_to_one or (node, known) in seen:
            continue
        seen.add((node, known))
        if isinstance(node, Select):
            test = simplify(node.condition, known)
            pending.append((node.condition, known, conditions))
            for arm, taken in ((node.if_true, test), (node.if_false, opposite(test))):
                if arm in leads_to_one and taken is not FALSE:
                    pending.append((arm, known.assuming(taken), (*conditions, taken)))
            continue
        pending += [(arg, known, conditions) for arg in node.args]
        if isinstance(node, Load):
            needed = tuple(condition for condition in conditions if condition is not TRUE)
            yield from (Doubt(node, d, needed) for d in unproved(node, known, limits))
    for load in suspects if pending else ():
        yield from (Doubt(load, d, (FALSE,)) for d in unproved(load, facts, limits))


def with_checks(root: Node, facts: Facts, reader: str) -> Node:
    """`root` with a run-time check on each subscript that is in doubt."""
    doubted: dict[Node, set[int]] = {}
    for doubt in doubts(root, facts):
        doubted.setdefault(doubt.load, set()).add(doubt.dimension)
    done: dict[Node, Node] = {}
    for load in loads(root) if doubted else ():
        if load in doubted:
            indices = [rewrite(index, lambda node: node, done) for index in load.indices]
            for d in doubted[load]:
                message = (
                    f"{reader}: an index into dimension {d} of {load.source.name} is out of range"
                )
                indices[d] = Checked(indices[d], load.source.extents[d], message)
            done[load] = Load(load.source, indices)
    return rewrite(root, lambda node: node, done) if done else root


def check_statements(body: Body, facts: Facts, name: str) -> Body:
    """Hand-written loops, with a run-time check on each subscript that is in doubt."""

    def rule(statement: Statement, facts: Facts) -> list[Statement]:
        if isinstance(statement, Store):
            place = with_checks(Load(statement.buffer, statement.indices), facts, name)
            value = with_checks(statement.value, facts, name)
            return [replace(statement, indices=place.args[:-1], value=value)]
        statement = with_expressions(statement, lambda node: with_checks(node, facts, name))
        return [descend(statement, facts, rule)]

    return transform(body, facts, rule)


def check_subscripts(function: Function) -> Function:
    """The pass that keeps loops from outside the compiler within their buffers."""
    body = check_statements(function.body, Facts(function.sizes), function.name)
    return replace(function, body=body)
