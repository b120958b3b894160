"""The pattern language, in which a back end says which groups of nodes it can take."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import EllipsisType
from typing import Any

from numpy.typing import NDArray

from refcomp.errors import ArgumentError, UnsupportedError
from refcomp.graph.ir import Node

_COMMUTATIVE = ("Add", "Mul", "And", "Or", "Xor", "Equal", "Max", "Min", "Sum")


@dataclass(frozen=True, eq=False)
class Operand:
    """A tensor of the graph. `constant` is its array, if that is known before the model runs."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    constant: NDArray[Any] | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class Match:
    """Some nodes in running order, and the tensors that they read and write, by name.

    `match["x"]` is the operand that the pattern captured as "x". Once a match is part of a
    region it is a composite, and `name` is that of its pattern.
    """

    nodes: tuple[Node, ...]
    operands: Mapping[str, Operand] = field(repr=False)
    captures: Mapping[str, Operand] = field(default_factory=dict)
    name: str = ""

    @property
    def node(self) -> Node:
        """The last node, whose results are those of the match."""
        return self.nodes[-1]

    @property
    def inputs(self) -> list[Any]:
        """The Operand for each input of `node`, or None where it leaves one out."""
        return [self.operands[name] if name else None for name in self.node.inputs]

    @property
    def outputs(self) -> list[Operand]:
        """The results of `node`."""
        return [self.operands[name] for name in self.node.outputs if name]

    def producer(self, capture: str) -> Node:
        """The node of this match that computes a captured operand."""
        for node in self.nodes:
            if self[capture].name in node.outputs:
                return node
        raise ArgumentError(f"{capture!r} comes from outside the match; name an is_op pattern")

    def __getitem__(self, capture: str) -> Operand:
        if capture not in self.captures:
            raise ArgumentError(f"nothing is captured as {capture!r}, only {list(self.captures)}")
        return self.captures[capture]

    def __contains__(self, capture: str) -> bool:
        return capture in self.captures


@dataclass
class MatchContext:
    """The graph as patterns see it. `makers` has the free nodes. `refusals` gathers reasons."""

    operands: Mapping[str, Operand]
    makers: Mapping[str, Node]
    refusals: list[str] = field(default_factory=list)


# Each way in which a tensor fits a pattern: the match so far, extended.
Finder = Callable[[MatchContext, Operand, Match], Iterator[Match]]


class Pattern:
    """A description of a tensor, by how it is computed. `a | b` fits what either fits."""

    def __init__(self, find: Finder) -> None:
        self._find = find

    def __or__(self, other: Pattern) -> Pattern:
        def find(search: MatchContext, operand: Operand, match: Match) -> Iterator[Match]:
            yield from self._find(search, operand, match)
            yield from other._find(search, operand, match)

        return Pattern(find) if isinstance(other, Pattern) else NotImplemented

    def named(self, name: str) -> Pattern:
        """The same, captured as `name`. A name that is used twice must be one tensor."""

        def find(search: MatchContext, operand: Operand, match: Match) -> Iterator[Match]:
            for found in self._find(search, operand, match):
                if found.captures.get(name, operand) is operand:
                    yield replace(found, captures={**found.captures, name: operand})

        return Pattern(find)

    def where(self, predicate: Callable[[Match], object], reason: str = "") -> Pattern:
        """The same, if `predicate` is true of the match so far.

        If not, `reason` says why the node is left out; so does an UnsupportedError that it raises.
        """

        def find(search: MatchContext, operand: Operand, match: Match) -> Iterator[Match]:
            for found in self._find(search, operand, match):
                try:
                    if not predicate(found):
                        raise UnsupportedError(reason or "a predicate refused it")
                except UnsupportedError as error:
                    search.refusals.append(str(error))
                else:
                    yield found

        return Pattern(find)


def matches(pattern: Pattern, search: MatchContext, node: Node) -> Iterator[Match]:
    """Each way in which the pattern fits with `node` as its last."""
    result = search.operands[next(filter(None, node.outputs))]
    return (m for m in pattern._find(search, result, Match((), search.operands)) if m.nodes)


def wildcard(name: str | None = None) -> Pattern:
    """Any tensor, captured as `name` if that is given."""
    pattern = Pattern(lambda search, operand, match: iter([match]))
    return pattern.named(name) if name else pattern


def is_constant(name: str | None = None) -> Pattern:
    """A weight, or any other tensor that does not depend on the values of the model's inputs."""

    def find(search: MatchContext, operand: Operand, match: Match) -> Iterator[Match]:
        if operand.constant is not None:
            yield match
        elif operand.name:
            search.refusals.append(f"{operand.name!r} is not a constant")

    return Pattern(find).named(name) if name else Pattern(find)


def is_op(operator: str | None, *inputs: Pattern | EllipsisType) -> Pattern:
    """The result of an ONNX operator, such as "Conv" or "com.example.Cube"; of any, for None.

    With no `inputs` it takes any. Otherwise each input must fit its pattern, and a final `...`
    allows more. The two inputs of Add, Mul and the like may come in either order.
    """
    is_open = not inputs or inputs[-1] is ...
    wanted: list[Any] = list(inputs[: len(inputs) - is_open])
    if not all(isinstance(pattern, Pattern) for pattern in wanted):
        raise ArgumentError(f"the inputs of {operator} are patterns, of which the last may be ...")

    def find(search: MatchContext, operand: Operand, match: Match) -> Iterator[Match]:
        node = search.makers.get(operand.name)
        if node is None or operator not in (None, node.operator):
            return
        names = node.inputs
        if not all(names[: len(wanted)]) or len(names) < len(wanted):
            search.refusals.append(f"its {node.op_type} has too few inputs")
        elif not is_open and any(names[len(wanted) :]):
            search.refusals.append(f"its {node.op_type} has too many inputs")
        else:
            may_swap = wanted and len(names) == 2 and node.operator in _COMMUTATIVE
            for order in (names, names[::-1]) if may_swap else (names,):
                for found in _find_all(search, list(zip(wanted, order, strict=False)), match):
                    yield replace(found, nodes=tuple(dict.fromkeys((*found.nodes, node))))

    return Pattern(find)


def _find_all(
    search: MatchContext, pairs: Sequence[tuple[Pattern, str]], match: Match
) -> Iterator[Match]:
    if not pairs:
        yield match
        return
    pattern, name = pairs[0]
    for found in pattern._find(search, search.operands[name], match):
        yield from _find_all(search, pairs[1:], found)
