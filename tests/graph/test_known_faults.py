"""Faults that other ONNX tools have shipped. Each result follows from the specification."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from refcomp import FormatError, UnsupportedError, backend
from refcomp.kernels import operator, registry
from tests.graph.text import parse
from tests.onnx_cases.single_node import run_node

on_both = pytest.mark.parametrize("target", ["numpy", "numba"])
constant_or_fed = pytest.mark.parametrize("constant", [(), (1,), (0, 1)])


@on_both
def test_average_pool_does_not_count_taps_past_the_pads(target):
    options = {"kernel_shape": [3], "strides": [3], "ceil_mode": 1, "count_include_pad": 1}
    [y] = run_node("AveragePool", [np.float32([[[3, 6, 9, 12]]])], 19, target=target, **options)
    assert y.tolist() == [[[6, 12]]]


@on_both
def test_same_padding_covers_a_dilated_kernel(target):
    ones = [np.ones((1, 1, n), "float32") for n in (5, 3)]
    [y] = run_node("Conv", ones, target=target, dilations=[2], auto_pad="SAME_UPPER")
    assert y.tolist() == [[[2, 2, 3, 2, 2]]]


@on_both
@pytest.mark.parametrize(("opset", "share"), [(11, 0.125), (13, 0.25)])
def test_softmax_has_the_meaning_of_the_models_opset(target, opset, share):
    [y] = run_node("Softmax", [np.zeros((1, 2, 4), "float32")], opset, target=target)
    assert (y == share).all()


@on_both
def test_negative_axes_of_unsqueeze_count_from_the_end_of_the_result(target):
    [y] = run_node("Unsqueeze", [np.zeros((2, 3), "float32"), [-1, -2]], target=target)
    assert y.shape == (2, 3, 1, 1)


@on_both
@constant_or_fed
def test_gather_wraps_negative_indices_and_refuses_others_out_of_range(target, constant):
    def gather(indices):
        return run_node("Gather", [[10, 20, 30, 40], indices], target=target, constant=constant)[0]

    assert gather([-1, -4, 1]).tolist() == [40, 10, 20]
    for indices in ([0, 4, 1], [0, -5, 1], [4]):
        with pytest.raises(ValueError, match="Gather"):
            gather(indices)


@on_both
@pytest.mark.parametrize("constant", [(), (1, 2, 3, 4)])
def test_a_slice_against_its_step_is_empty(target, constant):
    [y] = run_node("Slice", [np.arange(6), [1], [4], [0], [-1]], target=target, constant=constant)
    assert y.shape == (0,)


@on_both
def test_nan_survives_in_any_position(target):
    [y] = run_node("Relu", [np.float32([np.nan, -1, 2])], target=target)
    np.testing.assert_array_equal(y, [np.nan, 0, 2])
    for pair in ([2, np.nan], [np.nan, 2]):
        assert np.isnan(run_node("ReduceMax", [np.float32(pair)], target=target)[0]).all()


@on_both
@constant_or_fed
def test_integer_division_truncates_and_mod_follows_its_attribute(target, constant):
    options = {"target": target, "constant": constant}
    assert run_node("Div", [[-9, 9], [4, -4]], **options)[0].tolist() == [-2, -2]
    assert run_node("Mod", [[-7], [4]], fmod=0, **options)[0].tolist() == [1]
    assert run_node("Mod", [[-7], [4]], fmod=1, **options)[0].tolist() == [-3]


@on_both
def test_values_keep_names_that_are_not_identifiers(target):
    names, total = ["a.b", "a_b", "a/b:0", "for"], 'the "sum"\n'
    *inputs, output = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in (*names, total)
    )
    graph = helper.make_graph([helper.make_node("Sum", names, [total])], "g", inputs, [output])
    feeds = {name: np.float32([10**n]) for n, name in enumerate(names)}
    assert backend.run_model(helper.make_model(graph), feeds, target=target)[total] == [1111]


def test_an_attribute_that_the_operator_lacks_is_an_error():
    with pytest.raises(FormatError, match=r"Relu.*unknown attribute 'alpha'"):
        backend.prepare(parse("g (float[1] x) => (y) { y = Relu <alpha = 0.1> (x) }"))


def test_an_attribute_that_the_definition_does_not_read_is_an_error():
    operator("Deaf", domain="local")(lambda x: x)
    with pytest.raises(UnsupportedError, match="attribute volume is not implemented"):
        backend.prepare(parse("g (float[1] x) => (y) { y = local.Deaf <volume = 3> (x) }"))


@on_both
@pytest.mark.parametrize("opset", [10, 19])
def test_resize_takes_its_size_from_the_product_in_float32(target, opset):
    inputs = [np.zeros((10, 10, 9), "float32"), *[None] * (opset > 10), np.float32([0.7] * 3)]
    assert run_node("Resize", inputs, opset, target=target)[0].shape == (7, 7, 6)


@on_both
def test_a_hidden_key_of_nan_spoils_every_query_that_sees_some_key(target):
    q = v = np.ones((1, 1, 2, 1), "float32")
    k, mask = np.float32([[[[1], [np.nan]]]]), [[True, False], [False, False]]
    [masked] = run_node("Attention", [q, k, v, mask], 23, target=target)
    np.testing.assert_array_equal(masked.ravel(), [np.nan, 0])
    assert np.isnan(run_node("Attention", [q, k, v], 23, target=target, is_causal=1)).all()


@on_both
@pytest.mark.filterwarnings("ignore:the output")  # ONNX infers a shape that its text does not give
def test_same_padding_of_a_transposed_kernel_under_its_stride_is_shared_by_both_ends(target):
    inputs = [np.float32([[[1, 2]]]), np.ones((1, 1, 1), "float32")]
    [y] = run_node("ConvTranspose", inputs, target=target, strides=[3], auto_pad="SAME_UPPER")
    assert y.tolist() == [[[0, 1, 0, 0, 2, 0]]]


def test_the_clip_of_an_lstm_bounds_the_input_of_all_three_activations():
    zeros, c = np.zeros((1, 4, 1), "float32"), np.float32([[[8]]])
    inputs = [zeros[:, :1], zeros, zeros, None, None, None, c]
    _, h, c = run_node("LSTM", inputs, outputs=3, hidden_size=1, clip=1.0)
    assert (h.item(), c.item()) == pytest.approx((np.tanh(1) / 2, 4))


@pytest.mark.parametrize(("opset", "end"), [(11, 65504), (13, np.inf)])
def test_the_default_bounds_of_clip_are_finite_until_it_has_a_function_body(opset, end):
    assert run_node("Clip", [np.float16([-np.inf, np.inf])], opset)[0].tolist() == [-end, end]


def test_a_float16_softmax_survives_a_sum_that_float16_cannot_hold():
    assert (run_node("Softmax", [np.zeros(2**17, "float16")])[0] == 2.0**-17).all()


def test_an_attribute_at_its_default_needs_no_keyword(monkeypatch):
    monkeypatch.setitem(registry.definitions(), "Elu", [])
    operator("Elu")(lambda x: x * 2)
    assert run_node("Elu", [np.float32([3])], alpha=1.0)[0] == 6
    with pytest.raises(UnsupportedError, match="attribute alpha"):
        run_node("Elu", [np.float32([3])], alpha=2.0)
