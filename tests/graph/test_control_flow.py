"""If, Loop and Scan, and a model's own functions."""

import numpy as np
import pytest

import refcomp as rc
from refcomp import backend
from tests.graph.text import parse, run

on_both = pytest.mark.parametrize("target", ["numpy", "numba"])


@on_both
def test_branches_read_outer_values_and_may_differ_in_shape(target):
    text = """g (int64[2] x) => (y) <int64 zero = {0}> {
        total = ReduceSum <keepdims = 0> (x)
        positive = Greater(total, zero)
        z = If <then_branch = t () => (a) { a = Concat <axis = 0> (x, x) },
                else_branch = e () => (b) { b = Mul(x, total) }> (positive)
        y = Neg(z)
    }"""
    prepared = backend.prepare(parse(text), target=target)
    for x, expected in (([1, 2], [-1, -2, -1, -2]), ([1, -3], [2, -6]), ([0, 1], [0, -1, 0, -1])):
        assert prepared.run([np.int64(x)])[0].tolist() == expected


def test_the_branch_that_is_not_taken_need_not_fit_the_inputs():
    text = """g (int64[3] x, bool c) => (y) <int64[1] wrong = {2}> {
        y = If <then_branch = t () => (a) { a = Neg(x) },
                else_branch = e () => (b) { [bad] b = Reshape(x, wrong) }> (c)
    }"""
    assert run(text, [1, 2, 3], True) == [[-1, -2, -3]]
    with pytest.raises(rc.ExprError, match=r"\(If, opset 21\) > node 'bad'"):
        run(text, [1, 2, 3], False)


DOUBLING = """g (int64 most, int64 first, int64 limit) => (last, all) {
    go = Less(first, limit)
    last, all = Loop <body = b (int64 i, bool c, int64 value) => (more, next, seen) {
        next = Add(value, value)
        more = Less(next, limit)
        seen = Identity(value)
    }> (most, go, first)
}"""


@on_both
def test_a_loop_ends_by_its_count_or_its_condition_or_never_starts(target):
    prepared = backend.prepare(parse(DOUBLING), target=target)
    for inputs, expected in (
        ((99, 1, 10), [16, [1, 2, 4, 8]]),
        ((2, 1, 10), [4, [1, 2]]),
        ((0, 1, 10), [1, []]),
        ((99, 50, 10), [50, []]),
    ):
        assert [y.tolist() for y in prepared.run(inputs)] == expected


@on_both
def test_a_carried_value_may_grow(target):
    text = """g (int64 n, int64[0] empty) => (y) <int64[1] axis = {0}> {
        y = Loop <body = b (int64 i, bool c, int64[N] list) => (c, longer) {
            item = Unsqueeze(i, axis)
            longer = Concat <axis = 0> (list, item)
        }> (n, "", empty)
    }"""
    assert run(text, 3, np.int64([]), target=target) == [[0, 1, 2]]


@on_both
def test_a_window_that_moves_with_the_loop_is_compiled_once(target, compiled):
    text = """g (int64[41] x) => (y) <int64 n = {40}, int64[1] axis = {0}, int64[1] two = {2}> {
        y = Loop <body = b (int64 i, bool c) => (c, total) {
            start = Unsqueeze(i, axis)
            end = Add(start, two)
            window = Slice(x, start, end)
            total = ReduceSum <keepdims = 0> (window)
        }> (n, "")
    }"""
    assert run(text, np.arange(41), target=target) == [list(range(1, 81, 2))]
    assert len(compiled) <= 3


@on_both
def test_loops_nest(target):
    text = """g (int64 n) => (y) <int64 zero = {0}> {
        y = Loop <body = outer (int64 i, bool c) => (c, total) {
            total = Loop <body = inner (int64 j, bool d, int64 sum) => (d, more) {
                more = Add(sum, i)
            }> (i, "", zero)
        }> (n, "")
    }"""
    assert run(text, 4, target=target) == [[0, 1, 4, 9]]


@on_both
def test_a_loop_may_fill_a_sequence(target):
    text = """g (int64 n) => (y) {
        empty = SequenceEmpty <dtype = 7> ()
        full = Loop <body = b (int64 i, bool c, list) => (c, longer) {
            longer = SequenceInsert(list, i)
        }> (n, "", empty)
        y = ConcatFromSequence <axis = 0, new_axis = 1> (full)
    }"""
    assert run(text, 3, target=target) == [[0, 1, 2]]


@on_both
def test_a_scan_follows_its_axes_and_directions(target):
    text = """g (int64[2] first, int64[2, 3] x) => (last, all) {
        last, all = Scan <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                          scan_output_axes = [-1], body = b (sum, item) => (next, next) {
            next = Add(sum, item)
        }> (first, x)
    }"""
    outputs = run(text, [0, 100], [[1, 2, 3], [4, 5, 6]], target=target)
    assert outputs == [[6, 115], [[3, 5, 6], [106, 111, 115]]]


FUNCTIONS = """
    <domain: "local", opset_import: ["" : 21]>
    Scale <by: int = 2> (x) => (y) { k = Constant <value_int: int = @by> () y = Mul(x, k) }
    <domain: "local", opset_import: ["" : 21, "local" : 1]>
    Twice <by> (x) => (y) { z = local.Scale <by: int = @by> (x) y = local.Scale(z) }
"""


@on_both
def test_functions_pass_on_attributes_and_keep_their_defaults(target):
    text = "g (int64 x) => (y, z) { y = local.Twice <by = 5> (x) z = local.Twice(x) }"
    assert run(text + FUNCTIONS, 3, target=target) == [30, 12]


def test_a_function_refuses_an_attribute_that_it_lacks():
    with pytest.raises(rc.FormatError, match="no attribute 'times'"):
        run("g (int64 x) => (y) { y = local.Scale <times = 5> (x) }" + FUNCTIONS, 3)


def test_a_function_that_calls_itself_is_refused():
    text = """g (int64 x) => (y) { y = local.Again(x) }
        <domain: "local", opset_import: ["local" : 1]> Again (x) => (y) { y = local.Again(x) }"""
    with pytest.raises(rc.FormatError, match="calls itself"):
        run(text, 1)


def test_the_iteration_number_and_the_condition_have_the_rank_that_the_body_declares():
    text = """g (int64 n) => (numbers, conditions) {
        numbers, conditions = Loop <body = b (int64[1] i, bool[1] c) => (c, j, d) {
            j = Identity(i)
            d = Identity(c)
        }> (n, "")
    }"""
    assert run(text, 2) == [[[0], [1]], [[True], [True]]]
