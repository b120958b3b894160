# %% [markdown]
"""
# 8. A fast matrix product

**Why is NumPy's `a @ b` so much faster than three loops, when it does the same arithmetic?**

NumPy calls *BLAS*, a library whose loops were arranged by hand for each processor. You now know
most of its tricks. This lesson applies them one at a time, and the formula stays the same:
`C[i, j]` is the sum over `k` of `A[i, k] * B[k, j]`.

![A tile of C reads a few rows of A, and a few columns of B.](pictures/08_matmul.svg)

## Three plain loops

A *FLOP* is one operation on floats, such as an addition. This product of two N by N matrices takes
N³ multiplications and N³ additions. `measure` checks a schedule, and then prints its speed in
*GFLOP/s*: billions of FLOPs a second. Higher is better.
"""

# %%
import judges
import numpy as np
from display import best_time, show
from grading import grade

import refcomp as rc
from refcomp import te

N = 256
A = te.placeholder((N, N), name="A")
B = te.placeholder((N, N), name="B")
k = te.reduce_axis((0, N), name="k")
C = te.compute((N, N), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
a, b, c = np.ones((3, N, N), "float32")


def speed(call):
    return f"{2 * N**3 / best_time(call) / 1e9:.1f} GFLOP/s"


def measure(label, s, result):
    rc.check(s, [A, B, result])
    kernel = rc.build(s, [A, B, result])
    show(label, speed(lambda: kernel(a, b, c)))


measure("Plain", te.create_schedule(C.op), C)

# %% [markdown]
"""
The innermost loop is `k`. It walks down a column of `B`, which wastes the cache. Also, a core
can have several additions under way at once, but here each needs the result of the one before.

## Tiles and vectors

Work on a tile of 32 by 32 results, with `k` outside the tile's own loops. One round of `k` reads 32
numbers of `A` and 32 of `B`, and gets 1,024 products out of them. And `j`, now innermost, walks
along a row, so it can be a vector.
"""

# %%
s = te.create_schedule(C.op)
i_outer, j_outer, i, j = s[C].tile(C.op.axis[0], C.op.axis[1], 32, 32)
s[C].reorder(i_outer, j_outer, k, i, j)
s[C].vectorize(j)
measure("Tiles and vectors", s, C)

# %% [markdown]
"""
## A small buffer for the sums

A tile is small enough for the cache. But a cache cannot put a number just anywhere: the address
decides its place. The tile's rows lie exactly 1,024 bytes apart in `C`, so they compete for the
same few places, and push each other out. And each is updated 256 times. It is better to sum in a
small buffer, whose rows lie side by side, and to copy that to `C` at the end.

`s.cache_write(C, "local")` makes a new stage that does the summing, and leaves `C` just the copy.
Its "cache" is that ordinary buffer, not the processor's, and "local" says that it belongs to one
thread. The new stage, labelled `C_local`, is a producer like any other, so `compute_at` gives it a
buffer of one tile. As after `rfactor`, ask the schedule for its axes.
"""


# %%
def with_a_buffer(C):
    s = te.create_schedule(C.op)
    sums = s.cache_write(C, "local")

    # The loops that copy each tile to C
    i_outer, j_outer, _, j = s[C].tile(C.op.axis[0], C.op.axis[1], 32, 32)
    s[C].vectorize(j)

    # The loops that sum a tile
    s[sums].compute_at(s[C], j_outer)
    row, column = s[sums].op.axis
    s[sums].reorder(s[sums].op.reduce_axis[0], row, column)
    s[sums].vectorize(column)
    return s, i_outer


s, i_outer = with_a_buffer(C)
show("The loops", rc.lower(s, [A, B, C]))
measure("A buffer for the sums", s, C)

# %% [markdown]
"""
## Packing

A tile still reads its 32 columns of `B` from 256 rows that lie far apart. *Packing* first copies
`B` into the order in which it will be read: one strip of 32 columns after another.

![The strips of B, and the same strips one after another in P.](pictures/08_packing.svg)

That adds a stage `P`, so the formula changes. Column 70 of `B` is in strip 70 // 32 = 2, at place
70 % 32 = 6. So `B[k, 70]` is `P[2, k, 6]`, and in general `B[k, j]` is `P[j // 32, k, j % 32]`.
"""

# %%
P = te.compute((N // 32, N, 32), lambda strip, row, col: B[row, strip * 32 + col], name="P")
D = te.compute((N, N), lambda i, j: te.sum(A[i, k] * P[j // 32, k, j % 32], axis=k), name="D")
s, i_outer = with_a_buffer(D)
measure("Packing", s, D)

# %% [markdown]
"""
Expect little gain here, or none. Our `B` fits in the cache whole, so the copy hardly pays for
itself. It is for larger matrices.

## Threads

The tiles do not depend on each other, so threads can share them. That helps only if the other
cores are idle.
"""

# %%
s[D].parallel(i_outer)
measure("Threads", s, D)

# %% [markdown]
"""
Not every step pays on every processor, which is why one measures. If your numbers jump about, close
other programs. [Performance](../performance.md) has such steps at N = 1024, on a quiet machine.

You need not do all this by hand. `rc.auto_schedule(C)` looks at a formula, and takes such steps by
itself. It also uses the trick of the exercise, with a tile that fits your processor, and threads.
So it may well stay ahead of you.
"""

# %%
measure("auto_schedule", rc.auto_schedule(C), C)
show("NumPy", speed(lambda: a @ b))

# %% [markdown]
"""
## Exercise

One trick is left. A tile of 32 by 32 is too large for the registers, so its sums travel to the
cache and back in each round of `k`. A tile of 4 by 32 is small enough for many processors.

But registers have names, as variables do, and cannot be indexed like a list. So `sums[row]` can be
in a register only if `row` is a fixed number. To *unroll* a loop is to write its body out once for
each round, which turns the left into the right:

    for row in range(2):           sums[0] += a[0] * b
        sums[row] += a[row] * b    sums[1] += a[1] * b

`s[T].unroll(loop)` asks for that. A listing then says `unrolled` in place of `range`.

Schedule `C` as `with_a_buffer` does, but on the `s` that you are given, with tiles of 4 rows and 32
columns, and with the rows of the sums unrolled. The grader prints your speed.
"""


# %%
def in_registers(s, C):
    raise NotImplementedError


grade(in_registers, judges.in_registers)

# %% [markdown]
"""
In refcomp's source, [contractions.py](../../kernels/scheduling/contractions.py) takes these steps
for `auto_schedule`.

Next: [9. Passes](09_passes.py)
"""
