"""Small models for the tests of deployment, each with its meaning in NumPy."""

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

_random = np.random.default_rng(0)
W = _random.integers(-3, 4, (8, 20)).astype("float32")
B = _random.integers(-3, 4, 20).astype("float32")
V = _random.integers(-3, 4, (20, 5)).astype("float32")
X = _random.integers(-3, 4, (2, 8)).astype("float32")


def parse(graph, opset=20, **initializers):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(x, k) for k, x in initializers.items())
    return model


def perceptron():
    graph = """net (float[2, 8] x) => (float[2, 5] y, float[40] flat) {
        product = MatMul(x, w)
        biased = Add(product, b)
        hidden = Relu(biased)
        y = MatMul(hidden, v)
        flat = Reshape(hidden, shape)
    }"""
    return parse(graph, w=W, b=B, v=V, shape=np.array([40]))


def perceptron_outputs(x=X, w=W, b=B, v=V):
    hidden = np.maximum(x @ w + b, 0)
    return {"y": hidden @ v, "flat": hidden.reshape(40)}


def lookup():
    """Its outputs are gathered, repeated, passed through and constant."""
    graph = """net (int64[3] at) => (float[3] found, float[3] again, int64[3] same, float[4] all) {
        found = Gather(table, at)
        again = Identity(found)
        same = Identity(at)
        all = Identity(table)
    }"""
    return parse(graph, table=np.array([10, 20, 30, 40], "float32"))


LOOKUP_INPUTS = {"at": np.array([-1, 0, 1])}
LOOKUP_OUTPUTS = {
    "found": [40, 10, 20],
    "again": [40, 10, 20],
    "same": [-1, 0, 1],
    "all": [10, 20, 30, 40],
}


def convolutional():
    graph = """net (float[1, 3, 20, 20] x) => (float[1, 10] y) {
        a = Conv <pads = [1, 1, 1, 1]> (x, first)
        b = Relu(a)
        c = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (b)
        d = Conv <pads = [1, 1, 1, 1]> (c, second)
        e = GlobalAveragePool(d)
        f = Flatten(e)
        g = MatMul(f, dense)
        y = Softmax(g)
    }"""
    shapes = {"first": (32, 3, 3, 3), "second": (32, 32, 3, 3), "dense": (32, 10)}
    random = np.random.default_rng(1)
    return parse(graph, **{k: random.standard_normal(s, "float32") / 9 for k, s in shapes.items()})


def rows():
    """The perceptron on any number of rows. `scale` has one value for each."""
    graph = """net (float[n, 8] x, float[n, 1] scale) => (float[n, 5] y, float[m] flat) {
        product = MatMul(x, w)
        hidden = Relu(product)
        unscaled = MatMul(hidden, v)
        y = Mul(unscaled, scale)
        flat = Reshape(hidden, shape)
    }"""
    return parse(graph, w=W, v=V, shape=np.array([-1]))


def rows_case(n):
    random = np.random.default_rng(n)
    x, scale = (random.integers(-3, 4, (n, width)).astype("float32") for width in (8, 1))
    hidden = np.maximum(x @ W, 0)
    return {"x": x, "scale": scale}, {"y": hidden @ V * scale, "flat": hidden.reshape(-1)}


def deciding():
    """Data decides a size, a branch, and the turns of a loop that stacks rows."""
    return parse("""net (float[n] x, int64 turns) => (
        int64[1, found] at, float[k] chosen, float[t, n] stack, float[n] last, float[n] same
    ) {
        positive = Relu(x)
        at = NonZero(positive)
        zero = Constant <value = int64 {0}> ()
        any = Greater(turns, zero)
        chosen = If (any) <
            then_branch = a () => (float[n] p) { p = Neg(x) },
            else_branch = b () => (float[m] q) { q = Concat <axis = 0> (x, x) }>
        last, stack = Loop (turns, , x) <
            body = c (int64 i, bool go, float[n] s) => (bool on, float[n] next, float[n] row) {
                on = Identity(go)
                next = Add(s, x)
                row = Neg(s)
            }>
        same = Identity(x)
    }""")


def deciding_case(n, turns):
    x = np.random.default_rng(n).integers(-3, 4, n).astype("float32")
    return {"x": x, "turns": np.array(turns)}, {
        "at": np.array(np.nonzero(x > 0)),
        "chosen": -x if turns else np.concatenate([x, x]),
        "stack": -np.arange(1, turns + 1, dtype="float32")[:, None] * x,
        "last": (turns + 1) * x,
        "same": x,
    }


DECIDING_SIZES = [(5, 3), (0, 2), (1, 0), (300, 40), (7, 1)]


def branching():
    """Its inputs and its output have fixed shapes."""
    return parse("""net (float[4] x, bool c) => (float[4] y) { y = If (c) <
        then_branch = a () => (float[4] p) { p = Relu(x) },
        else_branch = b () => (float[4] q) { q = Neg(x) }> }""")
