"""A prepared function as Python source, which Numba compiles and which also runs as it is.

Each function returns a status: 0, or the number of a failure. Its annotations give Numba its
types: "float32*" is a flat buffer, "float32x16" a vector. A parallel loop becomes a serial
function of a range.
"""

import keyword
import math
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from refcomp.errors import UnsupportedError
from refcomp.ir import statements as ir
from refcomp.ir import traversal
from refcomp.ir.dtypes import itemsize
from refcomp.ir.nodes import TRUE, ZERO, Broadcast, Checked, Const, Node, Ramp, Var
from refcomp.lowering.codegen import numpy_intrinsics
from refcomp.lowering.codegen.expressions import Speller, Text, uniform
from refcomp.lowering.codegen.outlining import outline, uses
from refcomp.lowering.codegen.unrolling import limit_unrolling
from refcomp.lowering.copies import Pair, copied_pair
from refcomp.runtime import callbacks
from refcomp.runtime.kernel import OUT_OF_MEMORY, slot_order

_RESERVED = frozenset(
    (
        *vars(numpy_intrinsics),
        *keyword.kwlist,
        "range",
        "bool",
        "runtime",
        "status",
        "start",
        "stop",
    )
)
_LONGEST_TEXT = 100  # a longer subexpression gets a name, which also bounds the parentheses
_MOST_ARGUMENTS = 24
_STACK_BYTES = 256 << 10  # for all the buffers in a chain of calls
_TILE_BYTES = 4 << 10  # a buffer this small may be registers, and is given a share of its own


@dataclass(frozen=True)
class Source:
    """Python text whose last function is the entry. Status `n` means `messages[n - 1]`."""

    text: str
    signature: tuple[str, ...]
    messages: tuple[str, ...]
    calls_python: bool

    def entry(self) -> Any:
        """The entry function, unjitted. Its `__globals__` hold the others."""
        # There is no such file: a debugger or a traceback asks the loader for the text.
        name = f"kernel_{zlib.crc32(self.text.encode()):08x}"
        loader = SimpleNamespace(get_source=lambda _: self.text)
        namespace: dict[str, Any] = {"__name__": name, "__loader__": loader}
        exec(compile(self.text, f"{name}.py", "exec"), namespace)
        return namespace[next(reversed(namespace))]


def generate(function: ir.Function, original: ir.Function | None = None) -> Source:
    """The source of a prepared function. `original` tells Python callees the true dtypes."""
    writer = Writer(function.name, original or function)
    parameters = slot_order(function)
    writer.updated = set(function.updated)
    body = outline(limit_unrolling(function.body))
    with writer.function(writer.entry_name, ['runtime: "runtime"'], parameters):
        writer.body(body)
    imports = ", ".join(sorted(writer.speller.used))
    header = [f"from {numpy_intrinsics.__name__} import {imports}"] if imports else []
    text = "\n\n\n".join(header + writer.functions) + "\n"
    signature = tuple(map(annotation, parameters))
    return Source(text, signature, tuple(writer.messages), "call_packed" in writer.speller.used)


def annotation(parameter: ir.Buffer | Var) -> str:
    if isinstance(parameter, ir.Buffer):
        return f"{parameter.dtype}*"
    return parameter.dtype + (f"x{parameter.lanes}" if parameter.lanes > 1 else "")


def packed_key(call: ir.CallPacked) -> tuple[str, ...]:
    return call.name, *(arg.name if isinstance(arg, ir.Buffer) else "" for arg in call.args)


@dataclass
class FunctionText:
    """The function being written."""

    stack_bytes: int
    lines: list[str] = field(default_factory=list)
    depth: int = 1
    taken: Counter[str] = field(default_factory=Counter)


class Writer:
    """Writes statements as lines of Python, and collects the functions that they make."""

    reserved = _RESERVED

    def __init__(self, name: str, original: ir.Function) -> None:
        self.functions: list[str] = []
        self.messages: dict[str, int] = {}
        self.names: dict[Any, str] = {}
        self.texts: dict[Node, Text] = {}
        self.speller = Speller(self.text_of, self.names)
        self.frame = FunctionText(0)
        self.entry_name = ""
        self.entry_name = self.fresh(name)
        self.parts = 0
        self.updated: set[Pair] = set()
        self.packed_calls = {
            packed_key(s): s
            for s in ir.walk_statements(original.body)
            if isinstance(s, ir.CallPacked)
        }

    def fresh(self, wanted: str) -> str:
        """An identifier like `wanted` that this function has not used."""
        stem = re.sub(r"[^A-Za-z0-9]+", "_", wanted)[:40].strip("_")
        stem = stem if stem[:1].isalpha() else f"v{stem}"
        name, taken = stem, self.frame.taken
        while name in self.reserved or name in taken or name == self.entry_name:
            taken[stem] += 1
            name = f"{stem}_{taken[stem]}"
        taken[name] = 1
        return name

    def bind(self, thing: Var | ir.Buffer) -> str:
        name = self.names[thing] = self.fresh(thing.name)
        return name

    def line(self, text: object) -> None:
        self.frame.lines.append("    " * self.frame.depth + str(text))

    @contextmanager
    def scope(self, header: str | None) -> Iterator[None]:
        """An indented block, at whose end the names that it bound are forgotten."""
        outer = dict(self.names)
        if header:
            self.line(header)
        self.frame.depth += bool(header)
        length = len(self.frame.lines)
        yield
        if len(self.frame.lines) == length and header:
            self.line("pass")
        self.frame.depth -= bool(header)
        self.names.clear()
        self.names.update(outer)

    @contextmanager
    def function(
        self, name: str, leading: list[str], parameters: Sequence[Var | ir.Buffer]
    ) -> Iterator[None]:
        outer, self.frame = self.frame, FunctionText(self.frame.stack_bytes)
        with self.scope(None):
            declared = [f'{self.bind(p)}: "{annotation(p)}"' for p in parameters]
            yield
        header = f"def {name}({', '.join(leading + declared)}):"
        self.functions.append("\n".join([header, *self.frame.lines, "    return 0"]))
        self.frame = outer

    def text_of(self, node: Node) -> Text:
        return self.texts.get(node) or self.speller.spell(node)

    def evaluate(self, *roots: Node) -> None:
        """Make `roots` ready to be spelt: write their checks, and name their shared parts."""
        self.texts = {}
        nodes = list(traversal.walk(*roots))
        readers = Counter([*roots, *(arg for node in nodes for arg in node.args)])
        for node in nodes:
            if isinstance(node, Checked):
                at = node.index
                at = Broadcast(at, node.lanes) if at.lanes < node.lanes else at
                self.fail_if(self.speller.outside(at, node.extent, node.mask), node.message)
                self.texts[node] = self.text_of(at)
            elif isinstance(node, Ramp | Broadcast):
                # These may be spelt in other ways, so it is their operands that are shared.
                for arg in node.args:
                    if readers[node] > 1 and arg.args:
                        self.name_value(arg)
            elif node.args:
                text = self.texts[node] = self.speller.spell(node)
                if readers[node] > 1 or (len(text.text) > _LONGEST_TEXT and node not in roots):
                    self.name_value(node)

    def name_value(self, node: Node) -> None:
        text = self.text_of(node).text
        if not text.isidentifier():
            self.texts[node] = Text(self.fresh("t"))
            self.line(f"{self.texts[node]} = {text}")

    def fail_if(self, condition: object, message: str) -> None:
        status = self.messages.setdefault(message, len(self.messages) + 1)
        self.line(f"if {condition}:")
        self.line(f"    return {status}  # {message!a}")

    def pass_on_failure(self, function: str, *arguments: object) -> None:
        while len(arguments) > _MOST_ARGUMENTS:
            rest = self.speller.call("more", *arguments[-_MOST_ARGUMENTS // 2 :])
            arguments = (*arguments[: -_MOST_ARGUMENTS // 2], rest)
        self.line(f"status = {self.speller.call(function, *arguments)}")
        self.line("if status != 0:")
        self.line("    return status")

    def body(self, body: ir.Body) -> None:
        on_heap: list[ir.Buffer] = []
        last_use: dict[ir.Buffer, int] = {}
        for position, statement in enumerate(body):
            if not isinstance(statement, ir.Allocate):
                self.statement(statement)
            elif self.allocate(statement.buffer):
                on_heap.append(statement.buffer)
                last_use = last_use or {
                    buffer: n for n, s in enumerate(body) for buffer in ir.buffers_used([s])
                }
            for buffer in [b for b in on_heap if last_use.get(b, 0) <= position]:
                self.line(self.speller.call("release", self.names[buffer]))
                on_heap.remove(buffer)

    def allocate(self, buffer: ir.Buffer) -> bool:
        """Allocate `buffer`, and say whether that was on the heap."""
        self.evaluate(*buffer.extents)
        name, dtype = self.bind(buffer), f'"{buffer.dtype}"'
        if all(isinstance(extent, Const) for extent in buffer.extents):
            size = math.prod(max(e.value, 0) for e in buffer.extents if isinstance(e, Const))
            needed = size * itemsize(buffer.dtype)
            limit = _STACK_BYTES if needed <= _TILE_BYTES else _STACK_BYTES // 2
            if self.frame.stack_bytes + needed <= limit:
                self.frame.stack_bytes += max(needed, 64)
                self.line(f"{name} = {self.speller.call('stack', dtype, size)}")
                return False
        self.line(f"{name} = {self.speller.call('allocate', dtype, *buffer.extents)}")
        self.line(f"if {self.speller.call('missing', name)}:")
        self.line(f"    return {OUT_OF_MEMORY}  # out of memory")
        return True

    def statement(self, statement: ir.Statement) -> None:
        speller = self.speller
        if pair := copied_pair(statement, self.updated):
            self.updated.remove(pair)
            with self.scope(f"if {speller.call('apart', *map(self.names.get, pair))}:"):
                self.statement(statement)
            return self.updated.add(pair)
        if not isinstance(statement, ir.While | ir.CallPacked):
            self.evaluate(*ir.expressions(statement))
        match statement:
            case ir.For():
                self.loop(statement)
            case ir.While(condition, body):
                with self.scope("while True:"):
                    self.evaluate(condition)
                    self.line(f"if not {self.text_of(condition)}:")
                    self.line("    break")
                    self.body(body)
            case ir.If(condition, body) if condition is TRUE:
                name, captured = self.part("part", body)
                with self.function(name, ['runtime: "runtime"'], captured):
                    self.body(body)
                self.pass_on_failure("call", name, "runtime", *map(self.names.get, captured))
            case ir.If(condition, body, orelse):
                with self.scope(f"if {self.text_of(condition)}:"):
                    self.body(body)
                if orelse:
                    with self.scope("else:"):
                        self.body(orelse)
            case ir.Let(var, value):
                text = self.text_of(value)
                self.line(f"{self.bind(var)} = {text}")
            case ir.Store(buffer, (at,), value, mask) if mask is TRUE:
                text = self.text_of(uniform(value))
                self.line(f"{self.names[buffer]}[{speller.subscript(at)}] = {text}")
            case ir.Store(buffer, (at,), value, mask):
                place = self.names[buffer], speller.subscript(at)
                self.line(speller.call("store", *place, value, speller.mask(mask)))
            case ir.Assert(condition, message):
                self.fail_if(f"not {self.text_of(condition)}", message)
            case ir.Prefetch(buffer, (at,)):
                first = at.base if isinstance(at, Ramp) else at
                self.line(speller.call("prefetch", self.names[buffer], first))
            case ir.CallPacked():
                self.call_packed(statement)
            case _:
                raise UnsupportedError(
                    f"native code has no {type(statement).__name__} of this form; "
                    'the target "interp" runs every loop program'
                )

    def part(self, kind: str, body: ir.Body) -> tuple[str, list[Var | ir.Buffer]]:
        """A name for `body` as a function, and what it takes from this one."""
        self.parts += 1  # No variable's name has two underscores in a row.
        return f"{self.entry_name}__{kind}{self.parts}", [u for u in uses(body) if u in self.names]

    def loop(self, loop: ir.For) -> None:
        start, stop = self.text_of(loop.start), self.text_of(loop.stop)
        bounds = [stop] if loop.start is ZERO else [start, stop]
        if loop.kind == "parallel":
            name, captured = self.part("parallel", loop.body)
            leading = ['start: "index"', 'stop: "index"', 'runtime: "runtime"']
            with self.function(name, leading, captured):
                self.iterate(loop, "range(start, stop)")
            arguments = ["runtime", *map(self.names.get, captured)]
            self.pass_on_failure("parallel", "runtime", name, start, stop, *arguments)
        elif loop.kind == "unrolled":
            self.iterate(loop, self.speller.call("unrolled", *bounds))
        else:
            self.iterate(loop, f"range({', '.join(map(str, bounds))})")

    def iterate(self, loop: ir.For, values: object) -> None:
        name = self.fresh(loop.var.name)
        with self.scope(f"for {name} in {values}:"):
            self.names[loop.var] = name
            self.body(loop.body)

    def call_packed(self, call: ir.CallPacked) -> None:
        arguments: list[object] = []
        for arg in call.args:
            arguments += [self.names[arg], *arg.extents] if isinstance(arg, ir.Buffer) else [arg]
        self.evaluate(*(argument for argument in arguments if isinstance(argument, Node)))
        description = callbacks.describe(call, self.packed_calls.get(packed_key(call), call))
        self.pass_on_failure("call_packed", "runtime", ascii(description), *arguments)
