# %% [markdown]
"""
# 4. Split and reorder

**If the results are the same, why should the order of the work matter?**

Because memory is slow. To fetch a number from it takes as long as hundreds of additions. So a
processor keeps what it used lately in a *cache*, a small and fast memory of its own. It fetches a
number together with its neighbours, some 16 floats at a time. A loop is fast if it uses those
neighbours before they are pushed out of the cache again.

![One fetch serves a walk along a row, but not down a column.](pictures/04_split_and_reorder.svg)

## Reorder

A schedule changes the order of the work, and leaves the formula alone. `s[B]` is the part of the
schedule `s` that is about the stage `B`, and `B.op.axis` lists the axes of `B`, in the order of its
lambda's parameters. `reorder` takes loops, from the outermost to the innermost.

Here is one formula in two orders. `best_time` calls a function a few times, and gives the shortest
time in seconds.
"""

# %%
import judges
import numpy as np
from display import best_time, show
from grading import grade

import refcomp as rc
from refcomp import te

A = te.placeholder((1024, 1024), name="A")
B = te.compute((1024, 1024), lambda i, j: A[i, j] + 1, name="B")
a, b = np.ones((2, 1024, 1024), "float32")
i, j = B.op.axis

s = te.create_schedule(B.op)
along_rows = rc.build(s, [A, B])
s[B].reorder(j, i)
down_columns = rc.build(s, [A, B])

show("Along the rows", f"{best_time(lambda: along_rows(a, b)) * 1000:.2f} ms")
show("Down the columns", f"{best_time(lambda: down_columns(a, b)) * 1000:.2f} ms")

# %% [markdown]
"""
The additions are the same, but the second order takes many times as long.

## Split

Here the plain order was the good one. But some formulas read one matrix along its rows and another
down its columns, and no order of two loops suits both. The cure is to work in *tiles*: rectangles
that fit in the cache, each of which is finished before the next is begun.

![A matrix visited row by row, and the same one in tiles.](pictures/04_tiles.svg)

Tiles need more loops. `split` turns one loop into two, one inside the other, and returns both.
`factor` is the extent of the inner one. This matrix is as small as the picture's, to be readable.
"""

# %%
A = te.placeholder((4, 6), name="A")
B = te.compute((4, 6), lambda i, j: A[i, j] + 1, name="B")
s = te.create_schedule(B.op)

i, j = B.op.axis
i_outer, i_inner = s[B].split(i, factor=2)
j_outer, j_inner = s[B].split(j, factor=3)
show("After two splits", rc.lower(s, [A, B]))

# %% [markdown]
"""
The loop `i` is gone, and `i_outer * 2 + i_inner` stands in its place. That still counts 0, 1, 2, 3,
so the order has not changed yet.

Now put both outer loops first. They choose a tile, which the two inner loops then work through.
This is the right half of the picture.
"""

# %%
s[B].reorder(i_outer, j_outer, i_inner, j_inner)
show("In tiles of 2 by 3", rc.lower(s, [A, B]))
show("The check", rc.check(s, [A, B]))

# %% [markdown]
"""
Two splits and that reorder are so common that one call does them all:

    i_outer, j_outer, i_inner, j_inner = s[B].tile(i, j, 2, 3)

There is also `s[B].fuse(i_outer, j_outer)`, the opposite of `split`. It would make one loop that
counts all four tiles, which helps when tiles are to be shared out.

A word on names. The names in listings and messages are only labels, and are not your variables. A
listing's `i_outer` is `i.outer` in a message. And each stage has axes of its own, even if they are
labelled alike: the `i` of `B` is of no use for any other stage.

## When the factor does not divide

Split 10 elements by 4, and three rounds of 4 would reach 12. The short last round is the *tail*.
The simple way to stop in time is an `if` around the store, which is called a *guard*.

But a guard is tested for every element, which takes time. So the compiler goes on to tidy the
loops. A step that rewrites the IR like that is a *pass*, and `passes=[]` turns them all off.
Compare the two listings: a pass gets rid of the guard by making the inner loop end early.
"""

# %%
X = te.placeholder((10,), name="X")
Y = te.compute((10,), lambda i: X[i] + 1, name="Y")
s = te.create_schedule(Y.op)
s[Y].split(Y.op.axis[0], factor=4)
show("Before the passes", rc.lower(s, [X, Y], passes=[]))
show("After the passes", rc.lower(s, [X, Y]))

# %% [markdown]
"""
## Exercise

`T[i, j] = X[j, i]` is a transpose, of 64 rows and 48 columns. Row by row, it reads down the columns
of `X`, and so uses just one of the 16 floats that each fetch brings. Within a tile it comes back
for the others soon.

Schedule `T` in tiles of 8 rows and 16 columns. Change the schedule `s` that you are given: there is
nothing to return.
"""


# %%
def in_tiles(s, T):
    raise NotImplementedError


grade(in_tiles, judges.in_tiles)

# %% [markdown]
"""
In refcomp's source, [stage.py](../../refcomp/te/schedule/stage.py) records each of these calls.

Next: [5. Bounds](05_bounds.py)
"""
