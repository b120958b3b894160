"""Compiling for sm_90, which needs numba-cuda but no GPU."""

import re
from contextlib import suppress
from random import Random

import pytest

import refcomp as rc
from refcomp import kernels, te
from refcomp.compiler.kernel_builder import lower_plan
from refcomp.conformance.programs import random_program
from refcomp.conformance.programs.threads import random_gpu_schedule
from refcomp.export.standalone_plan import plan_model
from refcomp.ir import operations
from refcomp.lowering.builders import build_function
from refcomp.lowering.target import Target
from tests.lowering.codegen.cuda.networks import residual_network
from tests.lowering.gpu import schedules

pytestmark = pytest.mark.peers


def assembled(module):
    """The module's PTX, once NVIDIA's assembler has taken it."""
    from cuda.core import Linker, LinkerOptions, ObjectCode

    ptx = module.imported_modules[0].get_source("ptx")
    Linker(ObjectCode.from_ptx(ptx.encode()), options=LinkerOptions(arch="sm_90")).link("cubin")
    return ptx


@pytest.mark.parametrize("make", schedules.CLASSICS)
def test_each_launch_of_a_classic_schedule_is_an_entry(make):
    module = rc.build(*make(), target="cuda")
    ptx = assembled(module)
    assert ptx.count(".entry") == module.get_source().count("@cuda.jit")
    assert ("bar.sync" in ptx) == ("syncthreads" in module.get_source())


def test_the_device_module_saves_ptx_for_the_architecture_of_the_target(tmp_path):
    for target, architecture in (("cuda", "sm_90"), ("cuda -arch=sm_80", "sm_80")):
        module = rc.build(*schedules.vector_add(), target=target)
        module.imported_modules[0].save(tmp_path / "add.ptx")
        assert f".target {architecture}" in (tmp_path / "add.ptx").read_text()


def test_every_math_function_compiles_and_two_kernels_share_the_library():
    def everything(x):
        names = (*operations.UNARY_MATH, *operations.ROUNDINGS, "abs")
        binary = (te.power, te.fmod, te.atan2, te.hypot, te.copysign)
        return sum(getattr(te, name)(x) for name in names) + sum(f(x, x) for f in binary)

    x = te.placeholder((8,), "float64")
    y = te.compute((8,), lambda i: everything(x[i]).astype("float16"))
    bits = te.compute((8,), lambda i: te.popcount(te.sin(x[i]).astype("int32")))
    z = te.compute(
        (8,),
        lambda i: everything(y[i].astype("float32")) + bits[i] + te.isinf(x[i]).astype("int32"),
    )
    assert (
        assembled(rc.build(te.create_schedule(z.op), [x, z], target="cuda")).count(".version") == 1
    )


def test_random_schedules_compile():
    compiled = 0
    for seed in range(16):
        case = random_gpu_schedule(Random(seed), random_program(Random(seed)))
        with suppress(rc.ScheduleError):
            compiled += ".entry" in assembled(rc.build(case.schedule, case.args, target="cuda"))
    assert compiled >= 8


def test_strict_keeps_products_apart_from_sums():
    x = te.placeholder((8,))
    y = te.compute((8,), lambda i: x[i] * x[i] + 1)
    loose, strict = (
        assembled(rc.build(rc.auto_schedule(y, "cuda"), [x, y], target="cuda", strict=strict))
        for strict in (False, True)
    )
    assert "fma" in loose and "fma" not in strict and "mul.rn.f32" in strict


def test_a_large_matmul_keeps_its_totals_in_registers():
    a, b = te.placeholder((4096, 4096)), te.placeholder((4096, 4096))
    c = kernels.matmul(a, b)
    ptx = assembled(rc.build(rc.auto_schedule(c, "cuda"), [a, b, c], target="cuda"))
    assert ptx.count("fma.rn.f32") >= 4 * ptx.count("ld.shared") > 0
    assert not re.search(r"(ld|st)\.local", ptx)


def test_every_kernel_of_resnet18_compiles():
    plan = plan_model(rc.load(residual_network()).network, target := Target.parse("cuda"), False)
    modules = [build_function(f, target, False) for f in lower_plan(plan, target, False).values()]
    sources = [module.get_source() for module in modules]
    assert sum("syncthreads" in source for source in sources) >= 11  # its distinct convolutions
    assert not any("[1, 1, 1, 1, 1, 1]" in source for source in sources)
    for module in modules:
        assembled(module)
