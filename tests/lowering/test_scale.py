"""Large programs lower in time proportional to their size, and long loops stay short in code.

Work is counted in Python calls, which a loaded machine does not change.
"""

import cProfile
import pstats

import numpy as np
import pytest

import refcomp as rc
from refcomp import te
from refcomp.lowering.inlining import GROWTH_LIMIT
from refcomp.lowering.skeleton import DEPTH_LIMIT
from tests.running import counting, run


def long_expression(count):
    A = te.placeholder((4,), "int32")

    def body(i):
        value = A[i]
        for _ in range(count // 2):
            value = (value ^ A[i]) + 1
        return value

    B = te.compute((4,), body)
    return te.create_schedule(B), [A, B]


def many_stages(count, place, body=lambda T, i: T[i] + 1, size=8):
    tensors = [te.placeholder((size,), "int32")]
    for _ in range(count):
        tensors.append(te.compute((size,), lambda i: body(tensors[-1], i)))
    s = te.create_schedule(tensors[-1])
    stages = [s[tensor] for tensor in tensors[1:]]
    stages[-1].split(stages[-1].op.axis[0], 4)
    for stage, reader in zip(stages[-2::-1], stages[::-1], strict=False):
        place(stage, reader, stages[-1])
    return s, [tensors[0], tensors[-1]]


PLACES = {
    "root": lambda stage, reader, last: None,
    "inlined": lambda stage, reader, last: stage.compute_inline(),
    "at one loop": lambda stage, reader, last: stage.compute_at(last, last.leaf_iter_vars[0]),
    "nested": lambda stage, reader, last: stage.compute_at(reader, reader.leaf_iter_vars[-1]),
}


def calls_to_lower(make, count):
    with cProfile.Profile() as profile:
        str(rc.lower(*make(count)))
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("kind", ["expression", *PLACES])
def test_four_times_the_program_takes_four_times_the_work(kind):
    def make(count):
        return many_stages(count, PLACES[kind]) if kind in PLACES else long_expression(10 * count)

    assert calls_to_lower(make, 160) < 4.3 * calls_to_lower(make, 40)


def test_a_chain_of_10000_operations_runs():
    expected = a = np.arange(4, dtype="int32")
    for _ in range(5000):
        expected = (expected ^ a) + 1
    np.testing.assert_array_equal(run(*long_expression(10_000), a), expected)


@pytest.mark.parametrize("place", PLACES)
def test_1000_stages_run(place):
    assert run(*many_stages(1000, PLACES[place]), range(8)).tolist() == list(range(1000, 1008))


def test_an_element_that_is_read_twice_is_inlined_once():
    s, args = many_stages(60, PLACES["inlined"], lambda T, i: T[i] + T[i] + 1)
    assert run(s, args, range(8)).tolist() == [-1] * 8


def test_an_inlining_that_would_explode_is_refused():
    def body(T, i):
        return T[2 * i % 2**30] + T[(2 * i + 1) % 2**30]

    s, args = many_stages(40, PLACES["inlined"], body, size=2**30)
    with pytest.raises(rc.ScheduleError, match=f"more than {GROWTH_LIMIT} operations"):
        rc.lower(s, args)


def test_a_nest_that_is_too_deep_is_refused():
    s, args = many_stages(2 * DEPTH_LIMIT, PLACES["nested"], lambda T, i: T[i] + T[0])
    with pytest.raises(rc.ScheduleError, match=f"more than {DEPTH_LIMIT} loops deep"):
        rc.lower(s, args)


@pytest.mark.parametrize(
    "marks",
    [(None, "vectorize"), ("vectorize", None), ("unroll", "unroll"), ("vectorize", "unroll")],
)
def test_a_long_marked_loop_gives_short_code(marks):
    A = te.placeholder((1001, 1001))
    B = te.compute(A.shape, lambda i, j: A[i, j] - A[j, i])
    s = te.create_schedule(B)
    for primitive, axis in zip(marks, B.op.axis, strict=True):
        if primitive:
            getattr(s[B], primitive)(axis)
    function, a, b = rc.build(s, [A, B]), counting(1001, 1001), np.empty(B.shape, "float32")
    function(a, b)
    np.testing.assert_array_equal(b, a - a.T)
    assert len(function.get_source().splitlines()) < 50
    assert len(function.get_source("ll").splitlines()) < 2000
