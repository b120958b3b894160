"""A Plan as instructions for the small machine in `executor.ll`, which runs it without Python.

The machine has only registers of 64 bits. They hold sizes, addresses, and the slots of each call.
An instruction is an operation and three registers, and register 0 is the number of the next one.

    mul    r7, r3, r4          the bytes of a tensor
    add    r12, r5, r7         a slot: the arena's address plus an offset
    call   r9, r12             the kernel in r9, on the slots from r12 on

It never allocates. It stops where it needs memory, where a guard fails, and at a kernel whose
address is 0. It also stops to read or copy what lies on a device, and before it writes over rows of
a state. Whoever runs it finds the step in `stops`, and may go on.
"""

from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from refcomp.ir.guards import Guard
from refcomp.ir.nodes import ONE, ZERO, Call, Const, Node, Select, Var
from refcomp.ir.traversal import walk
from refcomp.runtime.plans import (
    Append,
    Assign,
    Branch,
    Copy,
    Dimension,
    Entry,
    Home,
    KernelCall,
    Loop,
    Plan,
    Read,
    Reserve,
    Size,
    StateSlot,
    Step,
    Steps,
    as_node,
    assigned_in,
)

# In the order of the switch in executor.ll. Sums and products saturate, so no size wraps.
OPERATIONS = (
    *("stop", "call", "unless", "load", "copy"),
    *("add", "sub", "mul", "floordiv", "truncdiv", "min", "max", "lt", "eq", "and", "or", "xor"),
)
_LEAST, _GREATEST = -(2**63), 2**63 - 1


class Block(NamedTuple):
    """The registers of a block of memory: where it is, how long it is, and how long it must be."""

    address: int
    capacity: int
    needed: int


class Bytecode:
    """`registers` has the first values. Before a run, fill in `kernels`, the address in `blocks`
    of each input and param, `dimensions`, and the state's `capacities`. Afterwards `shapes` has
    those of the outputs.
    """

    def __init__(self, plan: Plan, is_on_device: bool = False) -> None:
        self._is_on_device = is_on_device
        self.instructions: list[list[int]] = []
        self.registers = [0]
        self.stops: dict[int, Step | Dimension | None] = {}  # None ends it
        self.kernels: dict[str, int] = {}
        self.blocks: dict[Home, Block] = {}
        self.variables: dict[Var, int] = {}
        self.reads: dict[Read, int] = {}  # the number of each one's instruction
        self._constants: dict[int, int] = {}
        self._known: dict[Node, int] = {}  # what the instructions so far have left in a register
        self.dimensions = [[self._register() for _ in entry.shape] for entry in plan.inputs]
        for entry in (*plan.inputs, *plan.params):
            self._block(entry)
        self.capacities: dict[StateSlot, int] = {
            slot: self._variable(slot.capacity) if slot.capacity else self._register()
            for slot in plan.state
        }
        self._bind(plan)
        self._steps(plan.steps)
        self.shapes = [[*map(self._value, entry.shape)] for entry, _ in plan.outputs]
        self._emit("stop", stop=None)

    def _register(self, value: int = 0) -> int:
        self.registers.append(value)
        return len(self.registers) - 1

    def _block(self, home: Home) -> Block:
        if home not in self.blocks:
            self.blocks[home] = Block(self._register(), self._register(-1), self._register())
        return self.blocks[home]

    def _emit(self, op: str, a: int = 0, b: int = 0, c: int = 0, **step: object) -> list[int]:
        if step:
            self.stops[len(self.instructions)] = step["stop"]  # type: ignore[assignment]
        self.instructions.append([OPERATIONS.index(op), a, b, c])
        return self.instructions[-1]

    def _apply(self, op: str, a: int, b: int) -> int:
        return self._emit(op, self._register(), a, b)[1]

    def _move(self, target: int, source: int) -> None:
        self._emit("add", target, source, self._value(0))

    def _land(self, jump: list[int]) -> None:
        """Let a jump that was written earlier come here."""
        jump[2] = len(self.instructions)

    def _value(self, size: Size) -> int:
        """The register that has a value, once the instructions that are added here have run."""
        known, root = self._known, _primitive(as_node(size), self._known)
        for node in walk(root, enter=lambda node: node not in known):
            match node:
                case Const(value):
                    value = min(max(int(value), _LEAST), _GREATEST)
                    if value not in self._constants:
                        self._constants[value] = self._register(value)
                    known[node] = self._constants[value]
                case Var():
                    known[node] = self.variables.get(node) or self._variable(node)
                case Call(op, (a, b)):
                    known[node] = self._apply(op, known[a], known[b])
        known[as_node(size)] = known[root]
        return known[root]

    def _variable(self, var: Var) -> int:
        """The register of a variable that is about to change."""
        self._forget({var})
        return self.variables.get(var) or self.variables.setdefault(var, self._register())

    def _forget(self, changed: set[Var]) -> None:
        for node in [node for node in self._known if not changed.isdisjoint(node.vars)]:
            del self._known[node]

    def _address(self, entry: Entry, start: Size = 0, target: int = 0) -> int:
        offset = self._value(start if entry.offset is None else entry.offset)
        if entry.offset is not None and start:
            offset = self._apply("add", offset, self._value(start))
        base = self._block(entry.home).address
        return self._emit("add", target or self._register(), base, offset)[1]

    def _access(self, op: str, step: Read | Copy, *operands: int) -> None:
        self._emit("stop" if self._is_on_device else op, *operands, stop=step)

    def _stop_if(self, condition: int, step: Reserve | Append | Guard | Dimension) -> None:
        jump = self._emit("unless", condition)
        self._emit("stop", stop=step)
        self._land(jump)

    def _bind(self, plan: Plan) -> None:
        registers = dict(zip(plan.dimensions, chain(*self.dimensions), strict=True))
        self.variables |= {var: registers.pop(given) for var, given in plan.bindings.items()}
        for given, register in registers.items():
            self._stop_if(self._apply("sub", register, self._value(given.size)), given)

    def _steps(self, steps: Steps) -> None:
        for step in steps:
            self._step(step)

    def _optional(self, steps: Steps) -> None:
        """Steps that may not run, so that nothing which they work out is known afterwards."""
        before = dict(self._known)
        self._steps(steps)
        self._known = before
        self._forget(assigned_in(steps))

    def _step(self, step: Step) -> None:
        match step:
            case KernelCall(_, symbol, inputs, outputs):
                arguments: list[Entry | Var] = [*inputs, *outputs, *step.sizes]
                slots = [self._register() for _ in arguments]
                for slot, held in zip(slots, arguments, strict=True):
                    if isinstance(held, Entry):
                        self._address(held, target=slot)
                    else:
                        self._move(slot, self._value(held))
                kernel = self.kernels.get(symbol) or self._register()
                self._emit("call", self.kernels.setdefault(symbol, kernel), slots[0], stop=step)
            case Reserve(blocks):
                is_short = self._value(0)
                for home, size in blocks:
                    _, capacity, needed = self._block(home)
                    self._emit("max", needed, self._value(size), self._value(0))
                    is_short = self._apply("or", is_short, self._apply("lt", capacity, needed))
                self._stop_if(is_short, step)
            case Guard(condition):
                self._stop_if(self._value(Call("not", condition)), step)
            case Read(var, entry, position):
                address = self._address(entry, 8 * position)
                self.reads[step] = len(self.instructions)
                self._access("load", step, self._variable(var), address)
            case Assign(values):
                held_apart = [self._apply("add", self._value(x), self._value(0)) for _, x in values]
                for (var, _), register in zip(values, held_apart, strict=True):
                    self._move(self._variable(var), register)
            case Copy(source, target, start):
                size = self._value(source.size)
                self._access(
                    "copy", step, self._address(target, start), self._address(source), size
                )
            case Append():
                self._append(step)
            case Branch(condition, body, orelse):
                to_orelse = self._emit("unless", self._value(condition))
                self._optional(body)
                to_end = self._emit("unless", self._value(0))
                self._land(to_orelse)
                self._optional(orelse)
                self._land(to_end)
            case Loop(condition, body):
                self._forget(assigned_in(body))
                start = len(self.instructions)
                to_end = self._emit("unless", self._value(condition))
                self._optional(body)
                self._emit("unless", self._value(0), start)
                self._land(to_end)

    def _append(self, step: Append) -> None:
        """A copy for each point of the axes before the one that grows, such as for each head."""
        source, (target, _, axis, capacity), start = step.source, step.slot, as_node(step.start)
        assert axis is not None and capacity is not None
        is_short = Call("lt", capacity, step.end)
        is_early = Call("lt", start, as_node(target.shape[axis]))
        self._stop_if(self._value(Call("or", is_short, is_early)), step)
        self._variable(capacity)
        turn, piece = Var("turn"), replace(source, shape=source.shape[axis:], arena=source.home)
        piece = replace(piece, offset=_sum_of(turn, piece.size, source.offset or 0))
        row = replace(source, shape=source.shape[axis + 1 :]).size
        count = replace(source, dtype="uint8", shape=source.shape[:axis]).size
        copy = Copy(piece, target, _sum_of(_sum_of(turn, capacity, start), row, 0))
        again = Assign(((turn, Call("add", turn, ONE)),))
        self._step(Assign(((turn, ZERO),)))
        self._step(Loop(Call("lt", turn, as_node(count)), (copy, again)))
        del self.variables[turn]


def _sum_of(count: Node, size: Size, offset: Size) -> Node:
    return Call("add", Call("mul", count, as_node(size)), as_node(offset))


def _primitive(root: Node, known: dict[Node, int]) -> Node:
    """An expression in the machine's own operations. A condition is 0 or 1."""
    done: dict[Node, Node] = {}
    for node in walk(root, enter=lambda node: node not in known):
        args = [done.get(arg, arg) for arg in node.args]
        match node, *args:
            case Select(), condition, a, b:
                other = Call("mul", b, Call("eq", condition, ZERO))
                done[node] = Call("add", Call("mul", a, condition), other)
            case Call("floormod" | "truncmod" as op), a, b:
                rest = Call("sub", a, Call("mul", b, Call(op.replace("mod", "div"), a, b)))
                done[node] = Call("mul", rest, Call("eq", Call("eq", b, ZERO), ZERO))
            case Call("le"), a, b:
                done[node] = Call("eq", Call("lt", b, a), ZERO)
            case Call("ne"), a, b:
                done[node] = Call("eq", Call("eq", a, b), ZERO)
            case Call("not"), a:
                done[node] = Call("xor", a, ONE if node.dtype == "bool" else Const(-1))
            case Call("neg"), a:
                done[node] = Call("sub", ZERO, a)
            case Call("abs"), a:
                done[node] = Call("max", a, Call("sub", ZERO, a))
            case _:
                done[node] = node.with_args(args)
    return done.get(root, root)
