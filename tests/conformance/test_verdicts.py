from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.faulty_backends import FAULTS
from benchmarks.seeded_bugs import first_catch
from refcomp import conformance
from refcomp.conformance.judging.slack import Tolerances
from refcomp.conformance.judging.verdicts import judge, reference_for
from refcomp.conformance.suite import Address, Suite
from tests.graph.text import parse

UNRULY = Path(__file__).with_name("unruly.py")


def case_of(operator, *values, dtype="float32", **options):
    kind = {"float32": "float", "float64": "double"}.get(dtype, dtype)
    names = "ab"[: len(values)]
    ports = ", ".join(f"{kind}[n] {name}" for name in names)
    model = parse(f"g ({ports}) => (y) {{ y = {operator}({', '.join(names)}) }}")
    arrays = {name: np.array(x, dtype) for name, x in zip(names, values, strict=True)}
    return conformance.Case(model, arrays, dtype)


@pytest.mark.parametrize(
    ("backend", "verdict"),
    [
        *[(name, "mismatch") for name in ("wrong", "widening", "flattening")],
        *[(name, "crash") for name in ("aborting", "greedy")],
        ("hanging", "timeout"),
        ("refusing", "unsupported"),
    ],
)
def test_a_misbehaving_back_end_costs_one_case(backend, verdict):
    def run(size):
        case = case_of("Neg", np.ones(size))
        return conformance.verdict(f"{UNRULY}:{backend}", case, timeout=2, memory_gb=2).verdict

    assert [run(9), run(8)] == [verdict, "pass"]


@pytest.mark.parametrize(
    ("case", "given_back", "verdict"),
    [
        (case_of("ReduceMax", [2, np.nan]), [2], "undecided"),
        (case_of("ReduceMax", [2, np.nan]), [np.nan], "pass"),
        (case_of("Div", [7, 7], [0, 2], dtype="int32"), [-1, 3], "undecided"),
        (case_of("Div", [7, 7], [0, 2], dtype="int32"), [0, 4], "mismatch"),
        (case_of("Add", [1], [2]), [3.0000002], "mismatch"),
        (case_of("Exp", [1]), [2.7182822], "pass"),
        (case_of("Exp", [1]), [2.7183], "mismatch"),
    ],
)
def test_only_what_the_standard_decides_is_a_mismatch(case, given_back, verdict):
    outputs = [np.array(given_back, case.dtype)]
    assert judge(outputs, reference_for(case, Tolerances()), ["y"]).verdict == verdict


def test_a_vendor_can_widen_an_allowance():
    reference = reference_for(case_of("Exp", [1]), Tolerances({"exp": 128}))
    assert judge([np.float32([2.7183])], reference, ["y"]).verdict == "pass"


@pytest.mark.parametrize("name", FAULTS)
def test_a_seeded_bug_is_caught_within_300_cases(name):
    assert first_catch(FAULTS[name]) is not None


def test_every_operator_has_valid_cases_that_repeat_from_the_seed():
    operators, suite = conformance.operators(), Suite.of(sources="nodes", seed=3)
    assert len(operators) >= 120
    for address in (Address("nodes", name) for name in operators):
        case = suite.case(address)
        onnx.checker.check_model(case.model, full_check=True)
        assert case.digest == suite.case(address).digest


@settings(max_examples=settings().max_examples // 2)
@given(
    conformance.graph_cases()
    | st.sampled_from(conformance.operators()).flatmap(conformance.node_cases)
)
def test_the_compiled_target_raises_no_alarm(case):
    outcome = conformance.verdict("numba", case, timeout=120)
    assert not outcome.failed, outcome.message
