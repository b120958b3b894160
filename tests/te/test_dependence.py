"""A hand-written loop is parallel or vectorized only if its iterations cannot meet."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import refcomp as rc
from refcomp import te
from refcomp.te import loops

n, m = te.var("n"), te.var("m")
x, y = loops.buffer((n,), "int32", "x"), loops.buffer((m,), "int32", "y")


def function_of(step, kind="parallel", stop=n):
    def body():
        with loops.for_range(0, stop, kind=kind) as i:
            step(i)

    return loops.function([x, y], body)


def increment(place):
    y[place] += 1


def for_each(start, stop, step):
    with loops.for_range(start, stop, "j") as j:
        step(j)


def through_a_variable(i):
    offset = loops.allocate((), "int32")
    offset[()] = x[i]
    increment(offset[()] + i)


@pytest.mark.parametrize("target", ["interp", "numba"])
@pytest.mark.parametrize("kind", ["parallel", "vectorized"])
def test_a_histogram_counts_everything(target, kind):
    with pytest.warns(UserWarning, match="runs in order.* of y "):
        histogram = function_of(lambda i: increment(x[i]), kind, 64)
    rc.build(histogram, target=target)(np.ones(64, "int32"), counts := np.zeros(2, "int32"))
    assert counts.tolist() == [0, 64]


@pytest.mark.parametrize(
    "step",
    [
        lambda i: increment(0),
        lambda i: increment(i // 2),
        lambda i: increment(i * m),  # which may be 0
        lambda i: increment(loops.let(x[i]) + i),
        lambda i: y.__setitem__(i + 1, y[i]),
        lambda i: y.__setitem__(0, x[i]),
        lambda i: for_each(0, 5, lambda j: increment(4 * i + j)),
        lambda i: for_each(0, 5, lambda j: increment(m * j + i)),
        through_a_variable,
    ],
)
def test_iterations_that_may_meet_run_in_order(step):
    with pytest.warns(UserWarning, match="runs in order"):
        assert function_of(step).body[0].kind == "serial"


@pytest.mark.parametrize(
    "step",
    [
        lambda i: increment(n - 1 - i),
        lambda i: increment(loops.let(2 * i) + 1),
        lambda i: y.__setitem__(2 * i, y[2 * i + 1]),
        lambda i: y.__setitem__(i + n, y[i]),
        lambda i: y.__setitem__(x[i], i),
        lambda i: y.__setitem__(0, 1),
        lambda i: for_each(0, m, lambda j: increment(m * i + j)),
        lambda i: for_each(0, m, lambda j: increment(n * j + i)),
        lambda i: for_each(4 * i, 4 * i + 4, increment),
        lambda i: for_each(4 * i, te.min(4 * i + 4, m), increment),
        lambda i: for_each(x[i], x[i + 1], lambda j: y.__setitem__(j, i)),
    ],
)
def test_independent_iterations_stay_parallel(step):
    assert function_of(step).body[0].kind == "parallel"


SUBSCRIPTS = st.tuples(*[st.integers(-4, 4)] * 3)


@pytest.mark.filterwarnings("ignore")
@given(SUBSCRIPTS, SUBSCRIPTS, st.integers(1, 4), st.integers(1, 4))
def test_no_loop_whose_iterations_meet_stays_parallel(stored, read, rows, columns):
    def at(factors, i, j):
        return factors[0] * i + factors[1] * j + factors[2] + 32

    def row(i):
        for_each(0, columns, lambda j: y.__setitem__(at(stored, i, j), y[at(read, i, j)]))

    def touched(factors, i):
        return {at(factors, i, j) for j in range(columns)}

    pairs = [(i, k) for i in range(rows) for k in range(rows) if i != k]
    meet = any(touched(stored, i) & (touched(stored, k) | touched(read, k)) for i, k in pairs)
    assert not meet or function_of(row, stop=rows).body[0].kind == "serial"
