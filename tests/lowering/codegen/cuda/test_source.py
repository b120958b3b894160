"""Generating CUDA source, which needs neither a GPU nor numba-cuda."""

import ast
import subprocess
import sys

import numba
import numpy as np
import pytest

import refcomp as rc
from refcomp import te
from refcomp.lowering.codegen.cuda.source import generate
from refcomp.runtime.devices.programs import DeviceProgram
from tests.lowering.gpu import edge_cases, schedules


def test_the_device_source_has_shared_memory_barriers_and_the_launch():
    module = rc.build(*schedules.tiled_matmul(16, 8, 8), target="cuda", name="product")
    text = module.imported_modules[0].get_source()
    assert "A_shared = cuda.shared.array(32, float32)" in text
    assert text.count("cuda.syncthreads()") == 2
    assert '["launch", "product__kernel0", [2, 2, 1, 2, 2, 1], ["v0", "v1", "v2"]]' in text


def test_building_imports_nothing_of_cuda():
    code = (
        "import sys, refcomp as rc; from tests.lowering.gpu.schedules import stencil;"
        "rc.build(*stencil(), target='cuda').get_source(); assert 'numba.cuda' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_names_stay_names():
    A = te.placeholder((4,), name="cuda")
    B = te.compute((4,), lambda expf: te.exp(A[expf]), name="status\nimport os")
    text = rc.build(te.create_schedule(B.op), [A, B], target="cuda", name="int").get_source()
    kernel = ast.parse(text).body[1]
    assert [arg.arg for arg in kernel.args.args] == ["cuda_1", "status_import_os"]


def test_a_launch_beyond_any_gpu_is_refused_with_the_line_that_bound_it():
    with pytest.raises(rc.ScheduleError, match=r"schedules\.py:\d+.*2048 on threadIdx\.x"):
        rc.build(*schedules.vector_add(4096, threads=2048), target="cuda")
    s, args = schedules.vector_add(1 << 20, threads=4)
    schedules.bind(s[args[-1]], block_y=s[args[-1]].leaf_iter_vars[0])
    with pytest.raises(rc.ScheduleError, match=r"262144 on blockIdx\.y"):
        rc.build(s, args, target="cuda")


def test_too_much_shared_memory_is_refused():
    A, B, C = schedules.matmul(4, 4, 8192)
    s = te.create_schedule(C.op)
    tile = s.cache_read(A, "shared", [C])
    schedules.bind(s[C], thread_x=C.op.axis[0])
    s[tile].compute_at(s[C], C.op.axis[0])
    with pytest.raises(rc.ScheduleError, match=r"A\.shared would take 131072 bytes"):
        rc.build(s, [A, B, C], target="cuda")


class _OnCpu:
    """Stands for the module `cuda`, for kernels of one thread."""

    @staticmethod
    def jit(function):
        return numba.njit(function, error_model="numpy")


@pytest.mark.parametrize("dtype", edge_cases.DTYPES)
def test_edge_cases_keep_their_meaning_under_numbas_own_types(dtype):
    """The simulator computes with NumPy, so this compiles the same kernel for the CPU."""

    def build(schedule, args):
        source = generate(rc.lower(schedule, args))
        names = dict(np.sctypeDict)
        names |= {"boolean": np.bool_, "inf": np.inf, "fabsf": np.fabs, "cuda": _OnCpu}
        names["float_as_int"] = numba.njit(lambda x: np.float32(x).view(np.int32))
        names["int_as_float"] = numba.njit(lambda x: np.int32(x).view(np.float32))
        exec(source.text.partition("\n")[2], names)
        ((_, kernel, _, order),) = DeviceProgram.of(source.text).steps

        def call(*arrays):
            stored = [x.view(slot[:-1]) for x, slot in zip(arrays, source.signature, strict=True)]
            names[kernel](*(stored[int(name[1:])] for name in order))

        return call

    edge_cases.assert_kept(dtype, build)
