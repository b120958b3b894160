"""The classic ladder of matmul schedules, at 1024³ against NumPy's OpenBLAS."""

import os
import tempfile
import time

import numpy as np
from threadpoolctl import threadpool_limits

import refcomp as rc
from benchmarks.timing import THREADS, medians, print_table, require_close
from refcomp import te

SIZE = 1024
STEPS = ("naive", "blocking", "vectorizing", "reordering", "packing", "a write cache", "threads")
BLOCK = 32


def ladder(last, n):
    """The schedule and arguments of an n by n product, with every step up to `last` taken."""
    taken = STEPS[: STEPS.index(last) + 1]
    A, B = te.placeholder((n, n), name="A"), te.placeholder((n, n), name="B")
    k = te.reduce_axis((0, n), name="k")

    # Packing: a block reads 32 numbers from each row of B, and rows lie far apart. A copy puts
    # them in the order in which they will be read.
    P = te.compute((n // BLOCK, n, BLOCK), lambda strip, r, c: B[r, strip * BLOCK + c], name="P")

    def term(i, j):
        return A[i, k] * (P[j // BLOCK, k, j % BLOCK] if "packing" in taken else B[k, j])

    C = te.compute((n, n), lambda i, j: te.sum(term(i, j), axis=k), name="C")
    s = te.create_schedule(C.op)
    if "blocking" not in taken:
        return s, [A, B, C]

    # A write cache: sum a block in a small buffer of its own, and write it to C once.
    sums = s.cache_write(C, "global") if "a write cache" in taken else C

    # Blocking: finish a 32 by 32 block of C while its rows and columns are in the cache.
    io, jo, i, j = s[C].tile(*C.op.axis, BLOCK, BLOCK)
    if sums is not C:
        s[sums].compute_at(s[C], jo)
        s[C].vectorize(j)
        i, j = s[sums].op.axis
    ko, ki = s[sums].split(s[sums].op.reduce_axis[0], factor=4)

    # Reordering: with ki inside i, a row of the block stays in registers for four terms.
    s[sums].reorder(*((ko, i, ki, j) if "reordering" in taken else (ko, ki, i, j)))

    # Vectorizing: one instruction updates many neighbours in a row.
    if "vectorizing" in taken:
        s[sums].vectorize(j)
    if "packing" in taken:
        s[P].vectorize(P.op.axis[2])
    if sums is not C:
        s[sums].unroll(ki)

    # Threads: the blocks are independent.
    if "threads" in taken:
        s[C].parallel(io)
        s[P].parallel(P.op.axis[0])
    return s, [A, B, C]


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
    a, b = np.random.default_rng(0).random((2, SIZE, SIZE), "float32")
    with tempfile.TemporaryDirectory() as cache, threadpool_limits(THREADS):
        os.environ["REFCOMP_CACHE_DIR"] = cache
        rows = [[step, *measure(ladder(step, SIZE), a, b)] for step in STEPS]
    print_table(["step", "build, s", "GFLOP/s", "share of OpenBLAS"], rows)


if __name__ == "__main__":
    main()
