# %% [markdown]
"""
# 10. Models

**How does a whole neural network get into the compiler?**

To a compiler, a neural network is a long computation on arrays, and is called a *model*. It is made
of standard steps such as "multiply two matrices", which are its *operators*. Some of their inputs
are arrays that were learnt in training and no longer change: the *weights*.

A model is drawn as a *graph*. Its boxes are called nodes, like those of a tree, but each is far
more work: one use of an operator, on whole tensors. *ONNX* is a file format for such graphs, which
PyTorch and others can write.

![A graph of four operators: Transpose, MatMul, Add and Relu.](pictures/10_onnx.svg)

## A small model

ONNX also has a text form, used here for the graph in the picture. The first line gives versions.
`ir_version` is that of the file format, and has nothing to do with our loop IR. `["" : 21]` asks
for edition 21 of ONNX's own operators, whose family name is empty. Then come the model's name with
its input and output, the weights in angle brackets, and a line for each node. MatMul is the matrix
product, and Relu replaces each negative number by 0.

`rc.load` takes such a model, or the path of a file. Its summary calls the weights "parameters".
"""

# %%
import judges
import numpy as np
import onnx.parser
from display import show
from grading import grade

import refcomp as rc
from refcomp import kernels, te

graph = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 21]>
    layer (float[3, 2] x) => (float[3, 2] y)
    <float[2, 2] w = {1, 2, 3, 4}, float[2] b = {1, -1}> {
        t = Transpose(w)
        p = MatMul(x, t)
        q = Add(p, b)
        y = Relu(q)
    }""")
model = rc.load(graph)
show("The model", model.summary())

# %% [markdown]
"""
## An operator is a function from tensors to tensors

There is nothing new to learn here. For each operator, refcomp has a Python function that calls
`te.compute`. `kernels.onnx_operator` finds it by name.
"""

# %%
X = te.placeholder((3, 2), name="X")
W = te.placeholder((2, 2), name="W")
show("Relu", kernels.onnx_operator("Relu")(X).op.body[0])
show("MatMul", kernels.onnx_operator("MatMul")(X, W).op.body[0])

# %% [markdown]
"""
To read a model in, refcomp makes a placeholder for each input, and calls these functions node by
node. That is *tracing*. What comes out is a program of stages, like those that you have written,
and `auto_schedule` does the rest.

`rc.backend.run_model` compiles a model and runs it. `model.check()` compares it with the oracle. It
does so kernel by kernel, so that a fault is found where it arises.
"""

# %%
x = np.float32([[1, 0], [0, 1], [-1, -1]])
show("The output", rc.backend.run_model(graph, [x])[0])
show("The check", model.check())

# %% [markdown]
"""
Four nodes became one kernel, and the time is that of one run. Passes did that: there are passes on
a graph, as there are on loops. The Transpose reads only weights, so it was done once, while
compiling. That is *constant folding*. Lesson 12 shows how the other three were joined.

## An operator of your own

`kernels.operator` adds a function to the known operators. A *domain* is a family name that keeps
yours apart from ONNX's own. The function's ordinary parameters are the node's inputs. Those after
the `*` are its *attributes*: settings that are written in the model, in angle brackets.

An operator should take a tensor of any number of dimensions. `lambda *i` collects all the axes in a
tuple, and `x[i]` uses them all. `te.min(a, b)` and `te.max(a, b)` give the smaller and the larger
of two expressions.
"""


# %%
@kernels.operator("Cap", domain="course")
def cap(x, *, limit=1.0):
    return te.compute(x.shape, lambda *i: te.min(x[i], limit))


capped = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["course" : 1]>
    capped (float[3, 2] x) => (float[3, 2] y) { y = course.Cap<limit = 0.5>(x) }""")
show("Capped at 0.5", rc.backend.run_model(capped, [x])[0])

# %% [markdown]
"""
## Exercise

Define an operator that replaces each negative element by 0, squares the result, and multiplies it
by `scale`. It must work for any number of dimensions. The grader adds it to the known operators,
and runs it in a model.
"""


# %%
def squared_relu(x, *, scale=1.0):
    raise NotImplementedError


grade(squared_relu, judges.squared_relu)

# %% [markdown]
"""
In refcomp's source, [tracing.py](../../refcomp/graph/tracing.py) calls the function of each node.

Next: [11. Testing a back end](11_testing_a_back_end.py)
"""
