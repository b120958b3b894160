"""A solution to each exercise, in the order of the lessons."""

from dataclasses import replace

import numpy as np

from refcomp import ir, te
from refcomp.te import loops


def framed(X):
    def element(i, j):
        return te.if_then_else(te.all(i >= 1, i <= 3, j >= 1, j <= 4), X[i - 1, j - 1], 0)

    return te.compute((5, 6), element)


def revealing_input():
    return np.ones(4096, "float32")


def running_totals(ins, outs):
    with loops.for_range(0, 3) as i:
        total = loops.allocate((), "float32")
        total[()] = 0
        with loops.for_range(0, 4) as j:
            total[()] += ins[0][i, j]
            outs[0][i, j] = total[()]


def in_tiles(s, T):
    s[T].tile(*T.op.axis, 8, 16)


def in_strips(s, P, Q):
    strip, _ = s[Q].split(Q.op.axis[0], factor=4)
    s[P].compute_at(s[Q], strip)


def in_lanes(s, C, k):
    partial = s.rfactor(C, s[C].split(k, factor=8)[1])
    (lane,), (step,) = s[partial].op.axis, s[partial].op.reduce_axis
    s[partial].reorder(step, lane)
    s[partial].vectorize(lane)


def for_any_size(s, B):
    block, within = s[B].split(B.op.axis[0], factor=1024)
    s[B].parallel(block)
    s[B].vectorize(s[B].split(within, factor=16)[1])


def in_registers(s, C):
    sums = s.cache_write(C, "local")
    io, jo, _, ji = s[C].tile(*C.op.axis, 4, 32)
    s[C].parallel(io)
    s[C].vectorize(ji)
    s[sums].compute_at(s[C], jo)
    row, column = s[sums].op.axis
    s[sums].reorder(*s[sums].op.reduce_axis, row, column)
    s[sums].unroll(row)
    s[sums].vectorize(column)


def mask_for_remainder(function):
    def rule(node):
        match node:
            case ir.Call("floormod", (x, ir.Const(n))) if node.dtype == "int32" and n > 0:
                return node if n & (n - 1) else ir.Call("and", x, ir.Const(n - 1, "int32"))
        return node

    body = ir.map_expressions(function.body, lambda node: ir.rewrite(node, rule))
    return replace(function, body=body)


def squared_relu(x, *, scale=1.0):
    return te.compute(x.shape, lambda *i: scale * te.max(x[i], 0) * te.max(x[i], 0))


def smallest_failure():
    return np.ones(9, "float32")
