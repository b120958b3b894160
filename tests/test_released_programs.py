"""Programs that were written for an earlier release, or by it, still run. Never edit them."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

STORED = Path(__file__).parent / "stored"


@pytest.mark.peers  # for their time alone
@pytest.mark.parametrize("path", sorted(STORED.glob("programs/*.py")), ids=lambda path: path.stem)
def test_the_examples_of_the_first_releases_manual_run(path, tmp_path):
    """Each has a process of its own, since some register the names that today's manual does."""
    command = [sys.executable, "-P", path]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


def test_source_that_the_first_release_generated_runs():
    add_one = runpy.run_path(str(STORED / "generated_source.py"))["inc"]
    assert add_one(None, np.float32([1, 2, 3]), result := np.zeros(3, "float32"), 3) == 0
    assert result.tolist() == [2, 3, 4]
