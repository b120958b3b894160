"""Automatic schedules for symbolic sizes: their tails, and their variants."""

import numpy as np
import pytest

import refcomp as rc
from refcomp import ir, kernels, te
from refcomp.lowering.pipeline import prepare
from refcomp.lowering.target import Target

AVX2 = "llvm -mcpu=haswell -mtriple=x86_64-linux"


def whole_numbers(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype("float32")


def product(*shapes):
    A, B = (te.placeholder(shape) for shape in shapes)
    return A, B, kernels.matmul(A, B)


def innermost_loops(body):
    loops = (s for s in ir.walk_statements(body) if isinstance(s, ir.For) and s.var.name == "k")
    return [list(ir.walk_statements(loop.body)) for loop in loops]


@pytest.mark.parametrize(
    "length",
    [lambda s, t: t - 2, lambda s, t: t // 10 - 1, lambda s, t: s + t, lambda s, t: t * t - t],
)
def test_rows_of_several_open_axes_take_one_tile_whatever_their_formula(length):
    b, s, t = map(te.var, "bst")

    def lowered(rows):
        A, B, C = product((b, rows, 32), (32, 16))
        schedule = rc.auto_schedule(C, AVX2)
        return schedule, [te.placeholder((s, t)), A, B, C]

    counts = [len(innermost_loops(rc.lower(*lowered(n)).body)) for n in (length(s, t), t)]
    assert counts[0] == counts[1]
    for t_value in (10, 20, 47):
        assert rc.check(*lowered(length(s, t)), sizes={"b": 3, "s": 0, "t": t_value}).comparisons


def test_one_kernel_serves_every_number_of_rows():
    A, B, C = product((te.var("m"), 136), (136, 130))
    schedule, b = rc.auto_schedule(C), whole_numbers(136, 130)
    assert schedule.variants
    multiply = rc.build(schedule, [A, B, C])
    for rows in (*range(28), 511, 513):
        a, c = whole_numbers(rows, 136), np.empty((rows, 130), "float32")
        multiply(a, b, c)
        np.testing.assert_array_equal(c, a @ b)


def test_open_rows_columns_and_terms_agree_around_each_tile():
    A, B, C = product((2, te.var("m", likely=40), k := te.var("k")), (2, k, te.var("n", likely=8)))
    multiply = rc.build(rc.auto_schedule(C), [A, B, C])
    for m, depth, n in ((0, 1, 1), (1, 0, 3), (5, 7, 15), (6, 2, 16), (7, 33, 17), (13, 4, 65)):
        a, b = whole_numbers(2, m, depth), whole_numbers(2, depth, n)
        multiply(a, b, c := np.empty((2, m, n), "float32"))
        np.testing.assert_array_equal(c, a @ b)


def test_no_tile_tests_a_row_among_its_terms():
    A, B, C = product((te.var("b"), te.var("s"), 32), (32, 16))
    function = rc.lower(rc.auto_schedule(C, AVX2), [A, B, C])
    loops = innermost_loops(function.body)
    assert len(loops) == 6
    assert not any(isinstance(statement, ir.If) for loop in loops for statement in loop)


def test_the_sums_of_a_short_vector_are_not_masked():
    A, B, C = product((12, 32), (32, te.var("n")))
    function = prepare(rc.lower(rc.auto_schedule(C, AVX2), [A, B, C]), Target.parse(AVX2))
    stores = [s for loop in innermost_loops(function.body) for s in loop if isinstance(s, ir.Store)]
    assert stores and all(store.mask.lanes == 1 for store in stores)


def test_a_change_by_hand_drops_the_variants():
    *_, C = product((te.var("m"), 256), (256, 256))
    schedule = rc.auto_schedule(C)
    schedule[C].split(schedule[C].leaf_iter_vars[0], 2)
    assert not schedule.variants


def test_the_likely_size_decides_whether_threads_are_used():
    def is_parallel(likely):
        x = te.placeholder((te.var("n", likely=likely),))
        return "parallel" in str(rc.lower(rc.auto_schedule(y := x + 1.0), [x, y]))

    assert (is_parallel(100), is_parallel(10**6)) == (False, True)
    with pytest.raises(rc.ExprError, match="likely is a size's usual value"):
        te.var("n", likely=-1)


def test_extents_that_are_equal_as_sums_are_one_shape():
    m, n = te.var("m"), te.var("n")
    assert (te.placeholder((m + n,)) + te.placeholder((n + m,))).ndim == 1
