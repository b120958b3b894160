"""An illegal schedule is refused as early as it can be known, with the user's line."""

import inspect
import re

import pytest

import refcomp as rc
from refcomp import te
from tests.running import matmul, pipeline


def previous_line():
    return f"{re.escape(__file__)}:{inspect.currentframe().f_back.f_lineno - 1}: "


AT_THE_CALL = {
    "either factor or nparts": lambda s, A, C, i, j, k: s[C].split(i, 2, 2),
    "a factor is a constant": lambda s, A, C, i, j, k: s[C].split(i, 0),
    "not n": lambda s, A, C, i, j, k: s[C].split(i, A.shape[0]),
    "split or fused already": lambda s, A, C, i, j, k: [s[C].split(i, 2) for _ in range(2)],
    "The loops are i, j, k": lambda s, A, C, i, j, k: s[C].unroll(te.reduce_axis((0, 2))),
    "adjacent loops": lambda s, A, C, i, j, k: s[C].fuse(i, k),
    "named twice": lambda s, A, C, i, j, k: s[C].reorder(i, j, i),
    r"s\.rfactor\(C": lambda s, A, C, i, j, k: s[C].parallel(s[C].fuse(j, k)),
    "extent of i is not a constant": lambda s, A, C, i, j, k: s[C].vectorize(i),
    "Split it by a constant": lambda s, A, C, i, j, k: s[C].unroll(i),
    "use compute_at": lambda s, A, C, i, j, k: s[C].compute_inline(),
    "te.placeholder": lambda s, A, C, i, j, k: s[A].compute_at(s[C], i),
    r"such as s\[C\]": lambda s, A, C, i, j, k: s[C].compute_at(C, i),
    "not a reduce loop": lambda s, A, C, i, j, k: s.rfactor(C, i),
    "factor_axis runs from -3 to 2": lambda s, A, C, i, j, k: s.rfactor(C, k, 3),
    r"see s\[C\]\.op": lambda s, A, C, i, j, k: [s.rfactor(C, k), s[C].parallel(i)],
    "not 'texture'": lambda s, A, C, i, j, k: s.cache_write(C, "texture"),
    "does not read it": lambda s, A, C, i, j, k: s.cache_read(C, "local", [C]),
    "not in this schedule": lambda s, A, C, i, j, k: s[A + 1],
}


@pytest.mark.parametrize("message", AT_THE_CALL)
def test_a_call_that_is_wrong_by_itself_raises_at_once(message):
    s, A, _, C = matmul(te.var("n"), 4, 4)
    mistake = AT_THE_CALL[message]
    line = f"{re.escape(__file__)}:{mistake.__code__.co_firstlineno}: "
    with pytest.raises(rc.ScheduleError, match=f"{line}.*{message}"):
        mistake(s, A, C, *s[C].leaf_iter_vars)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda stage, i, k: stage.reorder(k, i),
        lambda stage, i, k: stage.fuse(i, k),
        lambda stage, i, k: stage.tile(i, k, 2, 2),
    ],
)
def test_a_ragged_loop_stays_inside_its_axis_and_a_refused_call_changes_nothing(mistake):
    A = te.placeholder((4,))
    B = te.compute((4,), lambda i: te.sum(A[k := te.reduce_axis((0, i + 1), "k")], k))
    s = te.create_schedule(B)
    with pytest.raises(rc.ScheduleError, match="would depend on i, which must be outside it"):
        mistake(s[B], *s[B].leaf_iter_vars)
    assert s[B].leaf_iter_vars == (*B.op.axis, *B.op.reduce_axis) and len(s.steps) == 1


def test_a_ragged_loop_stays_inside_its_axis_even_if_its_extent_can_be_proved():
    A = te.placeholder((4,), "int32")

    def row(i):
        k = te.reduce_axis((0, (A[i] % 3 + 5) // 5), "k")
        return te.sum(A[k], k)

    s = te.create_schedule(B := te.compute((4,), row))
    with pytest.raises(rc.ScheduleError, match=r"test_refusals.py:\d+: .* would depend on i"):
        s[B].fuse(*s[B].leaf_iter_vars)


def test_another_stages_loop_of_the_same_name_is_told_from_its_own():
    P = te.compute((8,), lambda i: i * 2, "P")
    s = te.create_schedule(Q := te.compute((8,), lambda i: P[i] + 1, "Q"))
    _, inner = s[Q].split(Q.op.axis[0], 4)
    s[P].split(P.op.axis[0], 4)
    told = "i.inner is a loop of Q, not of P. Its own i.inner is s[P].leaf_iter_vars[1]"
    told += ". The two only share a name"
    with pytest.raises(rc.ScheduleError, match=re.escape(told)):
        s[P].vectorize(inner)


def test_compute_at_a_stage_that_does_not_read_lists_the_legal_sites():
    s, _, P, Q = pipeline((4, 4))
    sites = "compute_root(), compute_at(s[Q], i), compute_at(s[Q], j)"
    with pytest.raises(rc.ScheduleError, match=f"is a loop of P, not of Q.*: {re.escape(sites)}$"):
        s[P].compute_at(s[Q], P.op.axis[0])
    with pytest.raises(rc.ScheduleError, match=r"P does not read Q.*: compute_root\(\)$"):
        s[Q].compute_at(s[P], P.op.axis[0])


def test_a_second_reader_outside_the_site_is_found_in_lower():
    _, A, P, Q = pipeline((4, 4))
    R = te.compute((4, 4), lambda x, y: P[x, y] + Q[x, y], "R")
    s = te.create_schedule(R)
    s[Q].compute_at(s[R], R.op.axis[0])
    s[P].compute_at(s[R], R.op.axis[1])
    line, sites = previous_line(), re.escape("compute_root(), compute_at(s[R], x)")
    with pytest.raises(rc.ScheduleError, match=f"{line}.*Q reads it outside.*: {sites}$"):
        rc.lower(s, [A, R])


def test_the_first_value_of_a_reduction_is_read_outside_its_reduce_loops():
    _, A, P, _ = pipeline((4,))
    k = te.reduce_axis((0, 4), "k")
    R = te.compute((4,), lambda i: te.sum(P[k], k, init=P[i]), "R")
    s = te.create_schedule(R)
    s[P].compute_at(s[R], k)
    with pytest.raises(rc.ScheduleError, match=r"compute_root\(\), compute_at\(s\[R\], i\)$"):
        rc.lower(s, [A, R])


def test_a_site_that_is_split_afterwards_cites_the_compute_at():
    s, A, P, Q = pipeline((4,))
    s[P].compute_at(s[Q], Q.op.axis[0])
    line = previous_line()
    s[Q].split(Q.op.axis[0], 2)
    with pytest.raises(rc.ScheduleError, match=f"{line}.*afterwards.*i.outer.*i.inner"):
        rc.lower(s, [A, Q])


def test_whether_a_producers_extent_is_constant_depends_on_its_site():
    s, A, P, Q = pipeline((te.var("n"),))
    s[P].vectorize(P.op.axis[0])
    line = previous_line()
    with pytest.raises(rc.ScheduleError, match=f"{line}.*not a constant"):
        rc.lower(s, [A, Q])
    s[P].compute_at(s[Q], s[Q].split(Q.op.axis[0], 4)[0])
    assert "vectorized(4)" in str(rc.lower(s, [A, Q]))


@pytest.mark.parametrize(("dtype", "is_refused"), [("float32", True), ("int32", False)])
def test_strict_refuses_to_reorder_a_sum_of_floats(dtype, is_refused):
    s, A, B, C = matmul(4, 4, 8, dtype)
    outer, inner = s[C].split(C.op.reduce_axis[0], 2)
    s[C].reorder(outer, *C.op.axis, inner)
    rc.lower(s, [A, B, C], strict=True)
    s[C].reorder(inner, outer)
    line = previous_line()
    if is_refused:
        with pytest.raises(rc.ScheduleError, match=f"{line}.*strict=True forbids"):
            rc.lower(s, [A, B, C], strict=True)
    else:
        rc.check(s, [A, B, C], "interp", strict=True)
