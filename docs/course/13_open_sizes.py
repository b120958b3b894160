# %% [markdown]
"""
# 13. Open sizes

**Must a kernel be compiled again for every shape?**

So far each shape was made of numbers. But a model of language gets sentences of every length, and
to compile takes far longer than to run. So a size can be left as a symbol, which gets its value at
each call. It is then an *open size*. Some call it a symbolic or a dynamic size.

![Lengths 8, 10 and 3, each cut into full vectors and a tail.](pictures/13_open_sizes.svg)

## One kernel for every length

`te.var` makes such a symbol. You do not pass its value: the kernel reads it off the arrays' shapes.
"""

# %%
import judges
import numpy as np
from display import show
from grading import grade

import refcomp as rc
from refcomp import te

n = te.var("n")
A = te.placeholder((n,), name="A")
B = te.compute((n,), lambda i: A[i] * 2, name="B")
s = te.create_schedule(B.op)
show("The loops", rc.lower(s, [A, B]))

kernel = rc.build(s, [A, B])
for length in (3, 5):
    b = np.empty(length, "float32")
    kernel(np.arange(length, dtype="float32"), b)
    show(f"With n = {length}", b)

# %% [markdown]
"""
Both shapes have the same `n`, so the kernel also makes sure that they agree.
"""

# %%
try:
    kernel(np.ones(3, "float32"), np.empty(4, "float32"))
except rc.ArgumentError as error:
    show("With lengths that differ", error)

# %% [markdown]
"""
## What the compiler no longer knows

A vector has a fixed number of lanes, so a loop of extent `n` cannot be vectorized. Split it by a
number first. The inner loop then has a fixed extent, and only the outer one depends on `n`.

Is there a tail? That depends on `n` too, so the kernel must be ready for one. A pass writes the
loop twice. The first copy does the `n // 4` full vectors, and needs no guard. The second has the
guard, and runs once if something is left over, or else not at all. All the lanes of a vector run at
once, so there a guard does not skip a round. It turns off the lanes in which it is false.
"""

# %%
outer, lanes = s[B].split(B.op.axis[0], factor=4)
s[B].vectorize(lanes)
show("In vectors of 4", rc.lower(s, [A, B]))

# %% [markdown]
"""
To drop the guard from the first copy, the compiler had to prove that `i_outer * 4 + i_inner < n`
for every `n`. It knows that `i_outer` is at most `n // 4 - 1`, and `i_inner` at most 3. So the
index is at most `n // 4 * 4 - 1`, which is less than `n`. Where it finds no proof it keeps the
guard, which costs time but is never wrong.

One size no longer tests such a kernel. Faults hide at the edges: nothing at all, less than one
vector, exactly one, and one more. `sizes` tells `rc.check` which to try.
"""

# %%
for length in (0, 3, 4, 5):
    rc.check(s, [A, B], sizes={n: length})
    print("Right for n =", length)

# %% [markdown]
"""
## Exercise

`B` has one axis, of an open size. Give the threads pieces of 1,024 elements, and have each thread
work through its piece in vectors of 16. A loop that came from a split can be split again.
"""


# %%
def for_any_size(s, B):
    raise NotImplementedError


grade(for_any_size, judges.for_any_size)

# %% [markdown]
"""
In refcomp's source, [tails.py](../../lowering/passes/tails.py) writes the two copies, and
[facts.py](../../refcomp/ir/algebra/facts.py) finds the proofs.

Next: [14. Gradients](14_gradients.py)
"""
