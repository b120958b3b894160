"""`te.scatter`: its meaning, its loops, and updates in place."""

import mmap
import resource

import numpy as np
import pytest

import refcomp as rc
from refcomp import te
from refcomp.ir.statements import For
from tests.running import counting, run, statements

IDS = np.array([2, 0, 2, 3, 2, 2, 0, 2])
UFUNCS = {te.sum: np.add, te.prod: np.multiply, te.max: np.maximum, te.min: np.minimum}


def rows_into(base, rows, reducer=None, dtype="float32", **options):
    shape = base.shape if isinstance(base, te.Tensor) else base
    x, ids = te.placeholder((rows, shape[1]), dtype, "x"), te.placeholder((rows,), "int64", "ids")
    return (
        x,
        ids,
        te.scatter(base, x.shape, lambda i, j: ((ids[i], j), x[i, j]), reducer, **options),
    )


@pytest.mark.parametrize("reducer", [None, *UFUNCS], ids=lambda r: getattr(r, "__name__", "none"))
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_updates_that_meet_are_combined_or_the_last_stays(reducer, dtype):
    base = te.placeholder((5, 3), dtype, "base")
    x, ids, result = rows_into(base, 8, reducer, dtype)
    start, values = counting(5, 3).astype(dtype), (counting(8, 3) % 7 - 2).astype(dtype)
    expected = start.copy()
    for row, value in zip(IDS, values, strict=True):
        expected[row] = UFUNCS[reducer](expected[row], value) if reducer else value
    np.testing.assert_array_equal(rc.evaluate(result, {base: start, x: values, ids: IDS}), expected)
    found = run(te.create_schedule(result), [base, x, ids, result], start, values, IDS)
    np.testing.assert_array_equal(found, expected)


def test_a_shape_starts_as_the_identity_and_where_drops_updates():
    ids = te.placeholder((5,), "int32")
    last = te.scatter((3,), ids.shape, lambda i: (ids[i], i), te.max, lambda i: ids[i] >= 0)
    given, expected = np.int32([1, -7, 1, 0, -1]), [3, 2, -(2**31)]
    assert rc.evaluate(last, {ids: given}).tolist() == expected
    assert run(te.create_schedule(last), [ids, last], given).tolist() == expected


def test_a_reducer_may_be_the_users_own():
    union = te.comm_reducer(lambda a, b: a | b, lambda dtype: te.const(0, dtype))
    ids = te.constant(IDS)
    bits = te.scatter((4,), ids.shape, lambda i: (ids[i], 1 << i), union)
    assert rc.evaluate(bits).tolist() == [0b1000010, 0, 0b10110101, 0b1000]


def test_narrow_floats_round_once():
    ones = te.scatter((1,), (3000,), lambda i: (0, te.const(1, "float16")), te.sum)
    assert rc.evaluate(ones).tolist() == run(te.create_schedule(ones), [ones]).tolist() == [3000]


def test_native_code_of_open_sizes_agrees_and_a_lost_update_shows():
    base = te.placeholder((te.var("m"), te.var("d")), name="base")
    x, ids, result = rows_into(base, te.var("n"), te.sum)
    args, sizes = [base, x, ids, result], {"m": 5, "n": 300, "d": 301}
    rc.check(rc.auto_schedule(result), args, sizes=sizes)
    feeds = {base: np.zeros((2, 1), "float32"), x: np.full((300, 1), 0.1, "float32")}
    expectation = rc.oracle.expect(result, feeds | {ids: np.zeros(300, "int64")})
    assert 0 < expectation.bound[0, 0] < 0.001
    assert expectation.bound[1, 0] == 0


@pytest.mark.parametrize(
    ("update", "kinds"),
    [
        (lambda ids, b, i, j: (b, ids[i], j), {"b": "parallel", "i": "serial", "j": "vectorized"}),
        (lambda ids, b, i, j: (ids[b], i, j), {"i": "parallel", "b": "serial", "j": "vectorized"}),
        (lambda ids, b, i, j: (0, b + i, ids[j]), dict.fromkeys("bij", "serial")),
    ],
)
def test_only_loops_whose_updates_cannot_meet_are_concurrent(update, kinds):
    ids = te.placeholder((64,), "int32")
    result = te.scatter(
        (99, 99, 99), (8, 64, 64), lambda b, i, j: (update(ids, b, i, j), j), te.sum
    )
    loops = statements(rc.lower(te.create_schedule(result), [ids, result]), For)[-3:]
    assert [(loop.var.name, loop.kind) for loop in loops] == [*kinds.items()]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_in_place_it_touches_only_what_it_updates(dtype):
    cache = te.placeholder((te.var("rows"), 1024), dtype, "cache")
    x, ids, result = rows_into(cache, 1, dtype=dtype)
    f = rc.build(rc.auto_schedule(result), [cache, x, ids, result])
    row, apart = np.ones((1, 1024), dtype), np.zeros((3, 1024), dtype)
    f(np.full_like(apart, 7), row, np.array([1]), apart)
    assert apart[:, -1].tolist() == [7, 1, 7]

    untouched = mmap.mmap(-1, 16 << 20)  # the system counts a fault for each page that is used
    array = np.frombuffer(untouched, dtype).reshape(-1, 1024)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    f(array, row, np.array([5]), array)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 100
    assert array[5].all() and np.count_nonzero(array) == 1024


@pytest.mark.parametrize("target", ["interp", "numba"])
def test_in_place_other_readers_still_see_the_old_values(target):
    x = te.placeholder((4,), name="x")
    reversed_x = te.scatter(x, (4,), lambda i: (3 - i, x[i]))
    array = counting(4)
    rc.build(te.create_schedule(reversed_x), [x, reversed_x], target=target)(array, array)
    assert array.tolist() == [3, 2, 1, 0]


@pytest.mark.parametrize("target", ["numpy", "interp", "numba"])
@pytest.mark.parametrize("bad", [5, -1])
def test_a_bad_index_fails_before_anything_changes(target, bad):
    base = te.placeholder((5, 3), name="base")
    x, ids, result = rows_into(base, 2)
    f = rc.build(te.create_schedule(result), [base, x, ids, result], target=target)
    array = counting(5, 3)
    with pytest.raises(rc.ArgumentError, match="out of range"):
        f(array, counting(2, 3), np.array([1, bad]), array)
    np.testing.assert_array_equal(array, counting(5, 3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((lambda i: 1.0,), r"must give \(subscripts, value\)"),
        ((lambda i: (i, 1.0),), "2 dimensions, but an update has 1"),
        ((lambda i: ((i, i), te.const(1, "float64")),), "cannot scatter float64"),
        ((lambda i: ((i, i), 1.0), "add"), "te.sum, te.prod"),
        ((lambda i: ((i, te.reduce_axis((0, 2), "k")), 1.0),), "axis k, which is not"),
    ],
)
def test_a_malformed_scatter_is_refused(arguments, message):
    with pytest.raises(rc.ExprError, match=message):
        te.scatter(te.placeholder((2, 2)), (2,), *arguments)
