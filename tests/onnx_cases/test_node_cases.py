"""All of ONNX's node cases on the oracle, and a fixed sample compiled."""

import ml_dtypes
import pytest

from refcomp.conformance import onnx_node_cases
from tests.onnx_cases.expected_failures import expected_verdict
from tests.onnx_cases.run import run_case


def surprises(names, target):
    outcomes = [run_case(name, target) for name in names]
    assert outcomes
    return [outcome for outcome in outcomes if outcome.verdict != expected_verdict(outcome.name)]


def test_every_case_on_the_oracle():
    assert surprises(onnx_node_cases.operators_by_case(), "numpy") == []


@pytest.mark.parametrize("first", [0, 20])
def test_every_fortieth_case_compiled(first):
    assert surprises(list(onnx_node_cases.operators_by_case())[first::40], "numba") == []


def test_at_most_one_case_in_twenty_is_expected_to_fail():
    verdicts = list(map(expected_verdict, onnx_node_cases.operators_by_case()))
    assert verdicts.count("pass") >= 0.95 * len(verdicts)


def test_the_cases_are_kept_in_refcomps_cache_by_the_libraries_that_compute_them(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("REFCOMP_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(onnx_node_cases, "_key", onnx_node_cases._key.__wrapped__)
    for version in ("0.6.0", "0.7.0"):
        monkeypatch.setattr(ml_dtypes, "__version__", version)
        monkeypatch.setattr(onnx_node_cases, "_rows", [(version, "Cast", 0, 0, b"", b"")].copy)
        assert onnx_node_cases.operators_by_case() == {version: {"Cast"}}
    assert len(list(tmp_path.iterdir())) == 2
