"""Models of many nodes."""

import sys

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from refcomp import backend
from tests.graph.text import parse


def chain(length):
    nodes = [helper.make_node("Add", [f"x{n}", "one"], [f"x{n + 1}"]) for n in range(length)]
    ends = [[helper.make_tensor_value_info(f"x{n}", TensorProto.INT32, [4])] for n in (0, length)]
    one = numpy_helper.from_array(np.int32([1]), "one")
    return helper.make_model(helper.make_graph(nodes, "chain", *ends, [one]))


def python_calls(function):
    """A measure of work that, unlike time, is the same on a loaded machine."""
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    previous = sys.gettrace()
    sys.settrace(count)
    try:
        function()
    finally:
        sys.settrace(previous)
    return calls


def test_ten_thousand_nodes_run():
    [y] = backend.run_model(chain(10_000), [np.int32([0, 1, 2, 3])], target="numpy")
    assert y.tolist() == [10_000, 10_001, 10_002, 10_003]


def test_the_work_of_compiling_grows_in_proportion_to_the_nodes():
    small, large = chain(250), chain(1000)
    backend.prepare(small)
    assert backend.run_model(large, [np.zeros(4, "int32")])[0].tolist() == [1000] * 4
    work = [python_calls(lambda model=model: backend.prepare(model)) for model in (small, large)]
    assert work[1] < 4.4 * work[0]


def test_layers_that_differ_only_in_weights_share_a_kernel(compiled):
    layers = " ".join(f"p{n} = MatMul(x{n}, w{n}) x{n + 1} = Relu(p{n})" for n in range(6))
    model = parse(f"g (float[8, 16] x0) => (x6) {{ {layers} }}")
    for n in range(6):
        weight = np.eye(16, dtype="float32") * (n + 1)
        model.graph.initializer.append(numpy_helper.from_array(weight, f"w{n}"))
    assert (backend.run_model(model, [np.ones((8, 16), "float32")])[0] == 720).all()
    [plan] = compiled
    assert len({call.symbol for call in plan.calls}) == 1


def test_plans_for_different_shapes_share_their_packed_weights(compiled):
    model = parse("g (float[] x) => (y) { y = MatMul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.eye(64, dtype="float32"), "w"))
    prepared = backend.prepare(model)
    for rows in ((48,), (96,)):
        prepared.run([np.ones((*rows, 64), "float32")])
    first, second = (plan.weights for plan in compiled)
    assert first["p0"] is second["p0"]
