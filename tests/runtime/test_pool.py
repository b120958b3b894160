"""The thread pool: every iteration runs once, whoever calls and whatever fails."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import refcomp as rc
from refcomp import te
from refcomp.te import loops
from tests.runtime.small_kernels import adder, adds_correctly, output_of, start_python


@pytest.fixture(autouse=True)
def four_threads(monkeypatch):
    monkeypatch.setenv("REFCOMP_NUM_THREADS", "4")


def test_nested_parallel_loops_run_each_iteration_once():
    n, m = te.var("n"), te.var("m")
    counts = loops.buffer((n, m), "int32")

    def body():
        with (
            loops.for_range(1, n, kind="parallel") as i,
            loops.for_range(0, m, kind="parallel") as j,
        ):
            counts[i, j] += 1

    module = rc.build(loops.function([counts], body))
    for shape in [(0, 3), (1, 3), (2, 1000), (4, 0), (5, 2), (100_003, 2)]:
        array = np.zeros(shape, "int32")
        module(array)
        assert not array[:1].any() and (array[1:] == 1).all()


def test_several_python_threads_share_one_module():
    module = adder(parallel=True)
    with ThreadPoolExecutor(6) as callers:
        assert all(callers.map(lambda size: adds_correctly(module, size), range(5000, 5600)))


def test_a_failure_on_any_thread_is_raised_and_the_pool_goes_on():
    table, at = te.placeholder((3,), name="table"), te.placeholder((4000,), "int32")
    taken = te.compute((4000,), lambda i: table[at[i]])
    schedule = te.create_schedule(taken.op)
    schedule[taken].parallel(taken.op.axis[0])
    module = rc.build(schedule, [table, at, taken])
    arrays = np.ones(3, "float32"), np.zeros(4000, "int32"), np.zeros(4000, "float32")
    for position in (0, 1500, 3999):
        arrays[1][position] = 3
        with pytest.raises(rc.ArgumentError, match="table"):
            module(*arrays)
        arrays[1][position] = 0
    module(*arrays)
    assert arrays[2].all()


def test_an_exception_in_a_python_callee_reaches_the_caller():
    rc.register_func("pool.divide", lambda i: 1 // (i - 70), override=True)

    def body():
        with loops.for_range(0, 100, kind="parallel") as i:
            loops.call_packed("pool.divide", i)

    with pytest.raises(ZeroDivisionError):
        rc.build(loops.function([], body))()


@pytest.mark.parametrize("setting", ["0", "-1", "two", "1.5", "257"])
def test_a_bad_thread_count_is_refused(monkeypatch, setting):
    monkeypatch.setenv("REFCOMP_NUM_THREADS", setting)
    with pytest.raises(rc.ArgumentError, match="REFCOMP_NUM_THREADS"):
        adder(parallel=True)


def test_the_child_of_a_fork_gets_threads_of_its_own_even_if_the_pool_was_busy():
    script = """
        import threading
        module, done = adder(parallel=True), threading.Event()
        def keep_busy():
            while not done.is_set():
                assert adds_correctly(module, 200_000)
        caller = threading.Thread(target=keep_busy)
        caller.start()
        for _ in range(5):
            if not os.fork():
                right = adds_correctly(module) and adds_correctly(adder(parallel=True))
                os._exit(len(os.listdir("/proc/self/task")) if right else 0)
            print(os.waitstatus_to_exitcode(os.wait()[1]), end="")
        done.set()
    """
    assert output_of(start_python(script, OPENBLAS_NUM_THREADS="1")) == "44444"


def test_ctrl_c_in_native_code_is_not_lost_in_the_next_python_callee():
    script = """
        import signal
        from refcomp.te import loops
        counter = loops.buffer((), "uint32")
        signal.signal(signal.SIGVTALRM, signal.default_int_handler)
        rc.register_func("arm", lambda: signal.setitimer(signal.ITIMER_VIRTUAL, 0.01))
        rc.register_func("late", lambda: print("reached"))
        def body():
            loops.call_packed("arm")
            with loops.for_range(0, 200_000_000):
                counter[()] = counter[()] * counter[()] + 1
            loops.call_packed("late")
        try:
            rc.build(loops.function([counter], body))(np.zeros((), "uint32"))
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert output_of(start_python(script)) == "interrupted"
