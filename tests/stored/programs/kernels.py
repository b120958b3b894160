# The examples of kernels.md in release 0.1.0.
import numpy as np
import refcomp as rc
from refcomp import kernels, te

batch = te.var("batch")
x = te.placeholder((batch, 8), name="x")
w = te.placeholder((4, 8), name="w")
y = kernels.softmax(kernels.relu(kernels.dense(x, w)))

rng = np.random.default_rng(0)
feeds = {x: rng.random((3, 8), "float32"), w: rng.random((4, 8), "float32")}
assert np.allclose(rc.evaluate(y, feeds).sum(axis=1), 1)

data = te.placeholder((1, 2, 4), name="data")
zeros = {data: np.zeros((1, 2, 4), "float32")}

old, new = kernels.onnx_operator("Softmax", 11), kernels.onnx_operator("Softmax", 13)
assert rc.evaluate(old(data), zeros).max() == 0.125  # over axes 1 and 2 together
assert rc.evaluate(new(data), zeros).max() == 0.25  # over the last axis

norms = kernels.onnx_operator("ReduceL2")(data, [-1], keepdims=0)
assert norms.shape == (1, 2)

@kernels.operator("Cube", since=1, unspecified=("An integer that overflows wraps around.",))
def cube(x, *, scale=1):
    return te.compute(x.shape, lambda *i: scale * x[i] * x[i] * x[i], name="cube")


cubes = kernels.onnx_operator("Cube")(te.constant([1, 2, 3]), scale=2)
assert rc.evaluate(cubes).tolist() == [2, 16, 54]
