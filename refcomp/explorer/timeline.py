"""The loops after each step of the schedule and each pass, and then the code made from them."""

import difflib
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from refcomp.explorer.assembly import Emitted
from refcomp.explorer.listings import Listing, clipped, linked, listing_of
from refcomp.explorer.origins import Origins
from refcomp.explorer.replay import replay
from refcomp.ir.statements import Function
from refcomp.lowering.custom_passes import Pass, pass_name
from refcomp.te import Schedule


@dataclass(frozen=True)
class TimelineEntry:
    """Without a `listing`, the one before it still stands. `steps` are the schedule's, by number.

    In each of `edits`, lines `[a, b)` of the listing before became lines `[c, d)` of this one.
    """

    phase: str
    title: str
    note: str
    listing: Listing | None
    edits: list[tuple[int, int, int, int]] = field(default_factory=list)
    origins: list[int] = field(default_factory=list)
    steps: list[int] = field(default_factory=list)


class Timeline:
    """Collects `entries`, each compared with the one before."""

    def __init__(self, origins: Origins) -> None:
        self.entries: list[TimelineEntry] = []
        self._origins, self._text = origins, ""

    def replay(self, schedule: Schedule, args: Sequence[Any], name: str) -> None:
        for numbers, sentence, function in replay(schedule, args, name):
            first, *others = (schedule.steps[number] for number in numbers)
            title = first.description + f" and {len(others)} more" * bool(others)
            cited = self._origins.positions(*(step.origin for step in (first, *others)))
            self.add("Schedule", title, sentence, function, cited, numbers)

    def run(self, phase: str, function: Function, passes: Sequence[Pass]) -> Iterator[Function]:
        """Run `passes`, and give the result of each."""
        for step in passes:
            function = step(function)
            self.add(phase, pass_name(step), summary_of(step), function)
            yield function

    def add(
        self,
        phase: str,
        title: str,
        note: str,
        function: Function,
        cited: Sequence[int] = (),
        steps: Sequence[int] = (),
    ) -> None:
        listing = listing_of(function, self._origins)
        edits = _edits(self._text, listing.text) if self._text else []
        shown = None if listing.text == self._text else listing
        self.entries.append(TimelineEntry(phase, title, note, shown, edits, [*cited], [*steps]))
        self._text = listing.text

    def finish(self, emitted: Emitted, prepared: Function) -> None:
        """Add the generated code."""
        listings = [
            (
                "Python",
                "The loops are written out as Python, for Numba to translate to LLVM's language.",
                linked(emitted.python, prepared, self._origins),
            ),
            (
                "LLVM IR",
                "LLVM is the library that makes machine code. This is its own form of the kernel, "
                "after it has optimised it.",
                Listing(clipped(emitted.llvm_ir), "ll"),
            ),
            (
                "Assembly",
                "These are the instructions that the processor runs.",
                linked(emitted.assembly, prepared, self._origins, "asm"),
            ),
        ]
        self.entries += [TimelineEntry("Code", *listing) for listing in listings]


def summary_of(step: Callable[..., object]) -> str:
    """The first line of a pass's docstring. For one of refcomp's, that of its file will do."""
    function = getattr(inner := inspect.unwrap(step), "func", inner)
    is_ours = str(function.__module__).startswith("refcomp.")
    text = function.__doc__ or (is_ours and sys.modules[function.__module__].__doc__) or ""
    return text.strip().partition("\n")[0]


def _edits(before: str, after: str) -> list[tuple[int, int, int, int]]:
    """A line that was only indented further has not changed."""
    old, new = ([line.strip() for line in text.split("\n")] for text in (before, after))
    matcher = difflib.SequenceMatcher(None, old, new)
    return [(a, b, c, d) for tag, a, b, c, d in matcher.get_opcodes() if tag != "equal"]
