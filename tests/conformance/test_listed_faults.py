import re
from functools import partial
from pathlib import Path

import onnx
import pytest

import refcomp as rc
from examples import findings
from refcomp.conformance import Case
from refcomp.conformance.judging.slack import Tolerances
from refcomp.conformance.judging.verdicts import reference_for

PAGE = (Path(__file__).parents[2] / "docs" / "findings.md").read_text(encoding="utf-8")


def oracle(model):
    return partial(rc.backend.run_model, model, target="numpy")


@pytest.mark.parametrize("backend", findings.FAULTS)
def test_each_fault_is_a_valid_model_whose_right_result_the_oracle_agrees_on(backend):
    for title, fault in findings.FAULTS[backend].items():
        model, calls, right = findings.case_of(fault)
        onnx.checker.check_model(model, full_check=True)
        assert findings.difference(oracle, model, calls, right) is None, title
        case = Case(model, calls[0], "float32", later=tuple(calls[1:]))
        assert reference_for(case, Tolerances()).open_matters == [], title


def test_the_page_lists_and_counts_the_faults():
    titles = [title for faults in findings.FAULTS.values() for title in faults]
    assert sorted(re.findall(r"^\| ([^|]*: [^|]*) \|", PAGE, re.M)) == sorted(titles)
    assert f"{len(titles)} faults" in PAGE and "NOT CONFIRMED" not in PAGE


def test_only_the_listed_error_confirms_a_fault():
    fault = {"error": "no kernel"}
    assert "NOT CONFIRMED" not in findings.row("", fault, ("an error", "there is no kernel"))
    assert "NOT CONFIRMED" in findings.row("", fault, ("an error", "no compiler"))
    assert "NOT CONFIRMED" in findings.row("", fault, None)


@pytest.mark.peers
@pytest.mark.parametrize("backend", ["onnxruntime", "onnxslim", "onnxscript"])
def test_the_example_confirms_faults_of_a_back_end(backend):
    faults = findings.FAULTS[backend]
    rows = [findings.row(t, faults[t], found) for t, found in findings.observations(backend)]
    assert len(rows) == len(faults)
    assert any("NOT CONFIRMED" not in row for row in rows)  # a new version may mend some
