"""Divides a function into kernels, and the steps with which the host launches them.

    T = allocate(float32[n])                    allocate T, 4 * n bytes
    for i in thread("blockIdx.x", n):           launch kernel0 on n blocks:
        T[i] = A[i]                                 i = block_x; T[i] = A[i]
    B[0] = T[0]                                 launch kernel1 on one thread:
                                                    B[0] = T[0]

What stands around the launches runs on the host. What stands between them, bound to nothing,
becomes a kernel of one thread. The host does only arithmetic on sizes: any other value that it
needs is worked out by such a kernel, and read back.
`refcomp.runtime.devices.programs` has the form of the steps.
"""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from typing import Any

from refcomp.errors import UnsupportedError
from refcomp.ir import statements as ir
from refcomp.ir import traversal
from refcomp.ir.constants import EXACT
from refcomp.ir.dtypes import INDEX, is_float, itemsize
from refcomp.ir.nodes import ONE, ZERO, Call, Cast, Const, Load, Node, Select, Var
from refcomp.lowering.codegen.outlining import uses
from refcomp.lowering.codegen.source import annotation
from refcomp.lowering.gpu import launches
from refcomp.runtime.devices.device import TAGS, Limits
from refcomp.runtime.devices.programs import STATUS, KernelFacts
from refcomp.runtime.kernel import slot_order
from refcomp.te.schedule.threads import BLOCK_TAGS, THREAD_TAGS

# What a thread, and all those of a block, may have to themselves. A driver for a CPU puts the
# latter on one stack. Each buffer past these is part of one in global memory.
_THREAD_BYTES, _BLOCK_BYTES = 16 << 10, 1 << 20

Step = list[Any]


@dataclass(frozen=True)
class DeviceKernel:
    """What each thread runs. `body` has no bound loops: `indices` has a variable for each axis.

    A kernel that `may_fail` takes the status before its `parameters`.
    """

    name: str
    parameters: tuple[ir.Buffer | Var, ...]
    extents: dict[str, Node]
    indices: dict[str, Var]
    body: ir.Body
    may_fail: bool

    @property
    def facts(self) -> KernelFacts:
        types = ["int32*"] * self.may_fail + [*map(annotation, self.parameters)]
        return KernelFacts(types, launches.shared_bytes(self.body))


def may_fail(body: ir.Body) -> bool:
    return any(
        isinstance(s, ir.Assert) or any(node.checks for node in ir.expressions(s))
        for s in ir.walk_statements(body)
    )


class HostSteps:
    """`function` has flat indices. Its failures are numbered in `messages`, from 1."""

    def __init__(self, function: ir.Function, stem: str, messages: dict[str, int]) -> None:
        self.kernels: list[DeviceKernel] = []
        self._stem, self._messages = stem, messages
        self._names: dict[Any, str] = {}
        for slot in slot_order(function):
            self._bind(slot)
        self.steps = list(self._steps(function.body))

    def _bind(self, thing: ir.Buffer | Var) -> str:
        return self._names.setdefault(thing, f"v{len(self._names)}")

    def _steps(self, body: ir.Body) -> Iterator[Step]:
        unbound: list[ir.Statement] = []
        launching = [any(map(launches.is_launch, ir.walk_statements([s]))) for s in body]
        last_launch = max((at for at, found in enumerate(launching) if found), default=-1)
        for position, statement in enumerate(body):
            is_known = all(map(self._is_known, ir.expressions(statement)))
            is_definition = isinstance(statement, ir.Allocate | ir.Let)
            match statement:
                case _ if is_definition and is_known:
                    yield from self._on_host(statement)
                case ir.Assert(condition, message) if is_known and not unbound:
                    number = self._messages.setdefault(message, len(self._messages) + 1)
                    yield ["require", self._expression(condition), number]
                case ir.Barrier():  # a launch waits for the one before it
                    pass
                case _ if launching[position] or (is_definition and position < last_launch):
                    yield from self._launch(tuple(unbound))
                    yield from self._on_host(statement)
                    unbound = []
                case _:
                    unbound.append(statement)
        yield from self._launch(tuple(unbound))

    def _on_host(self, statement: ir.Statement) -> Iterator[Step]:
        match statement:
            case ir.Allocate(buffer):
                yield from self._allocation(buffer)
            case ir.Let(var, value):
                own = yield from self._values(value)
                yield ["let", self._bind(var), *own]
            case ir.For(var, start, stop, body) if not launches.is_launch(statement):
                own = yield from self._values(start, stop)
                yield ["for", self._bind(var), *own, list(self._steps(body))]
            case ir.If(condition, body, orelse):
                own = yield from self._values(condition)
                yield ["if", *own, list(self._steps(body)), list(self._steps(orelse))]
            case ir.For():
                yield from self._launch((statement,))
            case _:
                raise _unknown_to_the_host("a while loop")

    def _allocation(self, buffer: ir.Buffer, *copies: Node) -> Iterator[Step]:
        factors = Const(itemsize(buffer.dtype)), launches.element_count(buffer), *copies
        size = yield from self._values(launches.product(*factors))
        yield ["allocate", self._bind(buffer), *size]

    def _values(self, *nodes: Node) -> Generator[Step, None, list[Any]]:
        """The host's expression for each node, after the steps that ask the device for some."""
        values = []
        for node in nodes:
            if self._is_known(node):
                values.append(self._expression(node))
                continue
            stored = Cast(node, "int64") if node.dtype == INDEX else node
            yield from self._allocation(cell := ir.Buffer("answer", (ONE,), stored.dtype))
            yield from self._launch((ir.Store(cell, (ZERO,), stored),))
            values.append(self._bind(Var("answer")))
            yield ["read", values[-1], self._names[cell], stored.dtype]
        return values

    def _launch(self, body: ir.Body) -> Iterator[Step]:
        if not body:
            return
        extents = launches.launch_extents(body)
        counts = yield from self._values(*extents.values())
        indices = {tag: Var(tag.replace("Idx", "")) for tag in TAGS}
        starts: dict[ir.Buffer, Node] = {}
        for buffer in _spilled(body, extents):
            owners = BLOCK_TAGS if buffer.scope == "shared" else TAGS
            copies = (Call("max", extents[tag], ZERO) for tag in owners)
            yield from self._allocation(buffer, *copies)
            number: Node = ZERO
            for tag in (tag for tag in owners if extents[tag] is not Const(1)):
                number = Call("add", Call("mul", number, extents[tag]), indices[tag])
            starts[buffer] = launches.product(number, launches.element_count(buffer))
        body = _for_one_thread(body, extents, indices, starts)
        used = dict.fromkeys(uses(body))
        inner = {getattr(s, "var", None) for s in ir.walk_statements(body)}
        inner |= {s.buffer for s in ir.walk_statements(body) if isinstance(s, ir.Allocate)}
        for lost in used.keys() - inner - self._names.keys() - set(indices.values()):
            raise _unknown_to_the_host(lost.name)
        kernel = DeviceKernel(
            f"{self._stem}__kernel{len(self.kernels)}",
            tuple(thing for thing in used if thing in self._names and thing not in inner),
            extents,
            {tag: var for tag, var in indices.items() if var in used},
            body,
            may_fail(body),
        )
        self.kernels.append(kernel)
        names = [STATUS] * kernel.may_fail + [self._names[each] for each in kernel.parameters]
        yield ["launch", kernel.name, counts, names]

    def _is_known(self, root: Node) -> bool:
        """Whether it is arithmetic on sizes, which never wraps, so that Python's integers do it."""

        def is_plain(node: Node) -> bool:
            match node:
                case Call(op):
                    return op in EXACT and node.dtype in (INDEX, "bool")
                case Cast():
                    return node.dtype == INDEX
            return isinstance(node, Const | Select) or node in self._names

        return all(is_plain(node) and not is_float(node.dtype) for node in traversal.walk(root))

    def _expression(self, node: Node) -> Any:
        match node:
            case Const(value):
                return value
            case Var():
                return self._names[node]
            case Cast(value):
                return self._expression(value)
        return [getattr(node, "op", "select"), *map(self._expression, node.args)]


def _unknown_to_the_host(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{what} decides a launch or its memory, but only the device could work it out; "
        "reorder the loops so that it stands inside a bound one"
    )


def _spilled(body: ir.Body, extents: dict[str, Node]) -> Iterator[ir.Buffer]:
    """The buffers of a launch that do not fit on the chip."""
    threads = launches.product(*(extents[tag] for tag in THREAD_TAGS))
    count = max(threads.value, 1) if isinstance(threads, Const) else Limits.threads
    room = min(_THREAD_BYTES, _BLOCK_BYTES // count)
    allocated = (s.buffer for s in ir.walk_statements(body) if isinstance(s, ir.Allocate))
    for buffer in dict.fromkeys(allocated):
        size = launches.constant_bytes(buffer)
        is_own = buffer.scope != "shared" or not launches.is_launch(body[0])
        if size is None or (is_own and size > room):
            yield buffer
        elif is_own:
            room -= size


def _for_one_thread(
    body: ir.Body, extents: dict[str, Node], indices: dict[str, Var], starts: dict[ir.Buffer, Node]
) -> ir.Body:
    """Each bound loop becomes its one iteration. A spilled buffer is used from its start on."""

    def moved(buffer: Any, at: Node) -> tuple[Node]:
        return (Call("add", starts[buffer], at) if buffer in starts else at,)

    def own_element(load: Load) -> Node:
        return Load(load.source, moved(load.source, *load.indices), load.mask)

    def rule(statement: ir.Statement) -> ir.Body:
        statement = ir.with_expressions(
            statement, lambda n: traversal.replace_loads(n, own_element)
        )
        match statement:
            case ir.For(var, _, stop, inner, thread=tag) if tag in TAGS:
                inner = (ir.Let(var, indices[tag]), *inner)
                return (
                    inner
                    if stop is extents[tag]
                    else (ir.If(Call("lt", indices[tag], stop), inner),)
                )
            case ir.Allocate(buffer) if buffer in starts:
                return ()
            case ir.Store(buffer, (at,)):
                return (replace(statement, indices=moved(buffer, at)),)
        return (statement,)

    return ir.rewrite_statements(body, rule)
