"""The domain com.microsoft against NumPy, at any size, compiled, and against ONNX Runtime."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import helper

from refcomp import backend
from refcomp.conformance.cases.model import node_graph, node_model
from refcomp.errors import UnsupportedError
from refcomp.graph import operator_lookup
from refcomp.kernels import registry
from tests.kernels.microsoft import attention_uses, float_uses, layer_uses, quantised_uses, uses
from tests.kernels.open_traces import OpenTrace
from tests.onnx_cases.single_node import model_on_onnxruntime, on_onnxruntime, on_refcomp, run_node

USES = attention_uses.USES | float_uses.USES | layer_uses.USES | quantised_uses.USES


def made(name, n=3, m=5):
    uses.reseed()
    return USES[name](n, m)


def assert_matches(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        assert result.shape == wanted.shape
        if wanted.dtype.kind == "f":
            assert result.dtype == "float32"
            specified = ~np.isnan(wanted)
            np.testing.assert_allclose(result[specified], wanted[specified], 2e-5, 2e-5)
        else:
            np.testing.assert_array_equal(result, wanted, strict=True)


def test_every_operator_has_a_use():
    defined = {name for name in registry.definitions() if name.startswith("com.microsoft.")}
    assert defined - {made(name).operator for name in USES} == {"com.microsoft.DynamicQuantizeLSTM"}


@pytest.mark.parametrize("name", USES)
def test_one_trace_agrees_with_numpy_at_every_size(name):
    operator, case, *_ = made(name)
    (node,) = node_graph(operator, case)[0].nodes

    def outputs(*inputs):
        results = operator_lookup.apply_definition(
            operator_lookup.definition_of(node), node, inputs
        )
        return list(results[: case.num_outputs])

    given, other = ([x for x in c.inputs if x is not None] for c in (case, made(name, 4, 7).case))
    trace = OpenTrace(outputs, case.inputs, lambda n, a: given[n].shape[a] != other[n].shape[a])
    for n, m in ((3, 5), (1, 1), (2, 9), (0, 2), (2, 0)):
        _, case, expected, _ = made(name, n, m)
        assert_matches(trace(*case.inputs), expected)


@pytest.mark.peers
@pytest.mark.parametrize("name", [name for name in USES if made(name).in_onnxruntime])
def test_onnxruntime_agrees(name):
    operator, case, expected, _ = made(name)
    # It multiplies by int8 only if the weights are constant, and NumPy cannot feed it int4.
    constant = range(operator.endswith("NBits"), len(case.inputs))
    if operator.endswith(("NBits", "BlockQuantized")):
        case = replace(case, constant=tuple(constant))
    model, feeds = node_model(operator, case, 1 if "." in operator else 18)
    for output, wanted in zip(model.graph.output, expected, strict=True):
        dtype = np.dtype("float32") if wanted.dtype.kind == "f" else wanted.dtype
        output.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(dtype)
    assert_matches(model_on_onnxruntime(model, feeds), expected)
    assert_matches(backend.run_model(model, feeds, target="numpy"), expected)


@pytest.mark.peers
@pytest.mark.parametrize("window", [{}, {"local_window_size": 2}])
def test_the_rows_of_padding_are_those_of_onnxruntime_too(window):
    operator, case, *_ = attention_uses.grouped(2, 6, half=8, **window)
    case.inputs[5][:] = 5, 1
    assert_matches(on_refcomp(operator, case), on_onnxruntime(operator, case))


@pytest.mark.parametrize("name", ["grouped token", "4 bits by int8", "gather 2 bits"])
def test_compiled_code_agrees_with_numpy(name):
    operator, case, expected, _ = made(name)
    assert_matches(on_refcomp(operator, case, target="numba"), expected)


@pytest.mark.parametrize("name", ["grouped token", "attention causal", "skip norm", "4 bits"])
def test_float16_is_computed_in_float32_and_comes_back_as_float16(name):
    operator, case, *_ = made(name)

    def converted(case, old, new):
        inputs = [x.astype(new) if x is not None and x.dtype == old else x for x in case.inputs]
        return replace(case, inputs=inputs)

    half = converted(case, "float32", "float16")
    y, wide = (on_refcomp(operator, c)[0] for c in (half, converted(half, "float16", "float32")))
    assert y.dtype == "float16"
    np.testing.assert_allclose(y, wide, 1e-3, 2e-3)


def with_attributes(name, **attributes):
    operator, case, *_ = made(name)
    return node_model(operator, replace(case, attributes={**case.attributes, **attributes}))


@pytest.mark.parametrize(
    ("name", "attribute", "idle", "active"),
    [
        ("grouped token", "qk_output", 0, 1),
        ("grouped token", "k_quant_type", "NONE", "PER_TENSOR"),
        ("attention", "do_rotary", 0, 1),
        ("4 bits", "weight_prepacked", 0, 1),
    ],
)
def test_an_attribute_that_is_not_implemented_is_refused_by_name(name, attribute, idle, active):
    assert backend.is_compatible(with_attributes(name, **{attribute: idle})[0])
    with pytest.raises(UnsupportedError, match=f"the attribute {attribute} is not implemented"):
        backend.prepare(with_attributes(name, **{attribute: active})[0])


def test_an_input_that_is_not_implemented_is_refused_by_name():
    operator, case, *_ = made("multi-head causal")
    with pytest.raises(UnsupportedError, match="the input past_sequence_length is not implemented"):
        on_refcomp(operator, replace(case, inputs=[*case.inputs, np.array([3], "int32")]))


def test_empty_packed_weights_stand_for_zeros():
    operator, case, *_ = made("4 bits")
    a, b, *others, bias = case.inputs
    (y,) = on_refcomp(operator, replace(case, inputs=[a, b[:0], *others, bias]))
    np.testing.assert_array_equal(y, np.broadcast_to(bias, (3, 5, 5)))


def quantised_lstm(per_gate):
    """The inputs of DynamicQuantizeLSTM, and the outputs of LSTM on the weights they stand for."""
    uses.reseed()
    x, bias, codes, parameters, weights = uses.reals(6, 3, 5), uses.reals(2, 32), [], [], []
    for depth in (5, 4):
        shape = (2, 16) if per_gate else (2,)
        codes.append(uses.whole(-40, 40, (2, depth, 16), "int8"))
        parameters += [scale := uses.steps(*shape), np.zeros(shape, "int8")]
        weights.append((codes[-1] * scale.reshape(2, 1, -1)).swapaxes(1, 2))
    attributes = {"direction": "bidirectional", "hidden_size": 4}
    expected = run_node("LSTM", [x, *weights, bias], outputs=3, **attributes)
    inputs = [x, *codes, bias, *[None] * 4, *parameters]
    return uses.use("DynamicQuantizeLSTM", inputs, *expected, **attributes)


@pytest.mark.parametrize("per_gate", [False, True])
def test_a_quantised_lstm_is_an_lstm_of_the_weights_that_its_codes_stand_for(per_gate):
    operator, case, expected, _ = quantised_lstm(per_gate)
    assert_matches(on_refcomp(operator, case), expected)


@pytest.mark.peers
@pytest.mark.parametrize("per_gate", [False, True])
def test_onnxruntime_differs_on_a_quantised_lstm_by_the_rounding_of_its_inputs(per_gate):
    operator, case, expected, _ = quantised_lstm(per_gate)
    step = np.ptp(case.inputs[0]) / 255
    for result, wanted in zip(on_onnxruntime(operator, case), expected, strict=True):
        np.testing.assert_allclose(result, wanted, atol=step)
