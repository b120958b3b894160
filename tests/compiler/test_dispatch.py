"""One plan serves all sizes, until a call breaks what it assumed."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import refcomp as rc
from refcomp import backend, kernels, te
from refcomp.graph import session
from refcomp.runtime.plans import Branch, Loop
from tests.graph.text import parse
from tests.runtime.small_kernels import resident_bytes

SUM = "g (int64[A] a, int64[B] b) => (y) { y = Add(a, b) }"


def count(*shape):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape)


def assert_as_the_oracle(text, *calls):
    model = parse(text)
    prepared, oracle = backend.prepare(model), backend.prepare(model, target="numpy")
    for inputs in calls:
        for found, wanted in zip(prepared.run(inputs), oracle.run(inputs), strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True)


def test_sizes_with_different_names_are_found_to_be_equal(compiled):
    prepared = backend.prepare(parse(SUM))
    for n in (1, 0, 7):
        assert prepared.run([count(n), count(n)])[0].tolist() == list(range(0, 2 * n, 2))
    [plan] = compiled
    assert plan.inputs[0].shape == plan.inputs[1].shape


def test_a_broken_guard_gives_a_second_plan_and_both_stay(compiled):
    prepared = backend.prepare(parse(SUM))
    for a, b in ((3, 3), (4, 1), (5, 5), (2, 1)):
        np.testing.assert_array_equal(prepared.run([count(a), count(b)])[0], count(a) + count(b))
    assert len(compiled) == 2
    with pytest.raises(rc.ExprError, match=r"\(2,\) and \(3,\) do not broadcast"):
        prepared.run([count(2), count(3)])


def test_a_cache_that_starts_empty_grows_in_one_plan(compiled):
    text = """g (int64[P] past, int64[S] new, int64[T] mask) => (y) {
        both = Concat <axis = 0> (past, new)
        y = Mul(both, mask) }"""
    assert_as_the_oracle(
        text, *([count(p), count(s), count(p + s)] for p, s in ((0, 1), (3, 2), (0, 0)))
    )
    assert len(compiled) == 1


def test_a_shape_that_nothing_declares_opens_when_it_changes(compiled):
    prepared = backend.prepare(parse("g (int64[] x) => (y) { y = Neg(x) }"))
    for rows in (2, 3, 4, 0):
        np.testing.assert_array_equal(prepared.run([count(rows, 2)])[0], -count(rows, 2))
    assert [str(plan.inputs[0]) for plan in compiled] == ["int64[2, 2]", "int64[x_0, 2]"]


def test_a_definition_that_needs_a_number_fixes_only_that_size(compiled):
    @kernels.operator("Spread", domain="test.dispatch")
    def spread(x):
        scale = te.constant(np.arange(int(x.shape[1])))
        return te.compute(x.shape, lambda i, j: x[i, j] * scale[j])

    model = parse("g (int64[N, M] x) => (y) { y = test.dispatch.Spread(x) }")
    model.opset_import.add(domain="test.dispatch", version=1)
    prepared = backend.prepare(model)
    for shape in ((2, 3), (5, 3), (2, 4), (1, 3)):
        np.testing.assert_array_equal(
            prepared.run([count(*shape)])[0], count(*shape) * count(shape[1])
        )
    assert len(compiled) == 2


def test_branches_and_loops_that_change_sizes_are_steps_of_one_plan(compiled):
    text = """g (int64[N] x, int64 n, bool twice) => (y, rows) <int64[1] axis = {0}> {
        z = If <then_branch = t () => (a) { a = Concat <axis = 0> (x, x) },
                else_branch = e () => (b) { b = Neg(x) }> (twice)
        y, other, rows = Loop <body = b (int64 i, bool c, p, q) => (c, q, longer, row) {
            item = Unsqueeze(i, axis)
            longer = Concat <axis = 0> (p, item)
            row = Mul(x, i)
        }> (n, "", z, x) }"""
    cases = ((3, 4, True), (0, 3, False), (2, 0, True), (1, 70, False))
    assert_as_the_oracle(text, *([count(size), np.int64(n), np.bool_(c)] for size, n, c in cases))
    [plan] = compiled
    assert [type(s) for s in plan.steps if isinstance(s, Branch | Loop)] == [Branch, Loop]


def test_a_value_that_only_a_loop_can_give_is_read_from_a_run():
    text = """g (int64[2, 3] x, int64 n) => (y) <int64[1] first = {-1}, int64[1] one = {1}> {
        axes = Loop <body = b (int64 i, bool c, a) => (c, z) { z = Add(a, one) }> (n, "", first)
        y = ReduceSum <keepdims = 0> (x, axes) }"""
    assert_as_the_oracle(text, *([count(2, 3), np.int64(n)] for n in (1, 2, 1)))


def test_rows_of_a_loop_must_have_one_shape():
    text = """g (int64 n) => (y) <int64 zero = {0}, int64 one = {1}> {
        y = Loop <body = b (int64 i, bool c) => (c, row) { row = Range(zero, i, one) }> (n, "") }"""
    with pytest.raises(rc.ExprError, match="same shape in every iteration"):
        backend.prepare(parse(text)).run([np.int64(3)])


def test_sizes_whose_product_overflows_are_refused_before_any_write():
    text = "g (int64[3] shape) => (y) { y = ConstantOfShape(shape) }"
    with pytest.raises(MemoryError):
        backend.prepare(parse(text)).run([np.int64([2**22, 2**21, 2**21])])


def test_memory_stays_flat_over_many_shapes_and_comes_back_after_a_huge_one():
    text = """g (float[N, 4] x) => (y) {
        order = CumSum(x, axis)  y = ReduceMax <keepdims = 0> (order) }"""
    prepared = backend.prepare(parse(text.replace("(y) {", "(y) <int64 axis = {1}> {")))
    for rows in range(1, 500):
        prepared.run([np.ones((rows, 4), "float32")])
    before = resident_bytes()
    for rows in (*range(500, 10_500), 4_000_000):
        assert prepared.run([np.ones((rows, 4), "float32")])[0] == 4
    assert resident_bytes() - before < 8 << 20


def test_a_compile_holds_up_neither_a_known_shape_nor_the_child_of_a_fork(monkeypatch):
    started, finish, compile_trace = threading.Event(), threading.Event(), session.compile_trace
    parent, is_slow = os.getpid(), False

    def slow(*arguments, **options):
        if is_slow and os.getpid() == parent:
            started.set()
            assert finish.wait(120)
        return compile_trace(*arguments, **options)

    monkeypatch.setattr(session, "compile_trace", slow)
    prepared = backend.prepare(parse(SUM))
    prepared.run([count(2), count(2)])
    is_slow = True
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(prepared.run, [count(2), count(1)])
        assert started.wait(120)
        assert prepared.run([count(3), count(3)])[0].tolist() == [0, 2, 4]
        if not (child := os.fork()):
            os._exit(prepared.run([count(1), count(2)])[0].tolist() != [0, 1])
        status = os.waitpid(child, 0)[1]
        finish.set()
    assert (status, waiting.result()[0].tolist()) == (0, [0, 1])


def test_an_output_is_used_again_only_once_nothing_refers_to_it():
    prepared = backend.prepare(parse("g (int64[N] x) => (y) { y = Neg(x) }"))
    kept = [memoryview(prepared.run([count(20_000) + n])[0][:1]) for n in range(5)]
    assert [view[0] for view in kept] == [0, -1, -2, -3, -4]
    addresses = {prepared.run([count(20_000 + n)])[0].ctypes.data for n in range(50)}
    assert len(addresses) == 1 and [view[0] for view in kept] == [0, -1, -2, -3, -4]
