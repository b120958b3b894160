# %% [markdown]
"""
# 1. Expressions

**How do you describe a computation without saying how to run it?**

In NumPy, `2 * a + 1` runs at once, in two steps: one loop makes the array `2 * a`, and another adds
1 to it. A single loop would be faster, but NumPy never sees the whole formula.

A *compiler* does see it. It is a program that reads a description of a computation, and writes
instructions for the processor that carry it out. A function that it has written is called a
*kernel*. This course follows one compiler, refcomp, from the description to the kernel.

![The formula 2 * A[i] + 1 as a tree, with + at the top.](pictures/01_expressions.svg)

## A formula for one element

A *tensor* is an array that has a shape and a dtype, but need not have any values yet. The module
`te`, short for *tensor expression*, makes tensors. `te.placeholder` makes an input, whose values
you will give later. Its dtype is float32 unless you say otherwise.

`te.compute(shape, f)` makes the tensor whose element `i` is `f(i)`. A `name` is only for printing.
So is `show`, which this course uses to print something under a label.
"""

# %%
import judges
import numpy as np
from display import show
from grading import grade

import refcomp as rc
from refcomp import te

A = te.placeholder((6,), name="A")
B = te.compute((6,), lambda i: 2 * A[i] + 1, name="B")
show("B", B)

# %% [markdown]
"""
Nothing has been computed. `te.compute` called the lambda just once, and `i` was not a number. It
was an *axis*: a symbol that stands for every index from 0 to 5. Arithmetic on a symbol does not
give a number either. It gives the tree in the picture, which is called an *expression*.

`B.op` is the record of how `B` was defined. One definition can give several tensors, so `B.op.body`
is a list of expressions, and ours is the first. To get numbers, call `rc.evaluate` with a dict that
has an array for each placeholder.
"""

# %%
show("The expression of B[i]", B.op.body[0])

a = np.float32([1, 2, 3, 4, 5, 6])
show("The values of B", rc.evaluate(B, {A: a}))

# %% [markdown]
"""
## Choices

Suppose that each element should move one place to the right, with 0 coming in at the left. Python's
`if` cannot say that. It would have to choose now, while `i` still stands for all the indices.
"""

# %%
try:
    te.compute((6,), lambda i: A[i - 1] if i > 0 else 0)
except rc.ExprError as error:
    show("With Python's if", error)

# %% [markdown]
"""
`te.if_then_else(condition, x, y)` puts the choice into the tree, to be made later for each element.
Only the side that is chosen is computed, so `A[-1]` is never read. That matters: here a negative
index is an error, and does not count from the end.
"""

# %%
shifted = te.compute((6,), lambda i: te.if_then_else(i > 0, A[i - 1], 0))
show("Shifted", rc.evaluate(shifted, {A: a}))

# %% [markdown]
"""
Python's `and` fails as `if` does, so write `te.all(...)` for "all of these hold". (`&` works too,
if each comparison has its own brackets.) NumPy's functions do not work on expressions either. `te`
has its own, such as `te.abs` and `te.exp`.

A tensor of two dimensions takes a function of two axes. This one has `A` on two of its diagonals:
"""

# %%
band = te.compute((4, 6), lambda i, j: te.if_then_else(te.all(j >= i, j <= i + 1), A[j], 0))
show("A band", rc.evaluate(band, {A: a}))

# %% [markdown]
"""
## Exercise

`X` is a tensor of 3 rows and 4 columns. Return a tensor of 5 rows and 6 columns that has `X` in the
middle, and a border of zeros around it, as `np.pad(x, 1)` would.

Put your code in place of `raise NotImplementedError`, and run it again. `grade` calls your
function, and says either that it is right or what to try next.
"""


# %%
def framed(X):
    raise NotImplementedError


grade(framed, judges.framed)

# %% [markdown]
"""
In refcomp's source, [computation.py](../../refcomp/te/computation.py) has `te.compute`.

Next: [2. The oracle](02_oracle.py)
"""
