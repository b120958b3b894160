"""What refcomp costs beyond its kernels: one small call, and the import."""

import subprocess
import sys
import timeit
from functools import partial

import numpy as np

import refcomp as rc
from benchmarks.timing import medians, print_table
from refcomp import te

SIZE, CALLS = 16, 1000


def adder(size):
    a, b = te.placeholder((size,)), te.placeholder((size,))
    c = te.compute((size,), lambda i: a[i] + b[i])
    return rc.build(te.create_schedule(c.op), [a, b, c])


def call_rows():
    a, b, c = (np.arange(SIZE, dtype="float32") for _ in range(3))
    functions = {"np.add": np.add, "fixed": adder(SIZE), "symbolic": adder(te.var("n"))}
    for function in functions.values():
        c.fill(0)
        function(a, b, c)
        np.testing.assert_array_equal(c, a + b)
    timers = {name: timeit.Timer(partial(f, a, b, c)) for name, f in functions.items()}
    times = medians({name: partial(timer.timeit, CALLS) for name, timer in timers.items()})
    micros = {name: 1e6 * seconds / CALLS for name, seconds in times.items()}
    for name in ("fixed", "symbolic"):
        ours, peer = micros[name], micros["np.add"]
        yield f"a call, {name} size", f"{ours:.2f} µs", "np.add", f"{peer:.2f} µs", ours / peer


def import_rows():
    statements = ("import refcomp", "from refcomp import te, build", "import numba")
    commands = {s: partial(subprocess.check_call, [sys.executable, "-c", s]) for s in statements}
    times = medians(commands, turns=1)
    peer = times.pop("import numba")
    for statement, ours in times.items():
        yield statement, f"{1e3 * ours:.0f} ms", "import numba", f"{1e3 * peer:.0f} ms", ours / peer


def main():
    rows = [(*row, f"{ratio:.2f}") for *row, ratio in (*call_rows(), *import_rows())]
    print_table(("work", "time", "peer", "its time", "ratio"), rows)


if __name__ == "__main__":
    main()
