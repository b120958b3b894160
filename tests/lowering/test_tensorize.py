import numpy as np
import pytest

import refcomp as rc
from refcomp import te
from refcomp.te import loops


def gemv(rows=4, depth=3, parts=True, fault=""):
    """`c[y] = sum(a[x] * b[y, x])`, written by hand."""
    a, b = te.placeholder((depth,), name="a"), te.placeholder((rows, depth), name="b")
    x = te.reduce_axis((0, depth), "x")
    c = te.compute((rows,), lambda y: te.sum(a[x] * b[y, x], axis=x), name="c")

    def write(ins, outs):
        (a, b), (c,) = ins, outs

        def reset():
            with loops.for_range(0, rows - (fault == "reset"), "lane") as y:
                c[y] = 0

        def update():
            if fault == "update":
                reset()
            terms = loops.for_range(int(fault == "body"), depth)
            with terms as x, loops.for_range(0, rows, "lane", "vectorized") as y:
                c[y] += a[x] * b[y, x]

        if parts:
            return None, reset, update
        reset()
        update()

    return te.decl_tensor_intrin(c.op, write, name="gemv")


def product(n=8, depth=6, step=None, term=lambda a, b: a * b):
    A, B = te.placeholder((2, depth), name="A"), te.placeholder((n, depth), name="B")
    k = te.reduce_axis((0, depth), "k")
    C = te.compute((2, n), lambda i, j: te.sum(term(A[i, k], B[j, k]), axis=k), name="C")
    s = te.create_schedule(C.op)
    _, inner = s[C].split(C.op.axis[1], factor=4)
    if step:
        outer, k = s[C].split(k, factor=step)
        s[C].reorder(outer, inner, k)
    return s, [A, B, C], inner


@pytest.mark.parametrize("target", ["interp", "numba"])
@pytest.mark.parametrize(("step", "depth"), [(None, 6), (3, 3)])
def test_an_intrinsic_replaces_a_whole_reduction_or_a_part(target, step, depth):
    s, args, inner = product(step=step)
    s[args[-1]].tensorize(inner, gemv(depth=depth, parts=bool(step)))
    assert "in vectorized(4)" in str(rc.lower(s, args))
    rc.check(s, args, target=target)


@pytest.mark.parametrize(
    ("options", "intrinsic", "message"),
    [
        ({}, {}, r"reduce axes have extents \[3\], but the loops have \[6\]"),
        ({"step": 3, "term": lambda a, b: a + b}, {}, "where the stage has"),
        ({"step": 3, "n": 10}, {}, "cut short"),
        ({"step": 3, "depth": 7}, {}, "cut short"),
        ({"step": 3}, {"parts": False}, r"\(body, reset, update\)"),
        ({"step": 3}, {"fault": "body"}, "body of gemv does not compute"),
        ({"step": 3}, {"fault": "reset"}, "read before it is written"),
        ({"step": 3}, {"fault": "update"}, "update of gemv does not compute"),
    ],
)
def test_an_intrinsic_that_would_change_the_result_is_refused(options, intrinsic, message):
    s, args, inner = product(**options)
    s[args[-1]].tensorize(inner, gemv(**intrinsic))
    with pytest.raises(rc.ScheduleError, match=message):
        rc.lower(s, args)


def test_an_intrinsic_cannot_read_its_operand_transposed():
    a = te.placeholder((2, 2), name="a")

    def write(ins, outs):
        with loops.for_range(0, 2) as i, loops.for_range(0, 2) as j:
            outs[0][i, j] = ins[0][i, j]

    copy = te.decl_tensor_intrin(te.compute((2, 2), lambda i, j: a[i, j]).op, write)
    A = te.placeholder((4, 4), name="A")
    B = te.compute((4, 4), lambda i, j: A[j, i], name="B")
    s = te.create_schedule(B.op)
    s[B].tensorize(s[B].tile(*B.op.axis, 2, 2)[2], copy)
    with pytest.raises(rc.ScheduleError, match="where the stage has"):
        rc.lower(s, [A, B])


def test_a_python_function_can_be_the_intrinsic_of_an_attached_stage():
    rc.register_func("tests.doubled", lambda x, y: np.add(x, x, out=y), override=True)
    a = te.placeholder((3,), "int32", "a")
    doubled = te.decl_tensor_intrin(
        te.compute((3,), lambda i: a[i] + a[i]).op,
        lambda ins, outs: loops.call_packed("tests.doubled", *ins, *outs),
    )
    A = te.placeholder((6, 2), "int32", "A")
    P = te.compute((6, 2), lambda i, j: A[i, j] + A[i, j], name="P")
    Q = te.compute((6, 2), lambda i, j: P[i, j] + 1, name="Q")
    s = te.create_schedule(Q.op)
    s[P].compute_at(s[Q], s[Q].split(Q.op.axis[0], factor=3)[0])
    s[P].reorder(*P.op.axis[::-1])
    s[P].tensorize(P.op.axis[0], doubled)
    rc.check(s, [A, Q], target="interp")
