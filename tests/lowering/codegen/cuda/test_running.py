import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.peers


def run_python(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_kernels_agree_with_the_oracle_on_the_simulator():
    """Numba chooses the simulator when it is imported, so this takes a process of its own."""
    tests = str(Path(__file__).with_name("running.py"))
    result = run_python("-m", "pytest", "-x", tests, NUMBA_ENABLE_CUDASIM="1")
    assert result.returncode == 0, result.stdout[-4000:]


def test_a_call_with_no_gpu_says_what_would_work():
    code = (
        "import numpy as np, refcomp as rc; from tests.lowering.gpu.schedules import vector_add;"
        "rc.build(*vector_add(), target='cuda')(*np.zeros((3, 4), 'float32'))"
    )
    result = run_python("-c", code, NUMBA_ENABLE_CUDASIM="0", CUDA_VISIBLE_DEVICES="")
    assert 'no GPU to run on. Build for the target "interp"' in result.stderr
