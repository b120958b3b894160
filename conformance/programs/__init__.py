"""Random programs under random schedules, for back ends that take the DSL or the loop IR.

    @given(scheduled_programs())
    def test_my_back_end(case):
        actual = my_back_end(rc.lower(case.schedule, case.args), case.inputs)
        np.testing.assert_equal(actual, rc.evaluate(case.outputs, case.inputs))

Every float in a program is a small whole number, an infinity or NaN, so that no order of
summation and no fused multiply-add rounds it. Results are compared exactly, with no tolerance.
"""

from hypothesis import reject
from hypothesis import strategies as st

from refcomp.conformance.programs.definitions import random_program
from refcomp.conformance.programs.schedules import random_schedule
from refcomp.conformance.programs.script import Program
from refcomp.conformance.programs.threads import random_gpu_schedule
from refcomp.errors import ScheduleError
from refcomp.lowering.pipeline import to_loops

__all__ = [
    "Program",
    "programs",
    "random_gpu_schedule",
    "random_program",
    "random_schedule",
    "scheduled_programs",
]


def programs(max_stages: int = 4) -> st.SearchStrategy[Program]:
    """Programs with their inputs, under the default schedule."""
    return st.builds(random_program, st.randoms(), st.just(max_stages))


@st.composite
def scheduled_programs(draw: st.DrawFn, max_stages: int = 4, gpu: bool = False) -> Program:
    """Programs with their inputs, under any schedule that refcomp accepts for a CPU or a `gpu`."""
    scheduled = random_gpu_schedule if gpu else random_schedule
    program = scheduled(draw(st.randoms()), draw(programs(max_stages)))
    try:
        to_loops(program.schedule, program.args)
    except ScheduleError:
        reject()
    return program
