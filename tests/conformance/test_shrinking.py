from functools import partial

import numpy as np
import pytest

from benchmarks import compiler_faults
from refcomp import conformance
from refcomp.conformance.adapters.calls import run_calls
from refcomp.conformance.adapters.standard import prepare_backend
from refcomp.conformance.backend_under_test import judge_calls
from refcomp.conformance.judging.slack import Tolerances
from refcomp.conformance.judging.verdicts import Outcome, reference_for
from refcomp.conformance.shrinking import Shrinker
from tests.graph.text import parse


class Here:
    """A subject in this process."""

    def __init__(self, run):
        self._run = run

    def reference(self, case):
        return reference_for(case, Tolerances())

    def trial(self, case, reference=None):
        return self._run(case, reference or self.reference(case))


def shrunk(run, text, *shapes, **inputs):
    first, *later = ({"x": np.ones(shape, "float32"), **inputs} for shape in shapes)
    case, subject = conformance.Case(parse(text), first, "float32", later=tuple(later)), Here(run)
    outcome = subject.trial(case)
    assert outcome.failed
    shrinker = Shrinker(subject, case, outcome, 60)
    shrinker.minimize()
    return shrinker.case


def on(backend):
    prepare = partial(prepare_backend, backend)
    return lambda case, expected: judge_calls(
        case, run_calls(prepare, case.model, case.calls), expected
    )


def test_a_long_axis_shrinks_to_where_the_fault_starts():
    fault = on(compiler_faults.Sigmoid_skips_a_tail_of_1024)
    case = shrunk(fault, "g (float[n, m] x) => (y) { y = Sigmoid(x) }", (3, 7001), (2, 7001))
    assert [inputs["x"].shape for inputs in case.calls] == [(1025,)]


def test_only_the_calls_that_a_fault_needs_are_left():
    fault = on(compiler_faults.ReduceMean_keeps_its_first_count)
    text = "g (float[n] x) => (y) { a = Relu(x) y = ReduceMean(a) }"
    case = shrunk(fault, text, 40, 40, 90)
    assert case.ops == ("ReduceMean",)
    assert sorted(inputs["a"].size for inputs in case.calls) == [1, 2]


SCAN = "Scan <num_scan_inputs = 1, body = b (float r) => (float s) { e = Exp(r) s = Neg(e) }> (a)"
BRANCHES = f"""g (float[3] x, bool c) => (y) {{
    y = If(c) <then_branch = t () => (float[3] u) {{ a = Abs(x) v = {SCAN} u = Relu(v) }},
               else_branch = f () => (float[3] w) {{ w = Tanh(x) }}> }}"""


@pytest.mark.parametrize(("culprit", "left"), [("Exp", ["Exp"]), ("Scan", ["Scan", "Identity"])])
def test_a_fault_inside_subgraphs_is_brought_out(culprit, left):
    def operators(case):
        return [node.op_type for graph in case.graph.walk() for node in graph.nodes]

    def run(case, reference):
        return Outcome("crash" if culprit in operators(case) else "pass")

    assert operators(shrunk(run, BRANCHES, 3, c=np.array(True))) == left
