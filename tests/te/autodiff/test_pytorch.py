"""Operators that people write by hand: their compiled gradients, against PyTorch's autograd."""

import math

import numpy as np
import pytest

import refcomp as rc
from refcomp import kernels, te

pytestmark = pytest.mark.peers
RANDOM = np.random.default_rng(0)
CASES = {}


def case(*arguments):
    """Each argument is a shape of floats, or an array. A size that is a string is left open."""

    def enter(definition):
        CASES[definition.__name__] = definition, arguments
        return definition

    return enter


def over(n, name="k"):
    return te.reduce_axis((0, n), name)


SIZES = {"b": 2, "m": 7, "n": 19, "h": 11, "w": 37}

# Each case gives its outputs, and the same in PyTorch as a function of (torch, *inputs).


@case(("n", 40), ("n", 40), (40,))
def rms_norm(x, r, w):
    h, k = x + r, over(40)
    squares = te.compute(x.shape[:1], lambda i: te.sum(h[i, k] ** 2, axis=k))
    y = te.compute(x.shape, lambda i, j: h[i, j] * te.rsqrt(squares[i] / 40 + 1e-6) * w[j])
    return [y, h], lambda torch, x, r, w: [torch.rms_norm(x + r, w.shape, w, 1e-6), x + r]


@case(("n", 48))
def swiglu(x):
    y = te.compute((x.shape[0], 24), lambda i, j: x[i, j] * te.sigmoid(x[i, j]) * x[i, j + 24])
    return [y], lambda torch, x: [torch.nn.functional.silu(x[:, :24]) * x[:, 24:]]


@case(("n", 3, 16), ("n", 8), ("n", 8))
def rope(x, c, s):
    def element(t, h, d):
        other = te.if_then_else(d % 2 == 0, -x[t, h, d + 1], x[t, h, d - 1])
        return x[t, h, d] * c[t, d // 2] + other * s[t, d // 2]

    def peer(torch, x, c, s):
        turned = torch.complex(x[..., ::2], x[..., 1::2]) * torch.complex(c, s)[:, None]
        return [torch.view_as_real(turned).flatten(-2)]

    return [te.compute(x.shape, element)], peer


def scores(q, k):
    d, (heads, rows, _) = over(16), q.shape
    return te.compute((heads, rows, rows), lambda h, a, b: te.sum(q[h, a, d] * k[h, b, d], axis=d))


def causal(torch, q, k, v):
    return [torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)]


@case(*[("b", "n", 16)] * 3)
def attention(q, k, v):
    s, j = scores(q, k), over(q.shape[1])
    masked = te.compute(s.shape, lambda h, a, b: te.if_then_else(b <= a, s[h, a, b] / 4, -math.inf))
    p = kernels.softmax(masked)
    return [te.compute(q.shape, lambda h, a, e: te.sum(p[h, a, j] * v[h, j, e], axis=j))], causal


@case(*[("b", "n", 16)] * 3)
def online_attention(q, k, v):
    def merge(x, y):
        top = te.max(x[0], y[0])
        a, b = te.exp(x[0] - top), te.exp(y[0] - top)
        return top, x[1] * a + y[1] * b, x[2] * a + y[2] * b

    def element(h, a, e):
        j = over(a + 1)
        return online((s[h, a, j] / 4, te.const(1.0), v[h, j, e]), axis=j)

    s, online = scores(q, k), te.comm_reducer(merge, lambda a, *_: (te.min_value(a), 0, 0))
    _, weight, total = te.compute(q.shape, element)
    return [total / weight], causal


@case(("b", "n", 9), (9, 8), ("b", "n", 8), ("b", "n", 8))
def selective_scan(u, a, into, out):
    (batch, steps, _), k = u.shape, over(8)
    state = te.placeholder((batch, steps + 1, 9, 8))

    def step(b, t, d, n):
        decay = te.sigmoid(a[d, n] * u[b, t - 1, d])
        return decay * state[b, t - 1, d, n] + into[b, t - 1, n] * u[b, t - 1, d]

    first = te.compute((batch, 1, 9, 8), lambda *_: 0.0)
    h = te.scan(first, te.compute(state.shape, step), state, axis=1)

    def peer(torch, u, a, into, out):
        h, rows = 0, []
        for x, p, q in zip(u.unbind(1), into.unbind(1), out.unbind(1), strict=True):
            h = torch.sigmoid(a * x[..., None]) * h + p[:, None] * x[..., None]
            rows.append((h * q[:, None]).sum(-1))
        return [torch.stack(rows, 1)]

    return [te.compute(u.shape, lambda b, t, d: te.sum(h[b, t + 1, d, k] * out[b, t, k], k))], peer


@case((4, "w"), np.array([3, -100, 36, 3]))
def cross_entropy(x, labels):
    k = over(x.shape[1])
    top = te.compute((4,), lambda i: te.max(x[i, k], axis=k))
    total = te.compute((4,), lambda i: te.sum(te.exp(x[i, k] - top[i]), axis=k))

    def loss(i):
        return te.if_then_else(labels[i] == -100, 0.0, te.log(total[i]) + top[i] - x[i, labels[i]])

    return [te.compute((4,), loss)], lambda torch, *given: [
        torch.nn.functional.cross_entropy(*given, reduction="none")
    ]


IDS, OFFSETS = RANDOM.integers(0, 7, 30), np.array([0, 4, 4, 21, 30])


def bags(offsets, term):
    def element(i, j):
        k = te.reduce_axis((offsets[i], offsets[i + 1]))
        return te.sum(term(k, j), axis=k)

    return [te.compute((4, 24), element)]


def peer_bags(torch, table, ids, offsets, weights=None):
    options = {"mode": "sum", "include_last_offset": True, "per_sample_weights": weights}
    return [torch.nn.functional.embedding_bag(ids, table, offsets, **options)]


@case(("m", 24), IDS, OFFSETS)
def embedding_bag(table, ids, offsets):
    return bags(offsets, lambda k, j: table[ids[k], j]), peer_bags


@case(("m", 24), IDS, OFFSETS, (30,))
def sparse_product(dense, columns, offsets, values):
    return bags(offsets, lambda k, j: values[k] * dense[columns[k], j]), peer_bags


@case((30, "w"), IDS)
def segment_sum(x, ids):
    sums = te.scatter((7, x.shape[1]), x.shape, lambda i, j: ((ids[i], j), x[i, j]), te.sum)
    return [sums], lambda torch, x, ids: [x.new_zeros(7, x.shape[1]).index_add(0, ids, x)]


@case(RANDOM.integers(0, 256, (12, 32), "uint8"), (12, 4), ("b", 64))
def int4_product(packed, scales, x):
    def weight(n, k):
        code = (packed[n, k // 2] >> (k % 2 * 4).astype("uint8")) & 15
        return (code.astype("float32") - 8) * scales[n, k // 16]

    def peer(torch, packed, scales, x):
        codes = torch.stack((packed & 15, packed >> 4), -1).view(12, 4, 16).to(x.dtype)
        return [x @ ((codes - 8) * scales[..., None]).view(12, 64).T]

    w, k = te.compute((12, 64), weight), over(64)
    return [te.compute((x.shape[0], 12), lambda i, n: te.sum(w[n, k] * x[i, k], axis=k))], peer


@case(("n", 16), ("m", 16))
def nearest_centroid(x, c):
    k = over(16)
    d = te.compute((x.shape[0], c.shape[0]), lambda i, j: te.sum((x[i, k] - c[j, k]) ** 2, axis=k))
    best = kernels.argmin(d, 1)
    least = te.compute(best.shape, lambda i: d[i, best[i]])
    return [least], lambda torch, x, c: [(x[:, None] - c).square().sum(-1).amin(1)]


def corners(image, window):
    """`window(t, y, x)` is `t` without two rows and columns, from those offsets."""
    taps = [(0, 1), (1, 2), (2, 1)]
    gx = sum(w * (window(image, y, 2) - window(image, y, 0)) for y, w in taps)
    gy = sum(w * (window(image, 2, x) - window(image, 0, x)) for x, w in taps)
    a, b, c = (
        sum(window(t, y, x) for y in range(3) for x in range(3)) for t in (gx**2, gy**2, gx * gy)
    )
    return [a * b - c * c - 0.04 * (a + b) ** 2]


@case(("h", "w"))
def harris(image):
    def window(t, dy, dx):
        return te.compute([n - 2 for n in t.shape], lambda y, x: t[y + dy, x + dx])

    def sliced(t, y, x):
        return t[y : len(t) - 2 + y, x : t.shape[1] - 2 + x]

    return corners(image, window), lambda _, image: corners(image, sliced)


@case(("m", "m", "m"))
def heat(u):
    n, state = u.shape[0], te.placeholder((5, *u.shape))

    def step(t, *at):
        moves = [[i + (d == e) * s for e, i in enumerate(at)] for d in range(3) for s in (-1, 1)]
        mixed = 0.4 * state[t - 1, *at] + 0.1 * sum(state[t - 1, *move] for move in moves)
        return te.if_then_else(
            te.all(*((i > 0) & (i < n - 1) for i in at)), mixed, state[t - 1, *at]
        )

    def peer(torch, u):
        inside = torch.nn.functional.pad(torch.ones_like(u[1:-1, 1:-1, 1:-1]), [1] * 6) > 0
        for _ in range(4):
            mixed = 0.4 * u + 0.1 * sum(u.roll(s, d) for d in range(3) for s in (-1, 1))
            u = torch.where(inside, mixed, u)
        return [u]

    rows = te.scan(
        te.compute((1, *u.shape), lambda _, *at: u[at]), te.compute(state.shape, step), state
    )
    return [te.compute(u.shape, lambda *at: rows[4, *at])], peer


@case(("m",), ("h",))
def time_warping(a, b):
    (n,), (m,) = a.shape, b.shape
    state = te.placeholder((n + m + 1, n + 1))  # row t is the diagonal i + j == t

    def step(t, i):
        best = te.min(state[t - 1, i - 1], state[t - 1, i], state[t - 2, i - 1])
        is_inside = te.all(i >= 1, t - i >= 1, t - i <= m)
        return te.if_then_else(is_inside, abs(a[i - 1] - b[t - i - 1]) + best, math.inf)

    def peer(torch, a, b):
        costs = {(-1, -1): a.new_zeros(())}
        for i, j in np.ndindex(len(a), len(b)):
            before = [costs[at] for at in ((i - 1, j), (i, j - 1), (i - 1, j - 1)) if at in costs]
            costs[i, j] = abs(a[i] - b[j]) + torch.stack(before).min()
        return [costs[len(a) - 1, len(b) - 1]]

    first = te.compute((2, n + 1), lambda t, i: te.if_then_else((t == 0) & (i == 0), 0.0, math.inf))
    rows = te.scan(first, te.compute(state.shape, step), state)
    return [te.compute((), lambda: rows[n + m, n])], peer


@case((2, 6, 11, 14), (8, 3, 3, 3))
def pooled_convolution(x, w):
    y = kernels.max_pool2d(kernels.conv2d(x, w, stride=2, padding=1, groups=2), 2, stride=1)
    return [y], lambda torch, x, w: [torch.max_pool2d(torch.conv2d(x, w, None, 2, 1, 1, 2), 2, 1)]


@pytest.mark.parametrize("is_open", [False, True], ids=["fixed", "open"])
@pytest.mark.parametrize("name", CASES)
def test_the_compiled_gradient_is_pytorchs(name, is_open):
    import torch

    (definition, arguments), random = CASES[name], np.random.default_rng(1)
    sizes = {size: te.var(size) for size in SIZES} if is_open else SIZES
    inputs, arrays = [], []
    for given in arguments:
        is_shape = isinstance(given, tuple)
        shape = given if is_shape else given.shape
        drawn = random.standard_normal([SIZES.get(n, n) for n in shape], "float32")
        arrays.append(drawn if is_shape else given)
        inputs.append(te.placeholder([sizes.get(n, n) for n in shape], arrays[-1].dtype))
    outputs, peer = definition(*inputs)

    leaves = [torch.tensor(x) for x in arrays]
    leaves = [x.double().requires_grad_() if x.is_floating_point() else x for x in leaves]
    results = peer(torch, *leaves)
    weights = [random.standard_normal(tuple(y.shape), "float32") for y in results]
    varied = [x for x in leaves if x.requires_grad]
    expected = torch.autograd.grad(results, varied, [torch.tensor(w).double() for w in weights])

    heads = [te.placeholder(y.shape) for y in outputs]
    gradients = te.gradient(outputs, [x for x in inputs if x.dtype == "float32"], heads)
    found = [np.full(x.shape, np.nan, "float32") for x in varied]
    rc.build(rc.auto_schedule(gradients), [*inputs, *heads, *gradients])(*arrays, *weights, *found)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5 * float(theirs.abs().max()))
