"""A report as one page of HTML, which needs no network."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from html import escape
from importlib import resources

from refcomp.conformance.findings import Finding
from refcomp.conformance.messages import shortened, symptom_of
from refcomp.conformance.overwrites import FAILURES
from refcomp.conformance.reports.case_folders import NOTE
from refcomp.conformance.reports.listings import inputs_text, model_text, outputs_text
from refcomp.conformance.reports.report import Report
from refcomp.conformance.reproducers import SCRIPT
from refcomp.conformance.results import CaseResult
from refcomp.conformance.support.declaration import DECLARED
from refcomp.ir import dtypes

_WORST_FIRST = ("crash", "timeout", "mismatch", "pass", "undecided", "unsupported")
_COMMON_FIRST = ("float32", "float16", "bfloat16", "float64", "int64", "int32", *dtypes.ALL)
_SHOWN = ("seed", "precision", "onnx", "refcomp")

Cells = dict[tuple[str, str], list[CaseResult]]


def to_html(report: Report) -> bytes:
    """A matrix of operators by dtypes. A cell that failed is a link to a panel of its findings."""
    cells: Cells = defaultdict(list)
    for case in report.cases:
        for operator in report.blamed(case):
            cells[operator, case.dtype].append(case)
    failed = {key: f"cell-{n}" for n, key in enumerate(cells) if any(c.cause for c in cells[key])}
    counts = (f'<li class="{v}"><b>{n:,}</b> {v}</li>' for v, n in report.counts.items())
    settings = [f"{k} {v}" for k, v in report.settings.items() if k in _SHOWN]
    settings += ["interrupted, so findings may not be shrunk"] * (not report.complete)
    files = resources.files(__package__)
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>Conformance of {escape(report.title)}</title>",
        f"<style>{files.joinpath('page.css').read_text()}</style>",
        f"<h1>Conformance of {escape(report.title)}</h1>",
        f"<p>{len(report.cases):,} cases · {escape(' · '.join(settings))} · ",
        f'<a href="#findings">findings: {len(report.findings)}</a> · ',
        '<a href="#reasons">why cases were not judged</a></p>',
        f'<ul class="counts">{"".join(counts)}</ul>',
        '<p class="filter"><input id="filter" type="search" aria-label="Filter" ',
        'placeholder="Operator, rank or message">',
        '<label><input id="failed" type="checkbox"> Only failures</label></p>',
        "<h2>Operators by dtype</h2><p>A cell counts its cases: ✓ passed, ✗ failed, ? undecided, ",
        "&ndash; unsupported. Open one that failed to see why.</p>",
        *_matrix(cells, failed),
        '<h2 id="findings">Findings</h2>',
        *([_finding(report, finding) for finding in report.findings] or ["<p>No case failed.</p>"]),
        '<h2 id="reasons">Why cases were not judged</h2><ul class="reasons">',
        *(_reasons(report.cases) or ["<li>All were.</li>"]),
        "</ul>",
        *(_panel(report, anchor, key, cells[key]) for key, anchor in failed.items()),
        f"<script>{files.joinpath('page.js').read_text()}</script></html>",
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
        marks = _searchable([operator], any((operator, d) in anchors for d in columns))
        yield f'<tr {marks}><th scope="row">{escape(operator)}</th>{"".join(row)}</tr>'
    yield "</tbody></table></div>"


def _cell(cases: Sequence[CaseResult], anchor: str | None) -> str:
    if not cases:
        return "<td></td>"
    counts: Counter[str] = Counter(case.verdict for case in cases)
    worst = min(counts, key=_WORST_FIRST.index)
    hint = ", ".join(f"{n} {verdict}" for verdict, n in counts.most_common())
    if not anchor and worst != "pass":
        hint += f": {shortened(next(c.message for c in cases if c.verdict == worst), 200)}"
    if anchor:
        text = f'<a href="#{anchor}">✗ {sum(bool(c.cause) for c in cases)}/{len(cases)}</a>'
    else:
        text = f"{ {'pass': '✓', 'undecided': '?'}.get(worst, '&ndash;') } {counts[worst]}"
    return f'<td class="{worst}" title="{escape(hint)}">{text}</td>'


def _panel(report: Report, anchor: str, key: tuple[str, str], cases: Sequence[CaseResult]) -> str:
    findings = {f.id: f for case in cases if (f := report.finding_of.get(case.id))}
    listed = "".join(_finding(report, finding, opened=True) for finding in findings.values())
    heading = f'<a class="close" href="#closed">Close</a><h2>{escape(" in ".join(key))}</h2>'
    return f'<aside id="{anchor}">{heading}{listed}</aside>'


def _finding(report: Report, finding: Finding, opened: bool = False) -> str:
    """In a panel it is `opened`. Its link leads to its place in the list."""
    outcome, folder = finding.outcome, f"{FAILURES}/{finding.id}"
    notes = report.extent(finding) + ", in the baseline" * report.is_known(finding)
    words = [finding.rank, str(finding.cause), *report.others[finding], outcome.message]
    marks = "open" if opened else f'id="{finding.id}" {_searchable(words, True)}'
    colour = "inaccurate" if finding.rank == "inaccurate" else outcome.verdict
    texts = (
        outcome.message,
        model_text(finding.case.model),
        inputs_text(finding),
        outputs_text(finding),
    )
    links = {f"#{finding.id}": "link", f"{folder}/{NOTE}": NOTE, f"{folder}/{SCRIPT}": SCRIPT}
    return (
        f'<details {marks}><summary><span class="{colour}">{finding.rank}</span> '
        f"{escape(str(finding.cause))} <small>{escape(notes)}</small></summary>"
        + "".join(f"<pre>{escape(text)}</pre>" for text in texts if text)
        + "<p>"
        + " · ".join(f'<a href="{target}">{name}</a>' for target, name in links.items())
        + "</p></details>"
    )


def _reasons(cases: Sequence[CaseResult]) -> list[str]:
    """An item for each reason why cases were unsupported or undecided, the commonest first."""
    alike = defaultdict(list)
    for case in cases:
        if case.verdict != "pass" and not case.cause:
            is_ours = case.verdict == "undecided" or case.message.startswith(DECLARED)
            alike[case.verdict, case.message if is_ours else symptom_of(case.message)].append(case)
    items = []
    for (verdict, _), group in sorted(alike.items(), key=lambda entry: -len(entry[1])):
        operators = ", ".join(sorted({operator for case in group for operator in case.ops}))
        message = shortened(group[0].message, 400)
        items.append(
            f"<li {_searchable([verdict, operators, message], False)}>"
            f'<span class="{verdict}">{len(group):,} {verdict}</span> {escape(message)} '
            f"<small>{escape(shortened(operators, 160))}</small></li>"
        )
    return items


def _searchable(words: Sequence[str], failed: bool) -> str:
    """The attributes by which the filter knows an element."""
    return f'data-words="{escape(" ".join(words).lower())}"' + " data-failed" * failed
