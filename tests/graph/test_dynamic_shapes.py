"""Sizes that are open, computed, fed, or decided by data."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import refcomp as rc
from refcomp import backend
from refcomp.compiler import dispatch
from tests.graph.text import parse, run
from tests.onnx_cases.single_node import run_node

on_both = pytest.mark.parametrize("target", ["numpy", "numba"])
ADD = parse("g (float[N, 2] a, float[N, 2] b) => (float[N, 2] y) { y = Add(a, b) }")


def ones(rows):
    return np.ones((rows, 2), "float32")


def test_one_plan_serves_every_batch_size_from_first_use(compiled):
    prepared = backend.prepare(ADD)
    assert not compiled
    for rows in (3, 0, 3, 1, 0):
        np.testing.assert_array_equal(prepared.run([ones(rows)] * 2)[0], 2 * ones(rows))
    assert len(compiled) == 1


def test_a_shape_dict_compiles_ahead_and_fixes_each_use_of_a_name(compiled):
    prepared = backend.prepare(ADD, shape_dict={"a": (3, 2)})
    assert len(compiled) == 1
    prepared.run([ones(3), ones(3)])
    assert len(compiled) == 1
    with pytest.raises(rc.ArgumentError, match=r"'b' must be float32\[3, 2\]"):
        prepared.run([ones(3), ones(1)])


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"c": (1, 2)}, "no input 'c'"),
        ({"a": (1, 3)}, r"must be float32\[N, 2\]"),
        ({"a": (1, 2), "b": (2, 2)}, "'N' is 1 in the input 'a', but 2"),
        ({"a": (-1, 2)}, "list of sizes"),
    ],
)
def test_a_shape_dict_must_fit_the_model(shapes, message):
    with pytest.raises(rc.ArgumentError, match=message):
        rc.load(ADD, shapes)


def test_only_the_latest_plans_are_kept(compiled, monkeypatch):
    monkeypatch.setattr(dispatch, "KEPT_PLANS", 2)
    text = "g (float[1, 1, 1, 1] x, int64[1] axes) => (y) { y = Squeeze(x, axes) }"
    prepared = backend.prepare(parse(text))
    for axis in range(4):
        prepared.run([np.ones((1, 1, 1, 1), "float32"), np.int64([axis])])
    plans = list(map(weakref.ref, compiled))
    compiled.clear()
    gc.collect()
    assert [bool(plan()) for plan in plans] == [False, False, True, True]


@on_both
def test_a_shape_computed_from_shapes_needs_no_kernel(target, compiled):
    text = """g (int64[N, M] x) => (y) <int64[1] rest = {-1}> {
        last = Shape <start = 1> (x)
        shape = Concat <axis = 0> (last, rest)
        y = Reshape(x, shape)
    }"""
    assert run(text, [[0, 1, 2], [3, 4, 5]], target=target) == [[[0, 1], [2, 3], [4, 5]]]
    assert not any(plan.calls for plan in compiled)


@on_both
def test_a_shape_may_be_fed(target):
    model = parse("g (int64[6] x, int64[2] shape) => (y) { z = Neg(x) y = Reshape(z, shape) }")
    prepared = backend.prepare(model, target=target)
    for shape in ((2, 3), (6, 1), (2, 3)):
        [y] = prepared.run([np.arange(6), np.int64(shape)])
        np.testing.assert_array_equal(y, -np.arange(6).reshape(shape))


@on_both
def test_a_size_may_depend_on_data_and_reach_later_nodes(target):
    text = """g (int64[5] x) => (kept, size) <int64 zero = {0}> {
        positive = Greater(x, zero)
        chosen = Compress(x, positive)
        kept = Mul(chosen, chosen)
        size = Size(kept)
    }"""
    prepared = backend.prepare(parse(text), target=target)
    for x in np.int64([[1, -2, 3, 0, 0], [0, 0, 0, 0, 0], [0, 4, 0, 5, 0]]):
        kept, size = prepared.run([x])
        assert (kept.tolist(), size) == ((x[x > 0] ** 2).tolist(), (x > 0).sum())


_BOUNDS = st.integers(-7, 7) | st.sampled_from([-(2**63), 2**63 - 1])


@given(st.integers(0, 5), _BOUNDS, _BOUNDS, _BOUNDS.filter(bool))
def test_fed_bounds_slice_as_constant_ones_do(size, start, end, step):
    inputs = [np.arange(2 * size).reshape(2, size), [start], [end], [-1], [step]]
    [fed], [constant] = (run_node("Slice", inputs, constant=c) for c in ((), (1, 2, 3, 4)))
    np.testing.assert_array_equal(fed, constant, strict=True)
    if step > 0:
        np.testing.assert_array_equal(fed, inputs[0][:, start:end:step])


@on_both
def test_an_initializer_that_is_an_input_can_be_overridden(target):
    model = parse("g (int64[2] x, int64[2] w = {10, 20}) => (y) { y = Add(x, w) }")
    prepared, x = backend.prepare(model, target=target), np.int64([1, 2])
    assert prepared.run([x])[0].tolist() == [11, 22]
    assert prepared.run({"x": x, "w": x})[0].tolist() == [2, 4]
    assert prepared.run({"x": x})[0].tolist() == [11, 22]


def test_threads_may_run_one_model_at_different_sizes():
    prepared = backend.prepare(ADD)

    def is_right(n):
        x = ones(n % 2 * 2 + 1) * n
        return (prepared.run([x, x])[0] == 2 * n).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(100)))
