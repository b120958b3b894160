"""Lesson 8: from a naive matrix product to the speed of BLAS, a step at a time.

The arithmetic never changes. Each step keeps data nearer to the processor, or uses more of it.
The real thing: kernels/scheduling/contractions.py takes the same steps for any product.
"""

import timeit

import numpy as np

import refcomp as rc
from refcomp import ir, te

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


def in_registers(s, C):
    """Exercise: a block of 32 by 32 does not fit in the registers, so its sums still travel to the
    cache and back. Sum tiles of 4 rows by 32 columns in a write cache, with the whole of k outside
    the tile, its rows unrolled and its columns vectorized. Then time it against the ladder."""
    raise NotImplementedError


def show_rate(label, call, n):
    print(f"{label:16}{2e-9 * n**3 / min(timeit.repeat(call, number=1, repeat=3)):8.1f} GFLOP/s")


def show_schedule(label, s, args, n):
    rc.check(s, args)
    product, (a, c) = rc.build(s, args), np.ones((2, n, n), "float32")
    show_rate(label, lambda: product(a, a, c), n)


def judge(answer):
    s, args = ladder("naive", 256)
    answer(s, args[2])
    show_schedule("your schedule", s, args, 256)
    loops = [(x.kind, x.stop.value) for x in statements(s, args, ir.For)]
    wanted = [("serial", 256), ("unrolled", 4), ("vectorized", 32)]
    assert any(loops[n : n + 3] == wanted for n in range(len(loops))), f"the loops are {loops}"


if __name__ == "__main__":
    from grading import grade, statements

    size = 256  # `python -m benchmarks.ladder` takes the same steps at 1024
    for step in STEPS:
        show_schedule(step, *ladder(step, size), size)
    tensors = ladder("naive", size)[1]
    show_schedule("auto_schedule", rc.auto_schedule(tensors[2]), tensors, size)
    ones = np.ones((2, size, size), "float32")
    show_rate("NumPy's BLAS", lambda: ones[0] @ ones[1], size)
    grade(in_registers, judge)
