"""Random smooth programs on matrices, each stage of another kind."""

import numpy as np

import refcomp as rc
from refcomp import te

SMOOTH = [te.tanh, te.sin, te.sigmoid, te.atan, te.asinh, lambda x: te.sqrt(x * x + 1)]
TWO = [te.add, te.subtract, te.multiply, te.max, te.min, lambda a, b: a / (b * b + 1)]
LOG_SUM_EXP = te.comm_reducer(
    lambda a, b: te.log(te.exp(a) + te.exp(b)), lambda dtype: te.const(-50, dtype)
)
REDUCERS = [te.sum, te.prod, te.max, te.min]


class Program:
    """`result` and `feeds`. Its sizes are open if `is_open`."""

    def __init__(self, seed, is_open, stages=3):
        self.random = np.random.default_rng(seed)
        sizes = {te.var(name): self.between(2, 6) for name in "mn"}
        self.feeds = dict(sizes) if is_open else {}
        self.result = self.input(tuple(sizes if is_open else sizes.values()))
        self.kinds = [self.pick(KINDS) for _ in range(stages)]
        for kind in self.kinds:
            self.result = kind(self, self.result)

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def pick(self, options):
        return options[self.between(0, len(options) - 1)]

    def number(self, size):
        return int(rc.evaluate(te.compute((), lambda: size), self.feeds))

    def input(self, shape, below=None):
        tensor = te.placeholder(shape, "float64" if below is None else "int32")
        sizes = [self.number(size) for size in tensor.shape]
        if below is None:
            self.feeds[tensor] = self.random.standard_normal(sizes)
        else:
            self.feeds[tensor] = self.random.integers(0, self.number(below), sizes, "int32")
        return tensor


def padded(x, i, j):
    return te.if_then_else(te.all(i >= 0, i < x.shape[0], j >= 0, j < x.shape[1]), x[i, j], 0.25)


def elementwise(p, x):
    f, g, b = p.pick(SMOOTH), p.pick(TWO), p.input(x.shape[1:])
    return te.compute(
        x.shape, lambda i, j: te.if_then_else(x[i, j] > -1, g(f(x[i, j]), b[j]), x[i, 0])
    )


def product(p, x):
    w, k = p.input((p.between(1, 4), x.shape[1])), te.reduce_axis((0, x.shape[1]))
    return te.compute((x.shape[0], w.shape[0]), lambda i, j: te.sum(x[i, k] * w[j, k], axis=k))


def window(p, x):
    stride, dilation, pad, taps = (p.between(1, 3) for _ in range(4))
    w, r, reducer = p.input((taps,)), te.reduce_axis((0, taps)), p.pick([te.sum, te.sum, te.max])
    shape = (x.shape[0], (x.shape[1] + stride - 1) // stride)
    return te.compute(
        shape,
        lambda i, j: reducer(padded(x, i, j * stride + r * dilation - pad + 1) * w[r], axis=r),
    )


def shifts(p, x):
    a, b, c, d = (p.between(-2, 2) for _ in range(4))
    return te.compute(x.shape, lambda i, j: padded(x, a * i + b, c * j + i + d) * x[i, j] + x[i, j])


def rearrangement(p, x):
    (m, n), c = x.shape, p.between(2, 3)
    shape, read = p.pick(
        [
            ((n, m), lambda i, j: x[j, i]),
            ((n, m), lambda i, j: x[(i * m + j) // n, (i * m + j) % n]),
            ((1, m * n), lambda i, j: x[j // n, j % n]),
            ((m, n * c), lambda i, j: x[i, j // c]),
            ((m * c, n), lambda i, j: x[i % m, n - 1 - j]),
            ((m, n), lambda i, j: x[(i + c) % m, te.max(j - 1, 0)]),
        ]
    )
    factors = p.input(shape)  # so that no two elements tie
    return te.compute(shape, lambda i, j: read(i, j) * factors[i, j])


def reduction(p, x):
    reducer, b, is_ragged = p.pick([*REDUCERS, LOG_SUM_EXP]), p.input(x.shape), p.between(0, 1)

    def element(i, j):
        k = te.reduce_axis((j // 2, j + 1) if is_ragged else (0, x.shape[1]))
        return reducer(te.tanh(x[i, k] + b[i, j]), axis=k, where=k != 1, init=b[i, j] / 3)

    return te.compute(x.shape, element)


def gather(p, x):
    ids, ends = p.input((3, 2), x.shape[0]), p.input((3,), 3)

    def element(i, j):
        k = te.reduce_axis((0, ends[i]))
        return te.sum(x[ids[i, k], j] * x[0, j], axis=k, init=x[ids[i, 0], j])

    return te.compute((3, x.shape[1]), element)


def scatter(p, x):
    base, ids = p.input((3, x.shape[1])), p.input(x.shape, 3)
    return te.scatter(
        base, x.shape, lambda i, j: ((ids[i, j], j), x[i, j] * base[0, j]),
        p.pick([None, *REDUCERS]), lambda i, j: i + j != 2,
    )  # fmt: skip


def recurrence(p, x):
    x = p.pick([x, te.compute(x.shape[::-1], lambda i, j: x[j, i])])
    time, sign, lag = p.between(0, 1), p.pick([1, -1]), p.between(1, 2)
    (steps, width), start = x.shape, lag if sign > 0 else 0

    def at(t, j):
        return (j, t) if time else (t, j)

    def define(element):
        return te.compute(state.shape, lambda *i: element(*at(*i)))

    state, w = te.placeholder(at(steps + lag, width), "float64"), p.input((width, width))
    k, neighbour = te.reduce_axis((0, width)), p.pick([lambda j: j, lambda j: te.max(j - 1, 0)])
    mixed = define(lambda t, j: te.sum(state[at(t - sign, k)] * w[j, k], axis=k))
    step = define(
        lambda t, j: (
            te.tanh(mixed[at(t, j)] + x[t - start, j]) * state[at(t - sign * lag, neighbour(j))]
        )
    )
    return te.scan(p.input(at(lag, width)), step, state, axis=time, reverse=sign < 0)


KINDS = [
    elementwise,
    product,
    window,
    shifts,
    rearrangement,
    reduction,
    gather,
    scatter,
    recurrence,
]
