"""A function as Python source for numba-cuda: kernels, and a host function that launches them.

What stands around the launches runs on the host. What stands between them, bound to nothing,
becomes a kernel of one thread. A kernel that fails writes the failure's number to `status[0]`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from refcomp.errors import UnsupportedError
from refcomp.ir import statements as ir
from refcomp.ir.dtypes import itemsize
from refcomp.ir.nodes import ZERO, Call, Node
from refcomp.lowering.codegen.cuda import launches
from refcomp.lowering.codegen.cuda.expressions import LIBRARY, DeviceSpeller, type_name
from refcomp.lowering.codegen.cuda.operations import spell_out_operations
from refcomp.lowering.codegen.outlining import uses
from refcomp.lowering.codegen.source import Writer, annotation
from refcomp.lowering.codegen.statements import FunctionText, StatementWriter
from refcomp.lowering.passes.flatten import flatten_indices
from refcomp.lowering.passes.masks import mask_conditionals
from refcomp.lowering.passes.narrow_types import emulate_narrow_types
from refcomp.lowering.pipeline import run_passes
from refcomp.runtime.kernel import slot_order
from refcomp.te.schedule.threads import BLOCK_TAGS, THREAD_TAGS

_LOCAL_BYTES = 16 << 10  # a thread's larger buffers are parts of one in global memory


@dataclass(frozen=True)
class CudaSource:
    """Python text. `function` is what it was written from, with narrow types as their bits."""

    text: str
    function: ir.Function
    entry: str
    kernels: dict[str, tuple[str, ...]]  # the types of each one's parameters, such as "int8*"
    messages: tuple[str, ...]

    def namespace(self) -> dict[str, Any]:
        """The functions, by name. This needs numba-cuda."""
        namespace: dict[str, Any] = {"__name__": "kernels"}
        try:
            exec(compile(self.text, "<cuda>", "exec"), namespace)
        except SyntaxError as error:
            raise UnsupportedError(f"{error.msg} in a kernel; fuse some of its loops") from None
        return namespace


def generate(function: ir.Function, strict: bool = False) -> CudaSource:
    """The source for a function from `pipeline.lower` or `pipeline.admit`."""
    passes = (_scalar_loops, emulate_narrow_types, mask_conditionals, flatten_indices)
    function = run_passes(function, (*passes, spell_out_operations))
    writer = _CudaWriter(function, strict)
    with writer.definition(writer.entry_name, slot_order(function), on_device=False):
        writer.host(function.body)
        writer.line("return 0")
    names = ", ".join(sorted({"cuda", *writer.speller.used}))
    header = f"from {__package__}.device import {names}"
    text = "\n\n\n".join([header, *writer.functions]) + "\n"
    return CudaSource(text, function, writer.entry_name, writer.kernels, tuple(writer.messages))


def _scalar_loops(function: ir.Function) -> ir.Function:
    """A thread has no vectors and forks nothing, so the loops that are not bound are plain."""

    def rule(statement: ir.Statement) -> ir.Body:
        match statement:
            case ir.For(var, start, stop, body) if not launches.is_launch(statement):
                return (ir.For(var, start, stop, body),)
            case ir.CallPacked(name):
                raise UnsupportedError(f"a GPU cannot call the Python function {name}")
        return () if isinstance(statement, ir.Prefetch) else (statement,)

    return replace(function, body=ir.rewrite_statements(function.body, rule))


class _CudaWriter(Writer):
    reserved = Writer.reserved | {"cuda", "int", *LIBRARY.values()}

    def __init__(self, function: ir.Function, strict: bool) -> None:
        super().__init__(function.name, function)
        self.speller = DeviceSpeller(self.text_of, self.names, strict)
        self.kernels: dict[str, tuple[str, ...]] = {}
        self.extents: dict[str, Node] = {}  # of the launch being written
        self.on_device = False

    @contextmanager
    def definition(self, name: str, parameters: Sequence[Any], on_device: bool) -> Iterator[None]:
        outer, self.frame, self.on_device = self.frame, FunctionText(), on_device
        with self.block(""):
            header = f"def {name}({', '.join(['status', *map(self.bind, parameters)])}):"
            yield
        decorator = ["@cuda.jit"] if on_device else []
        self.functions.append("\n".join([*decorator, header, *(self.frame.lines or ["    pass"])]))
        self.frame, self.on_device = outer, False

    check = StatementWriter.check  # a device cannot tell Python the index

    def return_if(self, test: object, status: object, remark: str) -> None:
        if not self.on_device:
            return super().return_if(test, status, remark)
        with self.block(f"if {test}:"):
            self.line(f"status[0] = {status}")
            self.line(f"return  # {remark!a}")

    # The host.

    def host(self, body: ir.Body) -> None:
        unbound: list[ir.Statement] = []
        for statement in body:
            nodes = ir.expressions(statement)
            is_known = not any(node.reads for node in nodes)
            if isinstance(statement, ir.Allocate):
                self.device_array(statement.buffer, launches.product(*_lengths(statement.buffer)))
            elif isinstance(statement, ir.Assert) and is_known and not unbound:
                self.statement(statement)
            elif any(map(launches.is_launch, ir.walk_statements([statement]))):
                self.launch(tuple(unbound))
                unbound = []
                if launches.is_launch(statement):
                    self.launch((statement,))
                elif is_known:
                    self.statement(statement)
                else:
                    raise UnsupportedError(
                        "a loop whose extent comes from data stands outside all the bound loops; "
                        "reorder it to stand inside one"
                    )
            elif not isinstance(statement, ir.Barrier):  # a launch waits for the one before it
                unbound.append(statement)
        self.launch(tuple(unbound))

    def device_array(self, buffer: ir.Buffer, length: Node) -> None:
        self.evaluate(length)
        self.speller.used.add(dtype := type_name(buffer.dtype))
        self.line(f"{self.bind(buffer)} = cuda.device_array({self.text_of(length)}, {dtype})")

    def launch(self, body: ir.Body) -> None:
        """Write a kernel for `body`, and the lines that launch it."""
        if not body:
            return
        self.extents = launches.launch_extents(body)
        for test in launches.check_limits(body, self.extents):
            self.statement(test)
        statements = list(ir.walk_statements(body))
        buffers = [s.buffer for s in statements if isinstance(s, ir.Allocate)]
        spilled = {b: self.owners(b) for b in buffers if not self.fits_on_chip(b, body)}
        for buffer, tags in spilled.items():
            counts = [self.extents[tag] for tag in tags]
            self.device_array(buffer, launches.product(*_lengths(buffer), *counts))
        sizes = [var for buffer in spilled for extent in buffer.extents for var in extent.vars]
        captured = [x for x in dict.fromkeys((*uses(body), *spilled, *sizes)) if x in self.names]
        name = f"{self.entry_name}__kernel{len(self.kernels)}"
        self.kernels[name] = ("int32*", *map(annotation, captured))
        with self.definition(name, captured, on_device=True):
            for tag in sorted({s.thread for s in statements if launches.is_launch(s)}):  # type: ignore[union-attr]
                self.names[tag] = self.fresh(tag.replace("Idx", ""))
                self.line(f"{self.names[tag]} = {self.speller.call('int64', f'cuda.{tag}')}")
            for buffer in buffers:
                self.declare(buffer, spilled.get(buffer))
            self.body(body)
        self.evaluate(*self.extents.values())
        grid, block = (", ".join(map(self.count, tags)) for tags in (BLOCK_TAGS, THREAD_TAGS))
        arguments = ", ".join(["status", *(self.names[thing] for thing in captured)])
        self.line(f"{name}[({grid}), ({block})]({arguments})")
        may_fail = any(
            isinstance(s, ir.Assert) or any(node.checks for node in ir.expressions(s))
            for s in statements
        )
        if may_fail:
            with self.block("if status[0] != 0:"):
                self.line("return status[0]")

    def count(self, tag: str) -> str:
        text = self.text_of(self.extents[tag]).text
        return text if text.isdigit() else f"int({text})"

    def fits_on_chip(self, buffer: ir.Buffer, body: ir.Body) -> bool:
        size = launches.constant_bytes(buffer)
        is_shared = buffer.scope == "shared" and launches.is_launch(body[0])
        return size is not None and (size <= _LOCAL_BYTES or is_shared)

    def owners(self, buffer: ir.Buffer) -> tuple[str, ...]:
        """The axes along which each index has a copy of `buffer`."""
        return BLOCK_TAGS if buffer.scope == "shared" else launches.TAGS

    # The device.

    def declare(self, buffer: ir.Buffer, owners: Sequence[str] | None) -> None:
        self.speller.used.add(dtype := type_name(buffer.dtype))
        if owners is None:
            length = max((launches.constant_bytes(buffer) or 0) // itemsize(buffer.dtype), 1)
            space = "shared" if buffer.scope == "shared" else "local"
            self.line(f"{self.bind(buffer)} = cuda.{space}.array({length}, {dtype})")
            return
        number = "0"
        for tag in owners:
            count = tag.replace("blockIdx", "gridDim").replace("threadIdx", "blockDim")
            number = f"({number}) * cuda.{count} + cuda.{tag}"
        self.evaluate(share := launches.product(*_lengths(buffer)))
        whole = self.names[buffer]
        self.line(f"{self.bind(buffer)} = {whole}[({number}) * ({self.text_of(share)}) :]")

    def body(self, body: ir.Body) -> None:
        if not self.on_device:
            return self.host(body)
        for statement in body:
            if isinstance(statement, ir.Barrier):
                self.line("cuda.syncthreads()")
            elif not isinstance(statement, ir.Allocate):
                self.statement(statement)

    def loop(self, loop: ir.For) -> None:
        if not loop.thread:
            return super().loop(loop)
        stop = self.text_of(loop.stop)
        name = self.names[loop.var] = self.names[loop.thread]
        spans_all = loop.stop is self.extents[loop.thread]
        with self.block("" if spans_all else f"if {name} < {stop.within(1)}:"):
            self.body(loop.body)


def _lengths(buffer: ir.Buffer) -> list[Node]:
    return [Call("max", extent, ZERO) for extent in buffer.extents]
