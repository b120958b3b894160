"""`rc.jit` on NumPy arrays: what it gives, and how often it compiles."""

import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import refcomp as rc
from refcomp import te
from refcomp.functions import operators

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, "float32")


def rms_norm(x, w, *, eps=1e-6):
    k = te.reduce_axis((0, x.shape[1]))
    squares = te.compute(x.shape[:1], lambda i: te.sum(x[i, k] ** 2, axis=k), "squares")
    scale = te.rsqrt(squares / x.shape[1] + eps)
    return te.compute(x.shape, lambda i, j: x[i, j] * scale[i] * w[j], "y")


def assert_normed(found, x, w, eps=1e-6):
    expected = x / np.sqrt((x**2).mean(1, keepdims=True) + eps) * w
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6, strict=True)


@pytest.fixture
def plans(monkeypatch):
    """The trace of each plan that is compiled or loaded."""
    found, original = [], operators.Operator._compile

    def counted(self, trace, signature):
        found.append(trace)
        return original(self, trace, signature)

    monkeypatch.setattr(operators.Operator, "_compile", counted)
    return found


@pytest.mark.parametrize("batches", [(1, 5, 0, 300, 1, 16), (16, 1, 7, 0, 33)])
def test_a_stream_of_batch_sizes_compiles_twice(plans, batches):
    f, w = rc.jit(rms_norm), normal(16)
    for rows in batches:
        x = normal(rows, 16)
        assert_normed(f(x, w), x, w)
    assert [str(trace.inputs[0].extents) for trace in plans] == [f"({batches[0]}, 16)", "(x_0, 16)"]


def test_sizes_that_change_together_are_one_until_they_part(plans):
    f = rc.jit(rms_norm, target="interp")
    for width, length in [(3, 3), (5, 5), (7, 7), (4, 6), (2, 2)]:
        x, w = normal(2, width), normal(length)
        assert_normed(f(x, w), x, w[:width])
    assert [t.inputs[0].extents[1] is t.inputs[1].extents[0] for t in plans] == [True, True, False]
    with pytest.raises(rc.ArgumentError, match="out of"):
        f(normal(2, 6), normal(4))


def test_python_may_branch_and_count_on_a_size_whether_it_is_open_or_not():
    @rc.jit(target="numpy")
    def f(x):
        (n,) = x.shape
        return x * n**0.5 if n > 2 else te.compute((), lambda: sum(x[i] for i in range(n)))

    for n in (3, 4, 1, 2, 9):
        np.testing.assert_allclose(f(np.ones(n)), np.full(n, n**0.5) if n > 2 else n, 1e-6)


def test_an_open_size_may_turn_out_to_broadcast():
    add = rc.jit(lambda a, b: a + b, target="interp")
    for n, m in [(2, 2), (3, 3), (1, 4), (4, 1), (5, 5)]:
        a, b = normal(n), normal(m)
        np.testing.assert_array_equal(add(a, b), a + b)
    with pytest.raises(rc.ExprError, match=r"\(2,\) and \(3,\) do not broadcast"):
        add(normal(2), normal(3))


def test_all_but_arrays_are_constants_that_keep_their_type_and_sign():
    @rc.jit(target="numpy")
    def f(x, bias=None, *, factors=(1,)):
        return x * factors[0] if bias is None else x + bias

    x = np.int32([3])
    assert [f(x, factors=[c]).dtype for c in (1, 1.0)] == ["int32", "float32"]
    assert [np.signbit(f(x, factors=(c,)))[0] for c in (0.0, -0.0)] == [False, True]
    assert [f(x, None), f(x, 2), f(bias=np.array(4, "int32"), x=x)] == [3, 5, 7]


def test_a_number_that_keeps_changing_gets_a_warning():
    f = rc.jit(lambda x, n: x + n, target="numpy")
    with pytest.warns(UserWarning, match="array of no dimensions"):
        assert [f(np.array(0), n) for n in range(40)] == [*range(40)]


def test_views_and_narrow_floats_are_taken_as_they_are():
    double, x = rc.jit(lambda x: x + x), normal(4, 4)
    for view in (x.T, x[::-1], np.broadcast_to(x[0], (4, 4)), x.astype(">f4")):
        np.testing.assert_array_equal(double(view), 2 * view)
    narrow = x.astype(ml_dtypes.bfloat16)
    np.testing.assert_array_equal(double(narrow), narrow + narrow, strict=True)


@pytest.mark.parametrize("target", ["numba", "interp", "numpy"])
def test_each_result_has_memory_of_its_own(target):
    table = np.float32([7, 8])

    @rc.jit(target=target)
    def f(x):
        y = x + 1
        return x, y, y, te.compute((1, 2), lambda _, j: y[j]), te.constant(table)

    x = np.float32([1, 2])
    results = [*f(x), *f(x)]
    assert [r.tolist() for r in results] == [[1, 2], [2, 3], [2, 3], [[2, 3]], [7, 8]] * 2
    arrays = [x, table, *results]
    assert not any(np.shares_memory(a, b) for n, a in enumerate(arrays) for b in arrays[:n])


def test_another_library_gets_its_own_kind_back():
    class Foreign:
        def __init__(self, array):
            self.array = array

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

        def __array_namespace__(self):
            return type("namespace", (), {"from_dlpack": lambda x: Foreign(np.from_dlpack(x))})

    result = rc.jit(lambda a, b: a - b, target="numpy")(np.int8([5]), Foreign(np.int8([3])))
    assert result.array.tolist() == [2]


def test_on_tensors_it_is_the_plain_function_and_it_is_its_own_copy():
    inner, x, w = rc.jit(rms_norm), normal(2, 4), normal(4)
    assert_normed(rc.jit(lambda x, w: inner(x, w, eps=1.0), target="numpy")(x, w), x, w, 1.0)
    assert copy.deepcopy(inner) is inner


def test_threads_may_call_it_on_different_shapes():
    f, w = rc.jit(rms_norm), normal(16)
    inputs = [normal(rows, 16) for rows in (1, 5, 300) * 30]
    f(inputs[0], w), f(inputs[1], w)
    with ThreadPoolExecutor(3) as threads:
        for x, y in zip(inputs, threads.map(lambda x: f(x, w), inputs), strict=True):
            assert_normed(y, x, w)


def write_rows(cache, rows, ids):
    return te.scatter(cache, rows.shape, lambda i, j: ((ids[i], j), rows[i, j]))


@pytest.mark.skipif(sys.platform != "linux", reason="it counts the pages that Linux has mapped")
def test_a_scatter_into_out_touches_only_its_rows():
    import mmap
    import resource

    write, rows = rc.jit(write_rows), normal(1, 1024)
    write(np.zeros((4096, 1024), "float32"), rows, np.array([0]))
    cache = np.ndarray((4096, 1024), "float32", mmap.mmap(-1, 16 << 20))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    assert write(cache, rows, np.array([7]), out=cache) is cache
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 100  # of 4,096
    with pytest.raises(rc.ArgumentError, match=r"it is 4096.*ids\[0\]"):
        write(cache, rows, np.array([4096]), out=cache)
    assert np.array_equal(cache[7], rows[0]) and np.count_nonzero(cache) == 1024


def test_out_never_disturbs_what_is_read():
    @rc.jit
    def f(cache, rows, ids):
        written = write_rows(cache, rows, ids)
        return written, te.compute(cache.shape, lambda i, j: cache[1 - i, j] + written[i, j])

    def run(out):
        cache = np.float32([[1], [2]])
        return [x.ravel().tolist() for x in f(cache, cache[1:], np.array([0]), out=out(cache))]

    strided = np.zeros((2, 3), "float32")[:, :1]
    for out in (lambda c: (c, None), lambda c: (None, c), lambda c: (strided, c[::-1])):
        assert run(out) == [[2, 2], [4, 3]]
    with pytest.raises(rc.ArgumentError, match=r"out in f has the shape \(3,\)"):
        run(lambda c: (np.zeros(3), None))
    with pytest.raises(rc.ArgumentError, match="2 results, but out has 1"):
        run(lambda c: c)


def test_each_schedule_of_the_user_gives_its_own_kernel():
    def in_strips(factor):
        def schedule(total):
            s = te.create_schedule(total)
            s.rfactor(total, s[total].split(total.op.reduce_axis[0], factor)[1])
            return s

        return schedule

    def total(x):
        k = te.reduce_axis((0, x.shape[0]))
        return te.compute((), lambda: te.sum(x[k] * te.constant(np.float32([1]))[0], axis=k))

    x = np.float32([1e8, 1, -1e8, 1])  # the order of the sum shows in the result
    assert [rc.jit(total, schedule=s)(x) for s in (te.create_schedule, in_strips(2))] == [1, 2]
    f = rc.jit(total, schedule=in_strips(2))
    assert [f(np.ones(n, "float32")) for n in (4, 5, 9)] == [4, 5, 9]
    assert f.check(normal(9)).kernels == 1


def test_strict_keeps_the_order_of_a_sum():
    def total(x):
        k = te.reduce_axis((0, x.shape[0]))
        return te.compute((), lambda: te.sum(x[k], axis=k))

    x = normal(4096)
    assert rc.jit(total, strict=True)(x) == np.cumsum(x)[-1]


def test_check_and_explain_take_the_arguments_of_a_call():
    f, w = rc.jit(rms_norm), normal(16)
    for rows in (1, 5):
        report = f.check(normal(rows, 16), w)
        assert report.shapes == {"x": (rows, 16), "w": (16,)} and report.errors["result 0"] < 1e-6
    assert "squares" in str(f.explain(normal(5, 16), w))


def test_check_finds_a_kernel_that_is_not_its_definition():
    def loops(ins, outs):
        outs[0][0] = ins[0][0] + 1

    f = rc.jit(lambda x: te.extern((1,), [x], loops, "bump", reference=lambda x: x + 2))
    with pytest.raises(rc.MismatchError, match="bump"):
        f.check(normal(1))


def test_the_cache_goes_by_definitions_and_by_the_bytes_of_constants(monkeypatch):
    def scaled(table, offset):
        return rc.jit(lambda x: x * te.constant(np.float32(table)) + offset)(np.float32([1, 1]))

    cases = [([1, 2], 0.5), ([1, 3], 0.5), ([1, 2], 0.25)]
    expected = [[1.5, 2.5], [1.5, 3.5], [1.25, 2.25]]
    assert [scaled(*case).tolist() for case in cases] == expected
    monkeypatch.delattr(operators, "compile_trace")
    assert [scaled(*case).tolist() for case in cases] == expected


def test_a_second_process_needs_neither_numba_nor_pytorch():
    script = """if True:
        import sys, numpy as np, refcomp as rc
        f = rc.jit(lambda x: x * 3 + 1)
        print([int(f(np.ones(n)).sum()) for n in (2, 3)], {"numba", "torch"} & set(sys.modules))"""
    f = rc.jit(lambda x: x * 3 + 1)
    f(np.ones(2)), f(np.ones(3))
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[8, 12] set()\n"


@pytest.mark.parametrize(
    ("function", "args", "message"),
    [
        (lambda x: x[0], [np.ones(1)], "must return a tensor"),
        (lambda x: x + te.placeholder((1,), name="p"), [np.ones(1)], "reads p .* neither"),
        (lambda x: x * te.var("s", "float32"), [np.ones(1)], "nothing gives s a value"),
        (lambda x: x, [np.ones(1, "complex64")], "x in <lambda> has the dtype complex64"),
        (lambda x: x, [[np.ones(1)]], "pass each array on its own"),
        (lambda x, y: x, [np.ones(1)], "missing a required argument: 'y'"),
    ],
)
def test_mistakes_are_named(function, args, message):
    with pytest.raises(rc.RefcompError, match=message):
        rc.jit(function)(*args)
