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
