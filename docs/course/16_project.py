# %% [markdown]
"""
# 16. Project: a lowering of your own

**Can you write the compiler yourself?**

A small one, yes, in about 60 lines. It takes tensors from `te`, and writes their loops as Python
text. The grader runs that text, and compares the result with the oracle. Allow an hour or two.

![From a tree to text, from a stage to loops, and from stages to main.](pictures/16_project.svg)

## What you are given

You need only lesson 9's nodes, two more of them, and a few parts of a tensor `T`.

| this | is |
|---|---|
| `ir.Select` | an `if_then_else`, with the nodes `condition`, `if_true` and `if_false` |
| `ir.Cast` | the node `value` in another dtype, which listings may hide. Just use `value` |
| `T.name`, `T.shape` | its name, which no other tensor has, and its extents |
| `T.op.axis`, `T.op.reduce_axis` | its axes. The second is empty unless `T` is a sum |
| `axis.var.name` | the name of an axis, which is that of its `ir.Var` in the tree |
| `axis.dom.min`, `axis.dom.extent` | its first value, and how many values it has |
| `T.op.values[0]` | the tree of one element. For a sum, unlike `T.op.body[0]`, of one term |
| `T.op.input_tensors` | the tensors that it reads |

A first value or an extent is an expression. In an f-string it prints as its number, and to compute
with it, use `int(extent)`.
"""

# %%
import numpy as np
import project_judge
from display import show
from grading import grade

import refcomp as rc
from refcomp import ir, te

A = te.placeholder((3, 4), name="A")
k = te.reduce_axis((1, 4), name="k")
S = te.compute((3,), lambda i: te.sum(A[i, k] * 2, axis=k), name="S")
for axis in [*S.op.axis, *S.op.reduce_axis]:
    print(f"{axis.var.name} starts at {axis.dom.min}, and has {axis.dom.extent} values")
show("One term of S", S.op.values[0])
show("S reads", S.op.input_tensors)

# %% [markdown]
"""
## A lowering that can only add

This is your starting point. `expression` turns a tree into text, and calls itself for the parts.
`stage` gives the lines for one tensor. `my_lowering` puts them in a function `main`, which takes
the inputs and then the output.
"""


# %%
def expression(node):
    if isinstance(node, ir.Const):
        return repr(node.value)
    if isinstance(node, ir.Var):
        return node.name
    if isinstance(node, ir.Load):
        indices = ", ".join(expression(index) for index in node.indices)
        return f"{node.source.name}[{indices or '()'}]"
    if isinstance(node, ir.Call) and node.op == "add":
        return f"({expression(node.args[0])} + {expression(node.args[1])})"
    kind = f'the call "{node.op}"' if isinstance(node, ir.Call) else type(node).__name__
    raise NotImplementedError(f"`expression` does not know {kind}, as in {node}")


def stage(tensor, factor):
    axis = tensor.op.axis[0]
    return [
        f"for {axis.var.name} in range({axis.dom.extent}):",
        f"    {tensor.name}[{axis.var.name}] = {expression(tensor.op.values[0])}",
    ]


def my_lowering(inputs, output, factor=None):
    names = [tensor.name for tensor in [*inputs, output]]
    lines = stage(output, factor)
    return "\n".join([f"def main({', '.join(names)}):", *("    " + line for line in lines)])


# %% [markdown]
"""
Python's `exec` runs the text, which defines `main`. The grader does the same, with arrays that
watch each load and store as the interpreter does.
"""

# %%
X = te.placeholder((4,), name="X")
Y = te.compute((3,), lambda i: X[i] + X[i + 1], name="Y")
text = my_lowering([X], Y)
show("The text", text)

defined = {}
exec(text, defined)
x, y = np.float32([1, 2, 3, 4]), np.empty(3, "float32")
defined["main"](x, y)
show("Its result", y)
show("The oracle's", rc.evaluate(Y, {X: x}))

# %% [markdown]
"""
## Exercise

Change the three functions above, one milestone at a time. The grader stops at the first program
that goes wrong, and shows you its formulas and your text. In a notebook, run the cell with your
functions again before you grade.

1. **Arithmetic.** Add the calls "sub", "mul", "div", "floordiv", "floormod" and "max". Each has two
   arguments. In Python they are `-`, `*`, `/`, `//`, `%` and `max(a, b)`.
2. **Any number of dimensions** (lesson 3). Write a loop for each axis, one inside the other. With
   no axes there is no loop, and the one element is `T[()]`.
3. **Choices** (lesson 1). Add `ir.Select` and `ir.Cast`, and the calls "lt", "le", "eq", "ne" and
   "and", which are `<`, `<=`, `==`, `!=` and `and`. (On whole numbers "and" was `&`, but here it
   only joins conditions.) There is no `>`: `te` turns it around.
4. **Sums** (lesson 3). Start the element at 0, and add the terms in a loop for each reduce axis.
5. **Several stages** (lessons 3 and 5). Compute each producer at root, once, before its consumers.
   Your text can get a buffer with `P = allocate((3, 4))`: the grader supplies that function.
   The tensors in `inputs` get no loops. Neither they nor the output get an `allocate`, since they
   are arguments.
6. **A split** (lesson 4). If `factor` is a number, split the first axis of the output by it. The
   inner loop is `range(factor)`. The factor may not divide the extent, so use a guard.
7. **Random programs** (lesson 11). There is nothing to add, if the rest is right.
"""

# %%
grade(my_lowering, project_judge.my_lowering)

# %% [markdown]
"""
## Where to go from here

Your lowering has the shape of the real one. To take it further, inline a producer, or share the
buffers' memory with your planner from lesson 12. The oracle will tell you if you break something.

[The architecture](../architecture.md) gives an order in which to read refcomp's own source.
"""
