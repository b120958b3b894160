"""Lesson 3: lowering turns each stage into a nest of loops.

The real thing: lowering/nests.py builds the nests, from the statements of refcomp/ir/statements.py.
"""

import numpy as np
from grading import grade

import refcomp as rc
from refcomp import te
from refcomp.te import loops

A = te.placeholder((3, 4), name="A")
squares = te.compute((3, 4), lambda i, j: A[i, j] * A[i, j], name="squares")
k = te.reduce_axis((0, 4), name="k")
B = te.compute((3,), lambda i: te.sum(squares[i, k], axis=k), name="B")

# The default schedule gives a loop to each axis, and finishes one stage before the next begins.
# `squares` is no argument, so it gets memory of its own. A sum becomes a start and an update.
s = te.create_schedule(B.op)
print(rc.lower(s, [A, B]))

# The code generator writes those loops as Python, with flat offsets, and Numba compiles that.
print(rc.build(s, [A, B]).get_source())


# The same statements can be written by hand. `reference` tells the oracle what they mean.
def reverse(ins, outs):
    with loops.for_range(0, 3) as i, loops.for_range(0, 4) as j:
        outs[0][i, j] = ins[0][i, 3 - j]


R = te.extern((3, 4), [A], reverse, reference=np.fliplr)
print(rc.check(te.create_schedule(R.op), [A, R]))


def running_totals(ins, outs):
    """Exercise: write loops that put in outs[0][i, j] the sum of ins[0][i, 0] to ins[0][i, j]."""
    raise NotImplementedError


def judge(answer):
    T = te.extern((3, 4), [A], answer, reference=lambda a: a.cumsum(axis=1))
    rc.check(te.create_schedule(T.op), [A, T])


grade(running_totals, judge)
