"""Open sizes: those that stay variables while a model is traced, so that it compiles only once.

Tracing is ordinary Python, which branches. Where it asks something about an open size, the answer
is the one that holds for the example at hand, and the condition is recorded as a guard. A call that
breaks a guard needs another trace.

    rows = sizes.new("rows", example=5)
    if rows > 2: ...                      # true, under the guard 2 < rows
    range(rows)                           # range(5), under the guard rows == 5
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from refcomp.errors import ExprError
from refcomp.ir.algebra import Facts, polynomial, simplify
from refcomp.ir.algebra.facts import opposite
from refcomp.ir.constants import exact, value_at
from refcomp.ir.dtypes import INDEX, MAX_SIZE, integer_range
from refcomp.ir.guards import Guard
from refcomp.ir.nodes import FALSE, TRUE, Call, Const, Node, Var, conjuncts
from refcomp.ir.traversal import substitute
from refcomp.te.expr import Variable, tracing
from refcomp.te.tensor import Tensor

_LIKELY_COUNT = 128  # of a size that data decides


@dataclass(frozen=True)
class SizeRead:
    """From this point on, `var` is element `position` of the flattened int64 `tensor`."""

    var: Var
    tensor: Tensor
    position: int
    key: str  # the same in every trace of one model


class NoExample(BaseException):
    """A value is needed that only a run can give. No handler for errors may catch this.

    Its arguments name the placeholders that it depends on, where those are known.
    """


def _unknown(tensor: Tensor) -> NDArray[Any]:
    raise NoExample


class OpenSizes:
    """The variables of a trace, and what is assumed of them.

    `evaluate` gives a tensor's value in the example. `observed` has values that a run has read,
    by key. If `is_eager`, the trace serves only the example, and data needs no variable.
    """

    def __init__(
        self,
        evaluate: Callable[[Tensor], NDArray[Any]] = _unknown,
        observed: Mapping[str, int] | None = None,
        is_eager: bool = False,
    ) -> None:
        self.evaluate, self.is_eager, self._observed = evaluate, is_eager, observed or {}
        self.variables: dict[str, Var] = {}
        self.equal: dict[Var, Node] = {}  # each variable that a guard gave in terms of others
        self.examples: dict[Var, int] = {}
        self.restart()

    def restart(self) -> None:
        """Forget all but the variables, so that the next trace starts from those found equal."""
        self.events: list[Any] = []  # guards and reads, and a front end's own, in order
        self.label, self.facts, self.has_learnt = "", Facts(), False
        self.live: frozenset[Var] = frozenset()  # the variables that have a value here
        self._own: set[Var] = set()  # those of the innermost block that may be solved for
        self._reads: dict[Var, SizeRead] = {}
        self._counts: Counter[str] = Counter()

    @contextmanager
    def active(self) -> Iterator[None]:
        """Within this, expressions in these variables act as numbers."""
        token = tracing.set(self)
        try:
            yield
        finally:
            tracing.reset(token)

    @contextmanager
    def block(self, condition: Node) -> Iterator[list[Any]]:
        """The events of a part that runs only if `condition` holds. Its data has no example."""
        state, evaluate = (self.events, self.facts, self.live, self._own), self.evaluate
        self.facts = self.facts.assuming(self.normal(condition))
        self.events, self._own = [], set()
        self.evaluate = evaluate if self.is_eager else _unknown
        try:
            yield self.events
        finally:
            (self.events, self.facts, self.live, self._own), self.evaluate = state, evaluate

    def new(self, key: str, name: str, likely: int, example: int | None = None) -> Var:
        """The variable known by `key`, which is the same in every trace."""
        if key not in self.variables:
            self.variables[key] = Variable(name, "int32", likely).symbol
        var = self.variables[key]
        var.bounds, self.live = (0, MAX_SIZE), self.live | {var}
        if example is not None:
            self.examples[var] = example
        self._own.add(var)
        return var

    def new_changing(self, name: str, likely: int) -> Var:
        """A variable that control flow assigns, so that it is equal to no other."""
        var = self.new(self.next_key(), name, likely)
        self._own.remove(var)
        self.equal.pop(var, None)
        return var

    def given(self, var: Var) -> Node:
        """What stands for a dimension of an input."""
        return self.equal.get(var, var)

    def next_key(self) -> str:
        """A key for one more variable of the node that is being traced."""
        self._counts[self.label] += 1
        return f"{self.label} #{self._counts[self.label]}"

    def read(self, tensor: Tensor, position: int = 0, is_size: bool = True) -> Node:
        """An element of an int64 tensor. One that is no size may be negative."""
        if self.is_eager:
            return Const(self.evaluate(tensor).flat[position])
        key = self.next_key()
        var = self.new(key, "count", _LIKELY_COUNT, self._observed.get(key))
        if self._observed.get(key, 0) > MAX_SIZE and is_size:
            raise ExprError(f"a size can be at most {MAX_SIZE}, but is {self._observed[key]}")
        self._reads[var] = SizeRead(var, tensor, position, key)
        self.events.append(self._reads[var])
        if is_size:
            fits = Call("le", var, Const(MAX_SIZE))
            self.events.append(Guard(fits, self.label, "no size may be larger"))
        else:
            var.bounds = integer_range("int64")
            self._own.remove(var)
        if var not in self.equal:
            return var
        if var not in self._own or not self.equal[var].vars <= self.live:  # it has a new role
            self._own.discard(var)
            del self.equal[var]
            return var
        self.events.append(Guard(Call("eq", var, self.equal[var]), self.label))
        return self.equal[var]

    def owns(self, node: Node) -> bool:
        """Whether an expression is made of nothing but open sizes and numbers."""
        return not node.reads and all(var.bounds for var in node.vars)

    def normal(self, node: Node) -> Node:
        """An index or a condition in its simplest form, given all that is assumed."""
        return simplify(substitute(node, self.equal), self.facts)

    def example(self, node: Node, insist: bool = False) -> int | None:
        """The value in the example, if known. `insist` also works out sizes that data decides."""
        for var in node.vars - self.examples.keys() if insist else ():
            if not (read := self._reads.get(var)):
                raise NoExample
            self.examples[var] = int(self.evaluate(read.tensor).flat[read.position])
        return value_at(node, self.examples) if node.vars <= self.examples.keys() else None

    def peek(self, node: Node) -> None:
        """Find the example's value of `node` if that needs no run, so `presume` need not guess."""
        with suppress(NoExample):
            self.example(node, insist=True)

    def decide(self, condition: Node) -> bool:
        """Whether a condition holds. Without an example, whether it does at the likely sizes."""
        condition = self._exact(condition)
        try:
            holds = self.example(condition, insist=True)
        except NoExample:
            holds = value_at(condition, {v: self.examples.get(v, v.likely) for v in condition.vars})
        self._assume(condition if holds else opposite(condition))
        return bool(holds)

    def fix(self, node: Node) -> int:
        """The value of an integer, which is then no longer open."""
        if node.dtype == "bool":
            return self.decide(node)
        node = self._exact(node)
        value = self.example(node, insist=True)
        assert value is not None
        self._assume(self.normal(Call("eq", node, Const(value))), "it needs a fixed size")
        return value

    def presume(self, condition: Node, reason: str = "") -> bool:
        """Assume a condition, unless it is known to be false."""
        condition = self._exact(condition)
        if self.example(condition) == 0:
            return False
        self._assume(condition, reason)
        return True

    def _exact(self, node: Node) -> Node:
        if (index := exact(node)) is None:
            raise ExprError(f"{node} is known only when the kernel runs")
        return self.normal(index)

    def _assume(self, condition: Node, reason: str = "") -> None:
        assert condition is not FALSE
        for part in conjuncts(condition) if condition is not TRUE else ():
            self.events.append(Guard(part, self.label, reason))
            self.facts = self.facts.assuming(part)
            if isinstance(part, Call) and part.op == "eq" and part.args[0].dtype == INDEX:
                self._unify(*part.args)

    def _unify(self, left: Node, right: Node) -> None:
        """Solve for one variable, if that gives a size which is known as early as it is.

        past + length == total    gives    total = past + length
        """
        difference = polynomial(left) - right
        newest_first = sorted(difference.node().vars, key=lambda var: -var.serial)
        are_given = self._reads.keys().isdisjoint(newest_first) and self._own >= {*newest_first}
        for var in newest_first if are_given else newest_first[:1]:
            slope, rest = difference.linear_in(var) or (difference, difference)
            if var not in self._own or slope.atoms or not slope.terms or var in rest.node().vars:
                continue
            value, remainder = (-rest).divided_by(slope)
            if not remainder.terms and Facts().le(0, value):
                found = {var: value.node()}
                solved = {v: simplify(substitute(x, found), Facts()) for v, x in self.equal.items()}
                self.equal, self.has_learnt = solved | found, True
                return
