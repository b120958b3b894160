"""One cause is one finding, and two causes are two."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from refcomp import conformance
from refcomp.conformance.backend_under_test import Subject
from refcomp.conformance.case import assemble
from refcomp.conformance.causes import Cause
from refcomp.conformance.findings import Finding
from refcomp.conformance.messages import condensed
from refcomp.conformance.reports.baseline import Baseline
from refcomp.conformance.reports.listings import model_text, outputs_text
from refcomp.conformance.reports.report import Report
from refcomp.conformance.results import CaseResult
from refcomp.conformance.shared_causes import across_operators
from refcomp.conformance.suite import Address
from refcomp.graph.ir import Node
from tests.browser import assert_all_views_work, opened
from tests.conformance.test_precision import outcome_of
from tests.conformance.test_verdicts import case_of
from tests.graph.text import parse

VENDORS = Path(__file__).with_name("vendors.py")
SMALL = {"dtypes": "float32", "sources": "nodes", "cases": 12, "jobs": 1}


def campaign(backend, ops, out, **options):
    return conformance.conform(f"{VENDORS}:{backend}", out, **SMALL | {"ops": ops} | options)


@pytest.fixture(scope="module")
def assorted(tmp_path_factory):
    out = tmp_path_factory.mktemp("assorted")
    return campaign("assorted", "Abs,Erf,Neg,Relu", out, shrink_seconds=0, cases=16), out


def test_findings_are_ranked(assorted):
    ranks = {finding.cause.ops: finding.rank for finding in assorted[0].findings}
    assert list(ranks.items()) == [
        (("Neg",), "wrong value"),
        (("Abs",), "crash"),
        (("Erf",), "inaccurate"),
    ]


def test_one_error_on_every_operator_is_one_finding_that_shows_its_cause(tmp_path):
    report = campaign("without_compiler", "Abs,Add,Transpose", tmp_path, shrink_seconds=0)
    (finding,) = report.findings
    assert len(finding.cases) == 12 and len(report.others[finding]) == 2
    assert finding.outcome.message.endswith("\nCaused by: clang is absent")


def test_one_message_from_two_places_is_two_findings(tmp_path):
    assert len(campaign("two_crashes", "Abs,Neg", tmp_path, shrink_seconds=0).findings) == 2


def test_an_undeclared_precision_is_one_finding_that_names_the_option(tmp_path):
    (finding,) = campaign("float16", "Exp,Add,Sin", tmp_path, shrink_seconds=0).findings
    assert "--precision float16" in finding.outcome.message


def test_only_operators_that_fail_from_the_same_size_on_are_one_finding():
    subject, findings = Subject.of(f"{VENDORS}:tailless"), []
    for operator, size in {"Abs": 9, "Add": 9, "Sign": 17, "Exp": 1, "Cos": 1}.items():
        operands = {name: np.ones(size, "float32") for name in "ab"[: 1 + (operator == "Add")]}
        nodes = [Node(operator, tuple(operands), ("y",), 13)]
        case = assemble(nodes, ["y"], operands, (), "float32")
        findings.append(Finding.of(subject, case, subject.trial(case)))
        findings[-1].cases.append(operator)
    assert {finding.rank for finding in findings} == {"wrong value"}
    joined = [finding.cases for finding in across_operators(subject, findings)]
    assert joined == [["Abs", "Add"], ["Sign"], ["Exp"], ["Cos"]]


def test_lost_support_is_a_regression(assorted, tmp_path):
    baseline = assorted[1] / "report.json"
    report = campaign("refusing", "Abs,Erf,Neg,Relu", tmp_path, baseline=baseline, cases=16)
    (finding,) = report.findings
    assert not report.ok and finding.rank == "lost support"
    assert {"Relu"} <= {*finding.cause.ops, *report.others[finding]} <= {"Erf", "Neg", "Relu"}
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert int(suite.get("failures")) == len(finding.cases) >= 4


@pytest.mark.parametrize(
    ("before", "now", "losses"),
    [
        (["pass"] * 3, ["unsupported"] * 3, 3),
        (["pass"] * 3, ["unsupported"] * 3 + ["pass"], 0),
        (["pass"] * 3 + ["unsupported"], ["unsupported"] * 3, 0),
        (["pass"], ["unsupported"], 0),
    ],
)
def test_other_cases_show_lost_support_only_if_all_ran_and_none_does(before, now, losses):
    def results(name, verdicts):
        case = case_of("Neg", [1])
        outcomes = enumerate(map(conformance.Outcome, verdicts))
        return [CaseResult.of(Address("nodes", name, n), case, x, case) for n, x in outcomes]

    baseline = Baseline({result.id: result for result in results("old", before)}, [])
    assert sum(bool(r.cause) for r in baseline.with_losses(results("new", now))) == losses


def test_a_case_that_was_inaccurate_and_is_now_wrong_is_a_regression():
    case = case_of("Exp", [1])
    near, far = (
        CaseResult.of(Address("nodes", "Exp"), case, outcome_of(case, [y]), case)
        for y in (2.7184, 3)
    )
    assert not Baseline({near.id: near}, [near.cause]).accepted([far])
    assert Baseline({far.id: far}, [far.cause]).accepted([near])
    assert Baseline({}, [far.cause]).accepted([near]) and not Baseline({}, [near.cause]).accepted(
        [far]
    )


def test_only_the_operators_of_the_shrunk_case_are_blamed_and_subgraphs_count():
    scan = "s = Scan<num_scan_inputs = 1, body = b (e) => (f) { f = Neg(e) }>(x)"
    branches = f"then_branch = t () => (s) {{ {scan} }}, else_branch = e () => (r) {{ r = Exp(x) }}"
    whole, shrunk = (
        conformance.Case(parse(f"g (bool c, float[2] x) => (y) {{ {nodes} }}"), {}, "float32")
        for nodes in (f"i = If<{branches}>(c) y = Abs(i)", "y" + scan[1:])
    )
    crash = conformance.Outcome("crash", "no")
    result = CaseResult.of(Address("graphs", "graph"), whole, crash, whole)
    finding = Finding(Cause.of(shrunk, crash), shrunk, crash, None, [result.id])
    assert result.ops == ("Abs", "Exp", "If", "Neg", "Scan")
    assert Report({}, [result], [finding], frozenset()).blamed(result) == ("Neg", "Scan")


@pytest.mark.parametrize(
    "frame",
    [
        '  File "/opt/acme/passes.py", line {}, in run\n    return step(node)',
        "  {}: 0x00007f3a2c acme::run(Node&)",
        "#{} 0x00007f3a2c in acme::run () at run.cc:10",
        "[bt] ({}) libacme.so(run+0x4f) [0x7f3a]",
        "\tat com.acme.Pass.run(Pass.java:{})",
        "a line of a log, number {}, in no form that is known",
    ],
)
def test_the_cause_in_the_middle_of_a_long_error_is_kept(frame):
    frames = "\n".join(map(frame.format, range(200)))
    text = condensed(f"compiling stopped\n{frames}\nError: the stride is 0\n{frames}")
    assert text.startswith("compiling stopped\nError: the stride is 0") and len(text) < 200


def test_a_rust_error_keeps_its_chain_of_causes_and_loses_its_backtrace():
    error = "Failed to analyse\n\nCaused by:\n    0: ops::Pad was refused\n    1: no such axis"
    frames = "   0: <T as core::Into>::into\n             at ./lib.rs:3:1\n  10: _start"
    assert condensed(f"{error}\n\nStack backtrace:\n{frames}") == error


def test_values_that_differ_print_differently_and_a_long_model_keeps_its_last_node():
    case = case_of("Add", [1], [2])
    outcome = outcome_of(case, [3.0000002])
    text = outputs_text(Finding(Cause.of(case, outcome), case, outcome, None))
    assert "got y = float32[1] [3.0000002]" in text and "y[0] is 3.0000002, not 3.0" in text
    nodes = " ".join(f"v{n + 1} = Neg(v{n})" for n in range(500))
    assert "y = Exp (v500)" in model_text(parse(f"g (float v0) => (y) {{ {nodes} y = Exp(v500) }}"))


def test_sigterm_leaves_the_report_so_far(tmp_path):
    flags = [f"--backend={VENDORS}:tailless", "--ops=Exp", "--dtypes=float32", "--sources=nodes"]
    line = [sys.executable, "-m", "refcomp", "conform", *flags, "--minutes=5", f"--out={tmp_path}"]
    with subprocess.Popen([*line, "--jobs=1"], stderr=subprocess.PIPE, text=True) as process:
        journal = tmp_path / "journal.jsonl"
        while process.poll() is None and not (
            journal.exists() and "mismatch" in journal.read_text()
        ):
            time.sleep(0.1)
        process.send_signal(signal.SIGTERM)
        assert "The report so far" in process.stderr.read()
    report = json.loads((tmp_path / "report.json").read_text())
    assert (process.returncode, report["complete"]) == (143, False)
    assert (tmp_path / report["findings"][0]["folder"] / "reproduce.py").exists()


@pytest.mark.peers
def test_the_page_filters_and_links_to_a_finding(assorted):
    report, out = assorted
    with opened(out / "report.html") as page:
        page.keyboard.type("/erf")
        (summary,) = page.locator("summary:visible").all_inner_texts()
        assert "inaccurate" in summary and "q=erf" in page.url
        for key in ("Escape", "2", "f"):
            page.keyboard.press(key)
        assert page.locator("tbody th:visible").all_inner_texts() == ["Abs", "Erf", "Neg"]
        for key in ("1", "/", *["Backspace"] * 3, "Enter", "ArrowDown"):
            page.keyboard.press(key)
        page.reload()
        first = report.findings[0].id
        page.wait_for_selector(f"#{first} pre")
        assert "got y0 = float32" in page.inner_text(f"#{first}")
        assert_all_views_work(page)
