"""What is checked before a launch, on a device that only takes note of its launches."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

import refcomp as rc
from refcomp import te
from refcomp.lowering.codegen.cuda import source as cuda
from refcomp.lowering.codegen.opencl import source as opencl
from refcomp.runtime.devices.device import EXACT_DIVISION, FLOAT64, Limits
from refcomp.runtime.devices.programs import DeviceFunction
from tests.lowering.gpu import schedules


@pytest.fixture(params=[cuda, opencl], ids=["cuda", "opencl"])
def load(request):
    def load(program, lacks=(), most_threads=1024, strict=False, **limits):
        launches = []
        kernel = SimpleNamespace(most_threads=most_threads, launch=lambda n, _: launches.append(n))
        device = SimpleNamespace(
            name="the phone",
            lacks=frozenset(lacks),
            limits=replace(Limits("the phone", pointer_bytes=16), **limits),
            compile=lambda text, kernels: dict.fromkeys(kernels, kernel),
        )
        text = request.param.generate(rc.lower(*program), strict).text
        return DeviceFunction(text, device), launches

    return load


def test_sizes_decide_the_launch_and_there_is_none_for_no_elements(load):
    add, launches = load(schedules.vector_add(threads=8))
    for size in (17, 0, 8):
        add([None, None, None, size])
    assert launches == [(3, 1, 1, 8, 1, 1), (1, 1, 1, 8, 1, 1)]


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"threads": 4}, "8 threads in a block, and the phone allows 4"),
        ({"extents": (2, 1, 1, 8, 1, 1)}, r"3 on blockIdx\.x, and the phone allows 2"),
        ({"most_threads": 4}, "so many registers that a block of the phone holds only 4"),
    ],
)
def test_a_launch_past_a_limit_is_not_made(load, limits, message):
    add, launches = load(schedules.vector_add(threads=8), **limits)
    with pytest.raises(rc.RefcompError, match=message):
        add([None, None, None, 17])
    assert not launches


def test_shared_memory_and_arguments_past_the_limits_are_refused_on_loading(load):
    load(schedules.tiled_matmul(), shared_bytes=192, argument_bytes=48)
    with pytest.raises(rc.UnsupportedError, match=r"B\.shared would take 192 bytes.* has 191"):
        load(schedules.tiled_matmul(), shared_bytes=191)
    with pytest.raises(rc.UnsupportedError, match="takes 3 arguments"):
        load(schedules.tiled_matmul(), argument_bytes=47)


def test_what_a_device_lacks_is_refused_by_name(load):
    load(schedules.vector_add(), lacks=[FLOAT64])
    with pytest.raises(rc.UnsupportedError, match="main needs float64, which the phone lacks"):
        load(schedules.vector_add(dtype="float64"), lacks=[FLOAT64])


def test_inexact_division_gets_a_warning_and_under_strict_an_error(load):
    x = te.placeholder((4,))
    y = te.compute((4,), lambda i: 1 / x[i])
    program = te.create_schedule(y.op), [x, y]
    with pytest.warns(UserWarning, match="lacks correctly rounded float32 division"):
        load(program, lacks=[EXACT_DIVISION])
    with pytest.raises(rc.UnsupportedError, match="needs correctly rounded"):
        load(program, lacks=[EXACT_DIVISION], strict=True)
