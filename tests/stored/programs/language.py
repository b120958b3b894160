# The examples of language.md in release 0.1.0.
import numpy as np
import refcomp as rc
from refcomp import te

n = te.var("n")  # a size that each call decides
A = te.placeholder((n, 4), name="A")
k = te.reduce_axis((0, 4), name="k")
norms = te.compute((n,), lambda i: te.sum(A[i, k] * A[i, k], axis=k), name="norms")
B = te.compute((n, 4), lambda i, j: A[i, j] * te.rsqrt(norms[i]), name="B")

a = np.float32([[3, 4, 0, 0]])
np.testing.assert_allclose(rc.evaluate(B, {A: a}), [[0.6, 0.8, 0, 0]], rtol=1e-6)  # the oracle
print(rc.check(rc.auto_schedule(B), [A, B]))  # native code, compared with the oracle

def better(x, y):
    is_first = (x[1] > y[1]) | ((x[1] == y[1]) & (x[0] < y[0]))
    return te.if_then_else(is_first, x[0], y[0]), te.if_then_else(is_first, x[1], y[1])


argmax = te.comm_reducer(better, lambda index, value: (te.max_value(index), te.min_value(value)))
place, largest = te.compute((n,), lambda i: argmax((k, A[i, k]), axis=k))
assert rc.evaluate(place, {A: a}).tolist() == [1]

X = te.placeholder((3, 2), name="X")
state = te.placeholder((3, 2), name="state")
first = te.compute((1, 2), lambda _, j: X[0, j])
step = te.compute((3, 2), lambda t, j: state[t - 1, j] + X[t, j])
totals = te.scan(first, step, state)
assert rc.evaluate(totals, {X: np.ones((3, 2), "float32")})[:, 0].tolist() == [1, 2, 3]

from refcomp.te import loops

values, counts = loops.buffer((n,), "int32", "values"), loops.buffer((4,), "int32", "counts")


def histogram():
    with loops.for_range(0, n) as i, loops.if_(values[i] < 4):
        counts[values[i]] += 1


found = np.zeros(4, "int32")
rc.build(loops.function([values, counts], histogram))(np.int32([1, 1, 3, 9]), found)
assert found.tolist() == [0, 2, 0, 1]
