import platform

import numpy as np
import onnx
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st
from onnx import helper, numpy_helper

import refcomp as rc
from benchmarks import models
from tests.graph.offloading.coreml_layers import evaluate
from tests.graph.text import parse

pytestmark = pytest.mark.peers


def one_node(operator, shape, *others, opset=21, **attributes):
    """Each of `others` is the shape of random weights, or a constant."""
    random = np.random.default_rng(0)
    arrays = [random.random(x, "float32") + 0.5 if isinstance(x, tuple) else x for x in others]
    constants = [numpy_helper.from_array(np.asarray(x), f"c/{n}") for n, x in enumerate(arrays)]
    node = helper.make_node(operator, ["x:0", *(c.name for c in constants)], ["1y"], **attributes)
    inputs = [helper.make_tensor_value_info("x:0", onnx.TensorProto.FLOAT, shape)]
    graph = helper.make_graph(
        [node], "g", inputs, [helper.make_empty_tensor_value_info("1y")], constants
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


def assert_converts(source, folder):
    import coremltools

    path = rc.compile(source, package_path=folder / "net.mlmodel")
    specification = coremltools.models.MLModel(str(path), skip_model_load=True).get_spec()
    ports, random = specification.description, np.random.default_rng(1)
    inputs = {
        p.name: random.standard_normal(p.type.multiArrayType.shape, "float32") for p in ports.input
    }
    expected = rc.backend.run_model(source, list(inputs.values()), target="numpy")
    outputs = evaluate(specification, inputs)
    for port, wanted in zip(ports.output, expected, strict=True):
        assert outputs[port.name].shape == wanted.shape == tuple(port.type.multiArrayType.shape)
        np.testing.assert_allclose(outputs[port.name], wanted, atol=1e-5 * np.abs(wanted).max())


IMAGE = (2, 4, 5, 6)


@pytest.mark.parametrize(
    "source",
    [
        *(one_node(name, IMAGE, (4, 1, 1)) for name in ("Add", "Sub", "Mul", "Div")),
        one_node("Mul", (3,), ()),
        *(one_node(name, IMAGE) for name in ("Relu", "Sigmoid", "Tanh", "Identity", "Transpose")),
        *(one_node(name, IMAGE) for name in ("GlobalMaxPool", "GlobalAveragePool")),
        one_node("LeakyRelu", IMAGE, alpha=0.3),
        one_node("Clip", IMAGE, np.float32(-0.5), np.float32(0.25)),
        one_node("Clip", IMAGE, opset=9, max=0.5),
        one_node("MatMul", IMAGE, (6, 3)),
        one_node("Gemm", (2, 3), (4, 3), (4,), transB=1, alpha=2.0, beta=3.0),
        one_node("Gemm", (2, 3), (3, 4)),
        *(
            one_node("Softmax", IMAGE, opset=opset, axis=a)
            for opset in (11, 13)
            for a in (0, 1, -1)
        ),
        one_node("Softmax", IMAGE, opset=11),
        one_node("Unsqueeze", (2, 3), np.int64([-1, -2])),
        one_node("Unsqueeze", (2, 3), opset=11, axes=[0]),
        *(one_node("Flatten", IMAGE, axis=axis) for axis in (0, 1, 3, 4, -1)),
        one_node("Reshape", IMAGE, np.int64([0, -1, 3])),
        one_node("Concat", IMAGE, (2, 1, 5, 6), axis=-3),
        one_node("ReduceMean", IMAGE, np.int64([-1, -2]), keepdims=0),
        one_node("BatchNormalization", IMAGE, *[(4,)] * 4, epsilon=0.1),
        one_node("BatchNormalization", IMAGE, *[(4,)] * 4, training_mode=0, momentum=0.9),
    ],
    ids=lambda source: source.graph.node[0].op_type,
)
def test_the_saved_layers_give_the_oracles_result(source, tmp_path):
    assert_converts(source, tmp_path)


def pairs(low, high, count=2):
    return st.lists(st.integers(low, high), min_size=count, max_size=count)


PADDING = st.fixed_dictionaries({"pads": pairs(0, 2, 4)}) | st.fixed_dictionaries(
    {"auto_pad": st.sampled_from(["VALID", "SAME_UPPER", "SAME_LOWER"])}
)


@given(pairs(1, 3), pairs(1, 3), pairs(1, 2), PADDING, st.sampled_from([1, 2, 4]), st.booleans())
def test_every_attribute_of_a_convolution_is_honoured(
    tmp_path_factory, kernel, strides, dilations, padding, group, has_bias
):
    weights = [(8, 4 // group, *kernel), (8,)][: 1 + has_bias]
    options = {"strides": strides, "dilations": dilations, "group": group, **padding}
    assert_converts(one_node("Conv", IMAGE, *weights, **options), tmp_path_factory.mktemp("conv"))


@given(pairs(1, 4), pairs(1, 3), PADDING, st.integers(0, 1), st.sampled_from([None, 0, 1]))
def test_a_pool_has_its_real_window_or_is_left_out(
    tmp_path_factory, kernel, strides, padding, ceil_mode, counts_pads
):
    options = {"kernel_shape": kernel, "strides": strides, "ceil_mode": ceil_mode, **padding}
    operator = "MaxPool" if counts_pads is None else "AveragePool"
    source = one_node(operator, IMAGE, count_include_pad=counts_pads, **options)
    try:
        assert_converts(source, tmp_path_factory.mktemp("pool"))
    except rc.UnsupportedError as error:
        assert "only padding" in str(error) or "ceil_mode" in str(error)
        reject()


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (one_node("MaxPool", IMAGE, kernel_shape=[2, 2], dilations=[2, 1]), "no dilation"),
        (one_node("Conv", (1, 1, 5), (1, 1, 3)), "two dimensions"),
        (one_node("Gemm", (3, 2), (3, 4), transA=1), "transA"),
        (one_node("BatchNormalization", IMAGE, *[(4,)] * 4, training_mode=1), "training_mode"),
        (one_node("Erf", IMAGE), "no pattern matches its Erf"),
        (parse("g (int32[2] x) => (int32[2] y) { y = Add(x, x) }"), "int32, not float32"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(source, reason, tmp_path):
    with pytest.raises(rc.UnsupportedError, match=f"node that makes .*{reason}"):
        rc.compile(source, package_path=tmp_path / "net.mlmodel")
    assert list(tmp_path.iterdir()) == []


def test_resnet18_converts(tmp_path):
    assert_converts(rc.load(models.path("resnet18"), {"image": (1, 3, 224, 224)}), tmp_path)


def test_prediction_needs_macos(tmp_path, monkeypatch):
    import coremltools

    source, x = one_node("Relu", (3,)), np.float32([-1, 0, 2])
    path = rc.compile(source, package_path=tmp_path / "net.mlmodel")
    ways = [
        lambda: rc.backend.run_model(rc.load(source).offload("coreml"), [x])[0],
        lambda: rc.run(path, {"x_0": x}).outputs["_1y"],
    ]
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    for way in ways:
        with pytest.raises(rc.UnsupportedError, match="only on macOS, and this is Linux"):
            way()

    class StandIn:
        def __init__(self, specification, compute_units):
            self.predict = lambda inputs: evaluate(specification, inputs)

    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(coremltools.models, "MLModel", StandIn)
    assert [way().tolist() for way in ways] == [[0, 0, 2]] * 2
