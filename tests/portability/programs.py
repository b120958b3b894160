"""A kernel that needs all that an operating system gives to kernels."""

import numpy as np

from refcomp import te

X = np.linspace(-2, 2, 6 * 40_000, dtype="float32").reshape(6, -1)
_halves = np.float64(X) / 2
EXPECTED = np.hypot(np.sin(_halves[:, ::-1]), 2 + np.cos(_halves[:, ::-1]))


def demanding(width=X.shape[1]):
    """It calls the math library, on threads, with a buffer on the heap and a large stack frame."""
    x = te.placeholder((te.var("n"), width), name="x")
    halves = te.compute(x.shape, lambda i, j: x[i, j] / 2, name="halves")
    sines = te.compute(x.shape, lambda i, j: te.sin(halves[i, j]), name="sines")
    cosines = te.compute(x.shape, lambda i, j: 2 + te.cos(halves[i, j]), name="cosines")
    last = width - 1
    y = te.compute(x.shape, lambda i, j: te.hypot(sines[i, last - j], cosines[i, last - j]))
    s = te.create_schedule(y.op)
    outer, _ = s[y].split(y.op.axis[1], 8000)
    s[y].parallel(y.op.axis[0])
    for stage in (sines, cosines):
        s[stage].compute_at(s[y], outer)
    return s, [x, y]
