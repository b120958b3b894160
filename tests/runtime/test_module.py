"""Modules over their whole life: sources, timing, many calls, and being freed."""

import weakref

import numpy as np
import pytest

import refcomp as rc
from refcomp.runtime.timed_calls import Steps
from tests.runtime.small_kernels import adder, adds_correctly, resident_bytes


def test_a_module_shows_its_source_in_three_forms():
    module = adder()
    assert "C[i] = A[i] + B[i]" in module.get_source()
    assert "fadd" in module.get_source("ll")
    assert f"{module.kernel.symbol}:" in module.get_source("asm")
    with pytest.raises(rc.ArgumentError, match="only py, ll, asm"):
        module.get_source("ptx")


def test_the_time_evaluator_runs_the_function_and_gives_a_time_for_each_repeat():
    a, c = np.ones(4, "float32"), np.zeros(4, "float32")
    timing = adder().time_evaluator("add", number=2, repeat=3)(a, a, c)
    assert len(timing.results) == 3 and 0 < timing.min <= timing.median <= timing.max
    assert c.tolist() == [2] * 4


def test_calls_of_ever_new_sizes_use_no_more_memory():
    module, memory = adder(parallel=True), np.ones((2, 11_000), "float32")
    for sizes in (range(1000), range(1000, 11_000)):
        before = resident_bytes()
        for size in sizes:
            module(memory[0, :size], memory[0, :size], memory[1, :size])
    assert resident_bytes() - before < 1 << 20


def test_freed_modules_give_their_memory_back_and_leave_the_others_working():
    kept = adder()
    for _ in range(2):
        before = resident_bytes()
        for _ in range(150):
            module = adder(parallel=True)
            assert adds_correctly(module)
    last = weakref.ref(module)
    del module
    assert resident_bytes() - before < 4 << 20
    assert last() is None and adds_correctly(kept)


def test_steps_run_in_order_and_can_be_pointed_elsewhere():
    kernel, arrays = adder(parallel=True).kernel, np.ones((4, 5), "float32")
    a, b, c, d = (row.ctypes.data for row in arrays)
    steps = Steps([(kernel, [a, a, b, 5]), (kernel, [a, b, c, 5])])
    steps.run()
    assert arrays[:, 0].tolist() == [1, 2, 3, 1]
    steps.point(1, 2, d)
    assert len(steps.profile()) == 2
    assert arrays[:, 0].tolist() == [1, 2, 3, 3]
