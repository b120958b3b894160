# %% [markdown]
"""
# 6. Reductions

**How can several workers share one sum?**

A processor has several *cores*, each of which can run code by itself. A *thread* is one line of
work that runs on a core. `s[T].parallel(loop)` shares the rounds of a loop among threads. That is
safe if no round touches an element that another one writes.

In a sum, every round updates the same element. Two threads could both load a total of 10, one store
10 + 1, and the other store 10 + 2 over it. The 1 is lost. Such a fault, which depends on who comes
first, is a *race*. The cure is to give each thread a total of its own, called a *partial sum*.

![One long chain of additions, and four short chains that meet.](pictures/06_reductions.svg)

## The compiler refuses a race

This is a dot product: it multiplies two lists of numbers, pair by pair, and adds up the products.
"""

# %%
import judges
from display import show
from grading import grade

import refcomp as rc
from refcomp import te

A = te.placeholder((1000,), name="A")
B = te.placeholder((1000,), name="B")
k = te.reduce_axis((0, 1000), name="k")
C = te.compute((), lambda: te.sum(A[k] * B[k], axis=k), name="C")

s = te.create_schedule(C.op)
try:
    s[C].parallel(k)
except rc.ScheduleError as error:
    show("Threads on k", error)

# %% [markdown]
"""
## Partial sums

First split `k`, as you would any loop. With `nparts` in place of `factor`, you give the extent of
the outer loop: here 4 parts, of 250 terms each.

`s.rfactor(C, loop)`, short for "factor the reduction", then makes a new stage, and returns its
tensor. That has one partial sum for each value of `loop`. All that `C` still does is add them up.
A call that adds a stage changes the whole schedule, so it is on `s`, and not on `s[C]`.
"""

# %%
part, within = s[C].split(k, nparts=4)
partial = s.rfactor(C, part)
show("With partial sums", rc.lower(s, [A, B, C]))

# %% [markdown]
"""
The new stage is labelled `C_rf`, or `C.rf` in a message. After it, `C` adds up the four partial
sums, in a loop labelled `k_outer_v`.

The new stage has axes of its own. They have the same labels as `part` and `within`, but those two
belonged to `C`, and are now used up. Get the new ones from `s[partial].op`, which is the stage as
the schedule has it now. Its `axis` lists the ordinary axes, and its `reduce_axis` the reduce axes.

The loop over the parts is now an ordinary axis. Each round has its own element, so there is no
race.
"""

# %%
show("Its axes", s[partial].op.axis)
show("Its reduce axes", s[partial].op.reduce_axis)

s[partial].parallel(s[partial].op.axis[0])
show("On threads", rc.lower(s, [A, B, C]))
show("The check", rc.check(s, [A, B, C]))

# %% [markdown]
"""
The terms are now added in another order, so the last digits may change, as in lesson 2. If you
cannot have that, pass `strict=True` to `rc.build`. It then refuses such a schedule.

## Exercise

The parts need not be runs of neighbours. Schedule the same dot product with 8 partial sums that
take turns: the first gets the terms 0, 8, 16 and so on, and the second gets 1, 9, 17 and so on.
Use no threads. The next lesson shows what this order is good for.
"""


# %%
def every_eighth(s, C, k):
    raise NotImplementedError


grade(every_eighth, judges.every_eighth)

# %% [markdown]
"""
In refcomp's source, [rewrites.py](../../refcomp/te/schedule/rewrites.py) has `rfactor`.

Next: [7. Vectors and threads](07_vectors_and_threads.py)
"""
