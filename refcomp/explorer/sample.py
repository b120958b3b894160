"""The sizes and the inputs on which the explorer runs a program."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from refcomp.checking.program_inputs import REAL_NUMBERS, Feeds, InputSampler, Shape
from refcomp.checking.schedules import resolved
from refcomp.errors import ArgumentError
from refcomp.ir.algebra import Facts, simplify
from refcomp.ir.dtypes import INDEX
from refcomp.ir.nodes import FALSE, Const, Node, Var
from refcomp.ir.statements import Assert, Function
from refcomp.ir.traversal import substitute
from refcomp.lowering.parameters import is_output
from refcomp.lowering.trip_counts import facts_at
from refcomp.te import Tensor
from refcomp.te.tensor import ConstantOp

Result = TypeVar("Result")

_FREE_POINTS = 2**25  # enough work to time


class Sample:
    """What the user gave, and for the other symbolic sizes the first that `function` accepts."""

    def __init__(
        self,
        function: Function,
        args: Sequence[Any],
        sizes: Mapping[Any, int] | None,
        inputs: Mapping[Any, Any] | None,
    ) -> None:
        self.args = args
        self.sources = [arg for arg in args if not (isinstance(arg, Tensor) and is_output(arg))]
        given = {x: x.op.value for x in args if isinstance(getattr(x, "op", None), ConstantOp)}
        self._sampler = InputSampler(args, given, 0, _FREE_POINTS)
        given |= resolved("sizes", sizes, self._sampler.variables)
        given |= resolved(
            "inputs", inputs, list(dict.fromkeys([*self.sources, *self._sampler.variables]))
        )
        choices = [choice | given for choice in self._sampler.size_choices()]
        self._known = next((c for c in choices if not _refusal(function, c)), choices[0])
        if refusal := _refusal(function, self._known):
            raise ArgumentError(f"{refusal}; pass sizes={{...}} that suit the program")
        self.constants = _constants(self._known)
        self.sizes = {var: int(n) for var, n in _counts(self._known).items()}
        self.facts = facts_at(self.sizes)
        self._variables = {x: n for x, n in self._known.items() if not isinstance(x, Tensor)}
        self.shapes = self._sampler.shapes(self._variables)

    def number(self, node: Node) -> int | None:
        """The value of an index, if the sizes decide it."""
        value = simplify(substitute(node, self.constants), Facts())
        return value.value if isinstance(value, Const) else None

    def attempt(
        self, run: Callable[[Feeds], Result], shapes: Mapping[Tensor, Shape] | None = None
    ) -> Result:
        """`run` on the first draw whose subscripts are in range. `shapes` cut the inputs short."""
        known = dict(self._known)
        for tensor in known.keys() & (shapes or {}):
            known[tensor] = np.array(known[tensor][(*map(slice, (shapes or {})[tensor]), ...)])
        drawn = [source for source in self.sources if source not in known]
        for draw in self._sampler.draws(drawn, self._variables, REAL_NUMBERS[1], shapes):
            try:
                return run(known | draw)
            except ArgumentError as error:
                failure = error
        raise ArgumentError(f"{failure}. Pass inputs={{...}} on which the program runs")


def _counts(feeds: Feeds) -> dict[Var, int]:
    return {
        x.symbol: n for x, n in feeds.items() if hasattr(x, "symbol") and x.symbol.dtype == INDEX
    }


def _constants(feeds: Feeds) -> dict[Var, Node]:
    return {var: Const(int(value)) for var, value in _counts(feeds).items()}


def _refusal(function: Function, feeds: Feeds) -> str:
    """The message of an assertion that these sizes break."""
    for statement in (s for s in function.body if isinstance(s, Assert)):
        if simplify(substitute(statement.condition, _constants(feeds)), Facts()) is FALSE:
            return statement.message
    return ""
