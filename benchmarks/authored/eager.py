"""The operators in eager PyTorch, with its own fused kernel wherever it has one."""

import math

import torch
from torch.nn import functional


def rms_norm(x, residual, weight):
    total = x + residual
    return functional.rms_norm(total, weight.shape, weight, 1e-6), total


def swiglu(x):
    gates, values = x.chunk(2, -1)
    return functional.silu(gates) * values


def rope(x, cos, sin):
    even, odd, cos, sin = x[..., ::2], x[..., 1::2], cos[:, None], sin[:, None]
    return torch.stack((even * cos - odd * sin, odd * cos + even * sin), -1).flatten(-2)


def attention(q, k, v):
    return functional.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)[0]


def selective_scan(u, step, decay, entry, exit):
    state, rows = 0, []
    for x, dt, b, c in zip(*(each.unbind(1) for each in (u, step, entry, exit)), strict=True):
        state = torch.exp(dt[..., None] * decay) * state + (dt * x)[..., None] * b[:, None]
        rows.append((state * c[:, None]).sum(-1))
    return torch.stack(rows, 1)


def cross_entropy(logits, labels):
    return functional.cross_entropy(logits, labels, reduction="none")


def embedding_bag(table, ids, offsets):
    return functional.embedding_bag(ids, table, offsets, mode="sum", include_last_offset=True)


def segment_sum(x, ids):
    return torch.zeros(1000, x.shape[1]).index_add_(0, ids, x)


def csr_matmul(offsets, columns, values, dense):
    shape = len(offsets) - 1, len(dense)
    return torch.sparse_csr_tensor(offsets, columns, values, shape, check_invariants=False) @ dense


def int4_matvec(packed, scales, x):
    nibbles = torch.stack((packed & 15, packed >> 4), -1).view(*scales.shape, -1)
    return x @ ((nibbles.float() - 8) * scales[..., None]).flatten(1).T


def nearest(points, centres):
    return torch.cdist(points, centres).argmin(1)


def harris(image):
    def box(t):
        t = t[:-2] + t[1:-1] + t[2:]
        return t[:, :-2] + t[:, 1:-1] + t[:, 2:]

    dx, dy = image[:, 2:] - image[:, :-2], image[2:] - image[:-2]
    gx, gy = dx[:-2] + 2 * dx[1:-1] + dx[2:], dy[:, :-2] + 2 * dy[:, 1:-1] + dy[:, 2:]
    xx, yy, xy = box(gx * gx), box(gy * gy), box(gx * gy)
    return xx * yy - xy**2 - 0.04 * (xx + yy) ** 2


def heat(start):
    u, i = start.clone(), slice(1, -1)
    for _ in range(20):
        around = (
            u[:-2, i, i] + u[2:, i, i] + u[i, :-2, i] + u[i, 2:, i] + u[i, i, :-2] + u[i, i, 2:]
        )
        u[i, i, i] = 0.4 * u[i, i, i] + 0.1 * around
    return u


def time_warp(a, b):
    n, m, flipped = len(a), len(b), b.flip(0)
    before, last = torch.full((2, n + 1), math.inf)
    before[0] = 0
    for t in range(2, n + m + 1):
        low, end = max(1, t - m), min(n, t - 1) + 1
        above, diagonal = slice(low - 1, end - 1), torch.full((n + 1,), math.inf)
        best = torch.minimum(torch.minimum(last[above], last[low:end]), before[above])
        diagonal[low:end] = (a[above] - flipped[m - t + low : m - t + end]).abs() + best
        before, last = last, diagonal
    return last[n:]
