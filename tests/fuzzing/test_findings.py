"""What the campaign has found, each cut down to an example."""

import numpy as np
import pytest

from refcomp.conformance.programs import Program
from tests.fuzzing.agreement import assert_agrees

FINDINGS = {
    "a loop that only its context makes trivial": """
        A = te.placeholder((3,))
        r = te.reduce_axis((0, 1))
        q = te.reduce_axis((0, r + 1))
        B = te.compute((), lambda: te.sum(A[q], axis=[r, q]))
        s = te.create_schedule(B)
        s[B].split(q, 4)
    """,
    "a tile that overshoots the one row of a scan's step": """
        A, state = te.placeholder((3, 8)), te.placeholder((3, 8))
        P = te.compute((3, 8), lambda t, j: state[t - 1, j] + A[t, j])
        step = te.compute((3, 8), lambda t, j: P[t, j] * 2)
        B = te.scan(te.compute((1, 8), lambda t, j: A[t, j]), step, state)
        s = te.create_schedule(B)
        s[P].compute_at(s[step], s[step].split(s[step].fuse(*step.op.axis), nparts=3)[0])
    """,
    "a checked subscript beside a cache of a scan's state": """
        A, state = te.placeholder((9,)), te.placeholder((9,))
        step = te.compute((9,), lambda t: state[t - 1] + te.if_then_else(t * t < 9, A[t * t], 0))
        B = te.scan(te.compute((1,), lambda t: A[t]), step, state)
        s = te.create_schedule(B)
        s.cache_read(state, "local", [step])
    """,
    "a reducer on pairs that reads scratch in lanes that do not run": """
        A, k = te.placeholder((4, 2)), te.reduce_axis((0, 2))
        P = te.compute((4, 2), lambda i, j: A[i, j] + 1)
        pairs = te.comm_reducer(lambda x, y: (x[0] + y[0], x[1] + y[1]), lambda t, u: (0, 0))
        B, _ = te.compute((4,), lambda i: pairs((P[i, k], k), axis=k))
        s = te.create_schedule(B)
        s[B].vectorize(s[B].split(B.op.axis[0], 3)[0])
        s[P].compute_at(s[B], k)
    """,
    "a vector of odd width that reads the end of a row written by scalars": """
        A = te.placeholder((5,))
        B = (A + 1) * 2
        s = te.create_schedule(B)
        s[B].vectorize(B.op.axis[0])
    """,
    "a masked store of one lane that was narrowed": """
        A = te.placeholder((33,), "float16")
        B = te.compute((33,), lambda i: A[32 - i] * A[32 - i])
        s = te.create_schedule(B)
        s[B].vectorize(B.op.axis[0])
    """,
    "no virtual thread around threads that wait": """
        A, k = te.placeholder((0, 6)), te.reduce_axis((0, 6))
        B = te.compute((0,), lambda i: te.sum(A[i, k], axis=k))
        s = te.create_schedule(B)
        s[B].bind(B.op.axis[0], te.thread_axis("vthread"))
        s[B].bind(k, te.thread_axis("threadIdx.x"))
    """,
    "a spatial loop fused with one whose extent is another reduce axis": """
        A, r = te.placeholder((2, 6)), te.reduce_axis((0, 6))
        B = te.compute((2,), lambda i: te.sum(A[i, (q := te.reduce_axis((r, 6)))], axis=[r, q]))
        s = te.create_schedule(B)
        s[B].reorder(r, *B.op.axis)
        s[B].fuse(*s[B].leaf_iter_vars[1:])
    """,
    "first values that are read although a ragged, mixed loop is empty": """
        A, q = te.placeholder((9,)), te.reduce_axis((0, 0))
        P = te.compute((9,), lambda i: A[i] + 1)
        B = te.compute((9,), lambda i: te.sum(A[i], [te.reduce_axis((i, 2)), q], init=P[i]))
        s = te.create_schedule(B)
        s[B].split(B.op.axis[0], 5)
        s[B].fuse(*s[B].leaf_iter_vars[1:])
    """,
    "a guard on a loop that was fused with one of an extent from data": """
        A = te.placeholder((7,), "int32")
        r = te.reduce_axis((1, A[2] % 3 + 1))
        B = te.compute((), lambda: te.sum(A[r], axis=r))
        s = te.create_schedule(B)
        P = s.rfactor(B, s[B].split(r, 8)[1])
        s[P].fuse(*s[P].leaf_iter_vars)
        s[P].compute_at(s[B], s[B].split(s[B].leaf_iter_vars[0], nparts=5)[0])
    """,
    "a sum across threads, of which there are none in one direction": """
        A, k = te.placeholder((0,)), te.reduce_axis((0, 0))
        B = te.compute((), lambda: te.sum(A[k], axis=k))
        s = te.create_schedule(B)
        for loop, tag in zip(s[B].split(k, 2), "yx"):
            s[B].bind(loop, te.thread_axis(f"threadIdx.{tag}"))
    """,
    "a tensor that a later stage reads only in a branch that is never taken": """
        A, k = te.placeholder((5, 3)), te.reduce_axis((0, 5))
        P = A + 1
        Q = te.compute((5, 3), lambda i, j: te.round(P[i, j] / 2) + P[i, j])
        R = te.compute((3,), lambda i: te.max(Q[k, i] + Q[4 - k, 0], axis=k, init=Q[i, i]))
        B = te.compute((3,), lambda i: te.if_then_else(i + i + 1 != 0, R[i], P[i, i]))
        s = rc.auto_schedule(B)
    """,
}


@pytest.mark.parametrize("name", FINDINGS)
def test_a_finding_stays_fixed(name):
    case = Program()
    case.run(f"if True:{FINDINGS[name]}")
    A, B = case.names["A"], case.names["B"]
    values = np.arange(np.prod(list(map(int, A.shape)))).reshape(A.shape).astype(A.dtype)
    case.names |= {"args": [A, B], "inputs": {A: values}}
    assert_agrees(case, ["lowered", "prepared", "unjitted", "numba"])
