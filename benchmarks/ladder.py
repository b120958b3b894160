"""The classic ladder of matmul schedules, from the course, at 1024³ against NumPy's OpenBLAS."""

import os
import runpy
import tempfile
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import refcomp as rc
from benchmarks.timing import THREADS, medians, print_table, require_close

SIZE = 1024
LESSON = Path(__file__).parents[1] / "docs" / "course" / "08_matmul.py"


def measure(program, a, b):
    start = time.perf_counter()
    product = rc.build(*program)
    building, c = time.perf_counter() - start, np.empty_like(a)
    product(a, b, c)
    require_close(c, a @ b)
    contenders = {"ours": lambda: product(a, b, c), "OpenBLAS": lambda: np.matmul(a, b, c)}
    ours, theirs = medians(contenders, turns=3).values()
    return f"{building:.2f}", f"{2e-9 * SIZE**3 / ours:.1f}", f"{theirs / ours:.2f}"


def main():
    lesson = runpy.run_path(str(LESSON))
    a, b = np.random.default_rng(0).random((2, SIZE, SIZE), "float32")
    with tempfile.TemporaryDirectory() as cache, threadpool_limits(THREADS):
        os.environ["REFCOMP_CACHE_DIR"] = cache
        rows = [[step, *measure(lesson["ladder"](step, SIZE), a, b)] for step in lesson["STEPS"]]
    print_table(["step", "build, s", "GFLOP/s", "share of OpenBLAS"], rows)


if __name__ == "__main__":
    main()
