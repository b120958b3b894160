"""A scan holds only the history that is read."""

import pytest

import refcomp as rc
from refcomp import te
from refcomp.compiler.planner import plan_trace
from refcomp.compiler.trace import Trace
from refcomp.ir.statements import For
from tests.running import allocations, statements
from tests.te.test_recurrence import decaying_sum

T = te.var("T")


def summed(h, rows, row):
    k = te.reduce_axis((0, h.shape[2]), "k")
    return te.compute((h.shape[0], rows), lambda b, t: te.sum(row(b, t, k), axis=k), "y")


def guarded(h, t, b, k):
    return te.if_then_else((t >= 0) & (t < T), h[b, t, k], 0)


def through_a_product(h):
    squares = h * h
    return summed(h, T, lambda b, t, k: squares[b, t, k])


def last_rows(h, reverse):
    return te.compute(
        (2, 4), lambda b, k: h[b, 0 if reverse else T - 1, k] - h[b, 2 if reverse else T - 3, k]
    )


READERS = {
    "each row": (lambda h, _: summed(h, T, lambda b, t, k: h[b, t, k]), 2),
    "all but the first": (lambda h, _: summed(h, T - 1, lambda b, t, k: h[b, t + 1, k]), 2),
    "all but the last": (lambda h, _: summed(h, T - 1, lambda b, t, k: h[b, t, k]), 2),
    "rows before and after": (
        lambda h, r: summed(
            h, T, lambda b, t, k: h[b, t, k] - guarded(h, t + (2 if r else -2), b, k)
        ),
        3,
    ),
    "through a product": (lambda h, _: through_a_product(h), 2),
    "the last rows": (last_rows, 3),
    "rows out of order": (lambda h, _: summed(h, T, lambda b, t, k: h[b, T - 1 - t, k]), "T"),
    "rows not yet computed": (
        lambda h, r: summed(h, T, lambda b, t, k: guarded(h, t + (-1 if r else 1), b, k)),
        "T",
    ),
}


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("reader", READERS)
def test_a_state_holds_the_rows_that_are_read(reader, reverse):
    read, rows = READERS[reader]
    x = te.placeholder((2, T, 4), name="x")
    y = read(decaying_sum(x, 1, reverse), reverse)
    schedule = rc.auto_schedule(y)
    held = [
        shape for name, shape in allocations(rc.lower(schedule, [x, y])).items() if "scan" in name
    ]
    assert held[0] == f"2, {rows}, 4"
    rc.check(schedule, [x, y], target="interp", sizes={T: 5})


def selective_scan(steps):
    u, a = te.placeholder((2, steps, 24), name="u"), te.placeholder((24, 16), name="a")
    c, state = te.placeholder((2, steps, 16), name="c"), te.placeholder((steps + 1, 2, 24, 16))
    step = te.compute(
        state.shape, lambda t, b, d, n: te.tanh(a[d, n]) * state[t - 1, b, d, n] + u[b, t - 1, d]
    )
    h = te.scan(te.compute((1, 2, 24, 16), lambda *_: 0.0), step, state)
    k = te.reduce_axis((0, 16))
    y = te.compute(u.shape, lambda b, t, d: te.sum(h[t + 1, b, d, k] * c[b, t, k], axis=k), "y")
    return [u, a, c], h, y


def test_a_selective_scan_holds_two_states_in_native_code():
    inputs, _, y = selective_scan(T)
    schedule = rc.auto_schedule(y)
    assert allocations(rc.lower(schedule, [*inputs, y]))["scan.v0"] == "2, 2, 24, 16"
    rc.check(schedule, [*inputs, y], sizes={T: 9})


def test_the_compiler_keeps_a_follower_in_the_kernel_of_its_scan():
    inputs, _, y = selective_scan(8192)
    assert plan_trace(Trace(inputs, [y])).arenas[0] < 2 * 4 * (2 * 8192 * 24)


def test_the_whole_history_can_still_be_an_argument():
    inputs, h, y = selective_scan(3)
    rc.check(rc.auto_schedule(y), [*inputs, h, y], target="interp")


def test_independent_rows_are_shared_among_threads_outside_the_loop_over_time():
    x = te.placeholder((64, T))
    h = decaying_sum(x, 1)
    schedule = rc.auto_schedule(h)
    assert [x.kind for x in statements(rc.lower(schedule, [x, h]), For)[-2:]] == [
        "parallel",
        "serial",
    ]
    rc.check(schedule, [x, h], target="interp", sizes={T: 3})
