"""`te.scan`: a tensor whose rows are each computed from the rows before."""

from collections.abc import Mapping, Sequence
from typing import Any

from refcomp.errors import ExprError
from refcomp.ir.constants import fold
from refcomp.ir.nodes import Call, Const
from refcomp.te.computation import ComputeOp
from refcomp.te.expr import IterVar
from refcomp.te.tensor import Operation, PlaceholderOp, Tensor, dependency_order


class ScanOp(Operation):
    """Output `n` starts with the rows of `init[n]`; each later row is that row of `update[n]`.

    While row `t` is computed, `state_placeholder[n]` stands for output `n`, and only its rows
    before `t` may be read. The `cell` is the operations that depend on the state, in order.
    """

    def __init__(
        self,
        name: str,
        init: Sequence[Tensor],
        update: Sequence[Tensor],
        states: Sequence[Tensor],
        tag: str = "",
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name, [(state.extents, state.dtype) for state in states], tag, attrs)
        self.init, self.update, self.state_placeholder = tuple(init), tuple(update), tuple(states)
        start, stop = init[0].extents[0], states[0].extents[0]
        self.scan_axis = IterVar(f"{name}.t", "scan", fold(Call("sub", stop, start)), start)
        self.input_tensors = (*init, *update, *states)
        dependent = {state.op for state in states}
        self.cell: list[Operation] = []
        for op in dependency_order(tensor.op for tensor in update):
            if any(tensor.op in dependent for tensor in op.input_tensors):
                dependent.add(op)
                self.cell.append(op)


def _check_state(init: Tensor, update: Tensor, state: Tensor, first: tuple[Tensor, Tensor]) -> None:
    if type(state.op) is not PlaceholderOp or not state.ndim:
        raise ExprError(f"the state {state.name} must be a placeholder whose first axis is time")
    if not isinstance(update.op, ComputeOp):
        raise ExprError(f"the update {update.name} must be a te.compute")
    if (update.extents, update.dtype) != (state.extents, state.dtype):
        raise ExprError(f"the update {update} must have the shape and dtype of the state {state}")
    if (init.ndim, init.extents[1:], init.dtype) != (state.ndim, state.extents[1:], state.dtype):
        raise ExprError(f"the rows of {init} must have the shape and dtype of those of {state}")
    given, total = init.extents[0], state.extents[0]
    if (given, total) != (first[0].extents[0], first[1].extents[0]):
        raise ExprError("all the states of a scan must have one length, and all the inits another")
    if isinstance(given, Const) and isinstance(total, Const) and given.value > total.value:
        raise ExprError(f"{init} has more rows than the state {state}")


def scan(
    init: Any,
    update: Any,
    state_placeholder: Any,
    inputs: Any = None,
    name: str = "scan",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """A recurrence along the first axis, for one tensor or a list of them.

    `init` gives the first rows. `update` gives each later row `t`, and may read the rows before
    `t` through `state_placeholder`. `inputs` is accepted and not needed: they are found.
    """
    inits, updates, states = (
        [group] if isinstance(group, Tensor) else list(group)
        for group in (init, update, state_placeholder)
    )
    if not states or not len(inits) == len(updates) == len(states):
        raise ExprError("a scan needs one init and one update for each state")
    if len(set(states)) < len(states) or len(set(updates)) < len(updates):
        raise ExprError("each state of a scan needs a placeholder and an update of its own")
    for parts in zip(inits, updates, states, strict=True):
        _check_state(*parts, (inits[0], states[0]))
    if {state.op for state in states} & set(dependency_order(tensor.op for tensor in inits)):
        raise ExprError("the init of a scan cannot read its state")
    op = ScanOp(name, inits, updates, states, tag, attrs)
    for member in op.cell:
        if not isinstance(member, ComputeOp):
            raise ExprError(f"{member.name} depends on the scan's state, so must be a te.compute")
    return op.outputs if len(states) > 1 else op.output(0)
