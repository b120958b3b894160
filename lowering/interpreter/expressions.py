"""Turns the expressions of a statement into closures, each of which calls those of its operands.

Calling on demand makes `Select` and masks lazy. A vector is evaluated one lane at a time. A node
with several users keeps its value until the statement runs again, or the lane changes.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from refcomp.errors import ArgumentError
from refcomp.ir import dtypes
from refcomp.ir.nodes import (
    TRUE,
    Broadcast,
    Call,
    Cast,
    Checked,
    Const,
    Load,
    Node,
    Ramp,
    Reinterpret,
    Select,
    Var,
)
from refcomp.ir.traversal import loads, walk
from refcomp.lowering.interpreter import scalars
from refcomp.lowering.interpreter.encoding import reinterpret
from refcomp.lowering.interpreter.machine import MachineState, StatementSite
from refcomp.runtime.bad_indices import details, origin_of

Thunk = Callable[[], Any]

# The most nodes that may wait for each other on Python's stack.
_DEEPEST = 64


class _TooDeep(Exception):
    """Unwinds the stack, so that the thunk in `args` can be evaluated from the bottom of it."""


def _remembered(thunk: Thunk, node: Node, values: dict[Node, Any]) -> Thunk:
    def remembered() -> Any:
        if node not in values:
            values[node] = thunk()
        return values[node]

    return remembered


def _postponed(thunk: Thunk, node: Node, values: dict[Node, Any]) -> Thunk:
    def postponed() -> Any:
        if node not in values:
            raise _TooDeep(thunk)
        return values[node]

    return postponed


def _resumed(root: Thunk) -> Any:
    """Evaluate `root`, starting again after each postponed part. What was done is remembered."""
    pending = [root]
    while pending:
        try:
            value = pending[-1]()
            pending.pop()
        except _TooDeep as error:
            pending.append(error.args[0])
    return value


class Expressions:
    """The closures for `roots`, in `thunks`. Call `forget` before each new evaluation."""

    def __init__(self, machine: MachineState, site: StatementSite, roots: Sequence[Node]) -> None:
        self._machine, self._site = machine, site
        self._scalars: dict[Node, Any] = {}
        self._lane: dict[Node, Any] = {}
        self.forget = self._scalars.clear

        nodes = list(walk(*roots))
        uses = Counter(roots)
        heights: dict[Node, int] = {}
        for node in nodes:
            height = 1
            for arg in node.args:
                uses[arg] += node.lanes // arg.lanes
                height = max(height, heights[arg] % _DEEPEST + 1)
            heights[node] = height
        deep = _DEEPEST in heights.values()
        lanes = max((root.lanes for root in roots), default=1)

        thunks: dict[Node, Thunk] = {}
        for node in nodes:
            thunk = self._thunk(node, [thunks[arg] for arg in (*node.args, *_position(node))])
            values = self._scalars if node.lanes == 1 else self._lane
            if node.args and (deep or uses[node] > 1 or (node.lanes < lanes and node in roots)):
                thunk = _remembered(thunk, node, values)
            thunks[node] = _postponed(thunk, node, values) if heights[node] == _DEEPEST else thunk
        whole = [self._probing(r, thunks) if machine.eager else thunks[r] for r in roots]
        self.thunks = [partial(_resumed, thunk) if deep else thunk for thunk in whole]

    def enter_lane(self, lane: int) -> None:
        """Make the thunks of vectors give this lane."""
        self._machine.lane = lane
        self._lane.clear()

    def _probing(self, root: Node, thunks: Mapping[Node, Thunk]) -> Thunk:
        """`root`, after a check of where each load in a conditional would read, taken or not."""
        machine, site = self._machine, self._site
        probes = [
            (load.source, [thunks[index] for index in load.indices], thunks[load.mask])
            for load in loads(*(node for node in walk(root) if isinstance(node, Select)))
            if not any(arg.reads for arg in load.args)  # an idle arm may read what is not written
        ]

        def probing() -> Any:
            for buffer, indices, mask in probes:
                if mask():
                    machine.position(machine.bindings[buffer], [index() for index in indices], site)
            return thunks[root]()

        return probing if probes else thunks[root]

    def _thunk(self, node: Node, args: list[Thunk]) -> Thunk:
        machine, bindings = self._machine, self._machine.bindings
        match node:
            case Call(op, operands):
                operation = scalars.operation(op, operands[0].dtype, len(args))
                return _applied(operation, operands, args)
            case Const(value):
                return lambda: value
            case Var() if node.lanes == 1:
                return partial(bindings.__getitem__, node)
            case Var():
                return lambda: bindings[node][machine.lane]
            case Load():
                return self._load(node, args[:-1], args[-1])
            case Cast(value):
                return _applied(scalars.conversion(value.dtype, node.dtype), node.args, args)
            case Reinterpret(value):
                return _applied(partial(reinterpret, value.dtype, node.dtype), node.args, args)
            case Select():
                condition, if_true, if_false = args
                return lambda: if_true() if condition() else if_false()
            case Checked():
                return partial(_checked, node, *args)
            case Ramp():
                base, stride = args
                return lambda: base() + stride() * machine.lane
            case Broadcast():
                return args[0]
        raise TypeError(type(node))

    def _load(self, node: Load, indices: list[Thunk], mask: Thunk) -> Thunk:
        machine, site, buffer = self._machine, self._site, node.source

        def load() -> Any:
            memory = machine.bindings[buffer]
            position = machine.position(memory, [index() for index in indices], site)
            return machine.load(memory, position, site)

        if node.mask is TRUE:
            return load
        zero = 0.0 if dtypes.is_float(node.dtype) else scalars.fitting(node.dtype)(0)
        return lambda: load() if mask() else zero


def _applied(operation: scalars.Operation, operands: Sequence[Node], args: list[Thunk]) -> Thunk:
    first, last = args[0], args[-1]
    match operands:
        case (_,):
            return lambda: operation(first())
        case (_, Const(value)):
            return lambda: operation(first(), value)
        case (_, _):
            return lambda: operation(first(), last())
    return lambda: operation(*[arg() for arg in args])


def _position(node: Node) -> tuple[Node, ...]:
    """For a check, the subscripts of the data that its index comes from."""
    load = origin_of(node) if isinstance(node, Checked) else None
    return load.indices if load else ()


def _checked(check: Checked, index: Thunk, extent: Thunk, mask: Thunk, *position: Thunk) -> int:
    value = index()
    if mask() and not 0 <= value < extent():
        source = load.source.name if (load := origin_of(check)) else ""
        raise ArgumentError(
            check.message + details(value, extent(), source, [x() for x in position])
        )
    return value
