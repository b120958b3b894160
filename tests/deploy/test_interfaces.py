"""What the list's tensors mean, on the oracle alone."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from refcomp.checking.outputs import oracle_outputs
from refcomp.deploy import validation
from refcomp.deploy.interfaces import obfuscated
from refcomp.deploy.model_lists import load_list
from refcomp.deploy.prepared_models import prepare
from refcomp.deploy.problems import Problem
from tests.deploy.lists import IMAGE, IMAGE_KEYS, features_of, scores_of, write_list
from tests.deploying.models import parse

NCHW = IMAGE.transpose(0, 3, 1, 2)


def interface(keys, file="image"):
    keys = keys if keys.startswith("\n") else f"model_file_path: {file}.onnx\n{keys}"
    return prepare(load_list(write_list({"net": keys})).models["net"], Path(), "net")[0].interface


def outputs(network, *inputs):
    names = [port.name for port in network.graph.inputs]
    return oracle_outputs(network, dict(zip(names, map(np.ascontiguousarray, inputs), strict=True)))


@pytest.mark.parametrize(
    ("given", "taken", "image", "expected"),
    [
        ("1,4,6,3", "features\noutput_shapes: 1,4,6,5", IMAGE, features_of(IMAGE)),
        ("1,4,6,3", "features\noutput_data_formats: NHWC", IMAGE, features_of(IMAGE)),
        ("1,3,4,6", "features", NCHW, features_of(IMAGE).transpose(0, 3, 1, 2)),
        ("1,4,6,3", "scores\noutput_shapes: 1,5", IMAGE, scores_of(IMAGE)),
        (
            "1,4,6,3\ninput_data_types: int32",
            "scores\noutput_shapes: 1,1,1,5\noutput_data_types: float16",
            IMAGE.astype("int32"),
            scores_of(IMAGE)[None, None].astype("float16"),
        ),
    ],
    ids=range(5),
)
def test_layouts_shapes_and_types_are_the_lists(given, taken, image, expected):
    found = interface(f"input_tensors: image\ninput_shapes: {given}\noutput_tensors: {taken}")
    np.testing.assert_array_equal(outputs(found.network, image)[0], expected, strict=True)


@pytest.mark.parametrize(("word", "axis"), [("", 3), ("NHWC", 3), ("NCHW", 1), ("NONE", 1)])
def test_the_format_decides_where_both_orders_fit(word, axis):
    graph = "net (float[1, 2, 2, 2] x) => (float[1, 2, 2] y) <int64[1] c = {1}> {%s}"
    onnx.save(parse(graph % "y = ReduceSum <keepdims = 0> (x, c)"), "cube.onnx")
    keys = f"input_tensors: x\ninput_shapes: 1,2,2,2\ninput_data_formats: {word}"
    x = np.arange(8, dtype="float32").reshape(1, 2, 2, 2)
    np.testing.assert_array_equal(outputs(interface(keys, "cube").network, x)[0], x.sum(axis))


def test_an_input_may_be_a_tensor_within_the_model():
    network = interface("input_tensors: mixed\ninput_shapes: 1,4,6,3").network
    assert not network.graph.initializers
    expected = np.maximum(NCHW, 0).max((2, 3), keepdims=True)
    np.testing.assert_array_equal(outputs(network, IMAGE)[0], expected)


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("tensors: scores", "tensors: score", 9, "no tensor 'score'; did you mean 'scores'"),
        ("1,4,6,3", "1,4,6,4", 8, r"float32\[n, 3, 4, 6\] in the model, not \[1, 4, 6, 4\]"),
        ("1,5", "1,6", 10, r"float32\[1, 5, 1, 1\] in the model, not \[1, 6\]"),
        ("input_shapes: 1,4,6,3", "backend: x", 7, "needs input_shapes"),
        ("tensors: image", "tensors: secret_weights", 7, "also need the input 'image'"),
        ("image.onnx", "image.bin", 5, "not an ONNX model"),
        ("image.onnx", "lost.onnx", 5, "no file 'lost.onnx'"),
        ("image.onnx", "https://example.com/a.onnx", 5, "needs its model_sha256_checksum"),
        ("image.onnx", f"image.onnx\nmodel_sha256_checksum: {'a' * 64}", 6, "checksum of image"),
    ],
)
def test_what_does_not_fit_the_model_has_its_line(old, new, line, message):
    with pytest.raises(Problem, match=message) as raised:
        interface(IMAGE_KEYS.replace(old, new))
    assert raised.value.line == line


def test_obfuscation_keeps_the_meaning_of_a_branch_that_captures():
    network = obfuscated(interface("", "branch").network)
    assert outputs(network, np.float32([1, 2, 3]))[0].tolist() == [-1, -2, -3]
    assert "total" not in repr(network)


@pytest.mark.parametrize("array", [None, IMAGE, IMAGE[0].astype(float), NCHW], ids=range(4))
def test_a_validation_input_is_bare_bytes_or_an_npy_file(array):
    found = interface(IMAGE_KEYS)
    if array is not None:
        with open("image.bin", "wb") as file:
            np.save(file, array)
    np.testing.assert_array_equal(validation.inputs_for(found, Path())[0], IMAGE, strict=True)
    Path("image.bin").write_bytes(Path("image.bin").read_bytes()[:-4])
    with pytest.raises(Problem, match=r"284 bytes|not a whole") as raised:
        validation.inputs_for(found, Path())
    assert raised.value.line == 11


@pytest.mark.parametrize(("dtype", "most"), [("float32", 9), ("int32", 8)])
def test_made_up_inputs_fill_their_range(dtype, most):
    keys = f"input_tensors: image\ninput_shapes: 9,4,6,3\ninput_data_types: {dtype}"
    (drawn,) = validation.inputs_for(interface(f"{keys}\ninput_ranges: 5,9"), Path())
    assert 5 <= drawn.min() < 5.1 and most - 0.1 < drawn.max() <= most


def test_a_stored_output_is_in_the_models_order_and_held_to_the_threshold():
    keys = IMAGE_KEYS.replace("scores", "features").replace("1,5", "1,4,6,5")
    found, features = interface(f"{keys}    validation_outputs_data: y.bin"), features_of(IMAGE)
    features.transpose(0, 3, 1, 2).tofile("y.bin")
    validation.compare_with_stored(found, [features], Path(), 0.999)
    validation.compare_with_stored(found, [features + 1], Path(), 0.9)
    for wrong in (features + 1, features * np.nan, features * 0):
        with pytest.raises(Problem, match="similarity"):
            validation.compare_with_stored(found, [wrong], Path(), 0.999)
