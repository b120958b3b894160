"""The result of a deployment: a row for each build of a model, and a message for each problem."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from refcomp.deploy.problems import Problem


@dataclass
class SummaryRow:
    """`result` is the furthest that it got. `error` is a share of an output's norm."""

    model: str
    abi: str = "-"
    runtime: str = "-"
    build: str = "-"
    result: str = "built"
    error: float | None = None
    seconds: float | None = None
    problem: Problem | None = None


def table(rows: Sequence[SummaryRow]) -> str:
    lines = [("model", "ABI", "runtime", "build", "error", "ms", "result")]
    for row in rows:
        error = "-" if row.error is None else f"{row.error:.1e}"
        digits = 3 if (row.seconds or 0) < 0.1 else 6  # which need no exponent
        time = "-" if row.seconds is None else f"{1e3 * row.seconds:.{digits}g}"
        result = f"FAILED, line {row.problem.line}" if row.problem else row.result
        lines.append((row.model, row.abi, row.runtime, row.build, error, time, result))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def messages(path: Path, rows: Sequence[SummaryRow]) -> Iterator[str]:
    """One for each cause, with all the models that it stopped."""
    places: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for row in rows:
        if row.problem:
            places[row.problem.text][f"line {row.problem.line}, model {row.model}"] = None
    return (f"{path}, {'; '.join(where)}: {text}" for text, where in places.items())


def exit_status(rows: Sequence[SummaryRow]) -> int:
    """0 if all is well, 1 if only results were wrong, and 2 if anything else failed."""
    return max((1 if row.problem.is_mismatch else 2 for row in rows if row.problem), default=0)
