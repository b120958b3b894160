"""A Python variable cannot hold what changes while the kernel runs."""

import numpy as np
import pytest

import refcomp as rc
from refcomp import te
from refcomp.compat import tir
from refcomp.te import loops

pytestmark = pytest.mark.filterwarnings("error")
v, c = loops.buffer((4,), name="v"), loops.buffer((4,), name="c")


def running_sum():
    t = 0.0
    with loops.for_range(0, 4) as i:
        t += v[i]
        c[i] = t


def running_maximum():
    t = v[0]
    with loops.for_range(0, 4) as i:
        c[i] = t = te.max(t, v[i])


def differences():
    t = 0.0
    with loops.for_range(0, 4) as i:
        c[i] = v[i] - t
        t = v[i]


def sum_in_a_while():
    t = 0.0
    with loops.while_(c[0] < 4):
        t = t + v[0]
        c[0] = t


def flag():
    t = 0.0
    with loops.for_range(0, 4) as i, loops.if_(v[i] > 0):
        t = 1.0
    c[0] = t


def either():
    with loops.if_(v[0] > 0):
        t = v[1]
    with loops.else_():
        t = v[2]
    c[0] = t


def in_a_builder():
    builder, t = tir.IRBuilder(), 0.0
    with builder.for_range(0, 4) as i:
        t += v[i]


@pytest.mark.parametrize(
    "body", [running_sum, running_maximum, differences, sum_in_a_while, flag, either, in_a_builder]
)
def test_a_value_that_would_be_lost_is_an_error(body):
    with pytest.raises(rc.ExprError, match=r"py:\d+: the Python variable t .*loops\.allocate"):
        loops.function([v, c], body)


def test_a_counter_gives_a_warning():
    def body():
        count = 0
        with loops.for_range(0, 4) as i:
            c[count] = v[i]
            count += 1

    with pytest.warns(UserWarning, match="count carries nothing"):
        loops.function([v, c], body)


def test_a_name_may_be_used_again_and_may_sum_over_pythons_own_loop():
    def body():
        t, scale = 5.0, 2
        with loops.for_range(0, 4) as i:
            t = 0.0
            for _ in range(3):
                t += v[i]
            with loops.if_(i > 0):
                t = v[i] * scale
                c[i] = t
            with loops.else_():
                t = v[i] - 1
                c[i] = t
        with loops.for_range(0, 1) as i:
            t = c[i]
            c[i] = t - 1

    result = np.empty(4, "float32")
    rc.build(loops.function([v, c], body), target="interp")(np.float32([1, 2, 3, 4]), result)
    assert result.tolist() == [-1, 4, 6, 8]
