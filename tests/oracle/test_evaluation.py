import tracemalloc

import numpy as np
import pytest

from refcomp import ArgumentError, ExprError, UnsupportedError, te
from refcomp.oracle import computation, evaluate

pytestmark = pytest.mark.filterwarnings("error")


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype("float32")


@pytest.fixture(params=[None, 7], ids=["whole", "tiled"])
def tiling(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(computation, "TILE", request.param)
        monkeypatch.setattr(computation, "MATRIX_TILE", request.param)


def matmul(dtype):
    m, k, n = te.var("m"), te.var("k"), te.var("n")
    A, B = te.placeholder((m, k), dtype, "A"), te.placeholder((k, n), dtype, "B")
    r = te.reduce_axis((0, k))
    return A, B, te.compute((m, n), lambda i, j: te.sum(A[i, r] * B[r, j], axis=r))


@pytest.mark.parametrize("m, k, n", [(5, 9, 3), (1, 1, 1), (0, 2, 3), (2, 0, 3), (1, 20, 4)])
def test_matmul_takes_its_sizes_from_the_arrays(tiling, m, k, n):
    A, B, C = matmul("float32")
    a, b = normal(m, k), normal(k, n)
    np.testing.assert_allclose(evaluate(C, {A: a, B: b}), a @ b, atol=1e-5, strict=True)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
def test_integer_sums_of_products_wrap_exactly(dtype):
    A, B, C = matmul(dtype)
    limits, random = np.iinfo(dtype), np.random.default_rng(0)
    a, b = (random.integers(limits.min, limits.max, s, dtype) for s in [(3, 50), (50, 4)])
    np.testing.assert_array_equal(evaluate(C, {A: a, B: b}), a @ b, strict=True)


def test_convolution_with_padding_in_the_sum(tiling):
    X, W = te.placeholder((2, 3, 9)), te.placeholder((4, 3, 3))
    c, r = te.reduce_axis((0, 3)), te.reduce_axis((-1, 2))

    def body(n, o, x):
        at = 2 * x + r
        pixel = te.if_then_else(te.all(at >= 0, at < 9), X[n, c, at], 0)
        return te.sum(pixel * W[o, c, 1 - r], axis=[c, r])

    x, w = normal(2, 3, 9), normal(4, 3, 3)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1)]), 3, 2)
    wanted = np.einsum("ncxr,ocr->nox", windows[:, :, ::2], w[:, :, ::-1])
    np.testing.assert_allclose(
        evaluate(te.compute((2, 4, 5), body), {X: x, W: w}), wanted, atol=1e-5
    )


def test_where_init_and_ragged_extents(tiling):
    A = te.placeholder((6, 6), "int32")

    def body(i):
        j = te.reduce_axis((1, i))
        k = te.reduce_axis((j, i + 1))
        return te.sum(A[j, k + 1], axis=[j, k], where=k < 5, init=A[i, 0])

    a = np.arange(36, dtype="int32").reshape(6, 6)
    wanted = [
        a[i, 0] + sum(a[j, k + 1] for j in range(1, i) for k in range(j, i + 1) if k < 5)
        for i in range(6)
    ]
    assert evaluate(te.compute((6,), body), {A: a}).tolist() == wanted


def test_extents_may_come_from_data():
    starts, A = te.placeholder((4,), "int32"), te.placeholder((5,))

    def body(i):
        k = te.reduce_axis((starts[i], starts[i + 1]))
        return te.sum(A[k], axis=k)

    B, a = te.compute((3,), body), [1, 2, 4, 8, 16]
    assert evaluate(B, {starts: [0, 2, 2, 5], A: a}).tolist() == [3, 0, 28]
    with pytest.raises(ArgumentError, match="out of range"):
        evaluate(B, {starts: [0, 2, 2, 6], A: a})


@pytest.mark.parametrize("length", [1, 2, 11, 16])
def test_a_custom_reducer_keeps_the_order_of_its_terms(tiling, length):
    argmax = te.comm_reducer(
        lambda x, y: [te.if_then_else(x[1] >= y[1], x[n], y[n]) for n in (0, 1)],
        lambda index, value: (te.const(-1, index), te.min_value(value)),
    )
    A, k = te.placeholder((5, length)), te.reduce_axis((0, length))
    results = te.compute((5,), lambda i: argmax((k, A[i, k]), axis=k, where=k % 3 != 1))
    a = normal(5, length).round()
    index, value = evaluate(results, {A: a})
    a[:, 1::3] = -np.inf
    assert (index.tolist(), value.tolist()) == (a.argmax(1).tolist(), a.max(1).tolist())


def test_narrow_floats_accumulate_in_float32():
    A, k = te.placeholder((4096,), "float16"), te.reduce_axis((0, 4096))
    total = evaluate(te.compute((), lambda: te.sum(A[k], axis=k)), {A: np.ones(4096, "float16")})
    assert (total.shape, total.dtype, total) == ((), "float16", 4096)


def test_a_maximum_keeps_nan_and_starts_from_minus_infinity():
    A = te.placeholder((2, te.var("n")))
    k = te.reduce_axis((0, A.shape[1]))
    B = te.compute((2,), lambda i: te.max(A[i, k], axis=k))
    np.testing.assert_array_equal(evaluate(B, {A: [[2, np.nan], [-3, -4]]}), [np.nan, -3])
    assert evaluate(B, {A: normal(2, 0)}).tolist() == [-np.inf] * 2


def cumulative_sum(back=1):
    X = te.placeholder((te.var("t"), 3), "int32")
    state = te.placeholder(X.shape, "int32", "state")
    doubled = te.compute(X.shape, lambda t, i: state[t - back, i] * 2)
    update = te.compute(X.shape, lambda t, i: doubled[t, i] // 2 + X[t, i])
    return X, te.scan(te.compute((1, 3), lambda _, i: X[0, i]), update, state)


def test_a_scan_runs_its_cell_row_by_row():
    X, S = cumulative_sum()
    x = np.arange(60, dtype="int32").reshape(20, 3)
    np.testing.assert_array_equal(evaluate(S, {X: x}), x.cumsum(0))


def test_a_scan_cannot_read_the_row_that_it_is_computing():
    X, S = cumulative_sum(back=0)
    with pytest.raises(ExprError, match=r"state\[1, 0\].*rows 0:1"):
        evaluate(S, {X: np.ones((4, 3), "int32")})


def test_an_extern_means_its_reference():
    A = te.placeholder((3,))
    ordered = te.extern((3,), [A], lambda ins, outs: None, reference=np.sort)
    assert evaluate(ordered + te.constant(np.float32(1)), {A: [3, 1, 2]}).tolist() == [2, 3, 4]
    with pytest.raises(UnsupportedError, match="reference="):
        evaluate(te.extern((3,), [A], lambda ins, outs: None), {A: [3, 1, 2]})


def test_only_the_arm_that_is_taken_reads():
    A, empty = te.placeholder((2,), name="A"), te.placeholder((0,))
    B = te.compute(
        (3,), lambda i: te.if_then_else(i < 2, A[i], te.if_then_else(i > 5, empty[i], 7))
    )
    assert evaluate(B, {A: [1, 2], empty: []}).tolist() == [1, 2, 7]
    with pytest.raises(ExprError, match=r"A\[2\], out of range"):
        evaluate(te.compute((4,), lambda i: te.if_then_else(i < 3, A[i], 0)), {A: [1, 2]})


@pytest.mark.parametrize("index", [-1, 2])
def test_a_bad_index_from_data_is_the_callers_error(index):
    A, at = te.placeholder((2,)), te.placeholder((1,), "int64")
    with pytest.raises(ArgumentError, match="out of range"):
        evaluate(te.compute((1,), lambda i: A[at[i]]), {A: [1, 2], at: [index]})


def test_a_fed_tensor_cuts_the_graph():
    n, scale = te.var("n"), te.var("scale", "float32")
    B = te.placeholder((2 * n + 1,)) + 1
    C = te.compute((n,), lambda i: B[2 * i] * scale)
    assert evaluate(C, {B: [1, 2, 3, 4, 5], scale: 0.5}).tolist() == [0.5, 1.5]


def test_feeds_that_do_not_fit_are_refused():
    A, B, C = matmul("float32")
    for feeds, message in [
        ({A: normal(2, 3), B: normal(4, 2)}, r"B has shape \(k, n\), here \(3, 2\)"),
        ({A: normal(2, 3), B: normal(3)}, "B has shape"),
        ({A: normal(2, 3), B: np.ones((3, 2))}, "B is float32, but was given float64"),
        ({A: normal(2, 3)}, "B .* was not fed"),
        ({"A": normal(2, 3)}, "must be a tensor"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            evaluate(C, feeds)


def test_depth_needs_no_recursion():
    A = last = te.placeholder((2,), "int32")
    for _ in range(1500):
        last = te.compute((2,), lambda i, source=last: source[i] + 1)
    B = te.compute((2,), lambda i: sum([1] * 10_000, last[i]))
    assert evaluate(B, {A: [0, 1]}).tolist() == [11_500, 11_501]


def test_memory_holds_only_live_tensors_and_one_tile():
    A = last = te.placeholder((250_000,))
    for _ in range(30):
        last = last + 1
    k = te.reduce_axis((0, 40))
    B = te.compute(A.shape, lambda i: te.max(last[i] + k, axis=k))
    a = np.zeros(250_000, "float32")
    tracemalloc.start()
    result = evaluate(B, {A: a})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result == 69).all() and peak < 6 * a.nbytes
