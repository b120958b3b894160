"""The cases of a campaign, in order. Each has an address from which it can be made again."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from itertools import count, islice
from random import Random
from typing import Any, NamedTuple

import onnx
from hypothesis import strategies as st

from refcomp.conformance import onnx_node_cases
from refcomp.conformance.case import Case
from refcomp.conformance.cases import strategies
from refcomp.conformance.cases.graphs.blocks import palettes
from refcomp.conformance.cases.registry import generators
from refcomp.conformance.cases.schemas import OLDEST_OPSET
from refcomp.conformance.cases.usage import share
from refcomp.conformance.seeded_examples import draw
from refcomp.errors import ArgumentError
from refcomp.graph.schemas import newest_opset
from refcomp.ir import dtypes as all_dtypes

SOURCES = ("nodes", "graphs", "standard")
_TURNS = ("nodes", "graphs", "nodes", "graphs", "standard", "nodes", "graphs")
_FEWEST_BY_DEFAULT = 300
_MOST = 10**7


class Address(NamedTuple):
    """The `number`th case of an operator or of graphs, or the standard's case of this `name`."""

    source: str
    name: str
    number: int = 0

    def __str__(self) -> str:
        return self.name if self.source == "standard" else f"{self.name}-{self.number}"


@dataclass(frozen=True)
class Suite:
    """A selection of cases. An empty `ops` or `dtypes` selects all."""

    ops: tuple[str, ...]
    opset: int | None
    dtypes: tuple[str, ...]
    sources: tuple[str, ...]
    seed: int

    @classmethod
    def of(
        cls,
        ops: Any = None,
        opset: int | None = None,
        dtypes: Any = None,
        sources: Any = None,
        seed: int = 0,
    ) -> "Suite":
        """Check the options. Each list of names may also be a string with commas."""
        if opset is not None and not OLDEST_OPSET <= opset <= newest_opset(""):
            raise ArgumentError(f"the opset must be from {OLDEST_OPSET} to {newest_opset('')}")
        return cls(
            _operator_names(ops),
            opset,
            _names(dtypes, "dtype", all_dtypes.ALL),
            _names(sources, "source", SOURCES) or SOURCES,
            seed,
        )

    def addresses(self) -> Iterator[Address]:
        """The sources take turns. There is no end, unless only the standard's cases are chosen."""
        operators, listed = self._operators(), self._shuffled(self._standard())
        streams: dict[str, Iterator[Address]] = {}
        if operators:
            streams["nodes"] = self._by_share(operators)
        if "graphs" in self.sources and palettes(self.ops, self.opset, self.dtypes):
            streams["graphs"] = (Address("graphs", "graph", n) for n in count())
        if listed:
            streams["standard"] = (Address("standard", name) for name in listed)
        if not streams:
            raise ArgumentError("there is no case of those operators, that opset and those dtypes")
        return _in_turns(streams)

    def first(self, cases: int | None) -> list[Address]:
        """Some addresses: by default, enough for all the standard's cases to have their turn."""
        if cases is None:
            cases = max(len(_TURNS) * len(self._standard()), _FEWEST_BY_DEFAULT)
        if not 1 <= cases <= _MOST:
            raise ArgumentError(f"the number of cases must be from 1 to {_MOST:,}, not {cases}")
        return list(islice(self.addresses(), cases))

    def case(self, address: Address) -> Case:
        """The case at an address."""
        if address.source == "standard":
            return onnx_node_cases.standard_case(address.name)
        return draw(*self.recipe(address))

    def recipe(self, address: Address) -> tuple[st.SearchStrategy[Case], str]:
        """The strategy and the seed of a generated case."""
        first = Random(f"{self.seed} {address.name}").randrange(len(strategies.AIMS))
        aim = strategies.AIMS[(first + address.number) % len(strategies.AIMS)]
        return _strategy(self, address.name, aim), f"{self.seed} {address}"

    def _by_share(self, operators: list[str]) -> Iterator[Address]:
        """Rounds in which each operator has its share of the cases, evenly spread."""
        random = Random(self.seed)
        starts = {name: random.random() for name in operators}
        turns = sorted(
            ((n + starts[op]) / share(op), op, n) for op in starts for n in range(share(op))
        )
        for number in count():
            yield from (Address("nodes", op, number * share(op) + n) for _, op, n in turns)

    def _shuffled(self, names: list[str]) -> list[str]:
        return Random(self.seed).sample(names, len(names))

    def _operators(self) -> list[str]:
        names = (self.ops or strategies.operators()) if "nodes" in self.sources else ()
        return [name for name in names if strategies.node_choices(name, self.opset, self.dtypes)]

    def _standard(self) -> list[str]:
        return [
            name
            for name, case in (
                onnx_node_cases.outlines() if "standard" in self.sources else {}
            ).items()
            if set(case.ops) <= set(self.ops or case.ops)
            and self.opset in (None, case.opset)
            and case.dtype in (self.dtypes or [case.dtype])
        ]


@lru_cache(2048)
def _strategy(suite: Suite, name: str, aim: str) -> st.SearchStrategy[Case]:
    if name == "graph":
        return strategies.graph_cases(suite.ops, suite.opset, suite.dtypes)
    return strategies.aimed_cases(
        name, strategies.node_choices(name, suite.opset, suite.dtypes), aim
    )


def _in_turns(streams: dict[str, Iterator[Address]]) -> Iterator[Address]:
    while round_ := [a for s in _TURNS if s in streams and (a := next(streams[s], None))]:
        yield from round_


def _operator_names(given: Any) -> tuple[str, ...]:
    """One from outside the standard is named with its domain. A domain alone names all of its."""
    outside = {name: name.rpartition(".")[0] for name in generators() if "." in name}
    standard = (schema.name for schema in onnx.defs.get_all_schemas())
    names = {*_names(given, "operator", {*standard, *outside, *outside.values()})}
    names |= {name for name, domain in outside.items() if domain in names}
    return tuple(sorted(names.difference(outside.values())))


def _names(given: Any, what: str, known: Any) -> tuple[str, ...]:
    listed = given.split(",") if isinstance(given, str) else given or ()
    names = {str(name).strip() for name in listed} - {""}
    for name in sorted(names - set(known)):
        similar = get_close_matches(name.capitalize() if what == "operator" else name, known)
        hint = f"; did you mean {' or '.join(similar)}?" if similar else ""
        raise ArgumentError(f"there is no {what} {name!r}{hint}")
    return tuple(sorted(names))
