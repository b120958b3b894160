"""Statements as lines of text: what the writers of Python and of C have in common.

This decides the order of things: checks first, then names for shared values, then the statement.
A language fills in how each is spelt, and how it makes functions, loops and memory.
"""

from abc import ABC, abstractmethod
from collections import Counter
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from refcomp.errors import UnsupportedError
from refcomp.ir import statements as ir
from refcomp.ir import traversal
from refcomp.ir.nodes import Broadcast, Checked, Node, Ramp, Var
from refcomp.lowering.codegen.expressions import Text
from refcomp.lowering.in_place_copies import Pair, copied_pair
from refcomp.runtime import callbacks

_LONGEST_TEXT = 100  # a longer subexpression gets a name, which also bounds the parentheses


@dataclass
class FunctionText:
    """The function being written. `taken` counts the uses of each name."""

    lines: list[str] = field(default_factory=list)
    depth: int = 1
    taken: Counter[str] = field(default_factory=Counter)


class StatementWriter(ABC):
    """Each function joins `functions` when it is finished, so a callee precedes its caller.

    `original` is the function before narrow types became bits, which Python callees must be told.
    """

    speller: Any  # its `spell` gives a node's text from that of its children
    FOREVER: str  # the header of an endless loop
    IF: str  # that of a branch, with a place for the test

    def __init__(self, original: ir.Function) -> None:
        self.functions: list[str] = []
        self.messages: dict[str, int] = {}
        self.names: dict[Any, str] = {}
        self.texts: dict[Node, Text] = {}
        self.updated: set[Pair] = set()  # whose copy is skipped where the two are one array
        self.frame, self.calls_python = FunctionText(), False
        statements = ir.walk_statements(original.body)
        self._callees = {_key(s): s for s in statements if isinstance(s, ir.CallPacked)}

    def line(self, text: object) -> None:
        self.frame.lines.append("    " * self.frame.depth + str(text))

    def bind(self, thing: Var | ir.Buffer) -> str:
        name = self.names[thing] = self.fresh(thing.name)
        return name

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
                self.check(node, at)
                self.texts.setdefault(node, self.text_of(at))  # unless the check gave it one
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
        if not (text := self.text_of(node)).text.isidentifier():
            self.texts[node] = Text(name := self.temporary())
            self.assign(name, node, text)

    def check(self, check: Checked, at: Node) -> None:
        """`at` is the index, in every lane."""
        self.fail_if(self.outside(at, check.extent, check.mask), check.message)

    def status_of(self, message: str) -> int:
        return self.messages.setdefault(message, len(self.messages) + 1)

    def fail_if(self, test: object, message: str) -> None:
        self.return_if(test, self.status_of(message), message)

    def statement(self, statement: ir.Statement) -> None:
        if pair := copied_pair(statement, self.updated):
            self.updated.remove(pair)
            with self.block(self.IF.format(self.apart(*(self.names[each] for each in pair)))):
                self.statement(statement)
            return self.updated.add(pair)
        if not isinstance(statement, ir.While | ir.CallPacked):
            self.evaluate(*ir.expressions(statement))
        match statement:
            case ir.For():
                self.loop(statement)
            case ir.While(condition, body):
                with self.block(self.FOREVER):
                    self.evaluate(condition)
                    self.break_if(self.negated(condition))
                    self.body(body)
            case ir.If():
                self.branch(statement)
            case ir.Let(var, value):
                text = self.text_of(value)
                self.assign(self.bind(var), var, text)
            case ir.Store(buffer, (at,), value, mask):
                self.store(self.names[buffer], at, value, mask)
            case ir.Assert(condition, message):
                self.fail_if(self.negated(condition), message)
            case ir.Prefetch(buffer, (at,)):
                self.prefetch(self.names[buffer], at.base if isinstance(at, Ramp) else at)
            case ir.CallPacked(_, args):
                passed: list[Any]
                passed = [x for arg in args for x in (arg, *getattr(arg, "extents", ()))]
                self.evaluate(*(x for x in passed if isinstance(x, Node)))
                texts = [self.names.get(x) or self.text_of(x).text for x in passed]
                callee = self._callees.get(_key(statement), statement)
                self.call_python(callbacks.describe(statement, callee), passed, texts)
                self.calls_python = True
            case _:
                raise UnsupportedError(
                    f"native code has no {type(statement).__name__} of this form; "
                    'the target "interp" runs every loop program'
                )

    def branch(self, branch: ir.If) -> None:
        with self.block(self.IF.format(self.text_of(branch.condition))):
            self.body(branch.body)
        if branch.orelse:
            with self.otherwise():
                self.body(branch.orelse)

    @abstractmethod
    def fresh(self, wanted: str) -> str:
        """An identifier like `wanted` that is free here."""

    @abstractmethod
    def temporary(self) -> str:
        """An identifier for a part of an expression."""

    @abstractmethod
    def outside(self, at: Node, extent: Node, mask: Node) -> object:
        """The test that `at` leaves `[0, extent)` where `mask` holds."""

    @abstractmethod
    def apart(self, first: str, second: str) -> object:
        """The test that two buffers are not the same memory."""

    @abstractmethod
    def negated(self, condition: Node) -> str: ...

    @abstractmethod
    def block(self, header: str) -> AbstractContextManager[None]:
        """The lines under `header`, at whose end the names that they bound are forgotten."""

    @abstractmethod
    def otherwise(self) -> AbstractContextManager[None]:
        """The block that runs if the last one did not."""

    @abstractmethod
    def body(self, body: ir.Body) -> None:
        """Write each statement. Allocations, and their ends, are for this method itself."""

    @abstractmethod
    def loop(self, loop: ir.For) -> None: ...

    @abstractmethod
    def assign(self, name: str, like: Node, text: Text) -> None: ...

    @abstractmethod
    def store(self, buffer: str, at: Node, value: Node, mask: Node) -> None: ...

    @abstractmethod
    def prefetch(self, buffer: str, at: Node) -> None: ...

    @abstractmethod
    def break_if(self, test: str) -> None: ...

    @abstractmethod
    def return_if(self, test: object, status: object, remark: str) -> None: ...

    @abstractmethod
    def call_python(self, description: str, passed: list[Any], texts: list[str]) -> None: ...


def _key(call: ir.CallPacked) -> tuple[str, ...]:
    return call.name, *(arg.name if isinstance(arg, ir.Buffer) else "" for arg in call.args)
