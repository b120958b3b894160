"""A matrix product, scheduled by hand. `refcomp check examples/matmul.py` checks and times it."""

import refcomp as rc
from refcomp import te


def program(m=512, n=512, k=512, rows=6, columns=16):
    """The schedule and its arguments. A tile of `rows` by `columns` sums stays in registers."""
    A = te.placeholder((m, k), name="A")
    B = te.placeholder((k, n), name="B")
    r = te.reduce_axis((0, k), name="r")
    C = te.compute((m, n), lambda i, j: te.sum(A[i, r] * B[r, j], axis=r), name="C")

    s = te.create_schedule(C.op)
    sums = s.cache_write(C, "local")
    strip = s.cache_read(B, "local", [sums])

    # Threads share out the strips of columns, and walk down each in tiles.
    io, jo, ii, ji = s[C].tile(*C.op.axis, rows, columns)
    s[C].reorder(jo, io, ii, ji)
    s[C].parallel(jo)
    s[C].vectorize(ji)

    # Each strip of B is copied once, so that all its tiles read it from consecutive addresses.
    s[strip].compute_at(s[C], jo)
    s[strip].vectorize(s[strip].op.axis[1])

    # One step of the sum updates the whole tile, with a multiply-add of vectors for each row.
    s[sums].compute_at(s[C], io)
    row, column = s[sums].op.axis
    s[sums].reorder(*s[sums].op.reduce_axis, row, column)
    s[sums].unroll(row)
    s[sums].vectorize(column)
    return s, [A, B, C]


if __name__ == "__main__":
    print(rc.lower(*program()))
    print(rc.check(*program()))
