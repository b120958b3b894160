"""C functions as they are written: their lines, and the names and the memory of each block."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from refcomp.ir import statements as ir
from refcomp.lowering.codegen.c import slots
from refcomp.lowering.codegen.c.text import comment, identifier
from refcomp.lowering.codegen.statements import FunctionText, StatementWriter


class Scopes(StatementWriter):
    """C's names last to the end of a block, and so does what a block allocates."""

    def __init__(self, original: ir.Function) -> None:
        super().__init__(original)
        self._stack_used = self._scratch_used = 0
        self._heap: list[str] = []  # what a failure in this function must free
        self._taken: set[str] = set()

    def fresh(self, wanted: str) -> str:
        name = identifier(wanted, self._taken)
        self._taken.add(name)
        return name

    def temporary(self) -> str:
        self.frame.taken["t"] += 1
        return self.fresh(f"t{self.frame.taken['t']}")

    @contextmanager
    def _scope(self) -> Iterator[None]:
        """At its end, the names and the memory that it took are free again."""
        names, taken = dict(self.names), set(self._taken)
        used, blocks = (self._stack_used, self._scratch_used), len(self._heap)
        yield
        while len(self._heap) > blocks:
            self.line(f"rc_free({self._heap.pop()});")
        self.names.clear()
        self.names.update(names)
        self._taken, (self._stack_used, self._scratch_used) = taken, used

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header} {{".lstrip())
        self.frame.depth += 1
        with self._scope():
            yield
        self.frame.depth -= 1
        self.line("}")

    def otherwise(self) -> AbstractContextManager[None]:
        self.frame.lines.pop()
        return self.block("} else")

    @contextmanager
    def _function(
        self, start: str, leading: list[str], parameters: Sequence[Any], body: ir.Body
    ) -> Iterator[str]:
        outer, self.frame, self._heap = (self.frame, self._heap), FunctionText(), []
        with self._scope():
            self._taken = set()
            names, written = [self.bind(p) for p in parameters], slots.written(body)
            declared = [slots.declaration(p, self.names[p], written) for p in parameters]
            head = start + slots.listed([*leading, "const rc_runtime *runtime", *declared])
            yield head
        words = set(re.findall(r"\w+", re.sub(r'/\*.*\*/|".*"', "", "\n".join(self.frame.lines))))
        idle = [f"    (void){name};" for name in ("runtime", *names) if name not in words]
        self.functions.append(
            "\n".join([head, "{", *idle, *self.frame.lines, "    return 0;\n}\n"])
        )
        self.frame, self._heap = outer

    def return_if(self, test: object, status: object, remark: str = "") -> None:
        steps = [*(f"rc_free({block});" for block in self._heap), f"return {status};"]
        action = steps[0] if len(steps) == 1 else f"{{ {' '.join(steps)} }}"
        self.line(f"if ({test}) {action}" + (f"  {comment(remark)}" if remark else ""))
