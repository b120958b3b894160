"""Code to show, with the user's lines and the schedule's steps that each line comes from."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from refcomp.explorer.origins import Origins
from refcomp.ir.printer import Names, function_lines
from refcomp.ir.statements import For, Function, Statement, walk_statements

MOST_LINES = 4000  # of one listing


@dataclass(frozen=True)
class Listing:
    """By line, `origins` has positions in the source, and `steps` the schedule's, by number."""

    text: str
    language: str = "python"
    origins: dict[int, list[int]] = field(default_factory=dict)
    steps: dict[int, list[int]] = field(default_factory=dict)


def listing_of(function: Function, origins: Origins, names: Names | None = None) -> Listing:
    return linked(function_lines(function, names), function, origins)


def linked(
    lines: Sequence[tuple[str, Statement | None]],
    function: Function,
    origins: Origins,
    language: str = "python",
) -> Listing:
    """`lines` were written for the statements of `function`."""
    loops = [s for s in walk_statements(function.body) if isinstance(s, For)]
    listing = Listing(clipped("\n".join(text for text, _ in lines)), language)
    for number, (_, statement) in enumerate(lines[:MOST_LINES]):
        if cited := origins.of_statement(statement, function, loops):
            listing.origins[number] = cited
        if steps := origins.steps_of(statement, function, loops):
            listing.steps[number] = steps
    return listing


def clipped(text: str) -> str:
    lines = text.rstrip().split("\n")
    rest = [f"... and {len(lines) - MOST_LINES} more lines"] if len(lines) > MOST_LINES else []
    return "\n".join(lines[:MOST_LINES] + rest)
