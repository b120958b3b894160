"""What each primitive does to a stage's loops, with the conventions of classic TVM."""

import numpy as np
import pytest

import refcomp as rc
from refcomp import te
from refcomp.ir.statements import For
from tests.running import allocations, counting, matmul, pipeline, run, statements


def extents(stage):
    return [int(leaf.dom.extent) for leaf in stage.leaf_iter_vars]


def assert_multiplies(s, A, B, C):
    a, b = counting(*map(int, A.shape)) % 5, counting(*map(int, B.shape)) % 3
    np.testing.assert_array_equal(run(s, [A, B, C], a, b), a @ b)


@pytest.mark.parametrize(
    ("how", "expected"),
    [({"factor": 4}, [3, 4]), ({"nparts": 6}, [6, 2]), ({"factor": 32}, [1, 10])],
)
def test_split_rounds_up(how, expected):
    s, A, _, Q = pipeline((10,))
    s[Q].split(Q.op.axis[0], **how)
    assert extents(s[Q]) == expected
    np.testing.assert_array_equal(run(s, [A, Q], counting(10)), 2 * counting(10) + 1)


def test_tile_puts_the_outer_loops_first():
    s, A, B, C = matmul(6, 10, 3)
    names = [axis.name for axis in s[C].tile(*C.op.axis, 2, 4)]
    assert names == ["i.outer", "j.outer", "i.inner", "j.inner"]
    assert extents(s[C]) == [3, 3, 2, 4, 3]
    assert_multiplies(s, A, B, C)


def test_reorder_permutes_only_the_places_of_its_loops():
    s, A, B, C = matmul(2, 3, 4)
    s[C].reorder(C.op.reduce_axis[0], C.op.axis[0])
    assert extents(s[C]) == [4, 3, 2]
    assert_multiplies(s, A, B, C)


def test_fuse_takes_adjacent_loops_in_either_order_even_a_reduce_loop():
    s, A, B, C = matmul(2, 3, 4)
    assert s[C].fuse(C.op.reduce_axis[0], C.op.axis[1]).name == "j.k.fused"
    assert extents(s[C]) == [2, 12]
    assert_multiplies(s, A, B, C)


def test_a_later_mark_replaces_an_earlier_one_and_a_split_drops_it():
    s, A, P, Q = pipeline((8,))
    s[P].parallel(P.op.axis[0])
    s[P].unroll(P.op.axis[0])
    s[Q].vectorize(Q.op.axis[0])
    s[Q].split(Q.op.axis[0], 2)
    kinds = [loop.kind for loop in statements(rc.lower(s, [A, Q]), For)]
    assert kinds == ["unrolled", "serial", "serial"]


def test_compute_root_undoes_inlining():
    s, A, P, Q = pipeline((8,))
    s[P].compute_inline()
    assert allocations(rc.lower(s, [A, Q])) == {}
    s[P].compute_root()
    assert allocations(rc.lower(s, [A, Q])) == {"P": "8"}


def test_auto_inline_leaves_reductions_and_outputs():
    _, A, B, C = matmul(2, 3, 4)
    E = (C + 1) * 2
    s = te.create_schedule(E.op)
    te.schedule.AutoInlineInjective(s)
    assert allocations(rc.lower(s, [A, B, E])) == {"C": "2, 3"}


def test_stages_come_after_those_that_they_read():
    s, A, P, Q = pipeline((8,))
    copy = s.cache_read(A, "local", [P])
    assert s.stages == [s[A], s[copy], s[P.op], s[Q]]
    assert copy.name == "A.local" and P.op.input_tensors == (A,)


@pytest.mark.parametrize(
    ("prepare", "shape"),
    [
        (lambda stage, i, j: None, (8, 12)),
        (lambda stage, i, j: stage.reorder(j, i), (12, 8)),
        (lambda stage, i, j: stage.split(j, 5), (8, 3, 5)),
        (lambda stage, i, j: stage.fuse(i, j), (96,)),
    ],
)
def test_cache_write_lays_the_cache_out_by_the_present_loops(prepare, shape):
    s, A, B, C = matmul(8, 12, 2)
    prepare(s[C], *C.op.axis)
    cache = s.cache_write(C, "local")
    assert (cache.name, cache.shape) == ("C.local", shape)
    assert s[C].leaf_iter_vars == s[C].op.axis == C.op.axis
    assert s[cache].op.axis == cache.op.axis and s[cache].op.reduce_axis == C.op.reduce_axis
    assert_multiplies(s, A, B, C)


@pytest.mark.parametrize(("factor_axis", "shape"), [(0, (5, 8, 2)), (-1, (8, 2, 5))])
def test_rfactor_adds_a_dimension_and_gives_the_stage_new_axes(factor_axis, shape):
    s, A, B, C = matmul(8, 2, 13)
    partial = s.rfactor(C, s[C].split(C.op.reduce_axis[0], 5)[1], factor_axis)
    assert (partial.name, partial.shape) == ("C.rf", shape)
    assert s[C].op is not C.op and s[C].op.axis[0] is not C.op.axis[0]
    assert_multiplies(s, A, B, C)


@pytest.mark.parametrize("target", ["interp", "numba"])
def test_a_float16_sum_rounds_once_through_cache_write_and_rfactor(target):
    A, k = te.placeholder((6,), "float16"), te.reduce_axis((0, 6))
    B = te.compute((), lambda: te.sum(A[k], axis=k))
    s = te.create_schedule(B)
    s.cache_write(s.rfactor(B, s[B].split(k, 2)[0]), "local")
    assert run(s, [A, B], [2048, 1, 2048, 1, 1, 1], target=target) == 4100
