"""The interface of onnx.backend, and what it does with a caller's inputs."""

import numpy as np
import pytest
from onnx import helper

import refcomp as rc
from refcomp import backend
from tests.graph.text import parse

SUB = parse("g (float[N] a, float[N] b) => (float[N] y) { y = Sub(a, b) }")
A, B = np.float32([5, 7]), np.float32([1, 2])


@pytest.mark.parametrize(
    "inputs",
    [
        [A, B],
        {"b": B, "a": A},
        [[5, 7], [1, 2]],
        [np.float32([7, 0, 5])[::-2], B.astype(">f4")],
    ],
)
def test_inputs_come_by_position_or_name_and_in_any_layout(inputs):
    outputs = backend.prepare(SUB).run(inputs)
    assert outputs[0].tolist() == outputs["y"].tolist() == [4, 5]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([A], "given 1 inputs, but takes 2"),
        ({"a": A}, "also needs the input 'b'"),
        ({"a": A, "b": B, "c": B}, "no input 'c'"),
        ([A, B.astype("float64")], "'b' must be float32, but is float64"),
        ([A, B[None]], r"'b' must be float32\[N\]"),
        ([A, B[:1]], "'N' is 2 in the input 'a', but 1 in 'b'"),
        ([A, None], "must be an array"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(inputs, message):
    with pytest.raises(rc.ArgumentError, match=message):
        backend.prepare(SUB, target="numpy").run(inputs)


@pytest.mark.parametrize("target", ["numpy", "numba", "interp"])
def test_outputs_share_no_memory(target):
    text = "g (float[2] x) => (x, w, y, z) <float[2] w = {1, 2}> { y = Neg(x) z = Identity(y) }"
    prepared, x = backend.prepare(parse(text), target=target), A.copy()
    first = prepared.run([x])
    for number, output in enumerate(first):
        output[:] = number
    assert [y.tolist() for y in prepared.run([x])] == [[5, 7], [1, 2], [-5, -7], [-5, -7]]
    assert [output[0] for output in first] == [0, 1, 2, 3]


def test_run_node_takes_an_opset():
    node, x = helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 4), "float32")
    assert backend.run_node(node, [x], target="numpy")[0].max() == 0.25
    assert backend.run_node(node, [x], target="numpy", opset_version=11)[0].max() == 0.125


def test_an_unknown_device_option_or_target_is_refused_at_once():
    assert backend.supports_device("CPU")
    for options in ({"device": "TPU"}, {"optimize": True}, {"target": "abacus"}):
        with pytest.raises(rc.RefcompError):
            backend.prepare(SUB, **options)
