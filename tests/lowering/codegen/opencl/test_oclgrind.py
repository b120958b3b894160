"""Under Oclgrind, which simulates a device and reports races and accesses out of range."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.peers

RULES = """
import numpy as np, refcomp as rc
from refcomp.kernels.scheduling import Choices, schedule_with
from refcomp.lowering.target import Target
from tests.kernels.scheduling.test_gpu import CASES, tensors
from tests.lowering.gpu import schedules

for make in schedules.CLASSICS:
    s, args = make()
    rc.check(s, args, target="opencl", sizes=schedules.sizes_for(args))
for operator, shapes in CASES.values():
    output = operator(*(inputs := tensors(*shapes)))
    schedule_with(usual := Choices(), output, target := Target.parse("opencl"), False)
    for choices in (usual, Choices(dict.fromkeys(usual.space, 1))):
        rc.check(schedule_with(choices, output, target, False), [*inputs, output], target="opencl")
"""
EDGE_CASES = """
import refcomp as rc
from tests.lowering.gpu.edge_cases import assert_kept

for dtype in ("int8", "uint16", "int32", "int64", "uint64"):
    assert_kept(dtype, lambda *program: rc.build(*program, target="opencl"))
"""
PLANTED = """
import re, numpy as np, refcomp as rc
from refcomp.runtime.devices.module import DeviceModule
from refcomp.runtime.devices.opencl import open_device
from tests.lowering.gpu import schedules

good = rc.build(*schedules.tiled_matmul(), "opencl")
arrays = [np.ones(shape, "float32") for shape in ((10, 9), (9, 7), (10, 7))]
for fault in (r"barrier\\(.*", r"(?<== A\\[)"):
    text = re.sub(fault, "" if "barrier" in fault else "1 + ", good.get_source())
    DeviceModule(good.function, {"cl": lambda: text}, open_device)(*arrays)
"""


def findings(log, *arguments, options=()):
    """Its optimiser would hoist loads out of branches, and it would then report those.

    It also makes instructions, such as `llvm.abs`, that its own simulator lacks.
    """
    checks = "--data-races", "--check-api", "--build-options", "-cl-opt-disable"
    command = ["oclgrind", *checks, "--log", log, *options, sys.executable]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return log.read_text()


def test_the_schedules_are_clean_on_a_device_of_64_threads_and_2_kib(tmp_path):
    small = "--max-wgsize", "64", "--local-mem-size", "2048"
    assert findings(tmp_path / "log", "-c", RULES, options=small) == ""


def test_random_programs_are_clean(tmp_path):
    campaign = "tests.lowering.codegen.opencl.campaign"
    assert findings(tmp_path / "log", "-m", campaign, "--programs", "30") == ""


def test_the_edge_cases_of_integers_keep_their_meaning(tmp_path):
    assert findings(tmp_path / "log", "-c", EDGE_CASES) == ""


def test_a_missing_barrier_and_a_read_past_the_end_are_found(tmp_path):
    found = findings(tmp_path / "log", "-c", PLANTED)
    assert "data race at local memory" in found and "Invalid read" in found
