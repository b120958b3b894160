# %% [markdown]
"""
# 4. Split and reorder

**If the results are the same, why should the order of the work matter?**

Because memory is slow. To fetch a number from it takes as long as hundreds of additions. So a
processor keeps what it used lately in a *cache*, a small and fast memory of its own. It fetches a
number together with its neighbours, some 16 floats at a time. A loop is fast if it uses those
neighbours before they are pushed out of the cache again.

A schedule changes the order of the work, and leaves the formula alone. A common order is by
*tiles*: small rectangles, each of which is finished before the next is begun.

![A matrix visited row by row, and the same one in tiles.](pictures/04_split_and_reorder.svg)

## Split

`s[B]` is the part of the schedule `s` that is about the stage `B`, and `B.op.axis` lists the axes
of `B`, in the order of its lambda's parameters. `split` turns one loop into two, one inside the
other, and returns both. `factor` is the extent of the inner one.
"""

# %%
import judges
from display import show
from grading import grade

import refcomp as rc
from refcomp import te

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

## Reorder

`reorder` takes loops, from the outermost to the innermost. Put both outer loops first, and they
choose a tile, which the two inner loops then work through. This is the right half of the picture.
"""

# %%
s[B].reorder(i_outer, j_outer, i_inner, j_inner)
show("In tiles of 2 by 3", rc.lower(s, [A, B]))
show("The check", rc.check(s, [A, B]))

# %% [markdown]
"""
Two splits and that reorder are so common that one call does them: `s[B].tile(i, j, 2, 3)`. It
returns the four loops in their new order.

`fuse` is the opposite of `split`. It joins two loops, of which one is directly inside the other.
Here one loop counts all four tiles, and `//` and `%` recover the tile's row and column.
"""

# %%
s[B].fuse(i_outer, j_outer)
show("One loop over the tiles", rc.lower(s, [A, B]))

# %% [markdown]
"""
## When the factor does not divide

Split 10 elements by 4, and three rounds of 4 would reach 12. The short last round is the *tail*.
The simple way to stop in time is an `if` around the store, which is called a *guard*.

But a guard is tested for every element, which takes time. So the compiler goes on to tidy the
loops. A step that rewrites the IR like that is a *pass*, and `passes=[]` turns them all off. Below,
a pass gets rid of the guard by making the inner loop end early.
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
