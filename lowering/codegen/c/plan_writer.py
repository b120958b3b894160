"""The steps of a plan as the C of a project's NAME_run. Its memory must be static.

const int64_t n = inputs->x.shape[0];
if (16 < n) return net_leave(6);
net_kernel0_count(&runtime, inputs->x.data, ARENA(0), n);
found = ((const int64_t *)ARENA(0))[0];
"""

from collections.abc import Sequence

from refcomp.ir.algebra.facts import opposite
from refcomp.ir.guards import Guard
from refcomp.ir.nodes import Node, Var
from refcomp.lowering.codegen.c import headers
from refcomp.lowering.codegen.c.expressions import SUM, CSpeller
from refcomp.lowering.codegen.c.operations import Helpers
from refcomp.lowering.codegen.c.text import comment, identifiers
from refcomp.lowering.codegen.exports.routines import signature
from refcomp.lowering.codegen.expressions import Text
from refcomp.runtime.aligned_arrays import pack
from refcomp.runtime.plans import (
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
    Step,
    as_node,
    assigned_in,
    walk_steps,
)
from refcomp.runtime.refusals import refusal

MESSAGES = (
    "no error",
    "an argument is a null pointer",
    "the weights have not been loaded",
    "the file of weights cannot be opened",
    "the file of weights is not the one that was generated with this code",
    "another call is under way, and the model's memory serves only one at a time",
)
NULL_POINTER, NO_WEIGHTS, UNREADABLE, WRONG_WEIGHTS, BUSY = range(1, len(MESSAGES))


class PlanWriter:
    """Writes `lines`. `messages` has the meaning of each status, and `helpers` what they call."""

    def __init__(self, plan: Plan, name: str, has_weights: bool) -> None:
        self._plan, self._name, self._depth = plan, name, 1
        self.lines: list[str] = []
        self.messages, self.helpers = list(MESSAGES), Helpers()
        sources = [source for _, source in plan.outputs]
        if plan.has_fixed_shapes:
            ports = [*headers.parameter_names(signature(plan, name)).values()]
            self._pointers = dict(zip([*plan.inputs, *sources], ports, strict=True))
        else:
            ports = ["inputs", "outputs"]
            members = zip(plan.inputs, headers.member_names(plan.inputs), strict=True)
            self._members = {entry: f"inputs->{member}" for entry, member in members}
            self._pointers = {entry: f"{member}.data" for entry, member in self._members.items()}
            self.messages[BUSY] += ", until its outputs are released"
        offsets, _ = pack(entry.size for entry in plan.params)
        self._pointers |= {e: f"WEIGHTS({at})" for e, at in zip(plan.params, offsets, strict=True)}
        self._starts, self.arena_bytes = self._blocks()
        assigned = sorted(assigned_in(plan.steps), key=lambda var: var.serial)
        variables = [*plan.bindings, *assigned]
        names = identifiers((var.name for var in variables), ports)
        self._names = dict(zip(variables, names, strict=True))
        self._speller, self._read = CSpeller(self._text, self._names, self.helpers), set[Node]()

        self._check_pointers()
        self._line(f"if (!{name}_enter()) return {BUSY};")
        if not has_weights:
            self._line(f"if (!{name}_has_weights) return {name}_leave({NO_WEIGHTS});")
        if any(call.messages for call in plan.calls):
            self._line("int32_t status;")
        if assigned:
            self._line(f"int64_t {', '.join(f'{self._names[var]} = 0' for var in assigned)};")
        if not plan.has_fixed_shapes:
            self._bind()
        self._steps(plan.steps)
        self._finish()

    def _blocks(self) -> tuple[dict[Home, int], int]:
        """Where each starts in the one array of the project, and the bytes of that."""
        sizes: dict[Home, int] = {}
        for step in walk_steps(self._plan.steps):
            for home, size in step.blocks if isinstance(step, Reserve) else ():
                assert isinstance(size, int)
                if home not in self._pointers:
                    sizes[home] = max(size, sizes.get(home, 0))
        starts, total = pack(sizes.values())
        return dict(zip(sizes, starts, strict=True)), total

    def _line(self, text: str) -> None:
        self.lines.append(text and "    " * self._depth + text)

    def _text(self, size: Size) -> Text:
        self._read.add(as_node(size))
        return self._speller.spell(as_node(size))

    def _pointer(self, entry: Entry) -> str:
        if entry in self._pointers:
            return self._pointers[entry]
        assert not isinstance(entry.offset, Node)
        return f"ARENA({self._starts[entry.home] + (entry.offset or 0)})"

    def _fail_if(self, test: object, message: str) -> None:
        self._line(f"if ({test}) return {self._name}_leave({len(self.messages)});")
        self.messages.append(message)

    def _check_pointers(self) -> None:
        if self._plan.has_fixed_shapes:
            for entry in (*self._plan.inputs, *(source for _, source in self._plan.outputs)):
                name = self._pointers[entry]
                self._line(
                    f"if (!{name}) return {NULL_POINTER};" if entry.size else f"(void){name};"
                )
            return
        self._line("if (outputs) memset(outputs, 0, sizeof *outputs);")
        self._line(f"if (!inputs || !outputs) return {NULL_POINTER};")
        for entry, member in self._members.items():
            filled = "".join(f" && {member}.shape[{axis}]" for axis in range(len(entry.shape)))
            self._line(f"if (!{member}.data{filled}) return {NULL_POINTER};")

    def _bind(self) -> None:
        def length(given: Dimension) -> str:
            return f"{self._members[given.entry]}.shape[{given.axis}]"

        plan = self._plan
        for var, given in plan.bindings.items():
            self._line(f"const int64_t {self._names[var]} = {length(given)};")
            negative = f"the input {given.entry.name!r} has a negative size"
            self._fail_if(f"{self._text(var)} < 0", negative)
        for given in plan.dimensions:
            if given not in plan.bindings.values():
                differs = f"{length(given)} != {self._text(given.size).within(SUM)}"
                self._fail_if(differs, refusal(plan, given))

    def _steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            self._step(step)

    def _block(self, opening: str, steps: Sequence[Step]) -> None:
        self._line(f"{opening} {{")
        self._depth += 1
        self._steps(steps)
        self._depth -= 1

    def _step(self, step: Step) -> None:
        match step:
            case KernelCall():
                self._call(step)
            case Guard(condition):
                self._fail_if(self._text(opposite(condition)), refusal(self._plan, step))
            case Read(var, entry, position):
                element = f"((const int64_t *){self._pointer(entry)})[{position}]"
                self._line(f"{self._names[var]} = {element};")
            case Assign(values):
                self._assign(values)
            case Copy(source, target, start) if source.size:
                size, to = self._text(source.size), self._pointer(target)
                to = f"(char *){to} + {self._text(start).within(SUM + 1)}" if start else to
                test = "" if isinstance(source.size, int) else f"if ({size.within(SUM)} > 0) "
                self._line(f"{test}memcpy({to}, {self._pointer(source)}, {size});")
            case Branch(condition, body, orelse):
                self._block(f"if ({self._text(condition)})", body)
                self._block("} else", orelse)
                self._line("}")
            case Loop(condition, body):
                self._block(f"while ({self._text(condition)})", body)
                self._line("}")

    def _call(self, call: KernelCall) -> None:
        tensors = map(self._pointer, (*call.inputs, *call.outputs))
        sizes = (str(self._text(size)) for size in call.sizes)
        text = f"{call.symbol}({', '.join(['&runtime', *tensors, *sizes])})"
        if call.messages:
            shifted = f"status + {len(self.messages) - 1}"
            text = f"if ((status = {text})) return {self._name}_leave({shifted})"
        self._line("")
        self._line(comment(call.label))
        self._line(f"{text};")
        self.messages += call.failures

    def _assign(self, values: Sequence[tuple[Var, Node]]) -> None:
        """All at once: where a value needs an old one, they pass through an array."""
        texts = [str(self._text(value)) for _, value in values]
        is_tangled = any(
            var in x.vars for n, (var, _) in enumerate(values) for _, x in values[n + 1 :]
        )
        if is_tangled:
            self._line(f"{{ const int64_t rc_next[] = {{{', '.join(texts)}}};")
            texts = [f"rc_next[{number}]" for number in range(len(values))]
        for (var, _), text in zip(values, texts, strict=True):
            self._line(f"{'  ' * is_tangled}{self._names[var]} = {text};")
        if is_tangled:
            self._line("}")

    def _finish(self) -> None:
        plan, is_open = self._plan, not self._plan.has_fixed_shapes
        members = headers.member_names(entry for entry, _ in plan.outputs)
        for (entry, source), member in zip(plan.outputs, members, strict=True) if is_open else ():
            self._line("")
            self._line(f"outputs->{member}.data = {self._pointer(source)};")
            for axis, size in enumerate(entry.shape):
                self._line(f"outputs->{member}.shape[{axis}] = {self._text(size)};")
        unused = [name for var, name in self._names.items() if var not in self._read]
        unused += ["rc_arena"] * all("ARENA(" not in line for line in self.lines)
        for name in [*unused, *["runtime"] * (not plan.calls)]:
            self._line(f"(void){name};")
        if is_open:
            self._line("rc_holder = outputs;")
        self._line("return 0;" if is_open else f"return {self._name}_leave(0);")
