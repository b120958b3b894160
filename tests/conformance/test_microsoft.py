"""The kit on the domain com.microsoft."""

from dataclasses import replace

import onnx
import pytest

from refcomp import backend, conformance
from refcomp.conformance.case import assemble
from refcomp.conformance.cases.model import node_graph
from refcomp.conformance.judging.reference import bound_case
from refcomp.conformance.judging.slack import Tolerances
from refcomp.conformance.suite import Address, Suite
from tests.kernels.microsoft.quantised_uses import n_bits

SUITE = Suite.of("com.microsoft", sources="nodes", dtypes="float32,uint8")


def test_its_operators_are_generated_only_on_request():
    assert "com.microsoft.GroupQueryAttention" in SUITE.ops
    assert {address.name for address in SUITE.first(100)} == set(SUITE.ops)
    assert not any("." in address.name for address in Suite.of(sources="nodes").first(2000))


@pytest.mark.parametrize("operator", SUITE.ops)
def test_a_generated_case_is_valid_and_has_a_reference(operator):
    case = SUITE.case(Address("nodes", operator))
    onnx.checker.check_model(case.model, full_check=True)
    reference = bound_case(case, Tolerances())
    assert len(reference.expected) == len(case.graph.outputs)
    assert not reference.open_matters


@pytest.mark.peers
@pytest.mark.parametrize("operator", SUITE.ops)
def test_onnxruntime_raises_no_alarm(operator):
    cases = (SUITE.case(Address("nodes", operator, number)) for number in range(6))
    # Without VNNI, its products of uint8 and int8 saturate in pairs, and the kit says so.
    cases = (c for c in cases if not any(x.dtype == "int8" for x in c.operands.values()))
    outcomes = [conformance.verdict("onnxruntime", case, timeout=120) for case in cases]
    assert {o.verdict for o in outcomes} - {"undecided"} == {"pass"}, [o.message for o in outcomes]


@pytest.mark.parametrize(("allowed", "is_legal"), [(4, True), (3, False), (1, False)])
def test_multiplying_by_int8_is_legal_only_at_the_level_that_allows_it(allowed, is_legal):
    operator, node, *_ = n_bits(2, 3, depth=4)

    def at_level(level):
        attributes = {**node.attributes, "accuracy_level": level}
        graph, feeds = node_graph(operator, replace(node, attributes=attributes))
        return assemble(graph.nodes, ["y0"], feeds, (), "float32")

    (expected,) = bound_case(at_level(allowed), Tolerances()).expected
    for level, wanted in ((0, True), (4, is_legal)):
        case = at_level(level)
        (y,) = backend.run_model(case.model, case.inputs, target="numpy")
        assert ((expected.low <= y) & (y <= expected.high)).all() == wanted
