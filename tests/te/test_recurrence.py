"""`te.scan`, and the schedules of its steps."""

import numpy as np
import pytest

import refcomp as rc
from refcomp import te
from refcomp.kernels import onnx_operator
from tests.running import allocations, counting, run


def running_total(rows, columns, read=lambda state, t, i: state[t - 1, i]):
    X, state = te.placeholder((rows, columns), name="X"), te.placeholder((rows, columns), name="S")
    first = te.compute((1, columns), lambda _, i: X[0, i], "first")
    step = te.compute((rows, columns), lambda t, i: read(state, t, i) + X[t, i], "step")
    total = te.scan(first, step, state, inputs=[X])
    return te.create_schedule(total.op), X, state, step, total


@pytest.mark.parametrize("target", ["numpy", "interp", "numba"])
def test_a_scan_of_symbolic_length_has_a_step_that_can_be_scheduled(target):
    s, X, _, step, total = running_total(te.var("m"), te.var("n"))
    outer, inner = s[step].split(step.op.axis[1], 4)
    s[step].parallel(outer)
    s[step].vectorize(inner)
    x, result = counting(5, 7), np.empty((5, 7), "float32")
    rc.build(s, [X, total], target=target)(x, result)
    np.testing.assert_array_equal(result, x.cumsum(0))


def test_a_step_may_read_several_earlier_rows():
    state = te.placeholder((8,), "int32")
    step = te.compute((8,), lambda t: state[t - 1] + state[t - 2])
    fibonacci = te.scan(te.compute((2,), lambda t: t), step, state)
    assert run(te.create_schedule(fibonacci), [fibonacci]).tolist() == [0, 1, 1, 2, 3, 5, 8, 13]


def test_two_states_advance_together():
    a, b = te.placeholder((4,), "int32"), te.placeholder((4,), "int32")
    steps = [te.compute((4,), lambda t: b[t - 1]), te.compute((4,), lambda t: a[t - 1] * 2)]
    results = te.scan([te.compute((1,), lambda t, n=n: n) for n in (1, 3)], steps, [a, b])
    found = run(te.create_schedule(results[0]), results)
    assert [x.tolist() for x in found] == [[1, 3, 2, 6], [3, 2, 6, 4]]


def test_a_cache_of_the_state_holds_only_the_rows_that_are_read():
    s, X, state, step, total = running_total(6, 3)
    s.cache_read(state, "local", [step])
    assert allocations(rc.lower(s, [X, total]))["S.local"] == "1, 3"
    np.testing.assert_array_equal(run(s, [X, total], counting(6, 3)), counting(6, 3).cumsum(0))


def test_a_cache_cannot_mix_time_with_another_axis():
    s, _, _, step, _ = running_total(6, 3)
    s[step].split(s[step].fuse(*step.op.axis), 4)
    with pytest.raises(rc.ScheduleError, match="time axis t must not be split or fused"):
        s.cache_write(step, "local")


@pytest.mark.parametrize("row", [lambda t: t, lambda t: t - 2, lambda t: 5 - t])
def test_a_step_cannot_read_a_row_that_is_not_finished(row):
    s, X, _, _, total = running_total(6, 3, lambda state, t, i: state[row(t), i])
    with pytest.raises(rc.ExprError, match="must be a row from 0 to t - 1"):
        rc.lower(s, [X, total])


def test_the_parts_of_a_scan_must_fit():
    state = te.placeholder((4, 2))
    step = te.compute((4, 2), lambda t, i: state[t - 1, i])
    with pytest.raises(rc.ExprError, match="shape and dtype"):
        te.scan(te.placeholder((1, 3)), step, state)
    with pytest.raises(rc.ExprError, match="more rows"):
        te.scan(te.placeholder((5, 2)), step, state)
    with pytest.raises(rc.ExprError, match="cannot read its state"):
        te.scan(te.compute((1, 2), lambda t, i: state[t, i]), step, state)


def decaying_sum(x, axis, reverse=False, lags=(1,)):
    """`h[t] = x[t] + sum(h[t - lag]) / 2`, where the first rows are those of `x`."""
    sign, given = -1 if reverse else 1, max(lags)
    state = te.placeholder(x.shape, name="state")

    def moved(at, by):
        return [i + by if d == axis else i for d, i in enumerate(at)]

    first = te.compute(
        [given if d == axis else n for d, n in enumerate(x.shape)],
        lambda *at: x[moved(at, x.shape[axis] - given if reverse else 0)],
    )
    step = te.compute(
        x.shape, lambda *at: x[at] + sum(state[moved(at, -sign * lag)] for lag in lags) / 2, "step"
    )
    return te.scan(first, step, state, axis=axis, reverse=reverse)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_scan_runs_along_any_axis_and_in_either_direction(axis, reverse):
    x = te.placeholder((3, 4, 5))
    h, expected = decaying_sum(x, axis, reverse, (1, 2)), counting(3, 4, 5)
    rows = np.moveaxis(expected, axis, 0)[:: -1 if reverse else 1]
    for t in range(2, len(rows)):
        rows[t] += (rows[t - 1] + rows[t - 2]) / 2
    np.testing.assert_array_equal(rc.evaluate(h, {x: counting(3, 4, 5)}), expected)
    for schedule in (te.create_schedule(h), rc.auto_schedule(h)):
        np.testing.assert_array_equal(run(schedule, [x, h], counting(3, 4, 5)), expected)


def test_in_reverse_a_step_may_read_only_later_rows():
    state = te.placeholder((2, 6), name="S")
    step = te.compute((2, 6), lambda i, t: state[i, t], "step")
    first = te.placeholder((2, 1))
    total = te.scan(first, step, state, axis=-1, reverse=True)
    with pytest.raises(rc.ExprError, match=r"must be a row from t \+ 1 to 5"):
        rc.lower(te.create_schedule(total), [first, total])
    with pytest.raises(rc.ExprError, match="only its rows 5:6 exist"):
        rc.evaluate(total, {first: counting(2, 1)})
    with pytest.raises(rc.ExprError, match="number of a dimension"):
        te.scan(first, step, state, axis=2)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_long_running_total_is_evaluated_at_once_and_rounds_at_each_step(reverse):
    x = te.placeholder((2, te.var("n")))
    totals = onnx_operator("CumSum")(x, te.constant(1), reverse=reverse)
    values, turn = np.full((2, 50_000), 0.1, "float32"), slice(None, None, -1 if reverse else 1)
    expected = values.cumsum(1)[:, turn]
    np.testing.assert_array_equal(rc.evaluate(totals, {x: values}), expected)
    expectation = rc.oracle.expect(totals, {x: values})
    assert rc.oracle.compare(expected, expectation).ok
    assert not rc.oracle.compare(expected - values, expectation).ok
    for size in (0, 1, 4):
        rc.check(rc.auto_schedule(totals), [x, totals], "interp", sizes={"n": size})
