import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import refcomp as rc
from refcomp import conformance
from tests.browser import opened
from tests.graph.text import parse

ROOT = Path(__file__).parents[2]
UNRULY = Path(__file__).with_name("unruly.py")
NEG = {"ops": "Neg", "dtypes": "float32", "sources": "nodes", "cases": 24, "jobs": 1}


def command(*words, **options):
    flags = [f"--{name}={value}" for name, value in options.items()]
    line = [sys.executable, "-m", "refcomp", "conform", *flags, *words]
    return subprocess.run(line, capture_output=True, text=True, cwd=ROOT)


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    out = tmp_path_factory.mktemp("campaign")
    return command(backend=f"{UNRULY}:wrong", out=out, **NEG), out


def test_failures_of_one_cause_shrink_to_one_small_case(failed):
    done, out = failed
    assert done.returncode == 1 and "Findings: 1 new" in done.stdout
    (folder,) = (out / "failures").iterdir()
    assert len(onnx.load(folder / "model.onnx").graph.node) == 1
    x = onnx.numpy_helper.to_array(onnx.load_tensor(folder / "test_data_set_0" / "output_0.pb"))
    assert 9 <= x.size <= 12


def test_a_dtype_that_is_narrowed_everywhere_is_one_cause(tmp_path):
    options = NEG | {"ops": "Neg,Exp,Add", "dtypes": "float64", "shrink_seconds": 0}
    report = conformance.conform(f"{UNRULY}:Narrowing", tmp_path, **options)
    assert len({case.ops for case in report.cases if case.cause}) == 3
    assert [str(finding.cause) for finding in report.findings] == ["Identity with float64"]


def test_failures_with_loops_optionals_and_strings_are_reported(tmp_path):
    options = {"ops": "If,Loop,StringNormalizer", "sources": "standard", "shrink_seconds": 1}
    report = conformance.conform(f"{UNRULY}:Silent", tmp_path, **options, jobs=1)
    assert {op for case in report.cases for op in case.ops} > {*options["ops"].split(",")}
    explained = {name for finding in report.findings for name in finding.cases}
    assert explained == {case.id for case in report.cases}


def test_the_reports_agree(failed):
    report = json.loads((failed[1] / "report.json").read_text())
    assert report["version"] == 1 and len({case["id"] for case in report["cases"]}) == 24
    assert {(*case["ops"], case["verdict"]) for case in report["cases"]} == {
        ("Neg", "pass"),
        ("Neg", "mismatch"),
    }
    suite = ElementTree.parse(failed[1] / "junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("24", str(report["counts"]["mismatch"]))


def test_a_baseline_accepts_known_failures_only(failed, tmp_path):
    options = {**NEG, "baseline": failed[1] / "report.json", "shrink_seconds": 0}
    assert conformance.conform(f"{UNRULY}:wrong", tmp_path / "same", **options, seed=1).ok
    assert not conformance.conform(
        f"{UNRULY}:aborting", tmp_path / "new", **options | {"cases": 4}
    ).ok


def test_a_stored_report_and_case_of_the_first_version_still_serve(tmp_path):
    stored = ROOT / "tests" / "stored"
    options = {**NEG, "baseline": stored / "report.json", "shrink_seconds": 0}
    assert conformance.conform(f"{UNRULY}:wrong", tmp_path, **options).ok
    (folder,) = conformance.export(tmp_path / "suite", ops="Neg", sources="nodes", cases=1)
    assert set(np.load(folder / "bounds.npz")) == set(np.load(stored / "bounds.npz"))


def test_an_interrupted_campaign_goes_on(tmp_path):
    def interrupt(stage, done, total):
        raise KeyboardInterrupt

    def counting(stage, done, total):
        counts.append(done)

    options, counts = NEG | {"cases": 40}, []
    with pytest.raises(KeyboardInterrupt):
        conformance.conform("numpy", tmp_path, **options, progress=interrupt)
    with pytest.raises(rc.ArgumentError, match="differs in its seed"):
        conformance.conform("numpy", tmp_path, **options, seed=1)
    kept = len((tmp_path / "journal.jsonl").read_text().splitlines()) - 1
    report = conformance.conform("numpy", tmp_path, **options, progress=counting)
    assert 0 < kept < counts[0] and len({case.id for case in report.cases}) == 40


def test_an_outside_program_is_a_back_end(tmp_path):
    backend = f"exec:{sys.executable} {ROOT / 'examples' / 'outside_backend.py'}"
    report = conformance.conform(backend, tmp_path, **NEG | {"ops": "Neg,Exp", "cases": 4})
    assert {(*c.ops, c.verdict) for c in report.cases} == {("Neg", "pass"), ("Exp", "unsupported")}


def test_an_entry_point_is_a_back_end(tmp_path, monkeypatch):
    (info := tmp_path / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[refcomp.backends]\nacme = refcomp.backend:Backend\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert conformance.conform("acme", tmp_path / "out", **NEG | {"cases": 2}).counts["pass"] == 2


def test_an_exported_suite_has_the_layout_of_onnxs_test_data(tmp_path):
    assert command(export=tmp_path, ops="Add", cases=5).returncode == 0
    for folder in (folders := list(tmp_path.iterdir())):
        onnx.checker.check_model(folder / "model.onnx")
        assert (folder / "test_data_set_0" / "output_0.pb").exists()
    assert len(folders) == 5


def test_the_first_faulty_node_of_a_model_is_cut_out(tmp_path):
    nodes = "a = Relu(x) [culprit] b = Exp(a) c = Exp(b) y = Neg(c)"
    model = parse(f"g (float[4, 5] x) => (float[4, 5] y) {{ {nodes} }}")
    backend = f"{ROOT / 'benchmarks' / 'faulty_backends.py'}:Exp_is_100_ulp_off"
    (finding,) = conformance.locate(backend, model, tmp_path).findings
    assert "node 'culprit'" in finding.outcome.message and finding.case.ops == ("Exp",)


def test_the_cases_run_in_a_vendors_own_suite(tmp_path):
    (tmp_path / "test_vendor.py").write_text(
        "from refcomp.conformance import as_test\n"
        f"test_neg = as_test('{UNRULY}:wrong', ops='Neg', sources='nodes', cases=6,"
        " shrink_seconds=0)"
    )
    line = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'temporary'}"]
    printed = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True).stdout
    assert " failed, " in printed and " passed" in printed and "mismatch" in printed


def test_the_example_finds_the_bug_in_a_back_end_for_loop_ir():
    line = [sys.executable, ROOT / "examples" / "loop_backend.py"]
    printed = subprocess.run(line, capture_output=True, text=True, check=True).stdout
    symptom, script = printed.split("\n", 1)
    # Shrinking stops on a clock, so the wrong remainder may end up as a value or as an index.
    assert "should be" in symptom or "out of range" in symptom
    assert "% " in script and "rc.check(s, args" in script
    subprocess.run([sys.executable, "-c", script], check=True)  # refcomp itself gets it right


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "absent"}, "cannot load the back end 'absent'"),
        ({"backend": "numpy", "ops": "relu"}, "did you mean Relu"),
        ({"backend": "numpy", "cases": 1, "minutes": 1}, "not both"),
    ],
)
def test_bad_input_gets_one_message(options, message, tmp_path):
    done = command(out=tmp_path, **options)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr


@pytest.mark.peers
def test_the_matrix_opens_onto_a_failure_in_a_browser(failed):
    with opened(failed[1] / "report.html") as page:
        assert not page.is_visible("pre")
        page.keyboard.press("2")
        page.click("td.mismatch a")
        page.wait_for_selector("details[open] pre")
        assert "Only Neg in float32" in page.inner_text("#views")
        page.go_back()
        page.wait_for_selector("td.mismatch")


@pytest.mark.peers
@pytest.mark.parametrize("peer", ["onnxruntime", "openvino", "tvm", "onnx.reference"])
def test_a_peer_passes_plain_cases(peer, tmp_path):
    report = conformance.conform(peer, tmp_path, **NEG | {"cases": 1, "sources": "standard"})
    assert report.counts["pass"] == 1


@pytest.mark.peers
def test_a_cluster_finishes_though_a_worker_is_killed(tmp_path):
    from distributed import Client, LocalCluster

    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster) as client:
        victims = list(client.run(os.getpid).values())[:1]

        def kill_one(stage, done, total):
            while victims:
                os.kill(victims.pop(), signal.SIGKILL)

        options = NEG | {"cases": 120, "jobs": None, "scheduler": cluster.scheduler_address}
        report = conformance.conform(f"{UNRULY}:slow", tmp_path, **options, progress=kill_one)
    assert not victims and report.counts["pass"] == 120
