"""C functions as they are written: their lines, and the names and the memory of each block."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from refcomp.ir import statements as ir
from refcomp.ir.nodes import Var
from refcomp.lowering.codegen.c import slots
from refcomp.lowering.codegen.c.text import comment, identifier


@dataclass
class _Frame:
    """The C function being written. `heap` has the blocks that a failure must free."""

    lines: list[str] = field(default_factory=list)
    depth: int = 1
    heap: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)


class Scopes:
    """Each function joins `functions` when it is finished, so a callee precedes its caller."""

    def __init__(self) -> None:
        self.functions: list[str] = []
        self._stack_used = self._scratch_used = 0
        self._frame = _Frame()
        self._names: dict[Any, str] = {}
        self._taken: set[str] = set()

    def _fresh(self, wanted: str) -> str:
        name = identifier(wanted, self._taken)
        self._taken.add(name)
        return name

    def _bind(self, thing: Var | ir.Buffer) -> str:
        name = self._names[thing] = self._fresh(thing.name)
        return name

    def _line(self, text: str) -> None:
        self._frame.lines.append("    " * self._frame.depth + text)

    @contextmanager
    def _scope(self) -> Iterator[None]:
        """At its end, the names and the memory that it took are free again."""
        names, taken = dict(self._names), set(self._taken)
        used, blocks = (self._stack_used, self._scratch_used), len(self._frame.heap)
        yield
        while len(self._frame.heap) > blocks:
            self._line(f"free({self._frame.heap.pop()});")
        self._names.clear()
        self._names.update(names)
        self._taken, (self._stack_used, self._scratch_used) = taken, used

    @contextmanager
    def _block(self, header: str) -> Iterator[None]:
        self._line(f"{header} {{".lstrip())
        self._frame.depth += 1
        with self._scope():
            yield
        self._frame.depth -= 1
        self._line("}")

    @contextmanager
    def _function(
        self, start: str, leading: list[str], parameters: Sequence[Any], body: ir.Body
    ) -> Iterator[str]:
        outer, self._frame = self._frame, _Frame()
        with self._scope():
            self._taken = set()
            names, written = [self._bind(p) for p in parameters], slots.written(body)
            declared = [slots.declaration(p, self._names[p], written) for p in parameters]
            head = start + slots.listed([*leading, "const rc_runtime *runtime", *declared])
            yield head
        words = set(re.findall(r"\w+", re.sub(r'/\*.*\*/|".*"', "", "\n".join(self._frame.lines))))
        idle = [f"    (void){name};" for name in ("runtime", *names) if name not in words]
        self.functions.append(
            "\n".join([head, "{", *idle, *self._frame.lines, "    return 0;\n}\n"])
        )
        self._frame = outer

    def _return_if(self, test: str, status: object, remark: str = "") -> None:
        steps = [*(f"free({block});" for block in self._frame.heap), f"return {status};"]
        action = steps[0] if len(steps) == 1 else f"{{ {' '.join(steps)} }}"
        self._line(f"if ({test}) {action}" + (f"  {comment(remark)}" if remark else ""))
