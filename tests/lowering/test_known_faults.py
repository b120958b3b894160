"""Kinds of fault that tensor compilers have shipped, each on the smallest input that shows it."""

import numpy as np
import pytest

import refcomp as rc
from refcomp import te
from refcomp.lowering.interpreter import interpret
from tests.running import allocations, counting, matmul, pipeline, run

TARGETS = pytest.mark.parametrize("target", ["interp", "numba"])


def stores_to_output(s, output):
    """The position of each store to `output`, which is the only argument, and its final value."""
    function, result, positions = rc.lower(s, [output]), np.empty(output.shape, "int32"), []

    def observe(kind, buffer, position, *_):
        if kind == "store" and buffer in function.outputs:
            positions.append(position)

    interpret(function, {function.params[0]: result}, observe)
    return positions, result.tolist()


def test_nested_splits_write_each_element_once():
    out = te.compute((12,), lambda i: i + 1)
    s = te.create_schedule(out)
    s[out].split(s[out].split(out.op.axis[0], 3)[1], nparts=5)
    assert stores_to_output(s, out) == (list(range(12)), list(range(1, 13)))


@pytest.mark.parametrize("inner", [{"factor": 5}, {"factor": 2}, {"nparts": 5}])
def test_nested_splits_guard_a_reductions_start_as_they_do_its_update(inner):
    k = te.reduce_axis((0, 2))
    out = te.compute((12,), lambda i: te.sum(i + 1, axis=k))
    s = te.create_schedule(out)
    s[out].reorder(k, *s[out].split(s[out].split(out.op.axis[0], 3)[1], **inner))
    positions, result = stores_to_output(s, out)
    assert sorted(positions) == sorted([*range(12)] * 3)
    assert result == list(range(2, 26, 2))


@TARGETS
def test_a_region_through_a_fuse_covers_a_tile_that_straddles_two_rows(target):
    s, A, P, Q = pipeline((5, 7))
    s[P].compute_at(s[Q], s[Q].split(s[Q].fuse(*Q.op.axis), 4)[0])
    assert allocations(rc.lower(s, [A, Q])) == {"P": "2, 7"}
    a = counting(5, 7)
    np.testing.assert_array_equal(run(s, [A, Q], a, target=target), 2 * a + 1)


@TARGETS
def test_guards_survive_two_rfactors(target):
    A, k = te.placeholder((37,)), te.reduce_axis((0, 37))
    B = te.compute((), lambda: te.sum(A[k], axis=k))
    s = te.create_schedule(B)
    partial = s.rfactor(B, s[B].split(k, 4)[1])
    s.rfactor(partial, s[partial].split(partial.op.reduce_axis[0], 3)[1])
    s.rfactor(B, s[B].split(s[B].op.reduce_axis[0], 3)[1])
    assert run(s, [A, B], np.ones(37), target=target) == 37


@TARGETS
def test_guards_survive_inlining(target):
    A = te.placeholder((10,))
    copy = te.compute((10,), lambda i: A[i])
    B = te.compute((10,), lambda i: copy[i] + 1)
    s = te.create_schedule(B)
    for tensor in (copy, B):
        s[tensor].vectorize(s[tensor].split(tensor.op.axis[0], 4)[1])
    s[copy].compute_inline()
    memory = np.full(12, -1, "float32")
    rc.build(s, [A, B], target=target)(counting(10), memory[:10])
    assert memory.tolist() == [*range(1, 11), -1, -1]


@TARGETS
def test_the_rule_for_floor_division_is_not_used_on_truncating_division(target):
    x, y = te.var("x"), te.var("y")
    A = te.placeholder((2,), "int32")
    B = te.compute((), lambda: te.truncdiv(4 * x + y, 4))
    C = te.compute((2,), lambda i: A[te.truncdiv(4 * i - 1, 4)])
    results = run(te.create_schedule([B, C]), [x, y, A, B, C], 1, -1, [5, 6], target=target)
    assert [result.tolist() for result in results] == [0, [5, 5]]


@pytest.mark.parametrize("primitive", ["vectorize", "parallel"])
def test_a_concurrent_reduce_loop_is_refused_and_rfactor_allows_it(primitive):
    s, A, B, C = matmul(1, 1, 16)
    (k,) = C.op.reduce_axis
    with pytest.raises(rc.ScheduleError, match="rfactor"):
        getattr(s[C], primitive)(k)
    partial = s.rfactor(C, k)
    getattr(s[partial], primitive)(partial.op.axis[0])
    assert run(s, [A, B, C], np.ones((1, 16)), np.ones((16, 1)), target="numba") == 16


def test_scratch_in_a_parallel_loop_is_private_to_each_iteration():
    def build(n, target):
        A, k = te.placeholder((n + 3, 8)), te.reduce_axis((0, 8))
        P = te.compute((n + 3,), lambda i: te.sum(A[i, k], axis=k), "P")
        Q = te.compute((n,), lambda i: P[i] + P[i + 3])
        s = te.create_schedule(Q)
        tile, _ = s[Q].split(Q.op.axis[0], 4)
        s[Q].parallel(tile)
        s[P].compute_at(s[Q], tile)
        return rc.build(s, [A, Q], target=target)

    for n, target, runs in (
        (12, "interp", 1),
        (40_000, "numba", 20),
    ):  # the interpreter traps races
        function, a = build(n, target), counting(n + 3, 8) % 101
        for _ in range(runs):
            function(a, q := np.empty(n, "float32"))
            np.testing.assert_array_equal(q, a.sum(1)[:-3] + a.sum(1)[3:])


def test_a_bad_read_is_the_same_error_under_every_schedule():
    P = te.compute((2,), lambda i: i, "P")
    k = te.reduce_axis((0, 8), "k")
    Q = te.compute((), lambda: te.sum(P[k], axis=k), "Q")
    messages = set()
    for change in (
        lambda s: None,
        lambda s: s[P].compute_inline(),
        lambda s: s[P].compute_at(s[Q], k),
        lambda s: s.cache_read(P, "local", [Q]),
        lambda s: s.rfactor(Q, k),
    ):
        change(s := te.create_schedule(Q))
        with pytest.raises(rc.ExprError, match=r"Q reads P\[k\] out of range") as caught:
            rc.lower(s, [Q])
        messages.add(str(caught.value))
    assert len(messages) == 1


def test_sizes_have_64_bits():
    s, A, _, Q = pipeline((32768, 16384))
    assert "# 2147483648 bytes" in str(rc.lower(s, [A, Q]))


def test_arithmetic_on_conditions_is_a_type_error():
    with pytest.raises(TypeError, match="not defined on bools"):
        te.compute((8,), lambda i: te.if_then_else((i < 4) + (i < 1), 1, 0))
