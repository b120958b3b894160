import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from refcomp import ArgumentError, MismatchError, te
from refcomp.ir import dtypes, operations
from refcomp.oracle import compare, evaluate, expect, tightened
from refcomp.oracle.allowances import ALLOWANCES
from refcomp.oracle.enclosure import Enclosure, enclose
from refcomp.oracle.enclosure_arithmetic import Bounding
from refcomp.oracle.scalars import apply, convert
from refcomp.te.expr import call

pytestmark = pytest.mark.filterwarnings("error")
SPECIAL = [0.0, -0.0, 1, -1, 2, -3, 0.5, np.inf, -np.inf, np.nan, 3e38, -3e38, 1e-40, 1e300, 1e-310]
BINARY = {"add", "sub", "mul", "div", "min", "max", *operations.BINARY_MATH}
BINARY |= {"and", "or", "xor", "shl", "shr", *operations.COMPARISONS, *operations.DIVISIONS}


def floats(random, dtype, *shape, special=0.0):
    values = random.standard_normal(shape) * random.choice([1, 1, 1, 8, 100], shape)
    values = np.where(random.random(shape) < special, random.choice(SPECIAL, shape), values)
    with np.errstate(all="ignore"):
        return convert(values, dtype)


def ranges(random, dtype, count=3000):
    """Enclosures, and five rows of values from within them."""
    if dtypes.is_float(dtype):
        rows = floats(random, dtype, 5, count, special=0.3)
        near = rows[:1] * convert(1 + random.standard_normal((5, count)) / 30, dtype)
    else:
        rows = convert(random.integers(-130, 130, (5, count)), dtype)
        near = convert(rows[:1].astype("int64") // 16 + random.integers(0, 3, (5, count)), dtype)
    rows = np.choose(random.integers(0, 3, count), [rows, near, rows[:1]]).astype(rows.dtype)
    each = enclose(rows, dtype).value
    low, high = np.fmin.reduce(each), np.fmax.reduce(each)
    if not dtypes.is_float(dtype):
        return Enclosure(each[0], low, high, jumps=low != high), rows
    low = np.where((low == 0) & ((each == 0) & np.signbit(each)).any(0), -0.0, low)
    high = np.where((high == 0) & ((each == 0) & ~np.signbit(each)).any(0), 0.0, high)
    return Enclosure(each[0], low, high, np.isnan(each).any(0)), rows


def assert_holds(result, actual):
    x, found = enclose(result, actual.dtype.name), enclose(actual, actual.dtype.name)
    inside = ((x.low <= found.value) & (found.value <= x.high)) | (found.nan & x.nan)
    assert inside.all()


@pytest.mark.parametrize(
    "op, dtype",
    [(op, d) for op in sorted(operations.ON_FLOATS) for d in ("float16", "float32", "float64")]
    + [(op, d) for op in sorted(operations.ON_INTEGERS) for d in ("int8", "uint64")]
    + [(op, "bool") for op in sorted(operations.ON_BOOLS)],
)
def test_an_operation_on_ranges_holds_the_result_for_any_values_in_them(op, dtype):
    random, arity = np.random.default_rng(0), 3 if op == "fma" else 1 + (op in BINARY)
    with np.errstate(all="ignore"):
        enclosures, rows = zip(*(ranges(random, dtype) for _ in range(arity)), strict=True)
        result = Bounding(ALLOWANCES, strict=False).call(op, dtype, *enclosures)
        mixed = [x[:, None] if n else x for n, x in enumerate(rows)]
        assert_holds(result, apply(op, dtype, *mixed))


@pytest.mark.parametrize("source", ["bool", "int8", "uint64", "float16", "float32", "float64"])
def test_a_cast_of_a_range_holds_the_cast_of_any_value_in_it(source):
    with np.errstate(all="ignore"):
        enclosure, rows = ranges(np.random.default_rng(0), source)
        for target in dtypes.ALL:
            result = Bounding(ALLOWANCES, strict=False).cast(enclosure, source, target)
            assert_holds(result, convert(rows, target))


def dot(rows, terms, dtype="float32"):
    A, B = te.placeholder((rows, terms), dtype), te.placeholder((terms,), dtype)
    k = te.reduce_axis((0, terms))
    return A, B, te.compute((rows,), lambda i: te.sum(A[i, k] * B[k], axis=k), name="C")


def orders(random, terms):
    """The rows of `terms`, in orders that are kind and unkind to rounding."""
    yield from (terms, random.permuted(terms, axis=1), np.sort(terms), -np.sort(-terms))


def fused_sum(products):
    total = np.zeros(len(products), "float32")
    for column in products.T:
        total = (total + column).astype("float32")
    return total


@given(st.integers(0, 2**32), st.integers(1, 60), st.sampled_from([0, 0, 0.05]))
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_sum_may_be_taken_in_any_order_fused_or_not(dtype, seed, terms, special):
    random, (A, B, C) = np.random.default_rng(seed), dot(40, terms, dtype)
    a, b = floats(random, dtype, 40, terms, special=special), floats(random, dtype, terms)
    expectation = expect(C, {A: a, B: b})
    with np.errstate(all="ignore"):
        results = [
            f(x)
            for x in orders(random, a * b)
            for f in (lambda x: x.cumsum(1)[:, -1], lambda x: x.sum(1))
        ]
        if dtype == "float32":
            results += map(fused_sum, orders(random, a.astype("float64") * b))
    for result in [*results, evaluate(C, {A: a, B: b})]:
        compare(result, expectation).require()


@given(st.integers(0, 2**32), st.integers(1, 200), st.sampled_from([0, 0.02]))
def test_a_product_may_be_taken_in_any_order(seed, terms, special):
    product = te.comm_reducer(lambda x, y: x * y, lambda dtype: te.const(1, dtype))
    A, k = te.placeholder((40, terms)), te.reduce_axis((0, terms))
    random = np.random.default_rng(seed)
    a = floats(random, "float32", 40, terms, special=special) / np.float32(2)
    expectation = expect(te.compute((40,), lambda i: product(A[i, k], axis=k)), {A: a})
    for ordered in orders(random, a):
        with np.errstate(all="ignore"):
            compare(ordered.cumprod(1)[:, -1], expectation).require()


@given(st.integers(0, 2**32), st.sampled_from(["float16", "bfloat16", "float32", "float64"]))
def test_a_random_program_is_within_its_own_bounds(seed, dtype):
    random, X = np.random.default_rng(seed), te.placeholder((30, 5), dtype)
    names = sorted(operations.ON_FLOATS - {*operations.PREDICATES, "fma"})
    k, tensors, strict = te.reduce_axis((0, 5)), [X], seed % 2
    term = "div" if strict else "mul"  # `evaluate` sums products unrounded, which is not strict

    def body(i, j):
        a, b = (tensors[n] for n in random.integers(len(tensors), size=2))
        op = names[random.integers(len(names))]
        return [
            lambda: call(op, *(a[i, j], b[i, 4 - j])[: 1 + (op in BINARY)]),
            lambda: te.if_then_else(a[i, j] < b[i, 0], a[i, j] * 3, b[i, j]),
            lambda: a[i, a[i, j].astype("int32") % 5] + (b[i, j] * 9).astype("int8"),
            lambda: te.sum(call(term, a[i, k], b[j, k]), axis=k),
            lambda: te.max(a[i, k], axis=k),
            lambda: te.sum(a[i, k], axis=k, where=b[i, k] > a[i, j]),
        ][random.choice([0, 0, 0, 0, 1, 2, 3, 4, 5])]()

    for _ in range(8):
        tensors.append(te.compute((30, 5), body))
    feeds = {X: floats(random, dtype, 30, 5, special=0.03)}
    expectations = tightened(tensors, feeds, expect(tensors, feeds, strict=strict))
    for result, expectation in zip(evaluate(tensors, feeds), expectations, strict=True):
        compare(result, expectation).require()


@pytest.mark.parametrize("signed", [True, False])
def test_faults_in_a_long_sum_are_caught(signed):
    random, (A, B, C) = np.random.default_rng(0), dot(64, 4608)
    a, b = (random.uniform(-signed, 1, shape).astype("float32") for shape in [(64, 4608), 4608])
    b[-1] = 0.7
    expectation = expect(C, {A: a, B: b})
    assert compare((a * b).cumsum(1)[:, -1], expectation).ok
    assert not compare(a[:, :-1] @ b[:-1], expectation).ok
    assert not compare((a * b).cumsum(1, "float16")[:, -1].astype("float32"), expectation).ok


def test_sums_of_small_integers_are_exact():
    random, (A, B, C) = np.random.default_rng(0), dot(8, 4608)
    a, b = (random.integers(-4, 5, shape).astype("float32") for shape in [(8, 4608), 4608])
    expectation = expect(C + 1, {A: a, B: b})
    assert not expectation.bound.any() and (expectation.value == a @ b + 1).all()


def test_only_strict_forbids_a_fused_multiply_add():
    A = te.placeholder((1,))
    B, a = te.compute((1,), lambda i: A[i] * A[i] - 1), np.float32([1 + 2**-12])
    fused, separate = np.float32([2**-11 + 2**-24]), a * a - 1
    for strict in (False, True):
        assert compare(separate, expect(B, {A: a}, strict)).ok
        assert compare(fused, expect(B, {A: a}, strict)).ok is not strict


def test_a_value_on_a_discontinuity_is_undecided_but_still_bounded():
    A = te.placeholder((2,))
    B = te.compute((2,), lambda i: te.exp(te.log(A[i])).astype("int32"))
    expectation = expect(B, {A: [5, 5.5]})
    assert expectation.undecided.tolist() == [True, False]
    verdicts = [compare(np.int32(x), expectation).ok for x in ([4, 5], [5, 5], [6, 5], [5, 4])]
    assert verdicts == [True, True, False, False]


def test_a_vendor_may_change_an_allowance():
    A = te.placeholder((1,))
    B, off = te.compute((1,), lambda i: te.exp(A[i])), np.float32([np.e + 10 * 2**-22])
    assert not compare(off, expect(B, {A: [1]})).ok
    assert compare(off, expect(B, {A: [1]}, allowances={"exp": 16})).ok
    with pytest.raises(ArgumentError, match="'expp' has no allowance"):
        expect(B, {A: [1]}, allowances={"expp": 16})


def test_a_vendor_may_keep_narrow_floats_unrounded():
    A = te.placeholder((1,), "float16")
    B, wide = te.compute((1,), lambda i: (A[i] + 1) - A[i]), np.float16([1])
    assert not compare(wide, expect(B, {A: [2048]})).ok
    assert compare(wide, expect(B, {A: [2048]}, allowances={"narrow": 0.5})).ok


def test_welfords_variance_has_a_useful_bound():
    def merge(x, y):
        count, delta = x[0] + y[0], y[1] - x[1]
        share = y[0] / te.max(count, 1)
        return count, x[1] + delta * share, x[2] + y[2] + delta * delta * x[0] * share

    welford = te.comm_reducer(merge, lambda *types: [te.const(0, dtype) for dtype in types])
    A, k = te.placeholder((8, 300)), te.reduce_axis((0, 300))
    squares = te.compute((8,), lambda i: welford((1.0, A[i, k], 0.0), axis=k))[2]
    a = np.random.default_rng(0).standard_normal((8, 300)).astype("float32")
    mean, total = np.zeros((2, 8), "float32")
    for count, column in enumerate(a.T, 1):
        delta = column - mean
        mean, total = mean + delta / count, total + delta * delta * (count - 1) / count
    expectation = expect(squares, {A: a})
    assert compare(total, expectation).ok and not compare(total * 1.002, expectation).ok


def test_bounds_follow_a_scan():
    X, state = te.placeholder((200, 4)), te.placeholder((200, 4))
    update = te.compute(X.shape, lambda t, i: state[t - 1, i] + X[t, i])
    S = te.scan(te.compute((1, 4), lambda _, i: X[0, i]), update, state)
    x = np.random.default_rng(0).standard_normal((200, 4)).astype("float32")
    expectation = expect(S, {X: x})
    assert compare(x.cumsum(0), expectation).ok and 0 < expectation.bound.max() < 1e-4


def test_a_comparison_names_the_worst_element():
    A = te.placeholder((2, 2), "int64")
    expectation = expect(A, {A: [[1, 2], [2**62, 4]]})
    found = compare(np.int64([[1, 9], [2**62 + 1, 4]]), expectation, "A")
    assert (found.mismatches, found.worst.index) == (2, (0, 1))
    with pytest.raises(MismatchError, match=r"A\[0, 1\] is 9, but should be 2 exactly; 2 of 4"):
        found.require()
    assert "int32, but should be int64" in str(compare(np.ones((2, 2), "int32"), expectation))
    assert "shape (4,)" in str(compare(np.ones(4, "int64"), expectation))


def test_nan_and_infinity_must_be_where_they_belong():
    A = te.placeholder((3,))
    expectation = expect(A * 2, {A: [np.nan, 3e38, 1]})
    good = np.float32([np.nan, np.inf, 2])
    assert compare(good, expectation).ok and not expectation.undecided.any()
    for shift in (1, 2):
        assert compare(np.roll(good, shift), expectation).mismatches == 3
