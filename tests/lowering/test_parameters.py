"""What a function's arguments mean: sizes, outputs written in full, and reads out of range."""

import numpy as np
import pytest

import refcomp as rc
from refcomp import te
from tests.running import counting, pipeline, run

TARGETS = pytest.mark.parametrize("target", ["interp", "numba"])


@pytest.mark.parametrize(
    "place",
    [
        lambda s, P, Q: None,
        lambda s, P, Q: s[P].compute_inline(),
        lambda s, P, Q: s[P].compute_at(s[Q], Q.op.axis[0]),
    ],
)
def test_an_output_is_written_in_full_wherever_it_is_computed(place):
    s, A, P, Q = pipeline((4,), lambda P, i: P[i // 4])
    place(s, P, Q)
    assert [x.tolist() for x in run(s, [A, P, Q], [1, 2, 3, 4])] == [[2, 4, 6, 8], [2] * 4]


def test_an_output_that_is_left_out_becomes_a_temporary():
    s, A, _, _ = pipeline((4,))
    assert "Q = allocate" in str(rc.lower(s, [A]))


@pytest.mark.parametrize(
    ("choose", "message"),
    [
        (lambda A, Q: [Q], "add A"),
        (lambda A, Q: [A, A, Q], "twice"),
        (lambda A, Q: [A, Q, 3], "a tensor or a te.var"),
        (lambda A, Q: [A, Q + 1], "does not compute"),
        (lambda A, Q: Q, "a list"),
    ],
)
def test_a_malformed_list_of_arguments_is_refused(choose, message):
    s, A, _, Q = pipeline((4,))
    with pytest.raises(rc.ArgumentError, match=message):
        rc.lower(s, choose(A, Q))


def test_a_size_comes_from_a_dimension_that_is_exactly_it():
    n = te.var("n")
    A = te.placeholder((n + 2,))
    B = te.compute((n,), lambda i: A[i + 2])
    function, b = rc.build(te.create_schedule(B), [A, B], "interp"), np.empty(3, "float32")
    function(counting(5), b)
    assert b.tolist() == [2, 3, 4]
    with pytest.raises(rc.ArgumentError):
        function(counting(6), b)
    s, A, _, Q = pipeline((2 * n,))
    with pytest.raises(rc.ArgumentError, match="nothing gives n a value"):
        rc.lower(s, [A, Q])


@TARGETS
def test_an_output_may_be_an_input_that_is_read_only_where_it_is_written(target):
    s, A, _, Q = pipeline((4,))
    rc.build(s, [A, Q], target)(a := counting(4), a)
    assert a.tolist() == [1, 3, 5, 7]
    s, A, _, Q = pipeline((4,), lambda P, i: P[3 - i])
    with pytest.raises(rc.ArgumentError, match="overlap"):
        rc.build(s, [A, Q], target)(a, a)


@TARGETS
def test_sizes_that_would_put_a_read_out_of_range_raise(target):
    A = te.placeholder((te.var("m"),), name="A")
    B = te.compute((te.var("n"),), lambda i: A[2 * i], "B")
    function = rc.build(te.create_schedule(B), [A, B], target)
    function(counting(5), np.empty(3, "float32"))
    function(counting(0), np.empty(0, "float32"))
    with pytest.raises(rc.ArgumentError, match="with these sizes, B reads A"):
        function(counting(4), np.empty(3, "float32"))


@TARGETS
@pytest.mark.parametrize("bad", [-1, 4])
def test_a_subscript_from_data_is_checked_even_if_inlining_drops_its_use(target, bad):
    at, ones = te.placeholder((2,), "int64"), te.compute((4,), lambda i: 1.0, "ones")
    B = te.compute((2,), lambda i: ones[at[i]])
    s = te.create_schedule(B)
    s[ones].compute_inline()
    s[B].vectorize(B.op.axis[0])
    with pytest.raises(rc.ArgumentError, match="dimension 0 of ones is out of range"):
        run(s, [at, B], [0, bad], target=target)
