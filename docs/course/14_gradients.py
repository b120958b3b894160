# %% [markdown]
"""
# 14. Gradients

**Can a compiler work out derivatives for you?**

To train a model, one measures how wrong it is by a single number, the *loss*. Then one nudges each
weight in the direction that lowers the loss. For that one needs the loss's derivative with respect
to each element of a tensor. Together these derivatives are the tensor's *gradient*, which has the
tensor's shape. This lesson writes `dx` for the gradient of `x`, so `dx[k]` is d(loss) / d(x[k]).

Gradients are found from the loss backwards, one stage at a time. Say that a stage computes `y` from
`x`, and `dy` is known already. A nudge to `x[k]` moves each `y[i]` that reads it, and each of those
moves the loss. The chain rule adds up these effects:

    dx[k] = the sum over i of dy[i] * (the derivative of y[i] with respect to x[k])

![Values flow from x to y. Gradients flow back along the same arrows.](pictures/14_gradients.svg)

## A gradient is one more formula

A formula is a tree, and each kind of node has a known derivative. So a program can apply the chain
rule, which is called *automatic differentiation*. `te.gradient(y, [x], head=dy)` returns a list
with the gradient of each input that you name. `head` is its word for the gradient that is known.

For `y = x * x` the derivative is `2 * x`, so expect `2 * x * dy` in some form. The listing labels
the result `d_x`.
"""

# %%
import judges
import numpy as np
from display import show
from grading import grade

import refcomp as rc
from refcomp import te

x = te.placeholder((5,), name="x")
y = te.compute((5,), lambda i: x[i] * x[i], name="y")
dy = te.placeholder((5,), name="dy")
(dx,) = te.gradient(y, [x], head=dy)
show("The gradient of a square", rc.lower(te.create_schedule(dx.op), [x, dy, dx]))

# %% [markdown]
"""
`dx` is an ordinary tensor. It can be scheduled, fused, checked and built like any other.

## Reads turn around

In the picture, `y[i] = x[i] + 3 * x[i + 1]`. So `x[2]` is read twice: by `y[2]` with a factor of 1,
and by `y[1]` with a factor of 3. Its gradient is `dy[2] + 3 * dy[1]`. Where the formula looks one
place to the right, its gradient looks one to the left. The two ends are read only once, and the
compiler adds conditions for them.
"""

# %%
y = te.compute((4,), lambda i: x[i] + 3 * x[i + 1], name="y")
dy = te.placeholder((4,), name="dy")
(dx,) = te.gradient(y, [x], head=dy)
show("The gradient of the picture", rc.lower(te.create_schedule(dx.op), [x, dy, dx]))

# %% [markdown]
"""
## Is it right?

A derivative can be measured. Nudge one element of `x`, and see how far the loss moves. Take the sum
of `y` as the loss, so that each element of `dy` is 1.
"""

# %%
values = np.float32([1, 2, 3, 4, 5])
show("Derived", rc.evaluate(dx, {x: values, dy: np.ones(4, "float32")}))

loss = rc.evaluate(y, {x: values}).sum()
nudges = 0.125 * np.eye(5, dtype="float32")  # each row nudges one element
show("Measured", np.array([rc.evaluate(y, {x: values + n}).sum() - loss for n in nudges]) / 0.125)

# %% [markdown]
"""
Measuring takes a run for each element, and a model has millions. The derived formula gives them all
in one run.

## Exercise

Do the compiler's job once. `W` has 3 rows and 5 columns, `x` has 5 elements, and `y` has 3:

    y[i] = the sum over k of W[i, k] * x[k] * x[k]

Given `dy`, return the tensor `dx`. Write it with `te.compute`, and without `te.gradient`. Start by
asking which elements of `y` read `x[k]`.
"""


# %%
def gradient_by_hand(W, x, dy):
    raise NotImplementedError


grade(gradient_by_hand, judges.gradient_by_hand)

# %% [markdown]
"""
[Writing an operator](../custom-operators.md) uses such gradients to train in PyTorch.

Next: [15. GPUs](15_gpus.py)
"""
