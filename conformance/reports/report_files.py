"""Everything that a campaign leaves in its folder."""

from pathlib import Path

from refcomp.conformance.backend_under_test import Subject
from refcomp.conformance.reports.case_folders import save_findings
from refcomp.conformance.reports.junit import to_junit
from refcomp.conformance.reports.page import to_html
from refcomp.conformance.reports.report import Report
from refcomp.runtime.files import atomic_write
from refcomp.runtime.formats.documents import to_json


def save_report(out: Path, report: Report, subject: Subject) -> None:
    """Write the report in each format, and a folder for each finding."""
    out.mkdir(parents=True, exist_ok=True)
    contents = {
        "report.json": to_json(report.to_json()),
        "junit.xml": to_junit(report),
        "report.html": to_html(report),
    }
    for name, content in contents.items():
        with atomic_write(out / name) as file:
            file.write(content)
    save_findings(out, report.findings, subject, report.title)
