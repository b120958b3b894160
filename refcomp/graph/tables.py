"""Rows of text in aligned columns."""

from collections.abc import Iterator, Sequence


def table(rows: Sequence[Sequence[str]], alignments: str) -> Iterator[str]:
    """The lines, indented. `alignments` has "<" or ">" for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, alignments, widths, strict=True)
        yield "".join(f"  {cell:{side}{width}}" for cell, side, width in cells).rstrip()
