"""Any Plan as JSON. One whose sizes are all fixed can also be written as in `graph_json`.

Expressions and tensors stand in tables, each after those that it uses, and are known by number:

    "sizes":   [["var", "batch", 0], ["const", 384], ["mul", 0, 1]]
    "tensors": [["x", "float32", [0, 1], null, 0]]        name, dtype, shape, offset, arena
    "steps":   [["reserve", false, [["arena", 0, 2]]], ["call", ...], ["loop", 7, [...]]]
"""

from typing import Any

from refcomp.ir import dtypes
from refcomp.ir.constants import ARITIES
from refcomp.ir.guards import Guard
from refcomp.ir.nodes import Call, Const, Node, Select, Var
from refcomp.ir.traversal import walk
from refcomp.runtime.formats.documents import listed, reading, typed
from refcomp.runtime.plans import (
    Append,
    Assign,
    Branch,
    Copy,
    Entry,
    Home,
    KernelCall,
    Loop,
    Output,
    Plan,
    Read,
    Reserve,
    Size,
    StateSlot,
    Step,
    Steps,
    as_node,
    as_size,
)


def to_document(plan: Plan) -> dict[str, Any]:
    """All but the weights."""
    writer = _Writer()
    return {
        "inputs": [*map(writer.tensor, plan.inputs)],
        "params": [*map(writer.tensor, plan.params)],
        "steps": [*map(writer.step, plan.steps)],
        "outputs": [[*map(writer.tensor, output)] for output in plan.outputs],
        "nesting": plan.nesting,
        **({"state": [*map(writer.slot, plan.state)]} if plan.state else {}),
        "sizes": writer.sizes,
        "tensors": writer.tensors,
    }


def from_document(document: Any) -> Plan:
    """The inverse of `to_document`."""
    with reading("the plan"):
        reader = _Reader(document["sizes"], document["tensors"], document.get("state", ()))
        return Plan(
            reader.tensors(document["inputs"]),
            reader.tensors(document["params"]),
            reader.steps(document["steps"]),
            tuple(Output(*reader.tensors(pair)) for pair in document["outputs"]),
            nesting=document["nesting"],
            state=tuple(reader.slots.values()),
        )


class _Writer:
    def __init__(self) -> None:
        self.sizes: list[Any] = []
        self.tensors: list[Any] = []
        self._numbers: dict[Node | Entry, int] = {}

    def size(self, size: Size) -> int:
        numbers = self._numbers
        for node in walk(as_node(size), enter=lambda node: node not in numbers):
            numbers[node] = len(self.sizes)
            match node:
                case Var():
                    self.sizes.append(["var", node.name, node.likely])
                case Const(value):
                    self.sizes.append(["const", value])
                case _:
                    self.sizes.append([getattr(node, "op", "select"), *map(numbers.get, node.args)])
        return numbers[as_node(size)]

    def tensor(self, entry: Entry) -> int:
        if entry not in self._numbers:
            arena = entry.arena if isinstance(entry.arena, int) else [self.tensor(entry.arena)]
            self._numbers[entry] = len(self.tensors)
            shape = [*map(self.size, entry.shape)]
            offset = None if entry.offset is None else self.size(entry.offset)
            self.tensors.append([entry.name, entry.dtype, shape, offset, arena])
        return self._numbers[entry]

    def slot(self, slot: StateSlot) -> list[Any]:
        capacity = None if slot.capacity is None else self.size(slot.capacity)
        return [self.tensor(slot.entry), slot.output, slot.axis, capacity]

    def block(self, home: Home, size: Size) -> list[Any]:
        place = ["arena", home] if isinstance(home, int) else ["tensor", self.tensor(home)]
        return [*place, self.size(size)]

    def step(self, step: Step) -> list[Any]:
        size, tensor = self.size, self.tensor
        match step:
            case KernelCall(name, symbol, inputs, outputs, label, messages, sizes):
                ends = [*map(tensor, inputs)], [*map(tensor, outputs)]
                return ["call", name, symbol, *ends, label, messages, [*map(size, sizes)]]
            case Reserve(blocks, grows):
                return ["reserve", grows, [self.block(*block) for block in blocks]]
            case Guard(condition, label, reason):
                return ["guard", size(condition), label, reason]
            case Read(var, entry, position, key):
                return ["read", size(var), tensor(entry), position, key]
            case Assign(values):
                return ["assign", [[size(var), size(value)] for var, value in values]]
            case Copy(source, target, start):
                return ["copy", tensor(source), tensor(target), size(start)]
            case Append(source, slot, start):
                return ["append", tensor(source), tensor(slot.entry), size(start)]
            case Branch(condition, body, orelse):
                return [
                    "branch",
                    size(condition),
                    [*map(self.step, body)],
                    [*map(self.step, orelse)],
                ]
        return ["loop", size(step.condition), [*map(self.step, step.body)]]


class _Reader:
    def __init__(self, sizes: Any, tensors: Any, state: Any) -> None:
        self._nodes: dict[int, Node] = {}
        self._entries: dict[int, Entry] = {}
        for number, row in enumerate(sizes):
            self._nodes[number] = self._node(row)
        for number, (name, dtype, shape, offset, arena) in enumerate(tensors):
            if dtype not in dtypes.ALL:
                raise ValueError(f"{name!r} has the unknown dtype {dtype!r:.40}")
            home = self._entries[arena[0]] if isinstance(arena, list) else typed(arena, int)
            place = None if offset is None else self.size(offset), home
            self._entries[number] = Entry(
                typed(name, str), dtype, (*map(self.size, shape),), *place
            )
        self.slots: dict[int, StateSlot] = {}  # by the number of the tensor
        for number, output, axis, capacity in state:
            growth = () if axis is None else (typed(axis, int), self.var(capacity))
            self.slots[number] = StateSlot(self._entries[number], typed(output, int), *growth)

    def _node(self, row: Any) -> Node:
        match row:
            case "var", str(name), int(likely):
                var = Var(name)
                var.likely = likely
                return var
            case "const", int(value) if abs(value) <= 2**64:
                return Const(value, "bool") if isinstance(value, bool) else Const(value)
            case "select", condition, a, b:
                return Select(self._nodes[condition], self._nodes[a], self._nodes[b])
            case str(op), *args if ARITIES.get(op) == len(args):
                return Call(op, *(self._nodes[arg] for arg in args))
        raise ValueError(f"it has the unknown size {row!r:.40}")

    def size(self, number: int) -> Size:
        return as_size(self._nodes[number])

    def var(self, number: int) -> Var:
        return typed(self._nodes[number], Var)

    def tensors(self, numbers: Any) -> tuple[Entry, ...]:
        return tuple(self._entries[number] for number in numbers)

    def block(self, kind: str, home: int, size: int) -> tuple[Home, Size]:
        return typed(home, int) if kind == "arena" else self._entries[home], self.size(size)

    def steps(self, rows: Any) -> Steps:
        return tuple(map(self._step, rows))

    def _step(self, row: Any) -> Step:
        nodes, entries = self._nodes, self._entries
        match row:
            case "call", str(name), str(symbol), inputs, outputs, str(label), messages, sizes:
                ends, texts = (self.tensors(inputs), self.tensors(outputs)), listed(messages, str)
                return KernelCall(name, symbol, *ends, label, texts, (*map(self.var, sizes),))
            case "reserve", bool(grows), blocks:
                return Reserve(tuple(self.block(*block) for block in blocks), grows)
            case "guard", condition, str(label), str(reason):
                return Guard(nodes[condition], label, reason)
            case "read", var, entry, int(position), str(key):
                return Read(self.var(var), entries[entry], position, key)
            case "assign", values:
                return Assign(tuple((self.var(var), nodes[value]) for var, value in values))
            case "copy", source, target, start:
                return Copy(entries[source], entries[target], self.size(start))
            case "append", source, target, start:
                return Append(entries[source], self.slots[target], self.size(start))
            case "branch", condition, body, orelse:
                return Branch(nodes[condition], self.steps(body), self.steps(orelse))
            case "loop", condition, body:
                return Loop(nodes[condition], self.steps(body))
        raise ValueError(f"it has the unknown step {row!r:.40}")
