"""A prepared function as C source. Its loops are scalar, with hints for the compiler.

Each C function returns a status, as in `refcomp.runtime.kernel`. A parallel loop becomes a
function of a range, which the runtime calls through a task that unpacks its arguments.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from refcomp.errors import UnsupportedError
from refcomp.ir import statements as ir
from refcomp.ir import traversal
from refcomp.ir.algebra.intervals import Interval, hull, interval_of
from refcomp.ir.dtypes import INDEX, itemsize
from refcomp.ir.nodes import TRUE, Const, Node, Var
from refcomp.lowering.codegen.c import slots
from refcomp.lowering.codegen.c.expressions import ATOM, COMPARISON, SUM, UNARY, CSpeller
from refcomp.lowering.codegen.c.operations import Helpers, prelude
from refcomp.lowering.codegen.c.scopes import Scopes
from refcomp.lowering.codegen.c.text import c_type, identifier, string
from refcomp.lowering.codegen.expressions import Text
from refcomp.lowering.codegen.outlining import uses
from refcomp.lowering.codegen.source import PythonSource, annotation
from refcomp.lowering.codegen.unrolling import limit_unrolling
from refcomp.runtime.aligned_arrays import pack
from refcomp.runtime.kernel import OUT_OF_MEMORY, slot_order

ENTRY_MACRO = "RC_ENTRY"
MOST_STATIC_BYTES = 2**31  # code reaches its data by offsets of 32 bits
_TILE_BYTES = 8 << 10  # a buffer this small goes on the stack
_STACK_BYTES = 128 << 10  # for all such buffers at once


def generate(function: ir.Function, original: ir.Function) -> PythonSource:
    """One file. Its entry takes slots, and is named by the macro `ENTRY_MACRO`."""
    helpers, stem = Helpers(), identifier(f"{function.name}_kernel", ())
    writer = CWriter(original, helpers)
    writer.kernel(function, stem, "static ")
    parameters = slot_order(function)
    arguments = ["runtime", *slots.unpacked(parameters, slots.written(function.body))]
    entry = (
        f"#ifndef {ENTRY_MACRO}\n#define {ENTRY_MACRO} {stem}_entry\n#endif\n\n"
        f"int32_t {ENTRY_MACRO}(const rc_slot *slots, const rc_runtime *runtime)\n"
        f"{{\n{'' if parameters else '    (void)slots;'}{slots.returning(stem, arguments)}\n}}\n"
    )
    text = "\n".join(filter(None, [prelude(), str(helpers), *writer.functions, entry]))
    signature = tuple(map(annotation, parameters))
    return PythonSource(text, signature, tuple(writer.messages), writer.calls_python)


def _with_locals(sizes: Mapping[Var, Interval], body: ir.Body) -> dict[Var, Interval]:
    """The ranges of `sizes`, and so those of the indices that `body` defines."""
    ranges = dict(sizes)
    for statement in ir.walk_statements(body):
        match statement:
            case ir.For(var, start, stop):
                found = interval_of(start, ranges)[0], interval_of(stop, ranges)[1] - 1
            case ir.Let(var, value) if var.dtype == INDEX:
                found = interval_of(value, ranges)
            case _:
                continue
        ranges[var] = hull(found, ranges.get(var, found))
    return ranges


class CWriter(Scopes):
    """Writes one kernel into `functions`. With `ranges` of its sizes, it never allocates.

    Its large buffers then lie in scratch memory, each as large as those sizes can make it.
    """

    FOREVER, IF = "for (;;)", "if ({})"

    def __init__(
        self, original: ir.Function, helpers: Helpers, ranges: Mapping[Var, Interval] | None = None
    ) -> None:
        super().__init__(original)
        self.speller = CSpeller(self.text_of, self.names, helpers)
        self.scratch_bytes, self._static, self._kernel_name = 0, ranges is not None, ""
        self._ranges = dict(ranges or {})
        self._read: set[Any] = set()

    def kernel(self, function: ir.Function, name: str, linkage: str = "") -> str:
        """Write `function` under `name`, and return its prototype."""
        self._kernel_name, body = name, limit_unrolling(function.body)
        self.updated = set(function.updated)
        self._ranges = _with_locals(self._ranges, body) if self._ranges else {}
        roots = [node for s in ir.walk_statements(body) for node in ir.expressions(s)]
        self._read = {getattr(node, "source", node) for node in traversal.walk(*roots)}
        with self._function(f"{linkage}int32_t {name}", [], slot_order(function), body) as head:
            self.body(body)
        return head

    def outside(self, at: Node, extent: Node, mask: Node) -> str:
        self.name_value(at)
        test = f"{self.text_of(at)} < 0 || {self.text_of(at)} >= {self.text_of(extent).within(SUM)}"
        return test if mask is TRUE else f"{self.text_of(mask).within(COMPARISON)} && ({test})"

    def apart(self, first: str, second: str) -> str:
        return f"{first} != {second}"

    def negated(self, condition: Node) -> str:
        return f"!{self.text_of(condition).within(ATOM)}"

    def assign(self, name: str, like: Node, text: Text) -> None:
        self.line(f"const {slots.value_type(like.dtype)} {name} = {text};")

    def store(self, buffer: str, at: Node, value: Node, mask: Node) -> None:
        guard = "" if mask is TRUE else f"if ({self.text_of(mask)}) "
        self.line(f"{guard}{buffer}[{self.text_of(at)}] = {self.text_of(value)};")

    def prefetch(self, buffer: str, at: Node) -> None:
        self.line(f"RC_PREFETCH({buffer}, {self.text_of(at)});")

    def break_if(self, test: str) -> None:
        self.line(f"if ({test}) break;")

    def call_python(self, description: str, passed: list[Any], texts: list[str]) -> None:
        packed = [slots.packed(arg, text, passed) for arg, text in zip(passed, texts, strict=True)]
        self._pass_on_failure(packed, f"runtime->call_python({string(description)}, slots)")

    def _pass_on_failure(self, packed: Sequence[str], call: str) -> None:
        with self.block(""):
            self.line(f"const rc_slot slots[] = {{{', '.join(packed) or '{0}'}}};")
            self.line(f"const int32_t status = {call};")
            self.return_if("status", "status")

    def body(self, body: ir.Body) -> None:
        for statement in body:
            if isinstance(statement, ir.Allocate):
                self._allocate(statement.buffer)
                self._excuse_if_unread(statement.buffer)
            else:
                self.statement(statement)
            if isinstance(statement, ir.Let):
                self._excuse_if_unread(statement.var)

    def loop(self, loop: ir.For) -> None:
        if loop.kind == "parallel":
            return self._parallel(loop)
        if loop.stop.reads:  # the body may change what it reads
            self.name_value(loop.stop)
        self._loop(loop, str(self.text_of(loop.start)), self.text_of(loop.stop).within(SUM))

    def _excuse_if_unread(self, thing: Var | ir.Buffer) -> None:
        if thing not in self._read:
            self.line(f"(void){self.names[thing]};")

    def _allocate(self, buffer: ir.Buffer) -> None:
        self.evaluate(*buffer.extents)
        name, element = self.bind(buffer), c_type(buffer.dtype)
        fixed = all(isinstance(extent, Const) for extent in buffer.extents)
        most = (max(interval_of(extent, self._ranges)[1], 0) for extent in buffer.extents)
        count = max(math.prod(most), 1)
        _, size = pack([count * itemsize(buffer.dtype)])
        if fixed and size <= _TILE_BYTES and self._stack_used + size <= _STACK_BYTES:
            self._stack_used += size
            # The zeros are never read, but a compiler that cannot see so would warn.
            self.line(f"{element} {name}[{count}] = {{0}};")
        elif not self._static:
            extents = [self.text_of(extent).within(UNARY) for extent in buffer.extents]
            total = count if fixed else f"(int64_t){' * '.join(extents)}"
            call = f"{self.speller.helpers.allocation()}(sizeof({element}), {total})"
            self.line(f"{element} *restrict {name} = {call};")
            self.return_if(f"!{name}", OUT_OF_MEMORY, "out of memory")
            self._heap.append(name)
        elif size < MOST_STATIC_BYTES:
            place = f"runtime->scratch() + {self._scratch_used}"
            self.line(f"{element} *restrict {name} = (void *)({place});")
            self._scratch_used += size
            self.scratch_bytes = max(self.scratch_bytes, self._scratch_used)
        else:
            raise UnsupportedError(
                f"{buffer.name}, within a kernel, may be too large for static memory"
            )

    def _loop(self, loop: ir.For, start: str, stop: str) -> None:
        if loop.kind == "unrolled":
            self.line(f"RC_UNROLL({max(loop.stop.value - loop.start.value, 1)})")  # type: ignore[attr-defined]
        # The hint denies all dependences, which is false of a buffer that each iteration reuses.
        elif loop.kind == "vectorized" and all(
            isinstance(s, ir.Store | ir.Let | ir.If) for s in ir.walk_statements(loop.body)
        ):
            self.line("RC_VECTORIZE")
        with self._scope():
            name = self.bind(loop.var)
            with self.block(f"for (int64_t {name} = {start}; {name} < {stop}; {name}++)"):
                self.body(loop.body)

    def _parallel(self, loop: ir.For) -> None:
        bounds = f"{self.text_of(loop.start)}, {self.text_of(loop.stop)}"
        captured = [used for used in uses(loop.body) if used in self.names]
        # No variable's name has two underscores in a row.
        name, written = (
            f"{self._kernel_name}__parallel{len(self.functions) // 2}",
            slots.written(loop.body),
        )
        range_of = ["int64_t start", "int64_t stop"]
        with self._function(f"static int32_t {name}", range_of, captured, loop.body):
            self._loop(loop, "start", "stop")
        self.functions.append(slots.task(name, captured, written))
        packed = [slots.packed(used, self.names[used], written) for used in captured]
        call = f"rc_parallel(runtime, {name}_task, slots, {bounds})"
        self._pass_on_failure([*packed, "{.input = runtime}"], call)
