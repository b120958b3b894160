"""Faults that other ONNX tools have shipped. Each result follows from the specification."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from refcomp import FormatError, UnsupportedError, backend
from refcomp.kernels import operator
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
