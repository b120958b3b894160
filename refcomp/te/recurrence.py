"""`te.scan`: a tensor whose rows are each computed from the rows before."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from refcomp.errors import ExprError
from refcomp.ir.algebra import Facts, polynomial, simplify
from refcomp.ir.nodes import ZERO, Const, Load, Node
from refcomp.ir.traversal import loads
from refcomp.te.computation import ComputeOp
from refcomp.te.expr import IterVar
from refcomp.te.tensor import Operation, PlaceholderOp, Tensor, dependency_order

Item = TypeVar("Item")


def with_item(items: Sequence[Item], position: int, item: Item) -> tuple[Item, ...]:
    return (*items[:position], item, *items[position + 1 :])


@dataclass(frozen=True)
class ScanOrder:
    """How a scan runs. State `n` has time as its dimension `dimensions[n]`.

    The scheduler sets the rest. If `windows[n]` is not 0, output `n` holds only the last so many
    rows, with row `t` at `t % windows[n]`. The first `outer` dimensions of all the states hold
    independent recurrences, whose loops stand outside the loop over time.
    """

    dimensions: tuple[int, ...]
    reverse: bool
    windows: tuple[int, ...]
    outer: int = 0


class ScanOp(Operation):
    """Output `n` starts with the rows of `init[n]`; each later row is that row of `update[n]`.

    While row `t` is computed, `state_placeholder[n]` stands for output `n`, and only its finished
    rows may be read. The `cell` is the operations that depend on the state, in order. `time` has
    the dimension of time in each of them, and in each state. There are `rows` rows, of which
    `given` come from the inits: the first ones, or in reverse the last.
    """

    def __init__(
        self,
        name: str,
        init: Sequence[Tensor],
        update: Sequence[Tensor],
        states: Sequence[Tensor],
        order: ScanOrder,
        tag: str = "",
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        results = [
            (with_item(state.extents, d, Const(window)) if window else state.extents, state.dtype)
            for state, d, window in zip(states, order.dimensions, order.windows, strict=True)
        ]
        super().__init__(name, results, tag, attrs)
        self.init, self.update, self.state_placeholder = tuple(init), tuple(update), tuple(states)
        self.order, self.input_tensors = order, (*init, *update, *states)
        self.given, self.rows = (x[0].extents[order.dimensions[0]] for x in (init, states))
        steps = (polynomial(self.rows) - self.given).node()
        self.scan_axis = IterVar(f"{name}.t", "scan", steps, self.given)
        leading = enumerate(states[0].extents[: order.outer])
        self.axis = tuple(IterVar(f"{name}.i{n}", "spatial", extent) for n, extent in leading)

        dependent = {state.op for state in states}
        self.cell: list[Operation] = []
        for op in dependency_order(tensor.op for tensor in update):
            if any(tensor.op in dependent for tensor in op.input_tensors):
                dependent.add(op)
                self.cell.append(op)
        placed = zip((*states, *update), order.dimensions * 2, strict=True)
        self.time = {tensor.op: d for tensor, d in placed if tensor.op in dependent}
        for op in reversed(self.cell):  # a step reads the current row of another: that shows time
            now = [axis.symbol for axis in getattr(op, "axis", ())][self._time_of(op) :]
            for load in (x for x in loads(*op.expressions) if x.source.op in dependent and now):
                if now[0] in (indices := [simplify(index, Facts()) for index in load.indices]):
                    self.time.setdefault(load.source.op, indices.index(now[0]))

    def _time_of(self, op: Operation) -> int:
        """Where no read has shown it, as when there is one row, time is known by its extent."""
        extents = op.output(0).extents
        return self.time.setdefault(op, extents.index(self.rows) if self.rows in extents else 0)

    @property
    def outer_inputs(self) -> list[Tensor]:
        """The tensors that must be complete before the scan starts."""
        read = [*self.init, *self.update, *(t for op in self.cell for t in op.input_tensors)]
        return [tensor for tensor in dict.fromkeys(read) if tensor.op not in self.time]

    @property
    def now(self) -> Node:
        """The row that is being computed, in terms of `scan_axis`."""
        count = self.scan_axis.symbol
        return (polynomial(self.rows) - 1 - count).node() if self.order.reverse else count

    @property
    def first_given(self) -> Node:
        """The row at which the inits lie."""
        return self.scan_axis.extent if self.order.reverse else ZERO

    @property
    def first_computed(self) -> Node:
        """The lowest row that the updates give."""
        return ZERO if self.order.reverse else self.given

    def lag(self, load: Load, now: Node) -> int | None:
        """How many steps before `now` the row that `load` reads of a state is, if that is fixed."""
        gap = polynomial(now) - load.indices[self.time[load.source.op]]
        return None if gap.atoms else gap.constant * (-1 if self.order.reverse else 1)

    def reading(self, inputs: Sequence[Tensor]) -> ScanOp:
        """The same recurrence on other tensors, of the same shapes and dtypes."""
        count = len(self.init)
        init, update, states = (inputs[n * count :][:count] for n in range(3))
        op = ScanOp(self.name, init, update, states, self.order, self.tag, self.attrs)
        op.origin = self.origin
        return op


def _time_dimension(axis: Any, state: Tensor) -> int:
    if type(state.op) is not PlaceholderOp or not state.ndim:
        raise ExprError(f"the state {state.name} must be a placeholder with an axis for time")
    if not hasattr(axis, "__index__") or not -state.ndim <= operator.index(axis) < state.ndim:
        raise ExprError(f"the axis of a scan is the number of a dimension of {state}, not {axis!r}")
    return operator.index(axis) % state.ndim


def _lengths(init: Tensor, update: Tensor, state: Tensor, time: int) -> tuple[Node, Node]:
    """How many rows are given, and how many there are."""
    if not isinstance(update.op, ComputeOp):
        raise ExprError(f"the update {update.name} must be a te.compute")
    if (update.extents, update.dtype) != (state.extents, state.dtype):
        raise ExprError(f"the update {update} must have the shape and dtype of the state {state}")
    rows = [(x.ndim, with_item(x.extents, time, ZERO), x.dtype) for x in (init, state)]
    if rows[0] != rows[1]:
        raise ExprError(
            f"{init} must have the shape and dtype of {state}, but for its length along axis {time}"
        )
    given, total = init.extents[time], state.extents[time]
    if isinstance(given, Const) and isinstance(total, Const) and given.value > total.value:
        raise ExprError(f"{init} has more rows than the state {state}")
    return given, total


def scan(
    init: Any,
    update: Any,
    state_placeholder: Any,
    inputs: Any = None,
    name: str = "scan",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
    axis: int | Sequence[int] = 0,
    reverse: bool = False,
) -> Any:
    """A recurrence along `axis`, for one tensor or a list of them.

    `init` gives the first rows. `update` gives each later row `t`, and may read the rows before
    `t` through `state_placeholder`. With `reverse`, `init` gives the last rows, and row `t` may
    read those after it. Several states may each have their own `axis`. `inputs` is accepted and
    not needed: they are found.
    """
    inits, updates, states = (
        [group] if isinstance(group, Tensor) else list(group)
        for group in (init, update, state_placeholder)
    )
    axes = list(axis) if isinstance(axis, Sequence) else [axis] * len(states)
    if not states or not len(inits) == len(updates) == len(states) == len(axes):
        raise ExprError("a scan needs one init, one update and one axis for each state")
    if len(set(states)) < len(states) or len(set(updates)) < len(updates):
        raise ExprError("each state of a scan needs a placeholder and an update of its own")
    dimensions = tuple(map(_time_dimension, axes, states))
    if len(set(map(_lengths, inits, updates, states, dimensions))) > 1:
        raise ExprError("all the states of a scan must have one length, and all the inits another")
    if {state.op for state in states} & set(dependency_order(tensor.op for tensor in inits)):
        raise ExprError("the init of a scan cannot read its state")
    order = ScanOrder(dimensions, bool(reverse), (0,) * len(states))
    op = ScanOp(name, inits, updates, states, order, tag, attrs)
    for member in op.cell:
        if not isinstance(member, ComputeOp):
            raise ExprError(f"{member.name} depends on the scan's state, so must be a te.compute")
    return op.outputs if len(states) > 1 else op.output(0)
