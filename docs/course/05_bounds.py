"""Lesson 5: where a stage is computed decides how much of it is stored, and how often.

The real thing: lowering/bounds.py.
"""

import math

from grading import grade, statements

import refcomp as rc
from refcomp import ir, te


def blur():
    A = te.placeholder((18, 18), name="A")
    P = te.compute((18, 16), lambda y, x: A[y, x] + A[y, x + 1] + A[y, x + 2], name="P")
    Q = te.compute((16, 16), lambda y, x: P[y, x] + P[y + 1, x] + P[y + 2, x], name="Q")
    return te.create_schedule(Q.op), A, P, Q


# At root, all 288 elements of P are stored, and each is computed once.
s, A, P, Q = blur()
print(rc.lower(s, [A, Q]))

# Inlined, nothing is stored, and most elements are computed three times.
s[P].compute_inline()
print(rc.lower(s, [A, Q]))

# In between: inside the loop y, compute only what that iteration reads. To find that, bound
# inference holds y fixed, lets x run over its range, and takes the hull of the three reads.
s[P].compute_at(s[Q], Q.op.axis[0])
print(rc.lower(s, [A, Q]))

# The explorer shows that derivation, and counts the recomputation. Try .save("blur.html") too.
print(rc.explain(s, [A, Q], measure=False))


def in_strips(s, P, Q):
    """Exercise: compute P once for every four rows of Q, so that its buffer has 6 rows."""
    raise NotImplementedError


def judge(answer):
    s, A, P, Q = blur()
    answer(s, P, Q)
    rc.check(s, [A, Q])
    buffers = [statement.buffer for statement in statements(s, [A, Q], ir.Allocate)]
    size = sum(math.prod(extent.value for extent in buffer.extents) for buffer in buffers)
    assert size == 6 * 16, f"it stores {size} elements of P, not 96"


grade(in_strips, judge)
