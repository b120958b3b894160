from collections import Counter

import numpy as np
import onnx
import pytest

from benchmarks import compiler_faults
from benchmarks.seeded_bugs import catches
from refcomp import conformance
from refcomp.conformance.case import changes_shape
from refcomp.conformance.judging.slack import Tolerances
from refcomp.conformance.judging.verdicts import judge, reference_for
from refcomp.conformance.suite import Suite
from tests.graph.text import parse


def test_a_default_suite_has_every_operator_and_more_of_the_common_ones():
    counts = Counter(a.name for a in Suite.of().first(1500) if a.source == "nodes")
    assert counts.keys() == set(conformance.operators())
    assert counts["Conv"] > 3 * counts["Relu"] > 9 * counts["Acosh"]


def test_graphs_are_valid_and_varied_and_keep_sharp_bounds():
    suite, widths = Suite.of(sources="graphs", dtypes="float32"), []
    cases = [suite.case(address) for address in suite.first(40)]
    for case in cases:
        onnx.checker.check_model(case.model, full_check=True)
        for call in reference_for(case, Tolerances()).calls:
            widths += [np.median(y.bound) <= 1e-3 * np.abs(y.value).max() for y in call.expected]
    assert np.mean(widths) > 0.9
    assert any(map(changes_shape, cases)) and any("QuantizeLinear" in case.ops for case in cases)


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("ReduceSum_keeps_its_first_axes", ""),
        ("Slice_keeps_its_first_bounds", ""),
        ("ReduceMean_keeps_its_first_count", ""),
        ("Transpose_reuses_its_result", ""),
        ("MatMul_skips_a_tail_of_1024_terms", ""),
        ("Pad_MaxPool_loses_the_zeros", ""),
        ("LSTM_packs_its_gates_in_another_order", ""),
        ("quantized_MatMul_sends_ties_away", "DequantizeLinear Conv Gemm Add Mul Concat"),
    ],
)
def test_a_fault_of_each_kind_is_caught(name, more):
    fault = compiler_faults.FAULTS[name]
    suite = Suite.of([*fault.ops, *more.split()], sources="graphs" if more else "nodes,graphs")
    cases = (case for case in map(suite.case, suite.first(200)) if {*fault.ops} <= {*case.ops})
    assert any(catches(fault, case, reference_for(case, Tolerances())) for case in cases)


@pytest.mark.parametrize(("scale", "verdict"), [(2, "mismatch"), (6, "undecided")])
def test_a_tie_after_a_quantised_product_is_decided_if_the_scales_are_exact(scale, verdict):
    model = parse(f"""g (int8[1, 2] x) => (int8[1, 1] y)
        <int8[2, 1] w = {{3, 6}}, float one = {{1}}, float step = {{{scale}}}, int8 zero = {{0}}> {{
        a = DequantizeLinear(x, one) b = DequantizeLinear(w, one)
        c = MatMul(a, b) y = QuantizeLinear(c, step, zero) }}""")
    case = conformance.Case(model, {"x": np.int8([[-1, 2 if scale == 2 else 3]])}, "int8")
    even = 4 if scale == 2 else 2  # of 9 / 2 and 15 / 6
    verdicts = [
        judge([np.int8([[code]])], reference_for(case, Tolerances()), ["y"]).verdict
        for code in (even, even + 1)
    ]
    assert verdicts == ["pass", verdict]
