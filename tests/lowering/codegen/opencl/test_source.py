"""Generating OpenCL C, which needs neither a device nor pyopencl."""

import re

import pytest

import refcomp as rc
from refcomp import te
from refcomp.lowering.codegen.opencl.source import generate
from refcomp.runtime.devices.programs import DeviceProgram
from tests.lowering.gpu import schedules


def source(schedule, args, name="main", strict=False):
    return generate(rc.lower(schedule, args, name), strict).text


def elementwise(formula, dtype="float32", strict=False):
    x = te.placeholder((4,), dtype)
    y = te.compute((4,), lambda i: formula(x[i]))
    return source(te.create_schedule(y.op), [x, y], strict=strict)


def test_the_source_has_local_memory_barriers_and_the_launch():
    text = source(*schedules.tiled_matmul(16, 8, 8), name="product")
    assert "local float A_shared[32];" in text and text.count("barrier(") == 2
    assert DeviceProgram.of(text).steps == [
        ["launch", "product__kernel0", [2, 2, 1, 2, 2, 1], ["v0", "v1", "v2"]]
    ]


def test_only_a_program_that_computes_in_float64_needs_it():
    def needs(*arguments):
        return "float64" in DeviceProgram.of(elementwise(*arguments)).needs

    assert needs(te.sin, "float64") and needs(lambda x: x.astype("float64").astype("int8"))
    assert not needs(lambda x: te.sin(x) + te.power(x, x) + te.exp(x))


def test_strict_lets_nothing_fuse():
    loose, strict = (elementwise(lambda x: x * x + 1, strict=each) for each in (False, True))
    assert re.findall(r"FP_CONTRACT (\w+)", loose) == ["OFF", "ON"]
    assert re.findall(r"FP_CONTRACT (\w+)", strict) == ["OFF"]


def test_a_source_without_its_last_line_is_refused():
    text = source(*schedules.vector_add())
    with pytest.raises(rc.FormatError, match="does not end in the line"):
        DeviceProgram.of(text.rpartition("//")[0])
    with pytest.raises(rc.FormatError, match="malformed"):
        DeviceProgram.of(text[:-20])
    assert DeviceProgram.of(text.replace("\n", "\r\n")) == DeviceProgram.of(text)
