import pytest

import refcomp as rc
from refcomp import te
from tests.lowering.gpu.schedules import matmul


def test_auto_unroll_takes_the_inner_loops_that_are_short_enough():
    A, B, C = matmul(8, 3, 4)
    s = te.create_schedule(C.op)
    s[C].pragma(C.op.axis[0], "auto_unroll_max_step", 16)
    s[C].pragma(C.op.axis[0], "unroll_explicit", True)
    text = str(rc.lower(s, [A, B, C]))
    assert all(loop in text for loop in ("i in range(8)", "j in unrolled(3)", "k in unrolled(4)"))
    rc.check(s, [A, B, C], target="interp")


@pytest.mark.parametrize("name", ["debug_skip_region", "import_llvm"])
def test_a_pragma_that_could_change_a_result_is_refused(name):
    _, _, C = matmul(2, 2, 2)
    with pytest.raises(rc.ScheduleError, match="pragma on C"):
        te.create_schedule(C.op)[C].pragma(C.op.axis[0], name)
