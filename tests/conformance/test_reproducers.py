"""Each kind of folder, moved away from its back end's files, in a process with no refcomp."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from refcomp.conformance.backend_under_test import Subject
from refcomp.conformance.case import assemble
from refcomp.conformance.findings import Finding
from refcomp.conformance.judging.verdicts import Outcome
from refcomp.conformance.reports.case_folders import save_findings
from refcomp.graph.ir import Node

HERE = Path(__file__).parent
WITHOUT_REFCOMP = (
    "import runpy, sys; sys.modules['refcomp'] = None; "
    "runpy.run_path(sys.argv[1], run_name='__main__')"
)
OPTIMIZER = "def optimize(model):\n    model.graph.node[0].op_type = 'Abs'\n"
PROGRAM = "import sys, parts\nsys.exit(parts.COMPLAINT)\n"


def negation(*calls, operator="Neg"):
    first, *later = ({"x": np.asarray(x)} for x in calls or [np.ones(9, "float32")])
    return assemble([Node(operator, ("x",), ("y",), 13)], ["y"], first, (), "float32", later)


def sent(backend, case, tmp_path, outcome=None):
    """The folder of a failure, after the back end's own files are gone."""
    home = tmp_path / "home"
    (home / "parts").mkdir(parents=True)
    for name in ("unruly.py", "stateful.py"):
        shutil.copy(HERE / name, home)
    (home / "optimizer.py").write_text(OPTIMIZER)
    (home / "program.py").write_text(PROGRAM)
    (home / "parts" / "__init__.py").write_text("from .words import COMPLAINT\n")
    (home / "parts" / "words.py").write_text("COMPLAINT = 'the program gives up'\n")
    (home / "lazy.py").write_text("def run(model, inputs):\n    import parts\n    return []\n")
    subject = Subject.of(backend.format(home=home), timeout=0.5 if outcome else 60)
    finding = Finding.of(subject, case, outcome or subject.trial(case))
    save_findings(tmp_path, [finding], subject, "acme 1.0")
    shutil.rmtree(home)
    folder = (tmp_path / "failures" / finding.id).rename(tmp_path / "elsewhere")
    assert str(home) not in (folder / "reproduce.py").read_text()
    return folder


def run(folder):
    line = [sys.executable, "-I", "-c", WITHOUT_REFCOMP, folder / "reproduce.py"]
    done = subprocess.run(line, capture_output=True, text=True, cwd="/")
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("backend", "case", "status", "words"),
    [
        ("{home}/unruly.py:flattening", negation(), 1, "but should be"),
        ("{home}/unruly.py:refusing", negation(), 1, "too large"),
        ("{home}/unruly.py:aborting", negation(), -6, ""),
        ("{home}/stateful.py:in_place", negation(np.float32(1)), 1, "overwrites the input"),
        ("{home}/lazy.py", negation(), 1, "there are 0 output tensors"),
        ("{home}/optimizer.py:optimize", negation(), 1, "but should be"),
        (f"exec:{sys.executable} {{home}}/program.py", negation(), 1, "the program gives up"),
    ],
    ids=["shape", "exception", "abort", "scalar", "function", "optimizer", "program"],
)
def test_a_folder_runs_as_it_is_somewhere_else(backend, case, status, words, tmp_path):
    found, printed = run(sent(backend, case, tmp_path))
    assert found == status and words in printed


def test_a_hang_ends_the_script(tmp_path):
    folder = sent("{home}/unruly.py:hanging", negation(), tmp_path, Outcome("timeout"))
    status, printed = run(folder)
    assert status == 1 and "Timeout" in printed


def test_a_fault_a_fix_and_a_broken_script_have_their_own_statuses(tmp_path):
    folder = sent("{home}/unruly.py:wrong", negation(), tmp_path)
    note = (folder / "report.md").read_text()
    for part in ("# Wrong value: Neg", "acme 1.0", "y = Neg (x)", "got y = float32[9] [1., 1.,"):
        assert part in note
    assert "onnx__Neg.html#neg-13" in note and "> Neg takes one input" in note
    source, statuses = (backend := folder / "backend" / "unruly.py").read_text(), []
    for result in ("x", "-x", "x.absent", "x)"):
        backend.write_text(source.replace("Unruly(lambda x: x)", f"Unruly(lambda x: {result})"))
        statuses.append(run(folder)[0])
    assert statuses == [1, 0, 2, 2]


@pytest.mark.peers
@pytest.mark.parametrize(
    "peer", ["onnxruntime", "openvino", "tvm", "onnx.reference", "onnxslim", "onnxscript"]
)
def test_the_script_for_a_peer_judges_a_case_with_a_scalar_input(peer, tmp_path):
    """No peer gets Neg wrong, so the folder is given the answer for another input."""
    subject, case = Subject.of(peer), negation(np.float32(1))
    finding = Finding.of(subject, negation(np.float32(2)), Outcome("mismatch", symptom="values"))
    finding.case = case
    save_findings(tmp_path, [finding], subject, peer)
    status, printed = run(tmp_path / "failures" / finding.id)
    assert status == 1 and "but should be\narray(-2." in printed
