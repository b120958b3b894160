import numpy as np
import pytest

import refcomp as rc
from refcomp import te
from refcomp.checking.schedules import prepare_trials, run_trials

pytestmark = pytest.mark.filterwarnings("error")


def dense(X, W, name="C"):
    r = te.reduce_axis((0, X.shape[1]))
    shape = (X.shape[0], W.shape[1])
    return te.compute(shape, lambda i, j: te.sum(X[i, r] * W[r, j], axis=r), name=name)


def matmul():
    m, k, n = te.var("m"), te.var("k"), te.var("n")
    A, B = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B")
    return [A, B, dense(A, B)]


def writing(function):
    """A NumPy function, called as a module with one output is."""
    return lambda *arrays: np.copyto(arrays[-1], function(*arrays[:-1]), casting="unsafe")


def test_a_correct_function_gets_a_report():
    report = run_trials(writing(np.matmul), prepare_trials(matmul()))
    assert len(set(report.sizes.values())) == 3 and all(n % 2 for n in report.sizes.values())
    assert "on small integers, C: 5561 elements agree exactly" in str(report)
    assert 0 < report.largest_error < 1e-4


def test_a_dropped_term_is_caught_on_integers():
    trials = prepare_trials(matmul(), sizes={"m": 2, "k": 4608, "n": 3})
    with pytest.raises(rc.MismatchError, match=r"on small integers \(m = 2.*C\[\d, \d\] is"):
        run_trials(writing(lambda a, b: a[:, :-1] @ b[:-1]), trials)


def test_lost_precision_is_caught_on_real_numbers():
    with pytest.raises(rc.MismatchError, match="on real numbers"):
        run_trials(writing(lambda a, b: a.astype("float16") @ b), prepare_trials(matmul()))


@pytest.mark.parametrize("dtype", ["bool", "int2", "uint8", "float32", "float4_e2m1fn"])
def test_an_unwritten_element_is_always_seen(dtype):
    A = te.placeholder((9,), dtype)
    trials = prepare_trials([A, te.compute((9,), lambda i: A[i], name="B")])
    run_trials(lambda a, b: np.copyto(b, a), trials)
    with pytest.raises(rc.MismatchError, match=r"B\[8\] was never written"):
        run_trials(lambda a, b: np.copyto(b[:8], a[:8]), trials)


def test_stray_stores_are_seen():
    A = te.placeholder((4,), name="A")
    trials = prepare_trials([A, te.compute((4,), lambda i: A[i], name="B")])
    with pytest.raises(rc.MismatchError, match="wrote past the end of B"):
        run_trials(lambda a, b: np.lib.stride_tricks.as_strided(b, (5,)).fill(1), trials)
    with pytest.raises(rc.MismatchError, match="wrote to its input A"):
        run_trials(lambda a, b: a.fill(9), trials)


@pytest.mark.parametrize("offset", [0, -1, 20])
def test_inputs_that_are_subscripts_stay_in_range(offset):
    A, at = te.placeholder((50,)), te.placeholder((30,), "int32")
    trials = prepare_trials([A, at, te.compute((30,), lambda i: A[at[i] + offset])])
    run_trials(writing(lambda a, i: a[i + offset]), trials)
    assert all(len(set(trial.feeds[at])) > 3 for trial in trials)


def test_default_sizes_suit_the_program():
    A, B = te.placeholder((te.var("n"),)), te.placeholder((te.var("m"),))
    shift, scale = te.var("shift"), te.var("scale", "float32")
    C = te.compute(A.shape, lambda i: A[i] + B[i + shift] * scale)
    function = writing(lambda a, b, start, factor: a + b[start:][: len(a)] * np.float32(factor))
    report = run_trials(function, prepare_trials([A, B, shift, scale, C]))
    assert 1 < report.sizes["n"] < report.sizes["m"]


def test_inputs_avoid_results_that_are_all_nan():
    A, k = te.placeholder((4, 50)), te.reduce_axis((0, 50))
    trials = prepare_trials([A, te.compute((4,), lambda i: te.sum(te.log(A[i, k]), axis=k))])
    with pytest.raises(rc.MismatchError):
        run_trials(writing(lambda a: np.log(a[:, 1:]).sum(1)), trials)


def test_a_long_pipeline_is_still_checked():
    X, weights = te.placeholder((8, 128)), [te.placeholder((128, 128)) for _ in range(10)]
    Y = X
    for W in weights:
        Y = te.compute(X.shape, lambda i, j, Z=dense(Y, W): te.max(Z[i, j], 0))  # noqa: B008

    def network(x, *weights, scale=1.0):
        for w in weights:
            x = np.maximum(x @ w, 0)
        return x * scale

    trials = prepare_trials([X, *weights, Y])
    run_trials(writing(network), trials)
    with pytest.raises(rc.MismatchError):
        run_trials(writing(lambda *arrays: network(*arrays, scale=1.002)), trials)


def test_given_inputs_are_used_as_they_are():
    args = matmul()
    (trial,) = prepare_trials(args, inputs={"A": [[1, 2]], args[1]: [[3], [4]]})
    assert trial.expectations[args[2]].value.tolist() == [[11]]
    with pytest.raises(rc.ArgumentError, match="'q' must name exactly one of the sizes: m, k, n"):
        prepare_trials(args, sizes={"q": 3})


def test_an_extern_is_held_to_its_reference():
    A = te.placeholder((300,))
    B = te.extern((300,), [A], lambda ins, outs: None, reference=lambda a: a.cumsum(dtype="f8"))
    run_trials(writing(np.cumsum), prepare_trials([A, B]))
    with pytest.raises(rc.MismatchError):
        run_trials(writing(lambda a: a.cumsum() * 1.001), prepare_trials([A, B]))
    with pytest.raises(rc.UnsupportedError, match="reference="):
        prepare_trials([A, te.extern((300,), [A], lambda ins, outs: None)])


@pytest.mark.parametrize("target", ["numba", "interp", "numpy"])
def test_a_schedule_is_built_and_checked(target):
    args = matmul()
    s, C = te.create_schedule(args[2].op), args[2]
    s[C].vectorize(s[C].split(C.op.axis[1], factor=4)[1])
    assert "agrees" in str(rc.check(s, args, target=target, sizes={"m": 3, "k": 5, "n": 7}))


def test_one_right_rounding_is_reported_in_ulp_and_not_as_a_near_miss():
    A = te.placeholder((4096,), name="A")
    B = te.compute(A.shape, lambda i: A[i] / 3, name="B")
    a = np.random.default_rng(0).uniform(3, 6, 4096).astype("float32")
    report = rc.check(te.create_schedule(B.op), [A, B], "numpy", inputs={A: a})
    # A third of a float lies on a float, or a third of the way to the next.
    assert str(report).endswith("errors up to 3.97e-08, or 0.333 ULP of the largest element")
