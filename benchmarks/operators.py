"""Operators as a user would write them, under `auto_schedule`, against ONNX Runtime and NumPy."""

import math
import sys
from statistics import median

import numpy as np
import onnx
from threadpoolctl import threadpool_limits

import refcomp as rc
from benchmarks import peers
from benchmarks.timing import THREADS, medians, print_table, require_close
from refcomp import te


def softmax(x):
    r, s = (te.reduce_axis((0, x.shape[-1])) for _ in range(2))
    peak = te.compute(x.shape[:-1], lambda *i: te.max(x(*i, r), axis=r))
    weights = te.compute(x.shape, lambda *i: te.exp(x(*i) - peak(*i[:-1])))
    total = te.compute(x.shape[:-1], lambda *i: te.sum(weights(*i, s), axis=s))
    return te.compute(x.shape, lambda *i: weights(*i) / total(*i[:-1]))


def numpy_softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def layer_norm(x, scale, bias):
    rows, n = map(int, x.shape)
    r, s = te.reduce_axis((0, n)), te.reduce_axis((0, n))
    mean = te.compute((rows,), lambda i: te.sum(x[i, r] / n, axis=r))
    squares = te.compute((rows,), lambda i: te.sum((x[i, s] - mean[i]) * (x[i, s] - mean[i]), s))
    return te.compute(
        x.shape,
        lambda i, j: (x[i, j] - mean[i]) / te.sqrt(squares[i] / n + 1e-5) * scale[j] + bias[j],
    )


def numpy_layer_norm(x, scale, bias):
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * scale + bias


def gelu(x):
    return te.compute(x.shape, lambda i, j: 0.5 * x[i, j] * (1 + te.erf(x[i, j] / math.sqrt(2))))


def depthwise(x, w):
    batch, channels, height, width = map(int, x.shape)

    def pad(n, c, y, z):
        inside = te.all(y >= 1, y <= height, z >= 1, z <= width)
        return te.if_then_else(inside, x[n, c, y - 1, z - 1], 0.0)

    padded = te.compute((batch, channels, height + 2, width + 2), pad)
    p, q = te.reduce_axis((0, 3)), te.reduce_axis((0, 3))
    return te.compute(
        x.shape, lambda n, c, y, z: te.sum(padded[n, c, y + p, z + q] * w[c, 0, p, q], [p, q])
    )


def attention(q, k, v):
    heads, length, depth = map(int, q.shape)
    d, j = te.reduce_axis((0, depth)), te.reduce_axis((0, length))
    scores = te.compute((heads, length, length), lambda h, a, b: te.sum(q[h, a, d] * k[h, b, d], d))
    weights = softmax(scores / math.sqrt(depth))
    return te.compute(q.shape, lambda h, a, e: te.sum(weights[h, a, j] * v[h, j, e], axis=j))


def numpy_attention(q, k, v):
    return numpy_softmax(q @ k.transpose(0, 2, 1) / math.sqrt(q.shape[2])) @ v


def transpose(x):
    return te.compute(x.shape[::-1], lambda i, j: x[j, i])


def column_sums(x):
    r = te.reduce_axis((0, x.shape[0]))
    return te.compute(x.shape[1:], lambda j: te.sum(x[r, j], axis=r))


_ATTENTION = """k = Transpose<perm = [0, 2, 1]>(b)  s = MatMul(a, k)
    c8 = Constant<value_float = 8.0>()  t = Div(s, c8)  p = Softmax(t)  y = MatMul(p, c)"""
_DEPTHWISE = "y = Conv<group = {}, pads = [1, 1, 1, 1]>(a, b)"
_COLUMN_SUMS = "axes = Constant<value_ints = [0]>()  y = ReduceSum<keepdims = 0>(a, axes)"

# The definition, the shapes, the same in ONNX, and in NumPy where NumPy can say it.
CASES = [
    *((softmax, [s], "y = Softmax(a)", numpy_softmax) for s in [(1536, 128), (1024, 1000)]),
    *(
        (layer_norm, [s, s[1:], s[1:]], "y = LayerNormalization(a, b, c)", numpy_layer_norm)
        for s in [(512, 768), (4096, 1000)]
    ),
    (gelu, [(512, 3072)], "y = Gelu(a)", None),
    *(
        (depthwise, [(1, c, n, n), (c, 1, 3, 3)], _DEPTHWISE.format(c), None)
        for c, n in [(144, 56), (576, 14)]
    ),
    *((attention, [(12, n, 64)] * 3, _ATTENTION, numpy_attention) for n in (128, 1024)),
    *(
        (transpose, [s], "y = Transpose(a)", lambda x: np.ascontiguousarray(x.T))
        for s in [(2048, 2048), (1000, 777)]
    ),
    *((column_sums, [s], _COLUMN_SUMS, lambda x: x.sum(0)) for s in [(4096, 1024), (50000, 30)]),
]


def measure(definition, shapes, nodes, in_numpy):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
    feeds = dict(zip("abc", arrays, strict=False))
    ports = ", ".join(f"float{list(array.shape)} {name}" for name, array in feeds.items())
    text = f'<ir_version: 10, opset_import: ["": 21]> g ({ports}) => (y) {{ {nodes} }}'
    peer = peers.onnxruntime(onnx.parser.parse_model(text).SerializeToString(), feeds)

    inputs = [te.placeholder(shape) for shape in shapes]
    output = definition(*inputs)
    kernel = rc.build(rc.auto_schedule(output), [*inputs, output])
    result = np.empty_like(peer())
    kernel(*arrays, result)
    require_close(result, peer())
    contenders = {"refcomp": lambda: kernel(*arrays, result), "ONNX Runtime": peer}
    return medians(contenders | ({"NumPy": lambda: in_numpy(*arrays)} if in_numpy else {}), 0.15)


def main(*only):
    rows, ratios = [], []
    with threadpool_limits(THREADS):
        for case in (case for case in CASES if case[0].__name__ in only or not only):
            ours, *others = measure(*case).values()
            ratios.append(min(others) / ours)
            times = [*(round(1e6 * seconds) for seconds in (ours, *others)), ""][:3]
            rows.append([case[0].__name__, case[1][0], *times, f"{ratios[-1]:.2f}"])
    rows.append(["median", "", "", "", "", f"{median(ratios):.2f}"])
    print_table(["operator", "input", "refcomp, µs", "ONNX Runtime", "NumPy", "ratio"], rows)
    print("The depthwise rows deny ONNX Runtime the blocked layout that it uses in a network.")


if __name__ == "__main__":
    main(*sys.argv[1:])
