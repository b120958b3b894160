"""Prints expressions and loop IR as Python-like text, for people to read."""

import keyword
import re
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from refcomp.ir.dtypes import INDEX, itemsize
from refcomp.ir.nodes import (
    TRUE,
    ZERO,
    Broadcast,
    Call,
    Cast,
    Checked,
    Const,
    Load,
    Node,
    Ramp,
    Reinterpret,
    Select,
    Source,
    Var,
    as_text,
)
from refcomp.ir.statements import (
    Allocate,
    Assert,
    Barrier,
    Body,
    Buffer,
    CallPacked,
    For,
    Function,
    If,
    Let,
    Prefetch,
    Statement,
    Store,
    While,
)
from refcomp.ir.traversal import walk

# A piece of text, and how tightly its outermost operator binds, in Python's order.
Text = tuple[str, int]
Line = tuple[str, Statement | None]
CONDITIONAL, NOT, COMPARISON, UNARY, ATOM = 0, 3, 4, 11, 12
LOGICAL = {"or": ("or", 1), "and": ("and", 2)}
INFIX = {
    **{"eq": ("==", 4), "ne": ("!=", 4), "lt": ("<", 4), "le": ("<=", 4)},
    **{"or": ("|", 5), "xor": ("^", 6), "and": ("&", 7), "shl": ("<<", 8), "shr": (">>", 8)},
    **{"add": ("+", 9), "sub": ("-", 9)},
    **{"mul": ("*", 10), "div": ("/", 10), "floordiv": ("//", 10), "floormod": ("%", 10)},
}
# Longer pieces get a name of their own, which keeps the text in proportion to the graph.
_LONGEST_SHARED, _LONGEST = 48, 400


class Names:
    """Gives each variable and buffer its own identifier, close to the name that it came with."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._given: dict[object, str] = {}
        self._taken = {*reserved, *keyword.kwlist}
        self._counts: Counter[str] = Counter()

    def fresh(self, hint: str) -> str:
        """A new identifier: ASCII letters, digits and underscores, whatever `hint` holds."""
        stem = re.sub(r"[^A-Za-z0-9]+", "_", hint)[:48].strip("_")
        name = stem = stem if stem[:1].isalpha() else f"v{stem}"
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name

    def give(self, thing: Var | Source, hint: str) -> None:
        """Name `thing` after `hint`, and not after its own name."""
        self._given[thing] = self.fresh(hint)

    def __getitem__(self, thing: Var | Source) -> str:
        if thing not in self._given:
            self._given[thing] = self.fresh(thing.name)
        return self._given[thing]


def bracket(text: Text, level: int) -> str:
    """`text`, in parentheses if it binds less tightly than `level`."""
    return text[0] if text[1] >= level else f"({text[0]})"


def infix(symbol: str, level: int, left: Text, right: Text) -> Text:
    """A left-associative operator. Comparisons are kept from forming a chain."""
    return (
        f"{bracket(left, level + (level == COMPARISON))} {symbol} {bracket(right, level + 1)}",
        level,
    )


def conditional(condition: Text, if_true: Text, if_false: Text) -> Text:
    """Python's conditional expression."""
    return f"{bracket(if_true, 1)} if {bracket(condition, 1)} else {if_false[0]}", CONDITIONAL


class _Printer:
    def __init__(self, names: Names | None = None) -> None:
        self.names = names or Names()
        self.pending: list[str] = []  # definitions of the pieces that the next line names

    def text(self, root: Node) -> str:
        nodes = list(walk(root))
        uses = Counter(arg for node in nodes for arg in node.args)
        texts: dict[Node, Text] = {}
        for node in nodes:
            text = self.piece(node, [texts[arg] for arg in node.args])
            if node is not root and len(text[0]) > (_LONGEST, _LONGEST_SHARED)[uses[node] > 1]:
                name = self.names.fresh("t")
                self.pending.append(f"{name} = {text[0]}")
                text = name, ATOM
            texts[node] = text
        return texts[root][0]

    def piece(self, node: Node, args: list[Text]) -> Text:
        plain = [text for text, _ in args]
        match node:
            case Var():
                return self.names[node], ATOM
            case Const(value):
                text = str(np.float32(value)) if node.dtype == "float32" else repr(value)
                if node.dtype not in (INDEX, "bool", "int32", "float32"):
                    return f"{node.dtype}({text})", ATOM
                return text, UNARY if text.startswith("-") else ATOM
            case Call(op) if node.dtype == "bool" and op in LOGICAL:
                return infix(*LOGICAL[op], *args)
            case Call(op) if op in INFIX:
                return infix(*INFIX[op], *args)
            case Call("not") if node.dtype == "bool":
                return f"not {bracket(args[0], NOT)}", NOT
            case Call("neg" | "not" as op):
                return ("-" if op == "neg" else "~") + bracket(args[0], UNARY), UNARY
            case Call(op):
                return f"{op}({', '.join(plain)})", ATOM
            case Cast():
                return f"{node.dtype}({plain[0]})", ATOM
            case Reinterpret():
                return f"reinterpret({plain[0]}, {node.dtype})", ATOM
            case Select():
                return conditional(*args)
            case Load(source):
                text = f"{self.names[source]}[{', '.join(plain[:-1]) or '()'}]"
                return text if node.mask is TRUE else f"masked({text}, {plain[-1]})", ATOM
            case Checked():
                return f"checked({', '.join(plain[: 2 if node.mask is TRUE else 3])})", ATOM
            case Ramp() | Broadcast():
                return f"{type(node).__name__.lower()}({', '.join(plain)}, {node.lanes})", ATOM
        raise TypeError(type(node))

    def listed(self, nodes: Iterable[Node]) -> str:
        return ", ".join(map(self.text, nodes)) or "()"

    def typed(self, buffer: Buffer) -> str:
        return f"{buffer.dtype}[{self.listed(buffer.extents)}]"

    def allocation(self, buffer: Buffer) -> str:
        scope = "" if buffer.scope == "global" else f", scope={buffer.scope!r}"
        text = f"{self.names[buffer]} = allocate({self.typed(buffer)}{scope})"
        size = itemsize(buffer.dtype)
        for extent in buffer.extents:
            if not isinstance(extent, Const):
                return text
            size *= extent.value
        return f"{text}  # {size} bytes"

    def loop(self, loop: For) -> str:
        bounds = self.listed([loop.stop] if loop.start is ZERO else [loop.start, loop.stop])
        if loop.kind == "thread":
            bounds = f"{loop.thread!r}, {bounds}"
        kind = "range" if loop.kind == "serial" else loop.kind
        return f"for {self.names[loop.var]} in {kind}({bounds}):"

    def lines(self, body: Body, indent: str) -> Iterator[Line]:
        if not body:
            yield indent + "pass", None
        for statement in body:
            match statement:
                case For():
                    head = self.loop(statement)
                case While(condition) | If(condition):
                    head = f"{type(statement).__name__.lower()} {self.text(condition)}:"
                case Let(var, value):
                    head = f"{self.names[var]} = {self.text(value)}"
                case Allocate(buffer):
                    head = self.allocation(buffer)
                case Store(buffer, indices, value, mask):
                    head = f"{self.names[buffer]}[{self.listed(indices)}] = {self.text(value)}"
                    head = head if mask is TRUE else f"if {self.text(mask)}: {head}"
                case Assert(condition, message):
                    head = f"assert {self.text(condition)}, {message!r}"
                case Prefetch(buffer, indices):
                    head = f"prefetch({self.names[buffer]}[{self.listed(indices)}])"
                case Barrier():
                    head = "barrier()"
                case CallPacked(name, args):
                    texts = [self.text(a) if isinstance(a, Node) else self.names[a] for a in args]
                    head = f"call_packed({', '.join([repr(name), *texts])})"
            own, self.pending = [*self.pending, head], []
            yield from ((indent + line, statement) for line in own)
            if isinstance(statement, For | While | If):
                yield from self.lines(statement.body, indent + "    ")
            if isinstance(statement, If) and statement.orelse:
                yield indent + "else:", statement
                yield from self.lines(statement.orelse, indent + "    ")


@as_text.register
def format_node(node: Node) -> str:
    """An expression on one line."""
    printer = _Printer()
    text = printer.text(node)
    return f"{text} where {'; '.join(printer.pending)}" if printer.pending else text


def format_body(body: Body) -> str:
    """Statements, one to a line."""
    return "\n".join(text for text, _ in _Printer().lines(body, ""))


@as_text.register
def format_function(function: Function) -> str:
    """A whole function, with its signature."""
    return "\n".join(text for text, _ in function_lines(function))


def function_lines(function: Function, names: Names | None = None) -> list[Line]:
    """The lines of `format_function`, each with the statement that it belongs to.

    Afterwards `names` knows what each variable and buffer was called.
    """
    printer = _Printer(names)
    params = ", ".join(
        f"{printer.names[p]}: {printer.typed(p) if isinstance(p, Buffer) else p.declared}"
        for p in function.params
    )
    head = f"def {Names().fresh(function.name)}({params}):"
    return [(head, None), *printer.lines(function.body, "    ")]
