"""Small functions for the tests of libraries."""

import numpy as np

import refcomp as rc
from refcomp import te


def scaled(factor=2.0, name="twice", target="numba"):
    """B = A * factor, in parallel."""
    n = te.var("n")
    A = te.placeholder((n,), name="A")
    B = te.compute((n,), lambda i: A[i] * factor, name="B")
    schedule = te.create_schedule(B.op)
    outer, inner = schedule[B].split(B.op.axis[0], factor=16)
    schedule[B].parallel(outer)
    schedule[B].vectorize(inner)
    return rc.build(schedule, [A, B], target=target, name=name)


def blend(target="numba"):
    """Scalars, a constant, an extent that is a formula, and an index that comes from data."""
    n, alpha, shift = te.var("n"), te.var("alpha", "float32"), te.var("shift", "int8")
    A = te.placeholder((2, n // 2 + 1), name="A")
    at = te.placeholder((n,), "int32", name="at")
    table = te.constant(np.float32([10, 20, 30]))
    B = te.compute((n,), lambda i: A[1, i // 2] * alpha + table[at[i]] + shift, name="B")
    return rc.build(te.create_schedule(B.op), [A, at, alpha, shift, B], target=target, name="blend")


def blend_arguments():
    return [np.float32([[0, 0], [1, 2]]), np.int32([2, 0, 1]), 0.5, -3, np.zeros(3, "float32")]


BLENDED = [27.5, 7.5, 18]
