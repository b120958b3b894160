"""Loop: the body is traced once, on placeholders for the values that it carries."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from refcomp import te
from refcomp.compiler.trace import Assign, Compute, Fill, Guard, Loop
from refcomp.errors import RefcompError, UnsupportedError
from refcomp.graph.control_flow.subgraph_calls import (
    TracedNode,
    are_alike,
    count_in,
    handing_over,
    holder,
    truth,
)
from refcomp.graph.ir import ValueType
from refcomp.graph.values import Value
from refcomp.ir.dtypes import MAX_SIZE
from refcomp.ir.nodes import ONE, TRUE, ZERO, Call, Const, Var, conjunction
from refcomp.ir.nodes import Node as Index
from refcomp.kernels import static
from refcomp.kernels.operators.reshaping import reshaped, unsqueeze
from refcomp.kernels.operators.slicing import concat
from refcomp.kernels.size_lists import size_list
from refcomp.te import Expr, Tensor
from refcomp.te.expr import from_index
from refcomp.te.sizes import NoExample

if TYPE_CHECKING:
    pass

_UNEVEN = "a scan output must have the same shape in every iteration"
# From the number of a turn and the carried values, to the body's inputs.
Feed = Callable[[Index, list[Value]], list[Value]]


@dataclass(frozen=True)
class Repetition:
    """Up to `limit` turns of a node's body, which gives the next `carried` values and then rows.

    If it `has_condition`, the first carried value says whether to go on.
    """

    site: TracedNode
    limit: Index | None
    carried: list[Value]
    feed: Feed
    has_condition: bool = False

    def results(self, operands: list[Value]) -> list[Value]:
        """The last carried values, and then the rows of each kind, stacked."""
        found = self.site.in_plan([*operands, *self.carried], self._in_plan)
        return self._unrolled() if found is None else found  # type: ignore[no-any-return]

    def _turn(self, number: Index, carried: list[Value]) -> tuple[list[Value], list[Value]]:
        results = self.site.call("body", self.feed(number, carried), number)
        return results[: len(carried)], results[len(carried) :]

    def _in_plan(self) -> list[Value] | None:
        """A size that a turn changes gets a variable, and then the body is traced again."""
        site, sizes = self.site, self.site.sizes
        if not all(isinstance(value, Tensor) for value in self.carried):
            return None
        first = truth(self.carried[0]) if self.has_condition else TRUE
        outer, number, going = sizes.live, site.variable("turn"), site.variable("going")
        within = TRUE if self.limit is None else Call("lt", number, self.limit)
        shapes = [list(tensor.extents) for tensor in self.carried]
        while True:
            states = [holder(*pair, "carried") for pair in zip(self.carried, shapes, strict=True)]
            with sizes.block(within) as body:
                following, rows = self._turn(number, list(states))
                if not all(map(are_alike, [*states, *rows], [*following, *rows])):
                    return None
                again = truth(following[0]) if self.has_condition else TRUE
            changed = [
                (shape, axis)
                for shape, tensor in zip(shapes, following, strict=True)
                for axis, extent in enumerate(tensor.extents)
                if extent is not shape[axis] and shape[axis].vars <= outer
            ]
            if not changed:
                break
            for shape, axis in changed:
                shape[axis] = site.variable("size")

        # A state that another takes over must be read before it is written.
        following = [
            te.compute(x.shape, lambda *at, x=x: x(*at), "copy")
            if x is not state and x in set(states)
            else x
            for x, state in zip(following, states, strict=True)
        ]
        body.append(Compute(tuple(site.tracer.adopted([*following, *rows]))))
        following, rows = list(body[-1].tensors[: len(states)]), body[-1].tensors[len(states) :]
        own, start = set(sizes.live - outer), sizes.events
        stacks = [self._stack(row, number, outer, body) for row in rows]
        start += handing_over(self.carried, states, own)
        start.append(Assign(((number, ZERO), (going, first))))
        *stores, assign = handing_over(following, states, own)
        counted = (*assign.values, (number, Call("add", number, ONE)), (going, again))
        condition = conjunction(within, Call("lt", ZERO, going))
        start.append(Loop(condition, (*body, *stores, Assign(counted))))
        return [*states, *stacks]

    def _stack(self, row: Tensor, number: Var, outer: frozenset[Var], body: list[Any]) -> Tensor:
        """Add the events by which each turn's `row` joins a tensor, and give that."""
        sizes, extents = self.site.sizes, list(row.extents)
        label = f"{sizes.label} > its body"
        for axis, extent in enumerate(row.extents):
            if not extent.vars <= outer:
                extents[axis] = size = self.site.variable("size")
                is_same = Call("or", Call("eq", number, ZERO), Call("eq", size, extent))
                sizes.events.append(Assign(((size, ZERO),)))
                body += [Guard(is_same, label, _UNEVEN), Assign(((size, extent),))]
        stack = holder(row, [number, *extents], "rows")
        sizes.events.append(Fill(te.constant(np.zeros(0, row.dtype), "no_rows"), stack))
        body.append(Fill(row, stack, number))
        return stack

    def _unrolled(self) -> list[Value]:
        sizes, carried, turns = self.site.sizes, self.carried, []

        def holds(condition: Index) -> bool:
            sizes.example(sizes.normal(condition), insist=True)
            return sizes.decide(condition)

        for number in map(Const, itertools.count()):
            if self.limit is not None and not holds(Call("lt", number, self.limit)):
                break
            if self.has_condition and not holds(truth(carried[0])):
                break
            carried, rows = self._turn(number, carried)
            if sizes.is_eager:
                carried, rows = self.site.tracer.settled([carried, rows])
            turns.append(rows)
        if not turns:
            return [*carried, *self._no_rows()]
        return [*carried, *map(self._stacked, zip(*turns, strict=True))]

    def _stacked(self, rows: Sequence[Tensor]) -> Tensor:
        for row in rows:
            static.require(static.same_shape(row.shape, rows[0].shape), _UNEVEN)
        if self.site.sizes.is_eager:
            return self.site.tracer.given(np.stack(self.site.tracer.values_of(rows)), "rows")
        return concat(*(unsqueeze(row, [0]) for row in rows), axis=0)

    def _no_rows(self) -> list[Tensor]:
        """A body that never runs need not fit these inputs; then its declaration serves."""
        sizes, ports = self.site.sizes, self.site.node.attributes["body"].outputs
        outer, rows = sizes.live, None
        with suppress(RefcompError, NoExample), sizes.block(TRUE):
            rows = self._turn(ZERO, self.carried)[1]
        stacks = []
        for number, port in enumerate(ports[len(self.carried) :]):
            declared, row = port.type or ValueType(), rows and rows[number]
            shape = [n if isinstance(n, int) else 0 for n in declared.shape or ()]
            if row:
                shape = [from_index(e) if e.vars <= outer else 0 for e in row.extents]  # type: ignore[misc]
            if not (dtype := row.dtype if row else declared.dtype):
                raise UnsupportedError(
                    f"it ran no iteration, and {port.name!r} has no declared dtype"
                )
            stacks.append(te.compute((0, *shape), lambda *_, t=dtype: te.const(0, t), "rows"))
        return stacks


def trace_loop(site: TracedNode, operands: list[Value]) -> list[Value]:
    limit, condition, *carried = operands + [None] * (2 - len(operands))
    ports = site.node.attributes["body"].inputs[:2]
    # The body may declare these two with any rank, as long as they hold one element.
    shapes = [[1] * len(p.type.shape) if p.type and p.type.shape else [] for p in ports] + [[], []]

    def feed(number: Index, values: list[Value]) -> list[Value]:
        going = reshaped(values[0], shapes[1])
        return [size_list([number], shapes[0], "int64", "turn"), going, *values[1:]]

    # Without a condition among the node's inputs, the standard ignores the body's.
    going = te.constant(True, "going") if condition is None else condition
    most = None if limit is None else count_in(limit, _trip_count)
    repetition = Repetition(site, most, [going, *carried], feed, condition is not None)
    return repetition.results(operands)[1:]


def _trip_count(limit: Expr) -> Expr:
    """Exporters write the largest int64 for no limit, which is more than a size can be."""
    return te.min(te.max(limit, 0), MAX_SIZE)
