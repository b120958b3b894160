# The examples of conformance.md in release 0.1.0.
from hypothesis import given, settings

from refcomp import conformance

report = conformance.conform("onnx.reference", "report", ops="Abs", cases=10, jobs=1)
assert report.ok


@settings(max_examples=5, deadline=None, database=None)
@given(conformance.node_cases("Add", dtypes=["int32"]))  # or graph_cases()
def test_addition(case):
    assert not conformance.verdict("onnx.reference", case).failed


test_addition()
