"""The tests that launch kernels. `test_running.py` runs them on Numba's simulator.

On a machine with a GPU, `pytest tests/lowering/codegen/cuda/running.py` runs them on that.
"""

import sys
from random import Random

import numpy as np
import pytest
from numba import cuda

import refcomp as rc
from refcomp import backend, kernels, te
from refcomp.conformance.programs import random_program
from refcomp.conformance.programs.threads import random_gpu_schedule
from refcomp.lowering.codegen.cuda.module import open_device
from refcomp.lowering.codegen.cuda.names import SIMULATED
from tests.fuzzing.agreement import assert_computes
from tests.lowering.codegen.cuda.networks import residual_network
from tests.lowering.gpu import schedules
from tests.runtime.devices.traffic import record_traffic

sys.setswitchinterval(1e-5)  # the simulator polls its threads, which starves them otherwise


@pytest.fixture(autouse=True)
def one_shared_array_for_a_block(monkeypatch):
    """The simulator looks for a shared array and then makes it, so two threads may each get one."""

    def array(self, shape, dtype):
        return self._allocations.setdefault(sys._getframe(1).f_lineno, np.empty(shape, dtype))

    if SIMULATED:
        monkeypatch.setattr("numba.cuda.simulator.kernelapi.FakeCUDAShared.array", array)


@pytest.mark.parametrize("make", schedules.CLASSICS)
def test_the_classic_schedules_agree_with_the_oracle(make):
    s, args = make()
    rc.check(s, args, target="cuda", sizes=schedules.sizes_for(args))


def test_random_schedules_agree_with_the_oracle():
    accepted = 0
    for seed in range(60):
        case = random_gpu_schedule(Random(seed), random_program(Random(seed)))
        try:
            module = rc.build(case.schedule, case.args, target="cuda")
        except (rc.ScheduleError, rc.UnsupportedError):
            continue
        assert_computes(case, rc.evaluate(case.outputs, case.inputs), module, repr(case))
        accepted += 1
    assert accepted > 30


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_math_functions_agree_with_the_oracle(dtype, strict):
    x = te.placeholder((5,), dtype)
    y = te.compute((5,), lambda i: te.erf(x[i]) * te.exp(x[i]) + te.round(te.sqrt(abs(x[i]))))
    rc.check(rc.auto_schedule(y, "cuda"), [x, y], target="cuda", strict=strict)


def test_device_arrays_are_used_where_they_are_and_mix_with_host_arrays():
    add = rc.build(*schedules.vector_add(), target="cuda")
    a = np.arange(11, dtype="float32")
    b, c = cuda.to_device(2 * a), cuda.device_array(11, np.float32)
    add(a, b, c)
    np.testing.assert_array_equal(c.copy_to_host(), 3 * a)
    add(c, b, c)
    np.testing.assert_array_equal(c.copy_to_host(), 5 * a)
    with pytest.raises(rc.ArgumentError, match=r"has shape \(4,\)"):
        add(a, b, c[:4])
    with pytest.raises(rc.ArgumentError, match="not contiguous"):
        add(a[:6], b[::2], c[:6])
    with pytest.raises(rc.ArgumentError, match="overlaps"):
        add(a[:8], c[1:9], c[:8])


def test_an_index_from_data_is_checked_on_the_device():
    x, at = te.placeholder((4,), name="x"), te.placeholder((3,), "int32")
    y = kernels.take(x, at, 0)
    take = rc.build(rc.auto_schedule(y, "cuda"), [x, at, y], target="cuda")
    values, result = np.arange(4, dtype="float32"), np.zeros(3, "float32")
    with pytest.raises(rc.ArgumentError, match="out of range"):
        take(values, np.array([0, 4, 1], "int32"), result)
    take(values, np.array([3, 0, 1], "int32"), result)
    assert result.tolist() == [3, 0, 1]


def test_sizes_that_need_too_many_threads_are_refused_at_the_call():
    x = te.placeholder((te.var("n"),))
    y = te.compute(x.shape, lambda i: x[i] + 1)
    s = te.create_schedule(y.op)
    schedules.bind(s[y], thread_x=y.op.axis[0])
    with pytest.raises(rc.ArgumentError, match="a GPU allows 1024"):
        rc.build(s, [x, y], target="cuda")(*np.zeros((2, 1025), "float32"))


def test_a_small_residual_network_agrees_with_the_oracle_and_stays_on_the_device(monkeypatch):
    model = residual_network(widths=(4, 8), blocks=1, size=16, classes=5)
    image = np.random.default_rng(0).standard_normal((1, 3, 16, 16), np.float32)
    prepared = backend.prepare(model, target="cuda")
    moved = record_traffic(open_device(), monkeypatch)
    (actual,), (expected,) = (
        prepared.run([image]),
        backend.run_model(model, [image], target="numpy"),
    )
    np.testing.assert_allclose(actual, expected, atol=1e-5 * abs(expected).max())
    assert moved == [("up", image.nbytes), ("down", actual.nbytes)]
