"""Regions are as small as the reads allow, and full tiles carry no guard."""

import numpy as np
import pytest

import refcomp as rc
from refcomp import te
from refcomp.ir.statements import For
from tests.running import allocations, counting, guards, matmul, pipeline, run, statements


def stencil(n):
    A = te.placeholder((n + 2,), name="A")
    P = te.compute((n + 2,), lambda i: 2 * A[i], "P")
    Q = te.compute((n,), lambda i: P[i] + P[i + 2], "Q")
    return te.create_schedule(Q), A, P, Q


@pytest.mark.parametrize("n", [16, 18, te.var("n")], ids=str)
def test_a_tile_of_a_stencil_needs_its_own_width_and_the_halo(n):
    s, A, P, Q = stencil(n)
    s[P].compute_at(s[Q], s[Q].split(Q.op.axis[0], 4)[0])
    args = [A, Q, *([] if isinstance(n, int) else [n])]
    assert allocations(rc.lower(s, args)) == {"P": "6"}
    rc.check(s, args, "interp")


@pytest.mark.parametrize(("factor", "shape"), [(2, "1, 2"), (4, "1, 4"), (8, "2, 4"), (3, "2, 4")])
def test_a_tile_of_a_fused_loop_needs_only_the_rows_that_it_touches(factor, shape):
    s, A, P, Q = pipeline((4, 4))
    s[P].compute_at(s[Q], s[Q].split(s[Q].fuse(*Q.op.axis), factor)[0])
    assert allocations(rc.lower(s, [A, Q])) == {"P": shape}
    np.testing.assert_array_equal(run(s, [A, Q], counting(4, 4)), 2 * counting(4, 4) + 1)


@pytest.mark.parametrize("shape", [(16, 24), (17, 21), (te.var("m"), te.var("n"))], ids=str)
def test_a_stage_at_fused_tile_loops_has_the_size_of_one_tile(shape):
    s, A, P, Q = pipeline(shape)
    s[P].compute_at(s[Q], s[Q].fuse(*s[Q].tile(*Q.op.axis, 4, 8)[:2]))
    assert allocations(rc.lower(s, [A, Q])) == {"P": "4, 8"}
    sizes = {str(size): 11 for size in shape if not isinstance(size, int)}
    rc.check(s, [A, Q], "interp", sizes=sizes)


@pytest.mark.parametrize("target", ["interp", "numba"])
def test_a_stage_at_a_vectorized_loop_has_one_element_for_each_lane(target):
    A, k = te.placeholder((21,)), te.reduce_axis((0, 3))
    total = te.compute((19,), lambda i: te.sum(A[i + k], axis=k), "total")
    mean = te.compute((19,), lambda i: total[i] / 3)
    s = te.create_schedule(mean)
    s[mean].vectorize(lane := s[mean].split(mean.op.axis[0], 8)[1])
    s[total].compute_at(s[mean], lane)
    assert allocations(rc.lower(s, [A, mean])) == {"total": "1"}
    assert run(s, [A, mean], counting(21), target=target).tolist() == list(range(1, 20))


def test_a_stage_at_root_is_computed_only_where_it_is_read():
    A = te.placeholder((100,))
    P = te.compute((100,), lambda i: A[i] * 2, "P")
    Q = te.compute((3,), lambda i: P[20 - 2 * i])
    s = te.create_schedule(Q)
    assert allocations(rc.lower(s, [A, Q])) == {"P": "5"}
    assert run(s, [A, Q], counting(100)).tolist() == [40, 36, 32]


def test_a_subscript_from_data_needs_the_whole_dimension():
    at = te.placeholder((4,), "int32")
    s, A, P, Q = pipeline((4, 6), lambda P, i, j: P[at[i], j])
    s[P].compute_at(s[Q], Q.op.axis[1])
    assert allocations(rc.lower(s, [at, A, Q])) == {"P": "4, 1"}


def tiled_matmul(m, n, k):
    s, A, B, C = matmul(m, n, k)
    tile = s.cache_write(C, "local")
    _, outer, _, lane = s[C].tile(*C.op.axis, 4, 8)
    s[C].vectorize(lane)
    s[tile].compute_at(s[C], outer)
    row, column = tile.op.axis
    s[tile].reorder(*tile.op.reduce_axis, row, column)
    s[tile].unroll(row)
    s[tile].vectorize(column)
    return s, [A, B, C]


def test_tiles_that_divide_carry_no_guard():
    assert guards(rc.lower(*tiled_matmul(8, 16, 5))) == []


@pytest.mark.parametrize("sizes", [(9, 19, 5), [te.var(name) for name in "mnk"]], ids=str)
def test_full_tiles_have_a_version_with_no_guard(sizes):
    s, args = tiled_matmul(*sizes)
    full = next(loop for loop in statements(rc.lower(s, args), For) if loop.var.name == "k")
    inside = [(loop.kind, str(loop.stop)) for loop in statements(full, For)]
    assert (inside, guards(full)) == ([("unrolled", "4"), ("vectorized", "8")], [])
    chosen = {} if isinstance(sizes[0], int) else {"m": 9, "n": 19, "k": 5}
    rc.check(s, args, "interp", sizes=chosen)


def test_the_guard_of_a_serial_loop_becomes_its_bound():
    s, A, P, Q = pipeline((te.var("n"),))
    s[P].compute_inline()
    s[Q].split(Q.op.axis[0], 32)
    assert guards(rc.lower(s, [A, Q])) == []


def test_a_bound_that_only_a_dtype_limits_gives_the_whole_dimension():
    n = te.var("n")
    A, counts = te.placeholder((7,), name="A"), te.placeholder((n,), "int32")
    P = te.compute((7,), lambda i: A[i] + 1, "P")

    def total(i):
        r = te.reduce_axis((0, counts[i]))
        return te.sum(te.if_then_else(r * i < 7, P[r * i], 0), axis=r)

    Q = te.compute((n,), total, "Q")
    assert allocations(rc.lower(te.create_schedule(Q), [A, counts, Q])) == {"P": "7"}


def test_an_extent_is_not_negative_where_the_loops_around_it_are_empty():
    n = te.var("n")
    A = te.placeholder((n, 3), name="A")
    P = te.compute((n, 3), lambda i, j: A[i, j] + 1, "P")
    Q = te.compute((n, 3), lambda i, j: P[i, j] + P[te.max(i - 4, 0), j], "Q")
    s = te.create_schedule(Q)
    outer, inner = s[Q].split(Q.op.axis[0], 5)
    s[Q].reorder(inner, outer)
    s[P].compute_at(s[Q], s[Q].leaf_iter_vars[0])
    for size in (0, 1, 12):
        assert rc.check(s, [A, Q], sizes={n: size}).sizes == {"n": size}


def test_a_region_that_is_bounded_only_by_a_dtype_is_no_larger_than_its_tensor():
    n = te.var("n", "int32")
    A, k = te.placeholder((n,), name="A"), te.reduce_axis((0, (n + 1) // 2))
    P = te.compute((n,), lambda i: A[i] + 1, "P")
    at = te.truncdiv(k - 1, 4)
    Q = te.compute((), lambda: te.sum(te.if_then_else(at >= 0, P[at], 0), axis=k))
    extent = allocations(rc.lower(te.create_schedule(Q), [A, Q]))["P"]
    assert eval(extent, {"n": 8}) <= 8
