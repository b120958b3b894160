# %% [markdown]
"""
# 3. Loops

**How does a formula become something that a processor can run?**

In small steps. Each rewrites the program in a language that is nearer to the machine, and that is
called *lowering* it. The first step turns the formulas into loops. The language of those loops is
the *loop IR*. *IR* stands for "intermediate representation": a form of the program that the
compiler uses on the way.

![A formula becomes loop IR, then Python, then machine code.](pictures/03_loops.svg)

## From formulas to loops

Each `te.compute` in a program is a *stage*. This program has two: one squares a matrix's elements,
and one sums each row of the squares. `rc.lower` takes what `rc.check` takes, and gives the loop IR.
"""

# %%
import judges
import numpy as np
from display import show
from grading import grade

import refcomp as rc
from refcomp import te
from refcomp.te import loops

A = te.placeholder((3, 4), name="A")
squares = te.compute((3, 4), lambda i, j: A[i, j] * A[i, j], name="squares")
k = te.reduce_axis((0, 4), name="k")
B = te.compute((3,), lambda i: te.sum(squares[i, k], axis=k), name="B")

s = te.create_schedule(B.op)
show("The loop IR", rc.lower(s, [A, B]))

# %% [markdown]
"""
It is printed to look like Python. Find these four things in it:

- Each axis became a loop. The number of times that a loop runs is its *extent*.
- Each stage has loops of its own, and ends before the next begins. Both have an axis `i`, so the
  second is printed as `i_1`.
- The sum became two lines. One starts it at 0, and the other adds a term.
- `squares` is not an argument, so `allocate` sets memory aside for it. Such a piece of memory is a
  *buffer*. Reading an element of a buffer is a *load*, and writing one is a *store*.

## From loops to machine code

`rc.build` goes the rest of the way, and gives the kernel. It writes the loops as Python text, but
Python, whose loops are slow, never runs them. The text goes to a library called *Numba*. Numba and
*LLVM*, a compiler that it uses, turn it into *machine code*: the processor's own instructions.

A kernel returns nothing. You pass it an array for the result, and it fills that in.
"""

# %%
kernel = rc.build(s, [A, B])
a, b = np.arange(12, dtype="float32").reshape(3, 4), np.empty(3, "float32")
kernel(a, b)
show("The result", b)
show("The Python that Numba was given", kernel.get_source())

# %% [markdown]
"""
Memory is one long row of numbers, in which a matrix lies row after row. So the two indices `[i, j]`
have become the one index `i * 4 + j`. The rest is housekeeping. `"float32*"` means such a row of
floats, `stack` is the `allocate` from before, and `t` and `t_2` hold values that are used twice.
`runtime` is not used here, and `return 0` means "no error".

## Writing loop IR by hand

The module `loops` lets you write a stage's loops yourself. `with loops.for_range(0, 3) as i:` adds
a loop to the IR, and an assignment to an element adds a store. As with the lambda of a
`te.compute`, your Python runs only once. It writes the loops down, and does not run them.

The function below gets a list of input buffers, `ins`, and a list of output buffers, `outs`. It
multiplies each row by 1, 2, 4, 8. The factor changes while the kernel runs, so it has to be a
buffer too. That buffer has no dimensions, and `[()]` is its one element.
"""


# %%
def weighted_rows(ins, outs):
    with loops.for_range(0, 3, name="i") as i:
        weight = loops.allocate((), "float32", name="weight")  # a buffer of one number
        weight[()] = 1
        with loops.for_range(0, 4, name="j") as j:
            outs[0][i, j] = ins[0][i, j] * weight[()]
            weight[()] = weight[()] * 2


# %% [markdown]
"""
To see its loops, make it a stage with `te.extern(shape, inputs, function)`. The oracle has no
formula to go by, so `reference` gives it a NumPy function that does the same.
"""

# %%
W = te.extern((3, 4), [A], weighted_rows, name="W", reference=lambda a: a * [1, 2, 4, 8])
s = te.create_schedule(W.op)
show("The loops of W", rc.lower(s, [A, W]))
show("The check", rc.check(s, [A, W]))

# %% [markdown]
"""
Only `weight[()] = ...` became a store. `weight = ...` would just give a Python name a new meaning,
once, and leave nothing in the IR.

Python's own `for i in range(3)` is allowed too, but it makes no loop in the IR. It writes its body
down three times over. That would do for 3 rows, but not for a million.

## Exercise

`ins[0]` and `outs[0]` both have 3 rows and 4 columns. With `loops.for_range`, write loops that give
the running totals of each row, so that the row 1, 2, 3, 4 becomes 1, 3, 6, 10.
"""


# %%
def running_totals(ins, outs):
    raise NotImplementedError


grade(running_totals, judges.running_totals)

# %% [markdown]
"""
In refcomp's source, [statements.py](../../refcomp/ir/statements.py) defines the loop IR, and
[nests.py](../../lowering/nests.py) writes the loops of each stage.

Next: [4. Split and reorder](04_split_and_reorder.py)
"""
