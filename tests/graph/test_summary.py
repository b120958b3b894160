"""Model.summary."""

import refcomp as rc
from tests.graph.text import parse

DENSE = parse(
    """g (float[batch, 3] x) => (float[batch, 2] y) <float[3, 2] w = {1, 2, 3, 4, 5, 6}> {
        a = MatMul(x, w)
        b = Relu(a)
        y = Relu(b)
    }"""
)


def lines(model, shapes=None):
    return [" ".join(line.split()) for line in rc.load(model, shapes).summary().splitlines()]


def test_it_lists_ports_operators_parameters_and_flops():
    assert lines(DENSE, {"x": (1000, 3)}) == [
        "Inputs",
        "x float32[1000, 3]",
        "Outputs",
        "y float32[1000, 2]",
        "Operators (opset 21)",
        "nodes FLOPs",
        "MatMul 1 12,000",
        "Relu 2 4,000",
        "Nodes: 3",
        "Parameters: 6 in 1 tensors, 0.0 MB",
        "FLOPs: 16,000",
    ]


def test_it_says_which_sizes_it_assumed():
    assert lines(DENSE)[-1] == "FLOPs: 16, assuming x:[1, 3]"


def test_it_says_where_data_starts_to_decide_the_count():
    model = parse("g (float[5] x) => (y) { a = Neg(x) [find] y = NonZero(a) }")
    negated_and_counted = "FLOPs: 10, and more that data decides"
    assert lines(model)[-1] == f"{negated_and_counted}, from node 'find' (NonZero, opset 21) on"


def test_a_model_that_cannot_run_still_has_a_summary():
    found = lines(parse("g (float[5] x) => (y) { y = local.Mystery(x) }"))
    assert "local.Mystery 1" in found
    assert found[-2] == "refcomp cannot run this model:"
