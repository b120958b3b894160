import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from refcomp import conformance
from refcomp.conformance.adapters.functions import preparer
from refcomp.conformance.adapters.replay import replay
from refcomp.conformance.backend_under_test import Subject
from refcomp.conformance.case import assemble
from refcomp.conformance.cases.strategies import aimed_cases, node_choices
from refcomp.conformance.causes import Cause
from refcomp.conformance.findings import Finding
from refcomp.conformance.reports.case_folders import save_findings
from refcomp.conformance.seeded_examples import draw
from refcomp.graph.ir import Node

STATEFUL = Path(__file__).with_name("stateful.py")


def calls_of(*lengths, operator="Neg"):
    first, *later = ({"x": np.arange(n, dtype="float32") + k} for k, n in enumerate(lengths, 1))
    return assemble([Node(operator, ("x",), ("y",), 13)], ["y"], first, (), "float32", later)


def test_a_size_that_differs_between_calls_is_declared_open():
    shapes = [case.graph.inputs[0].type.shape for case in (calls_of(3, 3), calls_of(3, 5))]
    assert shapes == [(3,), ("n0",)]


@pytest.mark.parametrize(
    ("backend", "lengths", "symptom", "message"),
    [
        ("stale", (3, 3), "values", "in call 2"),
        ("fixed_shape", (3, 5), "shape", "in call 2"),
        ("by_address", (3, 3, 3), "values", "in call 3"),
        ("in_place", (3,), "overwritten input", "call 1 overwrites the input x of call 1"),
        ("one_buffer", (3, 3), "overwritten result", "call 2 overwrites the output y of call 1"),
    ],
)
def test_a_fault_of_state_is_found_and_reproduced(backend, lengths, symptom, message, tmp_path):
    subject, case = Subject.of(f"{STATEFUL}:{backend}"), calls_of(*lengths)
    outcome = subject.trial(case)
    assert (outcome.verdict, outcome.symptom) == ("mismatch", symptom)
    assert message in outcome.message
    if backend in ("stale", "one_buffer"):
        finding = Finding(Cause.of(case, outcome), case, outcome, subject.reference(case))
        save_findings(tmp_path, [finding], subject, "stateful")
        (script,) = tmp_path.glob("failures/*/reproduce.py")
        done = subprocess.run([sys.executable, script], capture_output=True, text=True)
        assert done.returncode == 1 and "call 2" in done.stdout + done.stderr


def test_a_result_may_be_a_view_of_an_input():
    case = calls_of(3, 3, 3, operator="Identity")
    assert conformance.verdict(f"{STATEFUL}:viewing", case).verdict == "pass"


def test_a_function_of_a_model_and_inputs_is_a_back_end():
    assert conformance.verdict(str(STATEFUL), calls_of(3, 5, 5)).verdict == "pass"


def test_a_stored_case_of_two_calls_still_replays(capsys):
    folder, backends = STATEFUL.parents[1] / "stored" / "two_calls", runpy.run_path(str(STATEFUL))
    replay(folder, preparer(backends["run"]))
    assert "gives a right result" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="call 2"):
        replay(folder, preparer(backends["fixed_shape"]))


@pytest.mark.parametrize("operator", ["ReduceSum", "ReduceMean", "CumSum", "Unsqueeze", "Reshape"])
def test_most_cases_that_aim_at_a_setting_change_it_in_a_later_call(operator):
    strategy = aimed_cases(operator, node_choices(operator, 18, None), "settings")
    cases = [draw(strategy, str(seed)) for seed in range(12)]
    changed = [c for c in cases if "x1" in c.inputs and (c.later[0]["x1"] != c.inputs["x1"]).any()]
    assert len(changed) >= 9
