"""Lesson 10: a model is a graph of tensor expressions, cut into kernels.

The real thing: refcomp/graph/tracing.py, and the passes in refcomp/compiler/pipeline.py.
"""

import numpy as np
import onnx.parser
from grading import grade

import refcomp as rc
from refcomp import kernels, te

model = rc.load(
    onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 21]>
    layer (float[64, 2] x) => (float[64, 2] y)
    <float[2, 2] w = {1, 2, 3, 4}, float[2] b = {1, -1}> {
        [turn] t = Transpose(w)
        [product] p = MatMul(x, t)
        [bias] q = Add(p, b)
        [activation] y = Relu(q)
    }""")
)
print(model.summary())

# Each operator is an ordinary function from tensors to tensors. Importing a model calls them.
X = te.placeholder((64, 2), name="X")
print("Relu is", kernels.onnx_operator("Relu")(X).op.body[0])

# Then the graph is simplified. The Transpose depends on no input, so it is computed now. The Add
# and the Relu join the loops of the MatMul, so that four nodes become one kernel.
print(rc.explain(model, measure=False))

# An error bound says little after several layers, so each kernel is checked on its own inputs.
print(model.check())


def squared_relu(x, *, scale=1.0):
    """Exercise: define this operator, for any rank: `scale` times the square of max(x, 0)."""
    raise NotImplementedError


def judge(answer):
    answer(X)
    kernels.operator("SquaredRelu", domain="course")(answer)
    custom = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["course" : 1]>
        g (float[2, 1, 2] x) => (float[2, 1, 2] y) { y = course.SquaredRelu<scale = 0.5>(x) }""")
    rc.load(custom).check()
    (y,) = rc.backend.run_model(custom, [np.float32([[[-2, 0]], [[2, 4]]])])
    assert y.tolist() == [[[0, 0]], [[2, 8]]], f"it gives {y.tolist()} for -2, 0, 2 and 4"


grade(squared_relu, judge)
