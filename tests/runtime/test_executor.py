"""The executor's short way, which a call takes if its shapes are those of the last."""

import sys
from pathlib import Path

import numpy as np
import pytest

from refcomp import te
from refcomp.compiler.kernel_builder import compile_trace
from refcomp.compiler.trace import Trace
from refcomp.runtime import system
from refcomp.runtime.executor import BrokenGuard, Run, Stopwatch


def test_calls_by_either_way_give_outputs_that_stay_their_own(monkeypatch):
    x = te.placeholder((te.var("n"), 64), name="x")
    y = x + 1
    executor, short, original = compile_trace(Trace([x], [y, x, y])), [], Run.run_at
    monkeypatch.setattr(Run, "run_at", lambda *args: short.append(original(*args)))
    inputs = [np.full((n, 64), i, "float32") for i, n in enumerate([2, 2, 2, 300, 300, 300, 0, 0])]
    results = [executor([array]) for array in inputs]
    assert len(short) == 5
    for _ in range(2):
        with pytest.raises(BrokenGuard, match="must be 64"):
            executor([np.ones((1, 3), "float32")])
    for watch in (None, None, stopwatch := Stopwatch(), None):
        inputs.append(np.full((300, 64), len(inputs), "float32"))
        results.append(executor(inputs[-1:], watch))
    assert len(stopwatch.seconds) == 1
    for array, outputs in zip(inputs, results, strict=True):
        np.testing.assert_array_equal(outputs, [array + 1, array, array + 1])
    arrays = [*inputs, *(output for outputs in results for output in outputs)]
    assert not any(np.shares_memory(a, b) for n, a in enumerate(arrays) for b in arrays[:n])


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_llvm_leaves_memory_and_still_works():
    def resident():
        regions = Path("/proc/self/smaps").read_text("utf-8").split("libllvmlite")[1:]
        return sum(int(text.partition("\nRss:")[2].split()[0]) for text in regions)

    x = te.placeholder((3,), name="x")
    executor, before = compile_trace(Trace([x], [x + 2])), resident()
    system.forget_library("libllvmlite")
    assert resident() < before / 2
    for each in (executor, compile_trace(Trace([x], [x * 3]))):
        assert each([np.ones(3, "float32")])[0].tolist() == [3, 3, 3]
