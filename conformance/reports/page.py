"""A report as one page of HTML, which needs no network."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from html import escape
from importlib import resources
from urllib.parse import urlencode

from refcomp.conformance.findings import Finding
from refcomp.conformance.messages import shortened, symptom_of
from refcomp.conformance.overwrites import FAILURES
from refcomp.conformance.reports.case_folders import NOTE
from refcomp.conformance.reports.listings import inputs_text, model_text, outputs_text
from refcomp.conformance.reports.report import Report
from refcomp.conformance.reproducers import SCRIPT
from refcomp.conformance.results import CaseResult
from refcomp.conformance.support.declaration import DECLARED
from refcomp.explorer.rendering import render_page
from refcomp.explorer.wording import listed, plural
from refcomp.ir import dtypes

_WORST_FIRST = ("crash", "timeout", "mismatch", "pass", "undecided", "unsupported")
_COMMON_FIRST = ("float32", "float16", "bfloat16", "float64", "int64", "int32", *dtypes.ALL)
_SHOWN = ("seed", "precision", "onnx", "refcomp")

Cells = dict[tuple[str, str], list[CaseResult]]


def to_html(report: Report) -> bytes:
    """Three views in the explorer's frame: findings, operators by dtype, and what went unjudged."""
    cells: Cells = defaultdict(list)
    cells_of = defaultdict(set)
    for case in report.cases:
        for operator in report.blamed(case):
            cells[operator, case.dtype].append(case)
            cells_of[report.finding_of.get(case.id)].add(f"{operator} in {case.dtype}")
    settings = [f"{k} {v}" for k, v in report.settings.items() if k in _SHOWN]
    sections = {
        "findings": [_finding(report, each, sorted(cells_of[each])) for each in report.findings],
        "operators": [*_matrix(cells)],
        "reasons": _reasons(report.cases),
    }
    body = "".join(f'<div id="{name}">{"".join(parts)}</div>' for name, parts in sections.items())
    data = {"answers": _answers(report, cells), "counts": report.counts, "settings": settings}
    files = [resources.files(__package__) / name for name in ("page.css", "page.js")]
    title = f"Conformance of {report.title}"
    return render_page(title, title, files, data, body).encode(errors="replace")


def _answers(report: Report, cells: Cells) -> dict[str, list[str]]:
    """The sentences that each view opens with."""
    cases = plural(len(report.cases), "case")
    findings = [f"None of {cases} failed."]
    if failed := sum(bool(case.cause) for case in report.cases):
        ranks = Counter(finding.rank for finding in report.findings)
        known = sum(map(report.is_known, report.findings))
        findings = [
            f"{failed:,} of {cases} failed, with {plural(len(report.findings), 'finding')}.",
            *[f"By rank: {listed(f'{n} {rank}' for rank, n in ranks.items())}."] * bool(ranks),
            *[f"The baseline accepts {known} of them."] * bool(known),
        ]
    if not report.complete:
        findings.append("The campaign was interrupted, so findings may not be shrunk.")
    operators = {operator for operator, _ in cells}
    failing = sorted({key[0] for key, own in cells.items() if any(case.cause for case in own)})
    named = [*failing[:5], f"{len(failing) - 5} more"] if len(failing) > 6 else failing
    tried = plural(len(operators), "operator")
    unjudged = [f"{n:,} {v}" for v in ("unsupported", "undecided") if (n := report.counts[v])]
    return {
        "findings": findings,
        "operators": [f"Of {tried}, {listed(named) if named else 'none'} had failures."],
        "reasons": [f"Not judged, of {cases}: {listed(unjudged) if unjudged else 'none'}."],
    }


def _link(**state: str) -> str:
    """To the view of the findings, in the form that `shell.js` reads."""
    return escape(f"#{urlencode({'view': 'Findings', **state})}")


def _matrix(cells: Cells) -> Iterator[str]:
    present = {dtype for _, dtype in cells}
    columns = [d for d in dict.fromkeys((*_COMMON_FIRST, *sorted(present))) if d in present]
    yield '<table class="matrix"><thead><tr><td></td>'
    yield from (f'<th scope="col">{escape(dtype)}</th>' for dtype in columns)
    yield "</tr></thead><tbody>"
    for operator in sorted({operator for operator, _ in cells}):
        own = {dtype: cells.get((operator, dtype), []) for dtype in columns}
        row = "".join(_cell(cases, f"{operator} in {dtype}") for dtype, cases in own.items())
        marks = _searchable([operator], any(c.cause for cases in own.values() for c in cases))
        yield f'<tr {marks}><th scope="row">{escape(operator)}</th>{row}</tr>'
    yield "</tbody></table>"


def _cell(cases: Sequence[CaseResult], name: str) -> str:
    """One that failed is a link to its findings."""
    if not cases:
        return "<td></td>"
    counts: Counter[str] = Counter(case.verdict for case in cases)
    worst = min(counts, key=_WORST_FIRST.index)
    hint = ", ".join(f"{n} {verdict}" for verdict, n in counts.most_common())
    if failed := sum(bool(case.cause) for case in cases):
        text = f'<a href="{_link(cell=name)}">✗ {failed}/{len(cases)}</a>'
    else:
        text = f"{ {'pass': '✓', 'undecided': '?'}.get(worst, '&ndash;') } {counts[worst]}"
        if worst != "pass":
            hint += f": {shortened(next(c.message for c in cases if c.verdict == worst), 200)}"
    return f'<td class="{worst}" title="{escape(hint)}">{text}</td>'


def _finding(report: Report, finding: Finding, cells: Sequence[str]) -> str:
    outcome, folder = finding.outcome, f"{FAILURES}/{finding.id}"
    notes = report.extent(finding) + ", in the baseline" * report.is_known(finding)
    words = [finding.rank, str(finding.cause), *report.others[finding], outcome.message]
    colour = "inaccurate" if finding.rank == "inaccurate" else outcome.verdict
    texts = {
        "What went wrong": outcome.message,
        "The model": model_text(finding.case.model),
        "Its inputs": inputs_text(finding),
        "Its outputs": outputs_text(finding),
    }
    links = {_link(finding=finding.id): "A link to this finding"}
    links |= {f"{folder}/{name}": name for name in (NOTE, SCRIPT)}
    return (
        f'<details class="card" id="{finding.id}" {_searchable(words, True)} '
        f'data-cells="{escape("|".join(cells))}"><summary class="heading">'
        f'<span class="chip {colour}">{finding.rank}</span> <b>{escape(str(finding.cause))}</b> '
        f'<span class="faint">{escape(notes)}</span></summary>'
        + "".join(f"<h4>{k}</h4><pre>{escape(text)}</pre>" for k, text in texts.items() if text)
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
            f'<p class="reason" {_searchable([verdict, operators, message], False)}>'
            f'<span class="chip {verdict}">{len(group):,} {verdict}</span> {escape(message)} '
            f'<span class="faint">{escape(shortened(operators, 160))}</span></p>'
        )
    return items


def _searchable(words: Sequence[str], failed: bool) -> str:
    """The attributes by which the filter knows an element."""
    return f'data-words="{escape(" ".join(words).lower())}"' + " data-failed" * failed
