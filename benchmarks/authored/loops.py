"""The operators as plain Numba loops, which share their outer loop if there are several threads."""

import numba
import numpy as np
from numba import prange
from numpy import float32

from benchmarks.timing import THREADS

serial = numba.njit(fastmath=True, cache=True)
threaded = numba.njit(fastmath=True, parallel=True) if THREADS > 1 else serial


@threaded
def rms_norm(x, residual, weight):
    y, total = np.empty_like(x), np.empty_like(x)
    for i in prange(len(x)):
        squares = float32(0)
        for j in range(len(weight)):
            value = total[i, j] = x[i, j] + residual[i, j]
            squares += value * value
        scale = float32(1 / np.sqrt(squares / len(weight) + 1e-6))
        for j in range(len(weight)):
            y[i, j] = total[i, j] * scale * weight[j]
    return y, total


@threaded
def swiglu(x):
    half = x.shape[1] // 2
    y = np.empty((len(x), half), float32)
    for i in prange(len(x)):
        for j in range(half):
            y[i, j] = x[i, j] / (float32(1) + np.exp(-x[i, j])) * x[i, half + j]
    return y


@threaded
def rope(x, cos, sin):
    y = np.empty_like(x)
    for b in prange(len(x)):
        for t in range(x.shape[1]):
            for h in range(x.shape[2]):
                for d in range(cos.shape[1]):
                    even, odd = x[b, t, h, 2 * d], x[b, t, h, 2 * d + 1]
                    y[b, t, h, 2 * d] = even * cos[t, d] - odd * sin[t, d]
                    y[b, t, h, 2 * d + 1] = odd * cos[t, d] + even * sin[t, d]
    return y


@threaded
def attention(q, k, v):
    heads, length, width = q.shape
    y, scale = np.zeros_like(v), float32(width**-0.5)
    for h in prange(heads):
        for a in range(length):
            peak, total = float32(-1e30), float32(0)
            for b in range(a + 1):
                score = float32(0)
                for d in range(width):
                    score += q[h, a, d] * k[h, b, d]
                higher = max(peak, score * scale)
                kept, weight = np.exp(peak - higher), np.exp(score * scale - higher)
                peak, total = higher, total * kept + weight
                for d in range(width):
                    y[h, a, d] = y[h, a, d] * kept + weight * v[h, b, d]
            for d in range(width):
                y[h, a, d] /= total
    return y


@threaded
def selective_scan(u, step, decay, entry, exit):
    y = np.empty_like(u)
    for b in prange(len(u)):
        state = np.zeros_like(decay)
        for t in range(u.shape[1]):
            for d in range(len(decay)):
                total, dt = float32(0), step[b, t, d]
                for n in range(decay.shape[1]):
                    fresh = dt * entry[b, t, n] * u[b, t, d]
                    state[d, n] = np.exp(dt * decay[d, n]) * state[d, n] + fresh
                    total += state[d, n] * exit[b, t, n]
                y[b, t, d] = total
    return y


@threaded
def cross_entropy(logits, labels):
    loss = np.empty(len(labels), float32)
    for i in prange(len(labels)):
        peak, total = logits[i].max(), float32(0)
        for k in range(logits.shape[1]):
            total += np.exp(logits[i, k] - peak)
        loss[i] = 0 if labels[i] == -100 else np.log(total) + peak - logits[i, labels[i]]
    return loss


@threaded
def embedding_bag(table, ids, offsets):
    bags = np.zeros((len(offsets) - 1, table.shape[1]), float32)
    for b in prange(len(bags)):
        for k in range(offsets[b], offsets[b + 1]):
            row = ids[k]
            for d in range(table.shape[1]):
                bags[b, d] += table[row, d]
    return bags


@serial
def segment_sum(x, ids):
    sums = np.zeros((1000, x.shape[1]), float32)
    for i in range(len(x)):
        row = ids[i]
        for j in range(x.shape[1]):
            sums[row, j] += x[i, j]
    return sums


@threaded
def csr_matmul(offsets, columns, values, dense):
    product = np.zeros((len(offsets) - 1, dense.shape[1]), float32)
    for i in prange(len(product)):
        for k in range(offsets[i], offsets[i + 1]):
            column, value = columns[k], values[k]
            for j in range(dense.shape[1]):
                product[i, j] += value * dense[column, j]
    return product


@threaded
def int4_matvec(packed, scales, x):
    y = np.empty((len(x), len(packed)), float32)
    for i in range(len(x)):
        even, odd = x[i, ::2].copy(), x[i, 1::2].copy()
        for n in prange(len(packed)):
            total = float32(0)
            for g in range(scales.shape[1]):
                part, pairs, a, b = float32(0), packed[n, 64 * g :], even[64 * g :], odd[64 * g :]
                for k in range(64):
                    low, high = float32(pairs[k] & np.uint8(15)), float32(pairs[k] >> np.uint8(4))
                    part += (low - float32(8)) * a[k] + (high - float32(8)) * b[k]
                total += part * scales[n, g]
            y[i, n] = total
    return y


@threaded
def nearest(points, centres):
    found = np.empty(len(points), np.int64)
    for i in prange(len(points)):
        best = float32(1e30)
        for j in range(len(centres)):
            distance = float32(0)
            for k in range(points.shape[1]):
                distance += (points[i, k] - centres[j, k]) ** 2
            if distance < best:
                best, found[i] = distance, j
    return found


@threaded
def harris(image):
    rows, columns, two = image.shape[0] - 2, image.shape[1] - 2, float32(2)
    gx, gy = np.empty((rows, columns), float32), np.empty((rows, columns), float32)
    for y in prange(rows):
        top, middle, bottom = image[y], image[y + 1], image[y + 2]
        for x in range(columns):
            sides = top[x + 2] - top[x] + bottom[x + 2] - bottom[x]
            gx[y, x] = sides + two * (middle[x + 2] - middle[x])
            sides = bottom[x] - top[x] + bottom[x + 2] - top[x + 2]
            gy[y, x] = sides + two * (bottom[x + 1] - top[x + 1])
    corners = np.empty((rows - 2, columns - 2), float32)
    for y in prange(rows - 2):
        for x in range(columns - 2):
            xx = yy = xy = float32(0)
            for a in range(3):
                for b in range(3):
                    u, v = gx[y + a, x + b], gy[y + a, x + b]
                    xx, yy, xy = xx + u * u, yy + v * v, xy + u * v
            corners[y, x] = xx * yy - xy * xy - float32(0.04) * (xx + yy) * (xx + yy)
    return corners


@threaded
def _heat_step(u, new):
    for z in prange(u.shape[0] - 2):
        for y in range(u.shape[1] - 2):
            for x in range(u.shape[2] - 2):
                around = u[z, y + 1, x + 1] + u[z + 2, y + 1, x + 1] + u[z + 1, y, x + 1]
                around += u[z + 1, y + 2, x + 1] + u[z + 1, y + 1, x] + u[z + 1, y + 1, x + 2]
                own = float32(0.4) * u[z + 1, y + 1, x + 1]
                new[z + 1, y + 1, x + 1] = own + float32(0.1) * around


def heat(start):
    u, new = start.copy(), start.copy()
    for _ in range(20):
        _heat_step(u, new)
        u, new = new, u
    return u


@numba.njit(cache=True)  # fastmath would assume that there are no infinities
def time_warp(a, b):
    cost = np.full((len(a) + 1, len(b) + 1), np.inf, float32)
    cost[0, 0] = 0
    for i in range(len(a)):
        for j in range(len(b)):
            best = min(min(cost[i, j], cost[i, j + 1]), cost[i + 1, j])
            cost[i + 1, j + 1] = abs(a[i] - b[j]) + best
    return cost[-1, -1:].copy()
