"""A report as JUnit's XML, which CI servers show."""

from xml.etree import ElementTree

from refcomp.conformance.messages import printable
from refcomp.conformance.overwrites import FAILURES
from refcomp.conformance.reports.report import Report

_TAGS = {"mismatch": "failure", "crash": "error", "timeout": "error", "unsupported": "failure"}


def to_junit(report: Report) -> bytes:
    """A known failure, like an unsupported or undecided case, is skipped. Lost support fails."""
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=printable(report.title))
    for case in report.cases:
        names = {"classname": printable("+".join(case.ops)), "name": printable(case.id)}
        element = ElementTree.SubElement(suite, "testcase", names)
        if case.verdict != "pass":
            known = case.id in report.known
            tag = _TAGS[case.verdict] if case.cause and not known else "skipped"
            message = f"{'known ' * known}{case.verdict}: {case.message}"
            detail = ElementTree.SubElement(element, tag, message=printable(message))
            if finding := report.finding_of.get(case.id):
                detail.text = f"{FAILURES}/{finding.id}/reproduce.py"
    totals = {"tests": ".", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for name, tag in totals.items():
        suite.set(name, str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
