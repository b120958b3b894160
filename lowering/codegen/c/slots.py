"""Passing buffers and scalars between C functions: as parameters, and packed in `rc_slot`s."""

from collections.abc import Container, Sequence

from refcomp.ir.nodes import Node, Var
from refcomp.ir.statements import Body, Buffer, CallPacked, Store, walk_statements
from refcomp.lowering.codegen.c.operations import short_name
from refcomp.lowering.codegen.c.text import c_type

_LONGEST_LIST = 60  # characters; a longer one gets a line for each item


def written(body: Body) -> set[Buffer]:
    """The buffers that `body` may change. A pointer to any other is const."""
    found: set[Buffer] = set()
    for statement in walk_statements(body):
        if isinstance(statement, Store):
            found.add(statement.buffer)
        elif isinstance(statement, CallPacked):
            found.update(arg for arg in statement.args if isinstance(arg, Buffer))
    return found


def value_type(dtype: str) -> str:
    return "bool" if dtype == "bool" else c_type(dtype)


def declaration(thing: Buffer | Var, name: str, changed: Container[Buffer]) -> str:
    if isinstance(thing, Var):
        return f"{value_type(thing.dtype)} {name}"
    return f"{'' if thing in changed else 'const '}{c_type(thing.dtype)} *restrict {name}"


def listed(items: Sequence[str], indent: str = "    ") -> str:
    """Parameters or arguments, in their parentheses."""
    short = ", ".join(items)
    if len(short) <= _LONGEST_LIST:
        return f"({short})"
    return "(" + ",".join(f"\n{indent}{item}" for item in items) + ")"


def returning(function: str, arguments: Sequence[str]) -> str:
    return f"    return {function}{listed(arguments, 8 * ' ')};"


def packed(thing: Buffer | Node, text: str, changed: Container[Buffer]) -> str:
    """The initialiser of one slot."""
    return f"{{.{_member(thing, changed)} = {text}}}"


def unpacked(things: Sequence[Buffer | Var], changed: Container[Buffer]) -> list[str]:
    """What reads each of `things` back from `slots`."""
    return [f"slots[{number}].{_member(thing, changed)}" for number, thing in enumerate(things)]


def task(function: str, captured: Sequence[Buffer | Var], changed: Container[Buffer]) -> str:
    """An `rc_task` that calls `function`. The slot after those of `captured` has the runtime."""
    arguments = ["start", "stop", f"slots[{len(captured)}].input", *unpacked(captured, changed)]
    head = f"static int32_t {function}_task(const rc_slot *slots, int64_t start, int64_t stop)"
    return f"{head}\n{{\n{returning(function, arguments)}\n}}\n"


def _member(thing: Buffer | Node, changed: Container[Buffer]) -> str:
    if isinstance(thing, Buffer):
        return "output" if thing in changed else "input"
    return short_name(thing.dtype)
