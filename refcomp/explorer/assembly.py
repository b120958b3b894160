"""The code that is emitted for a function, with the statement that each instruction came from."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from refcomp.ir.statements import Function, Statement
from refcomp.lowering.codegen.source import PythonWriter, generate
from refcomp.lowering.target import Target

_TAG = re.compile(r"  #@(\d+)$")
_BOOKKEEPING = re.compile(r"\s*\.(cfi_|file\b)|\.?L(tmp|func_begin)\d+:")
_DEBUG_SECTION = re.compile(r"^\s*\.section\s+(\.debug_|__DWARF)", re.MULTILINE)


class Line(NamedTuple):
    text: str
    statement: Statement | None


@dataclass(frozen=True)
class Emitted:
    python: list[Line]
    llvm_ir: str
    assembly: list[Line]


class _TaggingWriter(PythonWriter):
    """Ends each line with the number of the statement that it was written for."""

    def __init__(self, name: str, original: Function) -> None:
        super().__init__(name, original)
        self.written: list[Statement] = []
        self._open: list[int] = []

    def statement(self, statement: Statement) -> None:
        self._open.append(len(self.written))
        self.written.append(statement)
        super().statement(statement)
        self._open.pop()

    def line(self, text: object) -> None:
        super().line(f"{text}  #@{self._open[-1]}" if self._open else text)


def emit_with_origins(prepared: Function, lowered: Function, target: Target) -> Emitted:
    from refcomp.lowering.codegen.native import emit

    source = generate(prepared, lowered, writer := _TaggingWriter(prepared.name, lowered))
    python = []
    for text in source.text.rstrip().split("\n"):
        tag = _TAG.search(text)
        python.append(Line(_TAG.sub("", text), writer.written[int(tag[1])] if tag else None))

    listing = emit(source, "kernel", target, "asm", with_lines=True).decode()
    assembly, statement = [], None
    for text in _DEBUG_SECTION.split(listing)[0].rstrip().split("\n"):
        if place := re.match(r"\s*\.(?:cv_loc\s+\d+|loc)\s+\d+ (\d+)", text):
            statement = python[int(place[1]) - 1].statement if int(place[1]) else None
        elif re.match(r"\.?Lfunc_end", text):
            assembly.append(Line(text, statement := None))
        elif not _BOOKKEEPING.match(text):
            assembly.append(Line(text, statement if is_instruction(text) else None))
    return Emitted(python, emit(source, "kernel", target, "ll").decode(), assembly)


def is_instruction(text: str) -> bool:
    return bool(re.match(r"\s+[a-z{]", text))
