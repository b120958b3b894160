"""The programs on which the project is graded. Each is an output, and a factor to split it by."""

import random

from refcomp import te

X, Z = te.placeholder((10,), name="X"), te.placeholder((10,), name="Z")
M, N = te.placeholder((3, 4), name="M"), te.placeholder((4, 5), name="N")
S = te.placeholder((), name="S")


def result(shape, element, factor=None):
    return te.compute(shape, element, name="Y"), factor


def arithmetic():
    yield result((10,), lambda i: X[i] * 2 - Z[i])
    yield result((10,), lambda i: (X[i] - (Z[i] - 1)) * X[9 - i] / 4)
    yield result((10,), lambda i: te.max(X[i // 2], Z[i % 3]))


def dimensions():
    yield result((4, 3), lambda i, j: M[j, i])
    yield result((3, 4, 5), lambda i, j, p: M[i, j] * N[j, p])
    yield result((), lambda: X[3] + M[1, 2] * S[()])


def choices():
    yield result((10,), lambda i: te.if_then_else(i > 0, X[i - 1], 0))
    yield result((12,), lambda i: te.if_then_else(te.all(i >= 1, i < 11), X[i - 1], 7) * 2)
    yield result((3, 4), lambda i, j: te.if_then_else(i == j, 1.0, M[i, j]))
    yield result((10,), lambda i: te.if_then_else(X[i] != 0, Z[i] / X[i], i))


def sums():
    k, r = te.reduce_axis((0, 4), name="k"), te.reduce_axis((1, 3), name="r")
    yield result((3, 5), lambda i, j: te.sum(M[i, k] * N[k, j], axis=k))
    yield result((8,), lambda i: te.sum(X[i + r], axis=r))
    yield result((), lambda: te.sum(M[r, k], axis=[r, k]))


def stages():
    P = te.compute((10,), lambda i: X[i] * X[i], name="P")
    yield result((9,), lambda i: P[i] + P[i + 1])
    Q = te.compute((10,), lambda i: P[9 - i] + 1, name="Q")
    yield result((10,), lambda i: Q[i] - P[i])
    k = te.reduce_axis((0, 10), name="k")
    total = te.compute((), lambda: te.sum(Q[k], axis=k), name="total")
    yield result((10,), lambda i: P[i] / total[()])


def splits():
    yield result((10,), lambda i: X[i] + 1, factor=5)
    yield result((10,), lambda i: X[i] + 1, factor=4)
    k = te.reduce_axis((0, 4), name="k")
    yield result((3, 5), lambda i, j: te.sum(M[i, k] * N[k, j], axis=k), factor=7)


def random_programs():
    for seed in range(30):
        draw, tensors = random.Random(seed), [X, M, N]
        for name in [*"PQR"[: draw.randrange(4)], "Y"]:
            tensors.append(random_stage(draw, tensors, name))
        yield tensors[-1], draw.choice([None, 2, 3])


def random_stage(draw, tensors, name):
    def value(axes, depth):
        if depth == 0:
            source = draw.choice(tensors[-3:])
            return source[tuple((draw.choice(axes) + draw.randrange(3)) % n for n in source.shape)]
        x, y = value(axes, depth - 1), value(axes, draw.randrange(depth))
        is_early = draw.choice(axes) < 2
        return draw.choice([x + y, x - y, x * 2, te.max(x, y), te.if_then_else(is_early, x, y)])

    def element(*axes):
        if draw.random() < 0.6:
            return value(axes, 2)
        k = te.reduce_axis((draw.randrange(2), 4), name="k")
        return te.sum(value([*axes, k], 1), axis=k)

    shape = [draw.randint(1, 5) for _ in range(draw.randint(1, 3))]
    return te.compute(shape, element, name=name)
