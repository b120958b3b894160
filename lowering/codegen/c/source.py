"""A prepared function as C source. Its loops are scalar, with hints for the compiler.

Each C function returns a status, as in `refcomp.runtime.kernel`. A parallel loop becomes a
function of a range, which the runtime calls through a task that unpacks its arguments.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from refcomp.errors import UnsupportedError
from refcomp.ir import statements as ir
from refcomp.ir import traversal
from refcomp.ir.dtypes import itemsize
from refcomp.ir.nodes import TRUE, Checked, Const, Node, Var
from refcomp.lowering.codegen.c import slots
from refcomp.lowering.codegen.c.expressions import ATOM, COMPARISON, SUM, UNARY, Speller
from refcomp.lowering.codegen.c.operations import Helpers, prelude
from refcomp.lowering.codegen.c.scopes import Scopes
from refcomp.lowering.codegen.c.text import c_type, identifier, string
from refcomp.lowering.codegen.expressions import Text
from refcomp.lowering.codegen.outlining import uses
from refcomp.lowering.codegen.source import Source, annotation, packed_key
from refcomp.lowering.codegen.unrolling import limit_unrolling
from refcomp.lowering.copies import Pair, copied_pair
from refcomp.runtime import callbacks
from refcomp.runtime.kernel import OUT_OF_MEMORY, slot_order
from refcomp.runtime.memory import pack

ENTRY_MACRO = "RC_ENTRY"
_LONGEST_TEXT = 100  # a longer subexpression gets a name
_TILE_BYTES = 8 << 10  # a buffer this small goes on the stack
_STACK_BYTES = 128 << 10  # for all such buffers at once


def generate(function: ir.Function, original: ir.Function) -> Source:
    """One file. Its entry takes slots, and is named by the macro `ENTRY_MACRO`."""
    helpers, stem = Helpers(), identifier(f"{function.name}_kernel", ())
    writer = Writer(original, helpers)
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
    return Source(text, signature, tuple(writer.messages), writer.calls_python)


class Writer(Scopes):
    """Writes one kernel into `functions`. If `static`, large buffers lie in scratch memory."""

    def __init__(self, original: ir.Function, helpers: Helpers, static: bool = False) -> None:
        super().__init__()
        self.messages: dict[str, int] = {}
        self.scratch_bytes, self.calls_python = 0, False
        self._static, self._kernel_name = static, ""
        self._texts: dict[Node, Text] = {}
        self._read: set[Any] = set()
        self._updated: set[Pair] = set()
        self._speller = Speller(self._text_of, self._names, helpers)
        statements = ir.walk_statements(original.body)
        self._packed = {packed_key(s): s for s in statements if isinstance(s, ir.CallPacked)}

    def kernel(self, function: ir.Function, name: str, linkage: str = "") -> str:
        """Write `function` under `name`, and return its prototype."""
        self._kernel_name, body = name, limit_unrolling(function.body)
        self._updated = set(function.updated)
        roots = [node for s in ir.walk_statements(body) for node in ir.expressions(s)]
        self._read = {getattr(node, "source", node) for node in traversal.walk(*roots)}
        with self._function(f"{linkage}int32_t {name}", [], slot_order(function), body) as head:
            self._body(body)
        return head

    def _text_of(self, node: Node) -> Text:
        return self._texts.get(node) or self._speller.spell(node)

    def _evaluate(self, *roots: Node) -> None:
        """Make `roots` ready to be spelt: write their checks, and name their shared parts."""
        self._texts = {}
        nodes = list(traversal.walk(*roots))
        readers = Counter([*roots, *(arg for node in nodes for arg in node.args)])
        for node in nodes:
            if isinstance(node, Checked):
                self._name_value(node.index)
                at = self._texts[node] = self._text_of(node.index)
                test = f"{at} < 0 || {at} >= {self._text_of(node.extent).within(SUM)}"
                if node.mask is not TRUE:
                    test = f"{self._text_of(node.mask).within(COMPARISON)} && ({test})"
                self._fail_if(test, node.message)
            elif node.args:
                text = self._texts[node] = self._speller.spell(node)
                if readers[node] > 1 or (len(text.text) > _LONGEST_TEXT and node not in roots):
                    self._name_value(node)

    def _name_value(self, node: Node) -> None:
        if not (text := self._text_of(node).text).isidentifier():
            counts = self._frame.counts
            counts["t"] += 1
            self._texts[node] = Text(self._fresh(f"t{counts['t']}"))
            self._line(f"const {slots.value_type(node.dtype)} {self._texts[node]} = {text};")

    def _fail_if(self, test: str, message: str) -> None:
        self._return_if(test, self.messages.setdefault(message, len(self.messages) + 1), message)

    def _pass_on_failure(self, packed: Sequence[str], call: str) -> None:
        with self._block(""):
            self._line(f"const rc_slot slots[] = {{{', '.join(packed) or '{0}'}}};")
            self._line(f"const int32_t status = {call};")
            self._return_if("status", "status")

    def _body(self, body: ir.Body) -> None:
        for statement in body:
            self._statement(statement)

    def _statement(self, statement: ir.Statement) -> None:
        text_of = self._text_of
        if pair := copied_pair(statement, self._updated):
            self._updated.remove(pair)
            with self._block(f"if ({self._names[pair[0]]} != {self._names[pair[1]]})"):
                self._statement(statement)
            return self._updated.add(pair)
        if not isinstance(statement, ir.While | ir.CallPacked):
            self._evaluate(*ir.expressions(statement))
        match statement:
            case ir.For(kind="parallel"):
                self._parallel(statement)
            case ir.For(_, start, stop):
                if stop.reads:  # the body may change what it reads
                    self._name_value(stop)
                self._loop(statement, str(text_of(start)), text_of(stop).within(SUM))
            case ir.While(condition, body):
                with self._block("for (;;)"):
                    self._evaluate(condition)
                    self._line(f"if (!{text_of(condition).within(ATOM)}) break;")
                    self._body(body)
            case ir.If(condition, body, orelse):
                with self._block(f"if ({text_of(condition)})"):
                    self._body(body)
                if orelse:
                    self._frame.lines.pop()
                    with self._block("} else"):
                        self._body(orelse)
            case ir.Let(var, value):
                text = text_of(value)
                self._line(f"const {slots.value_type(var.dtype)} {self._bind(var)} = {text};")
                self._excuse_if_unread(var)
            case ir.Allocate(buffer):
                self._allocate(buffer)
                self._excuse_if_unread(buffer)
            case ir.Store(buffer, (at,), value, mask):
                guard = "" if mask is TRUE else f"if ({text_of(mask)}) "
                self._line(f"{guard}{self._names[buffer]}[{text_of(at)}] = {text_of(value)};")
            case ir.Assert(condition, message):
                self._fail_if(f"!{text_of(condition).within(ATOM)}", message)
            case ir.Prefetch(buffer, (at,)):
                self._line(f"RC_PREFETCH({self._names[buffer]}, {text_of(at)});")
            case ir.CallPacked():
                self._call_packed(statement)
            case _:
                raise UnsupportedError(f"C has no {type(statement).__name__}; it is for a GPU")

    def _excuse_if_unread(self, thing: Var | ir.Buffer) -> None:
        if thing not in self._read:
            self._line(f"(void){self._names[thing]};")

    def _allocate(self, buffer: ir.Buffer) -> None:
        name, element = self._bind(buffer), c_type(buffer.dtype)
        known = [max(extent.value, 0) for extent in buffer.extents if isinstance(extent, Const)]
        fixed, count = len(known) == len(buffer.extents), max(math.prod(known), 1)
        _, size = pack([count * itemsize(buffer.dtype)])
        if fixed and size <= _TILE_BYTES and self._stack_used + size <= _STACK_BYTES:
            self._stack_used += size
            # The zeros are never read, but a compiler that cannot see so would warn.
            self._line(f"{element} {name}[{count}] = {{0}};")
        elif not self._static:
            extents = [self._text_of(extent).within(UNARY) for extent in buffer.extents]
            total = count if fixed else f"(int64_t){' * '.join(extents)}"
            call = f"{self._speller.helpers.allocation()}(sizeof({element}), {total})"
            self._line(f"{element} *restrict {name} = {call};")
            self._return_if(f"!{name}", OUT_OF_MEMORY, "out of memory")
            self._frame.heap.append(name)
        elif fixed:
            place = f"runtime->scratch() + {self._scratch_used}"
            self._line(f"{element} *restrict {name} = (void *)({place});")
            self._scratch_used += size
            self.scratch_bytes = max(self.scratch_bytes, self._scratch_used)
        else:
            raise UnsupportedError(f"the size of {buffer.name} is not known until the model runs")

    def _loop(self, loop: ir.For, start: str, stop: str) -> None:
        if loop.kind == "unrolled":
            self._line(f"RC_UNROLL({max(loop.stop.value - loop.start.value, 1)})")  # type: ignore[attr-defined]
        # The hint denies all dependences, which is false of a buffer that each iteration reuses.
        elif loop.kind == "vectorized" and all(
            isinstance(s, ir.Store | ir.Let | ir.If) for s in ir.walk_statements(loop.body)
        ):
            self._line("RC_VECTORIZE")
        with self._scope():
            name = self._bind(loop.var)
            with self._block(f"for (int64_t {name} = {start}; {name} < {stop}; {name}++)"):
                self._body(loop.body)

    def _parallel(self, loop: ir.For) -> None:
        bounds = f"{self._text_of(loop.start)}, {self._text_of(loop.stop)}"
        captured = [used for used in uses(loop.body) if used in self._names]
        # No variable's name has two underscores in a row.
        name, written = (
            f"{self._kernel_name}__parallel{len(self.functions) // 2}",
            slots.written(loop.body),
        )
        range_of = ["int64_t start", "int64_t stop"]
        with self._function(f"static int32_t {name}", range_of, captured, loop.body):
            self._loop(loop, "start", "stop")
        self.functions.append(slots.task(name, captured, written))
        packed = [slots.packed(used, self._names[used], written) for used in captured]
        call = f"rc_parallel(runtime, {name}_task, slots, {bounds})"
        self._pass_on_failure([*packed, "{.input = runtime}"], call)

    def _call_packed(self, call: ir.CallPacked) -> None:
        self.calls_python = True
        passed: list[Any] = []
        for arg in call.args:
            passed += [arg, *arg.extents] if isinstance(arg, ir.Buffer) else [arg]
        self._evaluate(*(arg for arg in passed if isinstance(arg, Node)))
        texts = [self._text_of(a).text if isinstance(a, Node) else self._names[a] for a in passed]
        packed = [slots.packed(arg, text, passed) for arg, text in zip(passed, texts, strict=True)]
        description = callbacks.describe(call, self._packed.get(packed_key(call), call))
        self._pass_on_failure(packed, f"runtime->call_python({string(description)}, slots)")
