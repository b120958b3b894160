# %% [markdown]
"""
# 2. The oracle

**How can you tell that a compiler got the right answer?**

Compute the answer a second way, which is slow but too simple to get wrong, and compare. The second
way is called an *oracle*. You have met refcomp's: it is `rc.evaluate`, which works the formula out
with NumPy. It shares no loops and no arithmetic with the compiler, so the two are unlikely to make
the same mistake.

![The kernel and the oracle are compared twice.](pictures/02_oracle.svg)

The hard part is to compare them, as a sum will show.

## A sum

Combining many elements into one is a *reduction*. `te.reduce_axis((start, stop))` makes an axis for
it to run over, called a *reduce axis*, and `te.sum(term, axis=k)` adds up the term for each `k`.

A sum must be the whole formula of its `te.compute`. To go on with it, say to halve it, write a
second `te.compute` that reads the first. The result here is one number, so its shape is `()`, and
its lambda has no axes.
"""

# %%
import judges
import numpy as np
from display import show
from grading import grade

import refcomp as rc
from refcomp import te

A = te.placeholder((4096,), name="A")
k = te.reduce_axis((0, 4096), name="k")
total = te.compute((), lambda: te.sum(A[k], axis=k), name="total")

a = np.random.default_rng(0).random(4096, "float32")
show("The oracle's sum", rc.evaluate(total, {A: a}))

# %% [markdown]
"""
## Right answers differ

A float32 holds about 7 decimal digits, so most additions must round. Add the same numbers in
another order, and the last digits change. A compiler may choose another order because it is faster,
so a test must accept both of these. (`cumsum` adds strictly from left to right.)
"""

# %%
show("Forwards", a.cumsum()[-1])
show("Backwards", a[::-1].cumsum()[-1])

# %% [markdown]
"""
The usual way out is a *tolerance*: accept whatever is within, say, 0.1% of the oracle. But then
real faults pass too. This sum has lost its last term:
"""

# %%
show("Is the faulty sum within 0.1%?", np.isclose(a[:-1].sum(), a.sum(), rtol=1e-3))

# %% [markdown]
"""
## Two tests in place of one

`rc.check` compiles a formula, runs the kernel on inputs that it makes up itself, and compares the
results with the oracle's. It does so twice:

1. On small whole numbers. A float32 holds every whole number up to 16,777,216 exactly, so these
   sums never round, in any order. The results must be equal, and a lost term shows.
2. On numbers with fractions. Here the oracle works in float64, with 16 digits, so its answer is as
   good as exact. For each element it also works out an *error bound*: the most that rounding in
   float32 could add up to, in any order. The kernel must stay within that.

`rc.check` takes two things. The first is a *schedule*, which says in what order to do the work.
Lesson 4 is about those, and until then `te.create_schedule(total.op)` gives the plain one. The
second is the list of the kernel's arguments: its inputs, and then its results.
"""

# %%
s = te.create_schedule(total.op)
show("The check", rc.check(s, [A, total]))

# %% [markdown]
"""
The report counts in *ULP*, "units in the last place". One ULP is the gap between a float and the
next float, about a ten-millionth of its size. The report takes that gap at the result's largest
element. The exact answer usually lies between two floats, so even a single addition is off by up to
0.5 ULP. A long sum may be off by dozens, and still be right.

Had the kernel been wrong, `rc.check` would have raised `rc.MismatchError`.

## Exercise

Make a good test input yourself. Return a NumPy array of 4096 float32 values such that:

- their sum is exactly the same in any order, and
- if any one of them is left out, the sum changes.
"""


# %%
def revealing_input():
    raise NotImplementedError


grade(revealing_input, judges.revealing_input)

# %% [markdown]
"""
In refcomp's source, [evaluation.py](../../refcomp/oracle/evaluation.py) is the oracle.

Next: [3. Loops](03_loops.py)
"""
