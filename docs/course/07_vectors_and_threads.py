# %% [markdown]
"""
# 7. Vectors and threads

**How does one core do several additions at once?**

A core computes on *registers*: a few dozen slots inside it, which are faster still than the cache.
A register can hold 4, 8 or 16 floats side by side, depending on the processor. Such a group is a
*vector*, and each place in it is a *lane*. One instruction adds two vectors, lane by lane, about as
quickly as it adds two single numbers. Code that works on single numbers is called *scalar*.

![Four sums lie in four lanes, and advance together.](pictures/07_vectors_and_threads.svg)

## A plain kernel, timed

For each point `X[i]` on a line, this program sums its distances to all the points `Y[k]`.
"""

# %%
import judges
import numpy as np
from display import best_time, show
from grading import grade

import refcomp as rc
from refcomp import te

X = te.placeholder((4096,), name="X")
Y = te.placeholder((512,), name="Y")
k = te.reduce_axis((0, 512), name="k")
D = te.compute((4096,), lambda i: te.sum(te.abs(X[i] - Y[k]), axis=k), name="D")


def milliseconds(s):
    kernel = rc.build(s, [X, Y, D])
    x, y, d = np.ones(4096, "float32"), np.ones(512, "float32"), np.empty(4096, "float32")
    return f"{best_time(lambda: kernel(x, y, d)) * 1000:.2f} ms"


s = te.create_schedule(D.op)
show("Scalar", milliseconds(s))

# %% [markdown]
"""
## Vectors

`vectorize(loop)` runs all the rounds of a loop at once, one in each lane. The rounds must not
depend on each other, which rules out the loop `k`. But 16 different sums can advance together, as
four do in the picture:

1. Split `i` by 16, to get a short loop for the lanes.
2. Move that loop innermost, inside `k`.
3. Vectorize it. If your registers have fewer than 16 lanes, the compiler uses several.
"""

# %%
outer, lanes = s[D].split(D.op.axis[0], factor=16)
s[D].reorder(outer, k, lanes)
s[D].vectorize(lanes)
show("The loops", rc.lower(s, [X, Y, D]))
show("Vectors", milliseconds(s))

# %% [markdown]
"""
In the Python that Numba gets, that loop is gone. `X[span(t, 16)]` loads the 16 floats from index
`t` on, as `X[t:t + 16]` would in NumPy. `Y[k]` is one number, which goes to every lane.
"""

# %%
show("The Python", rc.build(s, [X, Y, D]).get_source())

# %% [markdown]
"""
## Both at once

Vectors go on the innermost loop, where neighbours in memory are. Threads go on the outermost. To
hand work to a thread takes time, so each should get a large piece.

Your times will differ from anyone else's. Threads gain at most a factor of the number of cores, and
nothing if other programs keep those busy.
"""

# %%
s[D].parallel(outer)
show("Vectors and threads", milliseconds(s))
show("The check", rc.check(s, [X, Y, D]))

# %% [markdown]
"""
## Exercise

The dot product of lesson 6 has only one sum, so there seems to be nothing to put in the lanes. But
your 8 partial sums, of every eighth term, are 8 sums that read neighbours.

Start from your answer to lesson 6. Then make the loop over the 8 partial sums the innermost of
their stage, and vectorize it.
"""


# %%
def in_lanes(s, C, k):
    raise NotImplementedError


grade(in_lanes, judges.in_lanes)

# %% [markdown]
"""
In refcomp's source, [vectorize.py](../../lowering/passes/vectorize.py) turns a loop into vectors.

Next: [8. A fast matrix product](08_matmul.py)
"""
