import numpy as np
import pytest

import refcomp as rc
from refcomp import conformance
from refcomp.conformance.backend_under_test import judge_calls
from refcomp.conformance.judging.precision import Precision
from refcomp.conformance.judging.slack import Tolerances
from refcomp.conformance.judging.verdicts import judge, reference_for
from refcomp.conformance.suite import Suite
from tests.conformance import vendors
from tests.conformance.test_verdicts import case_of


def outcome_of(case, given_back, precision="float32"):
    reference = reference_for(case, Tolerances(precision=Precision.named(precision)))
    return judge([np.array(given_back, case.dtype)], reference, ["y"])


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_a_right_back_end_of_a_narrow_precision_fails_only_until_that_is_declared(precision):
    suite, failures = Suite.of(dtypes="float32", sources="nodes"), {precision: 0, "float32": 0}
    for case in map(suite.case, suite.first(20)):
        prepared = getattr(vendors, precision).prepare(case.model)
        outputs = [prepared.run(list(inputs.values())) for inputs in case.calls]
        for name in failures:
            reference = reference_for(case, Tolerances(precision=Precision.named(name)))
            failures[name] += judge_calls(case, outputs, reference).failed
    assert failures[precision] == 0 and failures["float32"] > 3


@pytest.mark.parametrize(
    ("case", "given_back", "precision", "verdict"),
    [
        (case_of("Exp", [1]), [np.e * 1.005], "float16", "mismatch"),
        (case_of("Exp", [1]), [np.e * 1.005], "bfloat16", "pass"),
        (case_of("Exp", [1]), [np.e * 1.05], "bfloat16", "mismatch"),
        (case_of("Neg", [3]), [-3.001], "float16", "mismatch"),
        (case_of("Neg", [1e-6]), [0], "float16", "pass"),
        (case_of("Neg", [1e6]), [-65504], "float16", "undecided"),
        (case_of("Neg", [1e6]), [-65504], "bfloat16", "mismatch"),
        (case_of("Floor", [2.9999]), [3], "float16", "undecided"),
        (case_of("Neg", [0.1], dtype="float64"), [np.float16(-0.1)], "float16", "mismatch"),
    ],
)
def test_the_bounds_widen_only_as_far_as_the_precision_explains(
    case, given_back, precision, verdict
):
    assert outcome_of(case, given_back, precision).verdict == verdict


def test_a_running_total_may_be_kept_in_float16():
    x = np.random.default_rng(0).uniform(0, 1, 500).astype("float16")
    total = np.cumsum(x)[-1]
    case = case_of("ReduceSum", x)
    assert abs(total - x.sum(dtype=float)) > 0.25  # which is more than its last rounding
    assert [outcome_of(case, [y], "float16").verdict for y in (total, total * 1.05)] == [
        "pass",
        "mismatch",
    ]


@pytest.mark.parametrize(
    ("case", "given_back", "symptom"),
    [
        (case_of("Erf", [0, 1e-3]), [8e-7, 1.1283788e-3 + 8e-7], "accuracy"),
        (case_of("Exp", [1]), [np.e * 1.0005], "accuracy"),
        (case_of("Exp", [1]), [np.e * 1.005], "values"),
        (case_of("Exp", [1]), [np.nan], "values"),
        (case_of("Floor", [5000.5]), [5001], "values"),
        (case_of("Neg", [1e30, 1]), [-1e30, 1], "values"),
        (case_of("Softmax", np.zeros(4096)), np.zeros(4096), "values"),
        (case_of("Neg", [5000], dtype="int32"), [-5001], "values"),
    ],
)
def test_a_near_result_is_inaccurate_and_not_wrong(case, given_back, symptom):
    outcome = outcome_of(case, given_back)
    assert (outcome.verdict, outcome.symptom) == ("mismatch", symptom)


def test_an_unknown_precision_is_refused():
    with pytest.raises(rc.ArgumentError, match="float16, bfloat16, not 'fp8'"):
        conformance.verdict("numpy", case_of("Neg", [1]), precision="fp8")
