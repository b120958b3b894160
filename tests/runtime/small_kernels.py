"""The small kernels that the runtime's tests share, and a way to run a script in a new process."""

import gc
import mmap
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

import refcomp as rc
from refcomp import te


def adder(size=None, dtype="float32", parallel=False, **options):
    """`add(A, B, C)`. Without a size, it takes vectors of any length."""
    shape = (te.var("n") if size is None else size,)
    a, b = (te.placeholder(shape, dtype, name=name) for name in "AB")
    c = te.compute(shape, lambda i: a[i] + b[i], name="C")
    schedule = te.create_schedule(c.op)
    if parallel:
        schedule[c].parallel(c.op.axis[0])
    return rc.build(schedule, [a, b, c], name="add", **options)


def adds_correctly(module, size=1000):
    a, c = np.arange(size, dtype="float32"), np.zeros(size, "float32")
    module(a, a, c)
    return np.array_equal(c, 2 * a)


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def start_python(script, **environment):
    """A process that runs `script` with this module's names at hand."""
    return subprocess.Popen(
        [sys.executable, "-c", f"from {__name__} import *\n{textwrap.dedent(script)}"],
        cwd=Path(__file__).parents[2],
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process):
    """What a process printed, once it has ended well."""
    try:
        output, errors = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip()
