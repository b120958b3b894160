"""The lines of the user's source that a statement of the loop IR comes from."""

import linecache
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from refcomp.ir.origin import Origin
from refcomp.ir.statements import Allocate, For, Function, Prefetch, Statement, Store
from refcomp.te import Schedule, Tensor
from refcomp.te.schedule.schemes import root_axes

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
        self._axes: dict[object, Origin] = {}
        for step in schedule.steps:
            for key, scheme in step.changed.items():
                defined = root_axes(key) if step is schedule.steps[0] else ()
                for axis in defined:
                    self._axes[axis.symbol] = key.origin
                for axis in scheme.leaves:
                    self._axes.setdefault(axis.symbol, step.origin)
        cited = [*(key.origin for key in schedule.schemes), *(s.origin for s in schedule.steps)]
        shown = _with_context(cited)
        self._positions = {origin: position for position, origin in enumerate(shown)}
        self.lines = [SourceLine(PurePath(o.file).name, o.line, _text(o).rstrip()) for o in shown]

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

    def of_statement(self, statement: Statement | None, function: Function) -> list[int]:
        """For a loop, the line that made its axis and the one that marked it."""
        match statement:
            case For():
                return self.positions(self._axes.get(statement.axis), statement.origin)
            case Store(buffer) | Allocate(buffer) | Prefetch(buffer):
                if buffer in function.outputs:
                    return self.of_tensor(self._args[function.params.index(buffer)])
                return self.of_tensor(buffer.tensor)
        return []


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
