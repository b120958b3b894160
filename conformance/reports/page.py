"""A report as one page of HTML, which needs no script and no network."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from html import escape
from importlib import resources

import numpy as np
import onnx

from refcomp.conformance.findings import Finding
from refcomp.conformance.folders import FAILURES
from refcomp.conformance.reports.report import Report
from refcomp.conformance.results import Result
from refcomp.ir import dtypes

_WORST_FIRST = ("crash", "timeout", "mismatch", "pass", "undecided", "unsupported")
_COMMON_FIRST = ("float32", "float16", "bfloat16", "float64", "int64", "int32", *dtypes.ALL)
_LONGEST_LISTING = 4000

Cells = dict[tuple[str, str], list[Result]]


def to_html(report: Report) -> bytes:
    """A matrix of operators by dtypes. A cell that failed is a link to a panel of its findings."""
    cells: Cells = defaultdict(list)
    for case in report.cases:
        for operator in case.cause.ops if case.cause else case.ops:
            cells[operator, case.dtype].append(case)
    failed = {key: f"cell-{n}" for n, key in enumerate(cells) if any(c.cause for c in cells[key])}
    counts = (f'<li class="{v}"><b>{n:,}</b> {v}</li>' for v, n in report.counts.items())
    settings = [f"{k} {v}" for k, v in report.settings.items() if k in ("seed", "onnx", "refcomp")]
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>Conformance of {escape(report.title)}</title>",
        f"<style>{resources.files(__package__).joinpath('page.css').read_text()}</style>",
        f"<h1>Conformance of {escape(report.title)}</h1>",
        f"<p>{len(report.cases):,} cases · {escape(' · '.join(settings))} · ",
        f'<a href="#findings">findings: {len(report.findings)}</a></p>',
        f'<ul class="counts">{"".join(counts)}</ul>',
        "<h2>Operators by dtype</h2><p>A cell counts its cases: ✓ passed, ✗ failed, ? undecided, ",
        "&ndash; unsupported. Open one that failed to see why.</p>",
        *_matrix(cells, failed),
        '<h2 id="findings">Findings</h2>',
        *([_finding(report, finding) for finding in report.findings] or ["<p>No case failed.</p>"]),
        *(_panel(report, anchor, key, cells[key]) for key, anchor in failed.items()),
        "</html>",
    ]
    return "\n".join(parts).encode(errors="replace")


def _matrix(cells: Cells, anchors: dict[tuple[str, str], str]) -> Iterator[str]:
    present = {dtype for _, dtype in cells}
    columns = [d for d in dict.fromkeys((*_COMMON_FIRST, *sorted(present))) if d in present]
    yield '<div class="matrix"><table><thead><tr><td></td>'
    yield from (f'<th scope="col">{escape(dtype)}</th>' for dtype in columns)
    yield "</tr></thead><tbody>"
    for operator in sorted({operator for operator, _ in cells}):
        row = (_cell(cells.get((operator, d), ()), anchors.get((operator, d))) for d in columns)
        yield f'<tr><th scope="row">{escape(operator)}</th>{"".join(row)}</tr>'
    yield "</tbody></table></div>"


def _cell(cases: Sequence[Result], anchor: str | None) -> str:
    if not cases:
        return "<td></td>"
    counts: Counter[str] = Counter(case.verdict for case in cases)
    worst = min(counts, key=_WORST_FIRST.index)
    hint = ", ".join(f"{n} {verdict}" for verdict, n in counts.most_common())
    if anchor:
        text = f'<a href="#{anchor}">✗ {sum(bool(c.cause) for c in cases)}/{len(cases)}</a>'
    else:
        text = f"{ {'pass': '✓', 'undecided': '?'}.get(worst, '&ndash;') } {counts[worst]}"
    return f'<td class="{worst}" title="{hint}">{text}</td>'


def _panel(report: Report, anchor: str, key: tuple[str, str], cases: Sequence[Result]) -> str:
    findings = {f.id: f for case in cases if (f := report.finding_of.get(case.id))}
    listed = "".join(_finding(report, finding, opened=True) for finding in findings.values())
    heading = f'<a class="close" href="#closed">Close</a><h2>{escape(" in ".join(key))}</h2>'
    return f'<aside id="{anchor}">{heading}{listed}</aside>'


def _finding(report: Report, finding: Finding, opened: bool = False) -> str:
    verdict, count, folder = finding.outcome.verdict, len(finding.cases), f"{FAILURES}/{finding.id}"
    notes = f"{count} case{'s' * (count > 1)}" + ", in the baseline" * report.is_known(finding)
    values = dict(finding.case.inputs)
    if finding.reference is not None:
        names = (f"expected {port.name}" for port in finding.case.model.graph.output)
        values |= zip(names, finding.reference.arrays, strict=True)
    with np.printoptions(threshold=64):
        data = "\n".join(f"{name} = {value!r}" for name, value in values.items())
    listings = (finding.outcome.message, _listing(finding.case.model), data)
    return (
        f'<details{" open" * opened}><summary><span class="{verdict}">{verdict}</span> '
        f"{escape(str(finding.cause))} <small>{notes}</small></summary>"
        + "".join(f"<pre>{escape(text[:_LONGEST_LISTING])}</pre>" for text in listings)
        + f'<p><a href="{folder}/reproduce.py">{folder}/reproduce.py</a></p></details>'
    )


def _listing(model: onnx.ModelProto) -> str:
    if model.ByteSize() < _LONGEST_LISTING:
        return str(onnx.printer.to_text(model))
    return "\n".join(onnx.printer.to_text(node).strip() for node in model.graph.node)
