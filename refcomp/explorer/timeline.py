"""The loops after each step of the schedule and each pass, and then the code made from them."""

import difflib
import inspect
import math
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from refcomp.errors import RefcompError
from refcomp.explorer.origins import Origins
from refcomp.ir.printer import Names, function_lines
from refcomp.ir.statements import For, Function, walk_statements
from refcomp.lowering import pipeline, simplify_statements
from refcomp.lowering.custom_passes import Pass, pass_name
from refcomp.runtime.module import Module
from refcomp.te import Schedule

_MOST_STEPS = 40  # a longer schedule is shown several steps at a time
_MOST_LINES = 4000  # of one listing


@dataclass(frozen=True)
class Listing:
    """Code, and for some of its lines the positions of the source lines that they come from."""

    text: str
    language: str = "python"
    origins: dict[int, list[int]] = field(default_factory=dict)


@dataclass(frozen=True)
class Snapshot:
    """A point of the timeline. Without a `listing`, the one before it still stands.

    In each of `edits`, lines `[a, b)` of the listing before became lines `[c, d)` of this one.
    """

    phase: str
    title: str
    note: str
    listing: Listing | None
    edits: list[tuple[int, int, int, int]] = field(default_factory=list)
    origins: list[int] = field(default_factory=list)


def listing_of(function: Function, origins: Origins) -> Listing:
    lines = function_lines(function)
    found = [origins.of_statement(statement, function) for _, statement in lines[:_MOST_LINES]]
    text = clipped("\n".join(text for text, _ in lines))
    return Listing(text, origins={line: cited for line, cited in enumerate(found) if cited})


def clipped(text: str) -> str:
    lines = text.rstrip().split("\n")
    rest = [f"... and {len(lines) - _MOST_LINES} more lines"] if len(lines) > _MOST_LINES else []
    return "\n".join(lines[:_MOST_LINES] + rest)


class Timeline:
    """Collects `frames`, each compared with the one before."""

    def __init__(self, origins: Origins) -> None:
        self.frames: list[Snapshot] = []
        self._origins, self._text = origins, ""

    def replay(self, schedule: Schedule, args: Sequence[Any], name: str) -> None:
        """Lower the schedule as it stood after each of its steps."""
        partial, stride = (
            Schedule(schedule.outputs, schedule.substitutes),
            math.ceil(len(schedule.steps) / _MOST_STEPS),
        )
        starts = range(1, len(schedule.steps), stride)
        for steps in [schedule.steps[:1], *(schedule.steps[n : n + stride] for n in starts)]:
            for step in steps:
                partial.record(step.description, step.changed)
            title = steps[0].description + (f" and {len(steps) - 1} more" if steps[1:] else "")
            note = "; ".join(step.description for step in steps[1:])
            cited = self._origins.positions(*(step.origin for step in steps))
            try:
                function = simplify_statements(pipeline.to_loops(partial, args, name)[0])
            except RefcompError as error:
                reason = re.sub(r"^\S+:\d+: ", "", str(error))
                note = f"It cannot be lowered until later steps are taken: {reason}"
                self.frames.append(Snapshot("Schedule", title, note, None, origins=cited))
            else:
                self.add("Schedule", title, note, function, cited)

    def run(self, phase: str, function: Function, passes: Sequence[Pass]) -> Iterator[Function]:
        """Run `passes`, and give the result of each."""
        for step in passes:
            function = step(function)
            self.add(phase, pass_name(step), summary_of(step), function)
            yield function

    def add(
        self, phase: str, title: str, note: str, function: Function, cited: Sequence[int] = ()
    ) -> None:
        listing = listing_of(function, self._origins)
        edits = _edits(self._text, listing.text) if self._text else []
        shown = None if listing.text == self._text else listing
        self.frames.append(Snapshot(phase, title, note, shown, edits, list(cited)))
        self._text = listing.text

    def finish(self, module: Module, prepared: Function) -> str:
        """Add the generated code, and give the whole of its LLVM IR."""
        python, llvm_ir = clipped(module.get_source("py")), module.get_source("ll")
        listings = [
            (
                "Python",
                "What Numba compiles.",
                Listing(python, "python", self._loops(python, prepared)),
            ),
            ("LLVM IR", "After LLVM's optimiser.", Listing(clipped(llvm_ir), "ll")),
            ("Assembly", "What runs.", Listing(clipped(module.get_source("asm")), "asm")),
        ]
        self.frames += [Snapshot("Code", *listing) for listing in listings]
        return llvm_ir

    def _loops(self, python: str, prepared: Function) -> dict[int, list[int]]:
        """The origins of each generated loop, where its name can mean only one axis."""
        named = defaultdict(set)
        for loop in (s for s in walk_statements(prepared.body) if isinstance(s, For)):
            cited = self._origins.of_statement(loop, prepared)
            named[Names().fresh(loop.var.name)].add(tuple(cited))
        heads = (re.match(r" *for (\w+?)(_\d+)? in ", line) for line in python.split("\n"))
        found = {line: named[head[1]] for line, head in enumerate(heads) if head}
        return {line: list(*options) for line, options in found.items() if len(options) == 1}


def summary_of(step: Callable[..., object]) -> str:
    """The first line of a pass's docstring. For one of refcomp's, that of its file will do."""
    function = getattr(inner := inspect.unwrap(step), "func", inner)
    is_ours = function.__module__.startswith("refcomp.")
    text = function.__doc__ or (is_ours and sys.modules[function.__module__].__doc__) or ""
    return text.strip().partition("\n")[0]


def _edits(before: str, after: str) -> list[tuple[int, int, int, int]]:
    """A line that was only indented further has not changed."""
    old, new = ([line.strip() for line in text.split("\n")] for text in (before, after))
    matcher = difflib.SequenceMatcher(None, old, new)
    return [(a, b, c, d) for tag, a, b, c, d in matcher.get_opcodes() if tag != "equal"]
