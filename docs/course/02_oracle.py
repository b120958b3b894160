"""Lesson 2: how to know that a compiler is right, when floats may differ.

The real thing: refcomp/oracle/evaluation.py, and enclosure_arithmetic.py for the error bounds.
"""

import numpy as np
from grading import grade

import refcomp as rc
from refcomp import te

A = te.placeholder((4096,), name="A")
k = te.reduce_axis((0, 4096), name="k")
total = te.compute((), lambda: te.sum(A[k], axis=k), name="total")

# The oracle evaluates the definition with NumPy. It shares no loop, bound or simplification with
# the compiler, so the two are unlikely to be wrong in the same way.
a = np.random.default_rng(0).random(4096, "float32")
print("the oracle:", rc.evaluate(total, {A: a}))

# Each addition rounds, so the order matters. All of these are right:
print("forwards:", a.cumsum()[-1], " backwards:", a[::-1].cumsum()[-1], " in pairs:", a.sum())

# A tolerance that admits them admits real faults too. This sum has lost a term:
print("without the last term, within 0.1%:", np.isclose(a[:-1].sum(), a.sum(), rtol=1e-3))

# So `check` first uses small whole numbers, whose sums never round and must be exact. Then it uses
# real numbers, with a bound for each element that holds for any order of the additions.
print(rc.check(te.create_schedule(total.op), [A, total]))


def revealing_input():
    """Exercise: return 4096 float32 values on which a sum that drops any one term is wrong, and
    a sum in any order is exact."""
    raise NotImplementedError


def judge(answer):
    values = answer()
    right = rc.evaluate(total, {A: values})
    orders = (np.random.default_rng(seed).permutation(values) for seed in range(20))
    assert all(order.cumsum()[-1] == right for order in orders), "some order of the terms rounds"
    assert (right - values != right).all(), "some term can be dropped unnoticed"


grade(revealing_input, judge)
