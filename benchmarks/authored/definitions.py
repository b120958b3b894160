"""The operators as an author would first write them for `rc.jit`, with no thought of speed."""

import math

from refcomp import kernels, te


def rms_norm(x, residual, weight):
    total, k = x + residual, te.reduce_axis((0, x.shape[1]), "k")
    squares = te.compute(x.shape[:1], lambda i: te.sum(total[i, k] ** 2, axis=k), "squares")
    scale = te.rsqrt(squares / x.shape[1] + 1e-6)
    return te.compute(x.shape, lambda i, j: total[i, j] * scale[i] * weight[j], "y"), total


def swiglu(x):
    """Each row has the gates, and then the values."""
    rows, half = x.shape[0], x.shape[1] // 2
    return te.compute((rows, half), lambda i, j: x[i, j] * te.sigmoid(x[i, j]) * x[i, half + j])


def rope(x, cos, sin):
    """Turns each pair of neighbours."""

    def turned(b, t, h, d):
        partner = te.if_then_else(d % 2 == 0, -x[b, t, h, d + 1], x[b, t, h, d - 1])
        return x[b, t, h, d] * cos[t, d // 2] + partner * sin[t, d // 2]

    return te.compute(x.shape, turned)


def attention(q, k, v):
    """Causal, and in stages."""
    heads, length, width = q.shape
    d, j = te.reduce_axis((0, width), "d"), te.reduce_axis((0, length), "j")
    square = heads, length, length
    scores = te.compute(square, lambda h, a, b: te.sum(q[h, a, d] * k[h, b, d], axis=d), "scores")
    scaled = scores / math.sqrt(width)
    masked = te.compute(square, lambda h, a, b: te.if_then_else(b <= a, scaled[h, a, b], -math.inf))
    weights = kernels.softmax(masked)
    return te.compute(v.shape, lambda h, a, e: te.sum(weights[h, a, j] * v[h, j, e], axis=j), "y")


def selective_scan(u, step, decay, entry, exit):
    """Mamba's recurrence."""
    state = te.placeholder((*u.shape, decay.shape[1]), name="state")

    def fresh(b, t, d, n):
        return step[b, t, d] * entry[b, t, n] * u[b, t, d]

    def update(b, t, d, n):
        return te.exp(step[b, t, d] * decay[d, n]) * state[b, t - 1, d, n] + fresh(b, t, d, n)

    first = te.compute((u.shape[0], 1, *decay.shape), fresh, "first")
    states = te.scan(first, te.compute(state.shape, update, "update"), state, axis=1)
    k = te.reduce_axis((0, decay.shape[1]), "k")
    return te.compute(u.shape, lambda b, t, d: te.sum(states[b, t, d, k] * exit[b, t, k], k), "y")


def cross_entropy(logits, labels):
    """A label of -100 is ignored."""
    j, k = (te.reduce_axis((0, logits.shape[1]), name) for name in "jk")
    peak = te.compute(labels.shape, lambda i: te.max(logits[i, j], axis=j), "peak")
    total = te.compute(labels.shape, lambda i: te.sum(te.exp(logits[i, k] - peak[i]), k), "total")

    def loss(i):
        surprise = te.log(total[i]) + peak[i] - logits[i, labels[i]]
        return te.if_then_else(labels[i] == -100, 0.0, surprise)

    return te.compute(labels.shape, loss, "loss")


def embedding_bag(table, ids, offsets):
    def bag(b, d):
        k = te.reduce_axis((offsets[b], offsets[b + 1]), "k")
        return te.sum(table[ids[k], d], axis=k)

    return te.compute((offsets.shape[0] - 1, table.shape[1]), bag, "bags")


def segment_sum(x, ids, *, segments=1000):
    return te.scatter((segments, x.shape[1]), x.shape, lambda i, j: ((ids[i], j), x[i, j]), te.sum)


def csr_matmul(offsets, columns, values, dense):
    def product(i, j):
        k = te.reduce_axis((offsets[i], offsets[i + 1]), "k")
        return te.sum(values[k] * dense[columns[k], j], axis=k)

    return te.compute((offsets.shape[0] - 1, dense.shape[1]), product, "product")


def int4_matvec(packed, scales, x, *, group=128):
    """Two weights to a byte, and a scale for each group of them."""
    outputs, inputs = packed.shape[0], x.shape[1]

    def weight(n, k):
        nibble = (packed[n, k // 2] >> (k % 2 * 4).astype("uint8")) & 15
        return (nibble.astype("float32") - 8) * scales[n, k // group]

    weights, k = te.compute((outputs, inputs), weight, "weights"), te.reduce_axis((0, inputs), "k")
    return te.compute((x.shape[0], outputs), lambda i, n: te.sum(weights[n, k] * x[i, k], k), "y")


def nearest(points, centres):
    shape, k = (points.shape[0], centres.shape[0]), te.reduce_axis((0, points.shape[1]), "k")
    distances = te.compute(shape, lambda i, j: te.sum((points[i, k] - centres[j, k]) ** 2, axis=k))
    return kernels.argmin(distances, 1)


def harris(image):
    """How much of a corner each pixel is."""

    def stencil(source, element, name):
        return te.compute([size - 2 for size in source.shape], element, name)

    def smoothed(tap):
        return tap(0) + 2 * tap(1) + tap(2)

    def box(t):
        return stencil(
            t, lambda y, x: sum(t[y + a, x + b] for a in range(3) for b in range(3)), "box"
        )

    gx = stencil(
        image, lambda y, x: smoothed(lambda a: image[y + a, x + 2] - image[y + a, x]), "gx"
    )
    gy = stencil(
        image, lambda y, x: smoothed(lambda a: image[y + 2, x + a] - image[y, x + a]), "gy"
    )
    xx, yy, xy = box(gx * gx), box(gy * gy), box(gx * gy)
    return xx * yy - xy**2 - 0.04 * (xx + yy) ** 2


def heat(start, *, steps=20):
    """The heat equation in three dimensions, with a fixed boundary."""
    u = te.placeholder((steps + 1, *start.shape), name="u")

    def update(t, z, y, x):
        edges = zip((z, y, x), start.shape, strict=True)
        inside = te.all(*((i > 0) & (i < size - 1) for i, size in edges))
        around = u[t - 1, z - 1, y, x] + u[t - 1, z + 1, y, x] + u[t - 1, z, y - 1, x]
        around += u[t - 1, z, y + 1, x] + u[t - 1, z, y, x - 1] + u[t - 1, z, y, x + 1]
        return te.if_then_else(inside, 0.4 * u[t - 1, z, y, x] + 0.1 * around, u[t - 1, z, y, x])

    first = te.compute((1, *start.shape), lambda _, z, y, x: start[z, y, x], "first")
    history = te.scan(first, te.compute(u.shape, update, "update"), u)
    return te.compute(start.shape, lambda z, y, x: history[steps, z, y, x], "last")


def time_warp(a, b):
    """Dynamic time warping. Row `t` of the scan is the diagonal `i + j == t` of the costs."""
    (n,), (m,) = a.shape, b.shape
    cost = te.placeholder((n + m + 1, n + 1), name="cost")

    def update(t, i):
        best = te.min(te.min(cost[t - 1, i - 1], cost[t - 1, i]), cost[t - 2, i - 1])
        inside = (i >= 1) & (t - i >= 1) & (t - i <= m)
        return te.if_then_else(inside, te.abs(a[i - 1] - b[t - i - 1]) + best, math.inf)

    first = te.compute((2, n + 1), lambda t, i: te.if_then_else((t == 0) & (i == 0), 0.0, math.inf))
    costs = te.scan(first, te.compute(cost.shape, update, "update"), cost)
    return te.compute((1,), lambda _: costs[n + m, n], "distance")
