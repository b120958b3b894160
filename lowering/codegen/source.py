"""Loop IR as Python source, which Numba compiles and which also runs as it is.

The function has been through `pipeline.prepare`, so its buffers are flat and its vectors explicit.
Each function returns a status: 0, or the number of a failure. Its annotations give Numba its
types: "float32*" is a flat buffer, "float32x16" a vector. A parallel loop becomes a serial
function of a range.
"""

import keyword
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from refcomp.ir import statements as ir
from refcomp.ir.dtypes import itemsize
from refcomp.ir.nodes import TRUE, ZERO, Checked, Const, Node, Var
from refcomp.lowering.codegen import numpy_intrinsics
from refcomp.lowering.codegen.expressions import PythonSpeller, Text, uniform
from refcomp.lowering.codegen.outlining import outline, uses
from refcomp.lowering.codegen.statements import FunctionText, StatementWriter
from refcomp.lowering.codegen.unrolling import limit_unrolling
from refcomp.runtime import bad_indices, callbacks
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
_MOST_ARGUMENTS = 24
_STACK_BYTES = 256 << 10  # for all the buffers in a chain of calls
_TILE_BYTES = 4 << 10  # a buffer this small may be registers, and is given a share of its own


@dataclass(frozen=True)
class PythonSource:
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


def generate(
    function: ir.Function, original: ir.Function | None = None, writer: "PythonWriter | None" = None
) -> PythonSource:
    """The source of a prepared function. `original` tells Python callees the true dtypes."""
    writer = writer or PythonWriter(function.name, original or function)
    parameters = slot_order(function)
    writer.updated = set(function.updated)
    body = outline(limit_unrolling(function.body))
    with writer.function(writer.entry_name, ['runtime: "runtime"'], parameters):
        writer.body(body)
    imports = ", ".join(sorted(writer.speller.used))
    header = [f"from {numpy_intrinsics.__name__} import {imports}"] if imports else []
    text = "\n\n\n".join(header + writer.functions) + "\n"
    signature = tuple(map(annotation, parameters))
    return PythonSource(text, signature, tuple(writer.messages), writer.calls_python)


def annotation(parameter: ir.Buffer | Var) -> str:
    if isinstance(parameter, ir.Buffer):
        return f"{parameter.dtype}*"
    return parameter.dtype + (f"x{parameter.lanes}" if parameter.lanes > 1 else "")


class PythonWriter(StatementWriter):
    """Writes statements as lines of Python, and collects the functions that they make."""

    FOREVER, IF = "while True:", "if {}:"
    reserved = _RESERVED

    def __init__(self, name: str, original: ir.Function) -> None:
        super().__init__(original)
        self.speller = PythonSpeller(self.text_of, self.names)
        self.entry_name = ""
        self.entry_name = self.fresh(name)
        self.parts = self.stack_bytes = 0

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

    def temporary(self) -> str:
        return self.fresh("t")

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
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
        outer, self.frame = (self.frame, self.stack_bytes), FunctionText()
        with self.block(""):
            declared = [f'{self.bind(p)}: "{annotation(p)}"' for p in parameters]
            yield
        header = f"def {name}({', '.join(leading + declared)}):"
        self.functions.append("\n".join([header, *self.frame.lines, "    return 0"]))
        self.frame, self.stack_bytes = outer

    def otherwise(self) -> AbstractContextManager[None]:
        return self.block("else:")

    def outside(self, at: Node, extent: Node, mask: Node) -> Text:
        return self.speller.outside(at, extent, mask)

    def check(self, check: Checked, at: Node) -> None:
        values, source = [at, check.extent], ""
        if load := bad_indices.origin_of(check):
            source, inner = load.source.name, load.source.extents[1:]
            # A part of a function is not given the sizes that its statements do not mention.
            is_known = all(extent.vars <= load.vars for extent in inner)
            source += "" if is_known else ".flat"
            values += [*load.indices, *(inner if is_known else ())] if load.source.extents else []
        status = self.status_of(check.message)
        description = callbacks.describe_bad_index(status, check.message, source, len(values))
        arguments = status, ascii(description), self.speller.mask(check.mask), *values
        with self.block(f"if {self.outside(at, check.extent, check.mask)}:"):
            self.line(f"return {self.speller.call('bad_index', 'runtime', *arguments)}")

    def apart(self, first: str, second: str) -> Text:
        return self.speller.call("apart", first, second)

    def negated(self, condition: Node) -> str:
        return f"not {self.text_of(condition)}"

    def assign(self, name: str, like: Node, text: Text) -> None:
        self.line(f"{name} = {text}")

    def store(self, buffer: str, at: Node, value: Node, mask: Node) -> None:
        place = self.speller.subscript(at)
        if mask is TRUE:
            self.line(f"{buffer}[{place}] = {self.text_of(uniform(value))}")
        else:
            self.line(self.speller.call("store", buffer, place, value, self.speller.mask(mask)))

    def prefetch(self, buffer: str, at: Node) -> None:
        self.line(self.speller.call("prefetch", buffer, at))

    def break_if(self, test: str) -> None:
        with self.block(f"if {test}:"):
            self.line("break")

    def return_if(self, test: object, status: object, remark: str) -> None:
        with self.block(f"if {test}:"):
            self.line(f"return {status}  # {remark!a}")

    def call_python(self, description: str, passed: list[Any], texts: list[str]) -> None:
        self.pass_on_failure("call_packed", "runtime", ascii(description), *texts)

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
            if self.stack_bytes + needed <= limit:
                self.stack_bytes += max(needed, 64)
                self.line(f"{name} = {self.speller.call('stack', dtype, size)}")
                return False
        self.line(f"{name} = {self.speller.call('allocate', dtype, *buffer.extents)}")
        self.return_if(self.speller.call("missing", name), OUT_OF_MEMORY, "out of memory")
        return True

    def branch(self, branch: ir.If) -> None:
        if branch.condition is not TRUE:
            return super().branch(branch)
        name, captured = self.part("part", branch.body)
        with self.function(name, ['runtime: "runtime"'], captured):
            self.body(branch.body)
        self.pass_on_failure("call", name, "runtime", *map(self.names.get, captured))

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
        with self.block(f"for {name} in {values}:"):
            self.names[loop.var] = name
            self.body(loop.body)
