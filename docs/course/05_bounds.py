# %% [markdown]
"""
# 5. Bounds

**When one stage reads another, how much of the other must be kept?**

Take a blur in two stages. `P` adds three neighbours in a row of `A`, and `Q` adds three neighbours
in a column of `P`. The stage that is read, `P`, is the *producer*. The one that reads it, `Q`, is
the *consumer*. The schedule chooses where the producer is computed, and there are three choices.

![One row of Q reads 3 rows of P. The next row reads 2 of them again.](pictures/05_bounds.svg)

## All of it first

By default a producer is computed in full, outside every other loop. That place is called *root*.
Each of the 18 x 16 = 288 elements of `P` is computed once, but all must be kept. For a large image
they would have left the cache by the time that `Q` reads them.
"""

# %%
import judges
from display import show
from grading import grade

import refcomp as rc
from refcomp import te

A = te.placeholder((18, 18), name="A")
P = te.compute((18, 16), lambda row, col: A[row, col] + A[row, col + 1] + A[row, col + 2], name="P")
Q = te.compute((16, 16), lambda y, x: P[y, x] + P[y + 1, x] + P[y + 2, x], name="Q")

s = te.create_schedule(Q.op)
show("At root", rc.lower(s, [A, Q]))

# %% [markdown]
"""
## None of it

To *inline* a producer is to put its formula in place of each read of it. Now `P` needs no buffer.
But `Q` has 256 elements with three reads each, so the formula is worked out 768 times, not 288.
Doing the same work again is called *recomputation*.
"""

# %%
s = te.create_schedule(Q.op)
s[P].compute_inline()
show("Inlined", rc.lower(s, [A, Q]))

# %% [markdown]
"""
## Just what is needed next

`s[P].compute_at(s[Q], y)` moves the producer inside the consumer's loop `y`. Each round of that
loop first computes the part of `P` that it is about to read.
"""

# %%
s = te.create_schedule(Q.op)
y, x = Q.op.axis
s[P].compute_at(s[Q], y)
show("For each row of Q", rc.lower(s, [A, Q]))

# %% [markdown]
"""
The buffer has 3 rows, and nobody told the compiler so. Working out which part is needed is called
*bound inference*. It goes like this:

1. Within one round of the loop `y`, the value of `y` is fixed, and `x` runs from 0 to 15.
2. So `P[y, x]` reads all of row `y`. The other two reads take the rows `y + 1` and `y + 2`.
3. Take the smallest range that covers all three reads, which is called their *hull*. It runs from
   row `y` to row `y + 2`, so its extent is 3.
4. Allocate just that much, and shift the indices to fit. Row `y` of `P` is row 0 of the buffer.

| where `P` is computed | elements kept | elements computed |
|---|---|---|
| at root | 288 | 288 |
| for each row of `Q` | 48 | 768 |
| inlined | 0 | 768 |

To trade memory against recomputation is much of a schedule's job. One row at a time is a poor
trade, as it computes as much as inlining does. But the exercise has a better loop to compute at.

You can watch this on any program. `rc.explain(s, [A, Q]).save("blur.html")` writes a page for your
browser, called [the explorer](../explorer.md). Choose its view Bounds for the steps above, and then
Player, which plays the loads and stores one by one. Its other views will make sense later.

## Exercise

Four rows of `Q` read only six rows of `P`. So a strip of four rows at a time keeps 96 elements, and
computes only 384. Schedule that. You will need a call from lesson 4.
"""


# %%
def in_strips(s, P, Q):
    raise NotImplementedError


grade(in_strips, judges.in_strips)

# %% [markdown]
"""
In refcomp's source, [bounds.py](../../lowering/bounds.py) does bound inference.

Next: [6. Reductions](06_reductions.py)
"""
