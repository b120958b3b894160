"""Defining tensors: shapes, subscripts, tuples, and operators on whole tensors."""

import numpy as np
import pytest

import refcomp as rc
from refcomp import te
from tests.running import counting, run


def test_axes_are_named_after_the_parameters():
    B = te.compute((2, 3, 4), lambda row, *rest: row, varargs_names=["column"])
    assert [axis.name for axis in B.op.axis] == ["row", "column", "i2"]
    assert [int(axis.dom.extent) for axis in B.op.axis] == [2, 3, 4]


def test_a_float_extent_is_truncated():
    assert te.compute((100 / 32, 2), lambda i, j: i).shape == (3, 2)


def test_every_spelling_of_a_subscript_is_the_same_read():
    A = te.placeholder((2, 3))
    assert A[1, 2].node is A(1, 2).node is A[1][2].node is A[(1, 2)].node is A[[1, 2]].node


def test_an_operation_knows_its_inputs_its_tag_and_its_line():
    A, B = te.placeholder((2,)), te.placeholder((2,))
    with te.tag_scope("sum"):
        C = te.compute((2,), lambda i: B[i] + A[i] * B[i])
    assert C.op.input_tensors == (B, A)
    assert (C.op.tag, C.op.origin.file) == ("sum", __file__)


def test_a_tuple_body_gives_a_tensor_for_each_value():
    A = te.placeholder((3,))
    twice, positive = te.compute((3,), lambda i: (A[i] * 2, A[i] > 0))
    assert twice.op is positive.op
    doubled, signs = run(te.create_schedule(twice), [A, twice, positive], [-1, 0, 1])
    assert (doubled.tolist(), signs.tolist()) == ([-2, 0, 2], [False, False, True])


def test_operators_on_whole_tensors_broadcast():
    A, B = te.placeholder((2, 3)), te.placeholder((1, 3), "int8")
    C = (1 - (A + B) * 2 / -B).astype("float64")
    a, b = counting(2, 3), np.array([[1, 2, 4]])
    result = run(te.create_schedule(C), [A, B, C], a, b)
    np.testing.assert_array_equal(result, 1 - (a + b) * 2 / -b)


def test_a_tensor_of_rank_0_is_a_scalar_in_a_body():
    scale, A = te.placeholder(()), te.placeholder((2,))
    B = te.compute((2,), lambda i: scale * A[i] + A[i] * scale[()])
    assert run(te.create_schedule(B), [scale, A, B], 3, [1, 2]).tolist() == [6, 12]


@pytest.mark.parametrize("target", ["interp", "numba"])
def test_if_then_else_reads_only_the_arm_that_it_takes(target):
    A = te.placeholder((2,))
    B = te.compute((4,), lambda i: te.if_then_else(te.all(i >= 1, i < 3), A[i - 1], 0))
    assert run(te.create_schedule(B), [A, B], [5, 6], target=target).tolist() == [0, 5, 6, 0]


def test_a_constant_brings_its_own_value():
    table = te.constant(np.array([3, 1, 2], "int32"))
    B = te.compute((3,), lambda i: table[2 - i])
    assert run(te.create_schedule(B), [B]).tolist() == [2, 1, 3]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda A: te.compute((2, 3), lambda i: i), "2 dimensions, but the function takes 1"),
        (lambda A: te.compute((2,), lambda i, j: i), "1 dimensions, but the function takes 2"),
        (lambda A: te.compute((2,), lambda i: A[i]), "was given 1 subscripts"),
        (lambda A: te.compute((2,), lambda i: A[i, 0, 0]), "was given 3 subscripts"),
        (lambda A: te.compute((2,), lambda i: A[i, :]), "got a slice"),
        (lambda A: te.compute((2,), lambda i: None), "got a NoneType"),
        (lambda A: te.compute((2,), lambda i: ()), "is empty"),
        (lambda A: te.compute((-1,), lambda i: i), "negative extent"),
        (lambda A: te.placeholder((A[0, 0].astype("int32"),)), "numbers and te.var sizes"),
        (lambda A: A + te.placeholder((2,)), "do not broadcast"),
    ],
)
def test_a_malformed_definition_is_refused(build, message):
    with pytest.raises(rc.ExprError, match=message):
        build(te.placeholder((2, 3)))
