"""Results that are made from each other are written by one kernel."""

import numpy as np
import onnx
import pytest

import refcomp as rc
from refcomp import kernels, te


def adam(p, g, m, v):
    m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g
    return p - 0.01 * m / (te.sqrt(v) + 1e-8), m, v


def add_and_normalise(x, residual):
    return kernels.softmax(total := x + residual), total


def chain(x):
    return (a := x + 1), (b := (a * 3).astype("int32")), b > 4, a


def arrays(count, shape, dtype="float32"):
    return np.random.default_rng(0).random((count, *shape)).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("function", "count"), [(adam, 4), (add_and_normalise, 2), (chain, 1)])
def test_one_kernel_writes_them_all(function, count, dtype):
    jitted = rc.jit(function)
    for shape in [(300, 77), (129, 40)]:  # the second opens the sizes
        assert jitted.check(*arrays(count, shape, dtype)).kernels == 1


def test_they_may_replace_the_inputs():
    p, g, m, v = arrays(4, (1000,))
    expected = rc.jit(adam)(p, g, m, v)
    rc.jit(adam)(p, g, m, v, out=(p, m, v))
    np.testing.assert_equal((p, m, v), expected)


def test_a_result_that_needs_its_own_kernel_is_not_copied():
    @rc.jit
    def symmetric(x):
        return (y := te.exp(x)), y + kernels.matmul(y, y)

    assert "join results" not in symmetric.check(*arrays(1, (200, 200))).passes


def test_a_result_that_a_branch_needs_does_not_wait_for_the_branch():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (float[3] x, bool c) => (float[3] a, float[3] b) {
            a = Neg(x)
            chosen = If(c) <
                then_branch = yes () => (float[3] p) { p = Abs(a) },
                else_branch = no () => (float[3] q) { q = Add(a, a) }>
            b = Mul(a, chosen)
        }""")
    prepared, x = rc.backend.prepare(model), np.float32([1, 2, 3])
    for c, b in [(True, -x * x), (False, 2 * x * x)]:
        np.testing.assert_equal([*prepared.run({"x": x, "c": np.array(c)})], [-x, b])
