import re

import numpy as np
import pytest

import refcomp as rc
from refcomp import te
from tests.lowering.gpu import schedules
from tests.lowering.gpu.schedules import bind, sizes_for


@pytest.mark.parametrize("make", schedules.CLASSICS)
def test_the_classic_schedules_run_with_their_gpu_meaning(make):
    s, args = make()
    rc.check(s, args, target="interp", sizes=sizes_for(args))


@pytest.mark.parametrize("make", [schedules.vector_add, schedules.row_sums])
def test_a_cpu_runs_bound_loops_as_loops(make):
    rc.check(*make())


def test_a_cpu_refuses_a_stage_that_threads_fill_together():
    with pytest.raises(rc.UnsupportedError, match=r"barrier for \w+\.shared.*interp"):
        rc.build(*schedules.tiled_matmul())


def test_a_shared_stage_holds_what_all_the_threads_of_a_block_read():
    text = str(rc.lower(*schedules.stencil()))
    assert "allocate(float32[6], scope='shared')" in text
    assert text.count("barrier()") == 1


def test_a_shared_stage_with_no_bound_loop_is_written_by_the_first_thread():
    s, args = schedules.stencil(bound=False)
    assert "for first in thread('threadIdx.x', 1)" in str(rc.lower(s, args))
    rc.check(s, args, target="interp")


def test_virtual_threads_share_one_filling_and_two_tiles_share_their_barriers():
    text = str(rc.lower(*schedules.tiled_matmul(16, 8, 8)))
    assert text.count("barrier()") == 2
    assert re.search(r"A_shared = allocate\(float32\[8, 4\]", text)
    assert re.search(r"C_local = allocate\(float32\[2, 2, 2\]", text)


@pytest.mark.parametrize("threads", [1, 2, 3, 7, 8])
def test_any_number_of_threads_can_share_a_reduction(threads):
    s, args = schedules.row_sums(threads, "float16")
    rc.check(s, args, target="interp", sizes={"n": 3, "m": 19})


def test_threads_combine_tuples_and_count_the_first_value_once():
    A = te.placeholder((2, 10), "int32", "A")
    k = te.reduce_axis((0, 10), "k")
    both = te.comm_reducer(
        lambda x, y: (x[0] + y[0], te.max(x[1], y[1])), lambda t, u: (0, te.min_value(u))
    )
    S, M = te.compute((2,), lambda i: both((A[i, k], A[i, k]), axis=k, init=(100, 3)))
    s = te.create_schedule(S.op)
    bind(s[S], block_x=S.op.axis[0], thread_x=s[S].split(k, factor=4)[1])
    a = np.arange(-10, 10, dtype="int32").reshape(2, 10)
    total, most = np.zeros((2, 2), "int32")
    rc.build(s, [A, S, M], target="interp")(a, total, most)
    assert (total.tolist(), most.tolist()) == ([45, 145], [3, 9])


def test_strict_refuses_a_float_reduction_across_threads():
    A, B, C = schedules.matmul(2, 2, 4)
    s = te.create_schedule(C.op)
    bind(s[C], thread_x=C.op.reduce_axis[0])
    with pytest.raises(rc.ScheduleError, match="strict"):
        rc.lower(s, [A, B, C], strict=True)


def test_a_store_predicate_may_pick_any_of_the_threads_that_hold_a_result():
    s, args = schedules.row_sums(predicate=lambda tx, ty: tx.var.equal(5))
    rc.check(s, args, target="interp", sizes=sizes_for(args))


@pytest.mark.parametrize(
    "predicate",
    [lambda tx, ty: ty.var.equal(0), lambda tx, ty: tx.var.equal(6), lambda tx, ty: False],
)
def test_a_store_predicate_that_drops_an_element_is_refused_with_its_line(predicate):
    with pytest.raises(rc.ScheduleError, match=r"schedules\.py:\d+.*only duplicate stores"):
        rc.lower(*schedules.row_sums(predicate=predicate))


def test_a_store_predicate_cannot_test_data():
    s, (A, _, C) = schedules.vector_add()
    with pytest.raises(rc.ScheduleError, match="only duplicate stores"):
        s[C].set_store_predicate(A[0] > 0)


def test_bindings_that_would_race_are_refused_at_the_call():
    _, _, C = schedules.matmul(4, 4, 4)
    s = te.create_schedule(C.op)
    with pytest.raises(rc.ScheduleError, match="rfactor"):
        bind(s[C], block_x=C.op.reduce_axis[0])
    bind(s[C], thread_x=C.op.axis[0])
    with pytest.raises(rc.ScheduleError, match=r"i is bound to threadIdx\.x already"):
        bind(s[C], thread_x=C.op.axis[1])
    with pytest.raises(rc.ScheduleError, match=r"one of blockIdx\.x"):
        te.thread_axis("threadIdx.w")
    with pytest.raises(rc.ScheduleError, match="thread_axis"):
        s[C].bind(C.op.axis[1], "threadIdx.y")


@pytest.mark.parametrize(
    ("scope", "axis", "message"),
    [("shared", "block_y", "cannot share results"), ("local", "thread_x", 'Make it "shared"')],
)
def test_an_attached_stage_cannot_be_spread_beyond_those_who_share_it(scope, axis, message):
    s, args = schedules.stencil(bound=False)
    window = s.stages[1]
    window.set_scope(scope)
    bind(window, **{axis: window.op.axis[0]})
    with pytest.raises(rc.ScheduleError, match=message):
        rc.lower(s, args)


def test_threads_cannot_wait_in_a_loop_whose_extent_differs_among_them():
    A = te.placeholder((4,), name="A")

    def prefix(i):
        k = te.reduce_axis((0, i + 1), "k")
        return te.sum(A[k], axis=k)

    B = te.compute((4,), prefix, name="B")
    s = te.create_schedule(B.op)
    copy = s.cache_read(A, "shared", [B])
    bind(s[B], thread_x=B.op.axis[0])
    s[copy].compute_at(s[B], s[B].op.reduce_axis[0])
    with pytest.raises(rc.ScheduleError, match="may differ among threads"):
        rc.lower(s, [A, B])
