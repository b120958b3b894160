"""Lesson 4: a schedule changes the order in which elements are visited, and never their values.

The real thing: refcomp/te/schedule/relations.py, and lowering/passes/tails.py for the last tile.
"""

from grading import grade, statements

import refcomp as rc
from refcomp import ir, te

A = te.placeholder((10,), name="A")
B = te.compute((10,), lambda i: A[i] + 1, name="B")
s = te.create_schedule(B.op)

# After a split, i is 4 * outer + inner. Three tiles of four reach 12, so a guard is needed.
outer, inner = s[B].split(B.op.axis[0], factor=4)
print(rc.lower(s, [A, B], passes=[]))

# The passes separate the full tiles, which need no guard, from the tail.
print(rc.lower(s, [A, B]))

# With the loops exchanged, the order is 0, 4, 8, 1, 5, 9 and so on.
s[B].reorder(inner, outer)
print(rc.lower(s, [A, B]))

# `fuse` is the opposite of `split`: one counter, taken apart again with // and %.
s[B].fuse(inner, outer)
print(rc.lower(s, [A, B]))


def in_tiles(s, T):
    """Exercise: a transpose reads down columns, and uses one number of each cache line that it
    fetches. Schedule T, which is 64 by 48, in tiles of 8 rows and 16 columns."""
    raise NotImplementedError


def judge(answer):
    X = te.placeholder((48, 64), name="X")
    T = te.compute((64, 48), lambda i, j: X[j, i], name="T")
    answer(s := te.create_schedule(T.op), T)
    rc.check(s, [X, T])
    extents = [loop.stop.value for loop in statements(s, [X, T], ir.For)]
    assert extents == [8, 3, 8, 16], f"the loops have the extents {extents}, not [8, 3, 8, 16]"


grade(in_tiles, judge)
