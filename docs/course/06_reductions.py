"""Lesson 6: the steps of a reduction depend on each other, until it is factored.

The real thing: `rfactor` in refcomp/te/schedule/rewrites.py.
"""

from grading import grade, statements

import refcomp as rc
from refcomp import ir, te


def dot():
    A, B = te.placeholder((1000,), name="A"), te.placeholder((1000,), name="B")
    k = te.reduce_axis((0, 1000), name="k")
    C = te.compute((), lambda: te.sum(A[k] * B[k], axis=k), name="C")
    return te.create_schedule(C.op), [A, B, C], C, k


# Every iteration of k updates one element. Two threads would lose each other's updates.
s, args, C, k = dot()
try:
    s[C].parallel(k)
except rc.ScheduleError as error:
    print(error)

# `rfactor` gives each value of a loop a partial sum of its own, in a new stage. There that loop
# is an ordinary axis, and may run in parallel. C adds up the partial sums.
part, within = s[C].split(k, nparts=4)
partial = s.rfactor(C, part)
s[partial].parallel(s[partial].op.axis[0])
print(rc.lower(s, args))
print(rc.check(s, args))

# That changed the order of the additions, and so perhaps the last bits. `strict` refuses it.
try:
    rc.build(s, args, strict=True)
except rc.ScheduleError as error:
    print(error)


def in_lanes(s, C, k):
    """Exercise: keep 8 partial sums, of every eighth term, and update them as one vector."""
    raise NotImplementedError


def judge(answer):
    s, args, C, k = dot()
    answer(s, C, k)
    rc.check(s, args)
    loops = statements(s, args, ir.For)
    inside = [x for loop in loops for x in loop.body if isinstance(x, ir.For)]
    assert any(x.kind == "vectorized" and x.stop.value == 8 for x in inside), (
        "there is no vectorized loop of 8 inside the loop over the terms"
    )


grade(in_lanes, judge)
