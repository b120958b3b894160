"""Lesson 1: a tensor expression says what each element is, and nothing about loops.

The real thing: refcomp/te/computation.py, and refcomp/ir/nodes.py for the tree that it builds.
"""

import numpy as np
from grading import assert_means, grade

import refcomp as rc
from refcomp import te

# A placeholder is an input: a shape and a dtype, with no values yet.
A = te.placeholder((6,), name="A")

# `compute` calls the lambda once. Its `i` is no number but a symbol, so Python's operators build
# a tree instead of doing arithmetic.
B = te.compute((6,), lambda i: 2 * A[i] + 1, name="B")
print("B[i] is", B.op.body[0])

# For the same reason Python's `if` cannot work here: it would have to decide now, for every i.
try:
    te.compute((6,), lambda i: A[i - 1] if i > 0 else 0.0)
except rc.ExprError as error:
    print(error)

# `if_then_else` puts the choice in the tree. It evaluates only one arm, so A[-1] is never read.
shifted = te.compute((6,), lambda i: te.if_then_else(i > 0, A[i - 1], 0), name="shifted")
print(rc.evaluate(shifted, {A: np.arange(1, 7, dtype="float32")}))


def framed(X):
    """Exercise: X is 3 by 4. Return it with a border of zeros, one element wide: 5 by 6."""
    raise NotImplementedError


X = te.placeholder((3, 4), name="X")
grade(framed, lambda answer: assert_means(answer(X), [X], lambda x: np.pad(x, 1)))
