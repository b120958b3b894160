"""Lesson 7: two ways to run the iterations of a loop at once.

The real thing: lowering/passes/vectorize.py, and lowering/codegen/outlining.py for parallel loops.
"""

import numpy as np
from grading import grade, statements

import refcomp as rc
from refcomp import ir, te


def program(n):
    A = te.placeholder((n,), name="A")
    B = te.compute((n,), lambda i: te.tanh(A[i]) * A[i], name="B")
    return te.create_schedule(B.op), A, B


def show_time(label):
    a, b = np.ones(1 << 20, "float32"), np.empty(1 << 20, "float32")
    print(f"{label}: {rc.build(s, [A, B]).time_evaluator(repeat=3)(a, b).min * 1e3:.2f} ms")


s, A, B = program(1 << 20)
show_time("plain")

# A vectorized loop disappears: each operation in it works on 16 numbers. LLVM may have managed
# that by itself for so simple a loop, but now it is certain.
outer, lanes = s[B].split(B.op.axis[0], factor=16)
s[B].vectorize(lanes)
show_time("vectors")

# A parallel loop becomes a function of a range, and a pool of threads shares out the ranges.
s[B].parallel(outer)
show_time("vectors and threads")
print(rc.build(s, [A, B]).get_source())


def for_any_size(s, B):
    """Exercise: the size is now symbolic. Give threads blocks of 1024 elements, and work through
    each block in vectors of 16."""
    raise NotImplementedError


def judge(answer):
    s, A, B = program(n := te.var("n"))
    answer(s, B)
    for size in (0, 15, 1024, 3001):
        rc.check(s, [A, B], sizes={n: size})
    kinds = [loop.kind for loop in statements(s, [A, B], ir.For)][:3]
    assert kinds == ["parallel", "serial", "vectorized"], f"the loops are {kinds}"


grade(for_any_size, judge)
