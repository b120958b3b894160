"""The lines of the user's source that a statement of the loop IR comes from."""

import linecache
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from refcomp.ir.origin import Origin
from refcomp.ir.statements import Allocate, For, Function, If, Prefetch, Statement, Store
from refcomp.te import Operation, Schedule, Tensor
from refcomp.te.schedule.schemes import Scheme, root_axes

_CONTEXT = 3  # lines on each side; the rest of a user's file stays out of the page


@dataclass(frozen=True)
class SourceLine:
    """A line to show. The other views refer to it by its position in the list."""

    file: str
    number: int
    text: str


class Origins:
    """`lines` is the source around each definition and each step of a schedule."""

    def __init__(self, schedule: Schedule, args: Sequence[Any]) -> None:
        self._schemes, self._args = schedule.schemes, args
        self._steps = schedule.steps
        self._defined: dict[object, Origin] = {}  # the axes that no step made
        self._shaped: dict[object, list[int]] = {}  # the steps behind each axis and each stage
        before: dict[Operation, Scheme] = {}
        for number, step in enumerate(schedule.steps):
            for key, scheme in step.changed.items():
                if number == 0:
                    self._defined |= {axis.symbol: key.origin for axis in root_axes(key)}
                else:
                    for thing in _shaped_by(key, before.get(key), scheme):
                        self._shaped.setdefault(thing, []).append(number)
            before |= step.changed
        cited = [*(key.origin for key in schedule.schemes), *(s.origin for s in schedule.steps)]
        shown = _with_context(cited)
        self.file = next((PurePath(o.file).name for o in cited if _is_saved(o.file)), "")
        self._positions = {origin: position for position, origin in enumerate(shown)}
        self.lines = [SourceLine(_file_name(o.file), o.line, _text(o).rstrip()) for o in shown]

    def positions(self, *origins: Origin | None) -> list[int]:
        """Where these stand in `lines`."""
        return [self._positions[o] for o in dict.fromkeys(origins) if o in self._positions]

    def of_tensor(self, tensor: object) -> list[int]:
        """The line that defined it, and the one that placed it."""
        if not isinstance(tensor, Tensor):
            return []
        scheme = self._schemes.get(tensor.op)
        placed = (
            (scheme.attachment.origin if scheme.attachment else scheme.inlined) if scheme else None
        )
        return self.positions(tensor.op.origin, placed)

    def of_statement(
        self, statement: Statement | None, function: Function, loops: Sequence[For] = ()
    ) -> list[int]:
        """For a loop, the lines that made and marked it. A guard has those of the `loops` in it."""
        match statement:
            case For():
                steps = (self._steps[n].origin for n in self.steps_of(statement, function))
                return self.positions(self._defined.get(statement.axis), *steps, statement.origin)
            case If():
                tested = (loop for loop in loops if loop.var in statement.condition.vars)
                return [*dict.fromkeys(n for x in tested for n in self.of_statement(x, function))]
        return self.of_tensor(self._tensor_in(statement, function))

    def steps_of(
        self, statement: Statement | None, function: Function, loops: Sequence[For] = ()
    ) -> list[int]:
        """The numbers of the schedule's steps that made, moved or marked it."""
        match statement:
            case For():
                return self._shaped.get(statement.axis, [])
            case If():
                tested = (loop for loop in loops if loop.var in statement.condition.vars)
                return sorted({n for loop in tested for n in self.steps_of(loop, function)[:1]})
        tensor = self._tensor_in(statement, function)
        return self._shaped.get(tensor.op, []) if isinstance(tensor, Tensor) else []

    def _tensor_in(self, statement: Statement | None, function: Function) -> object:
        if not isinstance(statement, Store | Allocate | Prefetch):
            return None
        if statement.buffer in function.outputs:
            return self._args[function.params.index(statement.buffer)]
        return statement.buffer.tensor


def _shaped_by(key: Operation, old: Scheme | None, new: Scheme) -> Iterator[object]:
    """What a step did something to: the symbols of loops, and the stage if it made or placed it."""
    if old is None or (old.attachment, old.inlined) != (new.attachment, new.inlined):
        yield key
    for position, axis in enumerate(new.leaves):
        was = old and old.position(axis)
        is_moved = old and was != position and old.relations == new.relations
        if not old or was is None or is_moved or old.marks.get(axis) is not new.marks.get(axis):
            yield axis.symbol


def _is_saved(file: str) -> bool:
    """A notebook's cell or a prompt has a made-up name, and no file."""
    return os.path.isfile(file)


def _file_name(file: str) -> str:
    return PurePath(file).name if _is_saved(file) else "your code"


def _text(origin: Origin) -> str:
    return linecache.getline(origin.file, origin.line)


def _with_context(cited: Iterable[Origin]) -> list[Origin]:
    """`cited` and the lines near them, file by file. A prompt's lines have no text to show."""
    files: dict[str, set[int]] = {}
    for file, line in cited:
        if file not in files:
            linecache.checkcache(file)
        near = range(line - _CONTEXT, line + _CONTEXT + 1)
        files.setdefault(file, set()).update([line], (n for n in near if _text(Origin(file, n))))
    return [Origin(file, line) for file, lines in files.items() for line in sorted(lines)]
