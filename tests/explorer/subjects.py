"""The programs and models that the explorer's tests look at."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
from onnx import numpy_helper

import refcomp as rc
from refcomp import te
from tests.graph.text import parse

HOSTILE = "</script><script>alert(1)</script>"


def views(explanation):
    return json.loads(re.search('type="application/json">(.*?)</script>', explanation.html())[1])


def matmul(*sizes):
    path = Path(__file__).parents[2] / "examples" / "matmul.py"
    return runpy.run_path(str(path))["program"](*sizes)


def blur(placement="tiled", rows=16, columns=20, name="A"):
    """Two passes of three taps. The first is "tiled" 4 by 5, "inlined", or "whole"."""
    A = te.placeholder((rows + 2, columns + 2), name=name)
    P = te.compute((rows + 2, columns), lambda y, x: A[y, x] + A[y, x + 1] + A[y, x + 2], name="P")
    Q = te.compute((rows, columns), lambda y, x: P[y, x] + P[y + 1, x] + P[y + 2, x], name="Q")
    s = te.create_schedule(Q.op)
    if placement == "tiled":
        _, across, _, _ = s[Q].tile(*Q.op.axis, 4, 5)
        s[P].compute_at(s[Q], across)
    if placement == "inlined":
        s[P].compute_inline()
    return s, [A, Q]


def attention(n=50, d=32):
    Q, K, V = (te.placeholder((n, d), name=name) for name in "QKV")
    k, (j, m, p) = te.reduce_axis((0, d), "k"), (te.reduce_axis((0, n), "j") for _ in range(3))
    S = te.compute((n, n), lambda a, b: te.sum(Q[a, k] * K[b, k], axis=k), name="S")
    M = te.compute((n,), lambda a: te.max(S[a, j], axis=j), name="M")
    E = te.compute((n, n), lambda a, b: te.exp(S[a, b] - M[a]), name="E")
    Z = te.compute((n,), lambda a: te.sum(E[a, m], axis=m), name="Z")
    Y = te.compute((n, d), lambda a, c: te.sum(E[a, p] / Z[a] * V[p, c], axis=p), name="Y")
    return rc.auto_schedule([Y]), [Q, K, V, Y]


def decoder(layers=30, width=16):
    """Attention over an open number of tokens, and a perceptron, with residuals."""
    layer = """
        q{n} = MatMul(x{n}, wq{n})  k{n} = MatMul(x{n}, wk{n})  t{n} = Transpose(k{n})
        s{n} = MatMul(q{n}, t{n})  p{n} = Softmax(s{n})  a{n} = MatMul(p{n}, x{n})
        r{n} = Add(a{n}, x{n})  u{n} = MatMul(r{n}, wu{n})  h{n} = Relu(u{n})
        x{m} = Add(h{n}, r{n})
    """
    nodes = "".join(layer.format(n=n, m=n + 1) for n in range(layers))
    rows = f"float[tokens, {width}]"
    model = parse(f"main_graph ({rows} x0) => ({rows} y) {{ {nodes} y = Tanh(x{layers}) }}")
    random = np.random.default_rng(0)
    for name in (f"w{kind}{n}" for n in range(layers) for kind in "qku"):
        weight = random.normal(0, 0.01, (width, width)).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weight, name))
    for position, node in enumerate(model.graph.node):
        node.name = f"/layers.{position // 10}/{node.output[0][0]}/{node.op_type}"
    return model


def convolution():
    """Its input is padded, by a kernel of its own, before the products are summed."""
    model = parse("""g (float[1, 32, 16, 16] x) => (y) {
        c = Conv<pads = [1, 1, 1, 1]>(x, w) r = Relu(c) i = Identity(r) y = GlobalMaxPool(i)
    }""")
    weight = np.random.default_rng(0).normal(size=(32, 32, 3, 3)).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    return model
