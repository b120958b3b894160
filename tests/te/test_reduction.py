"""Reductions: their ranges, first values, masks and accumulators, and reducers on tuples."""

import numpy as np
import pytest

import refcomp as rc
from refcomp import te
from tests.running import counting, run

TARGETS = pytest.mark.parametrize("target", ["numpy", "interp", "numba"])


def reduced(reducer, values, dtype, target, **options):
    A, k = te.placeholder((len(values),), dtype), te.reduce_axis((0, len(values)))
    options = {name: option(A[k]) for name, option in options.items()}
    B = te.compute((), lambda: reducer(A[k], axis=k, **options))
    return run(te.create_schedule(B), [A, B], values, target=target)


@TARGETS
def test_the_accumulator_of_integers_has_their_dtype(target):
    assert reduced(te.sum, [100] * 3, "int8", target) == 44


@TARGETS
def test_narrow_floats_accumulate_in_float32_and_round_once(target):
    assert reduced(te.sum, [2048, 1, 1], "float16", target) == 2050


@TARGETS
def test_init_is_the_first_value_and_where_masks_terms(target):
    options = {"init": lambda x: 10, "where": lambda x: x > 0}
    assert reduced(te.sum, [1, -5, 1, 1], "float32", target, **options) == 13


@TARGETS
def test_max_starts_from_minus_infinity(target):
    assert reduced(te.max, [-np.inf] * 2, "float32", target) == -np.inf


@pytest.mark.parametrize(("reducer", "identity"), [(te.sum, 0), (te.max, -128), (te.min, 127)])
def test_an_empty_reduction_gives_the_identity(reducer, identity):
    assert reduced(reducer, [], "int8", "interp") == identity


def test_a_reduction_over_no_axis_is_a_copy():
    A = te.placeholder((2,))
    B = te.compute((2,), lambda i: te.sum(A[i], axis=[]))
    assert run(te.create_schedule(B), [A, B], [3, 4]).tolist() == [3, 4]


def test_a_range_is_begin_and_end_and_may_depend_on_an_axis():
    A = te.placeholder((4,))
    B = te.compute((4,), lambda i: te.sum(A[k := te.reduce_axis((1, i + 1))], k))
    assert run(te.create_schedule(B), [A, B], [100, 1, 2, 3]).tolist() == [0, 1, 3, 6]


@pytest.mark.parametrize("target", ["interp", "numba"])
def test_a_range_may_come_from_data(target):
    starts, A = te.placeholder((4,), "int32"), te.placeholder((5,))
    B = te.compute((3,), lambda i: te.sum(A[k := te.reduce_axis((starts[i], starts[i + 1]))], k))
    s, args = te.create_schedule(B), [starts, A, B]
    assert run(s, args, [0, 2, 2, 5], counting(5), target=target).tolist() == [1, 0, 9]
    with pytest.raises(rc.ArgumentError, match="out of range"):
        run(s, args, [0, 2, 2, 6], counting(5), target=target)


@TARGETS
def test_argmax_is_a_reducer_on_pairs(target):
    def combine(x, y):
        first = (x[1] > y[1]) | ((x[1] == y[1]) & (x[0] < y[0]))
        return te.if_then_else(first, x[0], y[0]), te.max(x[1], y[1])

    argmax = te.comm_reducer(combine, lambda t, u: (te.max_value(t), te.min_value(u)))
    A, k = te.placeholder((2, 5)), te.reduce_axis((0, 5))
    where, value = te.compute((2,), lambda i: argmax((k, A[i, k]), axis=k))
    s = te.create_schedule(where)
    s.rfactor(where, s[where].split(k, 2)[1])
    results = run(s, [A, where, value], [[1, 7, 3, 7, 2], [0, 1, 2, 3, 4]], target=target)
    assert [x.tolist() for x in results] == [[1, 4], [7, 4]]


@TARGETS
def test_welfords_variance_is_a_reducer_on_triples(target):
    def combine(x, y):
        count, step = x[0] + y[0], y[1] - x[1]
        share = y[0] / te.max(count, 1)
        return count, x[1] + step * share, x[2] + y[2] + step * step * x[0] * share

    welford = te.comm_reducer(combine, lambda *dtypes: (0, 0, 0))
    A, k = te.placeholder((11,)), te.reduce_axis((0, 11))
    results = te.compute((), lambda: welford((1.0, A[k], 0.0), axis=k))
    s, a = te.create_schedule(results[0]), counting(11) ** 2
    s.rfactor(results[0], s[results[0]].split(k, 4)[1])
    found = run(s, [A, *results], a, target=target)
    np.testing.assert_allclose(found, [11, a.mean(), 11 * a.var()], rtol=1e-6)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda A, i, k: te.sum(A[k], axis=k) + 1, "whole body"),
        (lambda A, i, k: te.sum(te.max(A[k], axis=k), axis=[]), "whole body"),
        (lambda A, i, k: A[k], "must be listed in the reduction"),
        (lambda A, i, k: te.sum(A[i], axis=i), "must come from te.reduce_axis"),
        (lambda A, i, k: te.sum(A[k], axis=[k, k]), "twice"),
        (lambda A, i, k: te.sum(A[k]), "axis="),
        (lambda A, i, k: te.sum(A[k], axis=k, init=A[k]), "init cannot use a reduce axis"),
        (lambda A, i, k: te.sum(k, axis=k, init=0.5), "use astype"),
        (lambda A, i, k: te.sum(A[k] > 0, axis=k), "not defined on bools"),
        (lambda A, i, k: (te.sum(A[k], axis=k), te.max(A[k], axis=k)), "one reduction"),
        (lambda A, i, k: te.reduce_axis(4), r"takes \(begin, end\)"),
    ],
)
def test_a_malformed_reduction_is_refused(body, message):
    A, k = te.placeholder((4,)), te.reduce_axis((0, 4))
    with pytest.raises(rc.ExprError, match=message):
        te.compute((4,), lambda i: body(A, i, k))
