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
    s[T].tile(T.op.axis[0], T.op.axis[1], 8, 16)


def in_strips(s, P, Q):
    strip, _ = s[Q].split(Q.op.axis[0], factor=4)
    s[P].compute_at(s[Q], strip)


def every_eighth(s, C, k):
    _, turn = s[C].split(k, factor=8)
    s.rfactor(C, turn)


def in_lanes(s, C, k):
    _, turn = s[C].split(k, factor=8)
    partial = s.rfactor(C, turn)
    lane, step = s[partial].op.axis[0], s[partial].op.reduce_axis[0]
    s[partial].reorder(step, lane)
    s[partial].vectorize(lane)


def in_registers(s, C):
    sums = s.cache_write(C, "local")
    i_outer, j_outer, _, j = s[C].tile(C.op.axis[0], C.op.axis[1], 4, 32)
    s[C].parallel(i_outer)
    s[C].vectorize(j)
    s[sums].compute_at(s[C], j_outer)
    row, column = s[sums].op.axis
    s[sums].reorder(s[sums].op.reduce_axis[0], row, column)
    s[sums].unroll(row)
    s[sums].vectorize(column)


def mask_for_remainder(function):
    def rule(node):
        if isinstance(node, ir.Call) and node.op == "floormod" and node.dtype == "int32":
            x, n = node.args
            if isinstance(n, ir.Const) and n.value > 0 and n.value & (n.value - 1) == 0:
                return ir.Call("and", x, ir.Const(n.value - 1, "int32"))
        return node

    body = ir.map_expressions(function.body, lambda node: ir.rewrite(node, rule))
    return replace(function, body=body)


def squared_relu(x, *, scale=1.0):
    return te.compute(x.shape, lambda *i: scale * te.max(x[i], 0) * te.max(x[i], 0))


def smallest_failure():
    return np.ones(9, "float32")


def plan_memory(tensors):
    placed = []  # (offset, size, first, last)
    for size, first, last in tensors:
        offset = 0
        for start, length, begin, end in sorted(placed):
            is_alive = begin <= last and first <= end
            if is_alive and start < offset + size and offset < start + length:
                offset = start + length
        placed.append((offset, size, first, last))
    return [entry[0] for entry in placed]


def for_any_size(s, B):
    piece, within = s[B].split(B.op.axis[0], factor=1024)
    _, lanes = s[B].split(within, factor=16)
    s[B].parallel(piece)
    s[B].vectorize(lanes)


def gradient_by_hand(W, x, dy):
    i = te.reduce_axis((0, 3), name="i")
    return te.compute((5,), lambda k: te.sum(dy[i] * W[i, k] * 2 * x[k], axis=i), name="dx")


def on_a_gpu(s, T):
    i_outer, j_outer, i, j = s[T].tile(T.op.axis[0], T.op.axis[1], 8, 16)
    s[T].bind(i_outer, te.thread_axis("blockIdx.y"))
    s[T].bind(j_outer, te.thread_axis("blockIdx.x"))
    s[T].bind(i, te.thread_axis("threadIdx.y"))
    s[T].bind(j, te.thread_axis("threadIdx.x"))


# The project

SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "floormod": "%"}
SYMBOLS |= {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "and": "and"}


def expression(node):
    if isinstance(node, ir.Const):
        return repr(node.value)
    if isinstance(node, ir.Var):
        return node.name
    if isinstance(node, ir.Cast):
        return expression(node.value)
    if isinstance(node, ir.Load):
        return element(node.source, [expression(index) for index in node.indices])
    if isinstance(node, ir.Select):
        condition = expression(node.condition)
        return f"({expression(node.if_true)} if {condition} else {expression(node.if_false)})"
    x, y = (expression(arg) for arg in node.args)
    return f"max({x}, {y})" if node.op == "max" else f"({x} {SYMBOLS[node.op]} {y})"


def element(tensor, indices):
    return f"{tensor.name}[{', '.join(indices) or '()'}]"


def inside(heading, lines):
    return [heading, *("    " + line for line in lines)]


def loop(axis, lines, factor=None):
    name, start, extent = axis.var.name, axis.dom.min, axis.dom.extent
    if factor is None:
        return inside(f"for {name} in range({start}, {start} + {extent}):", lines)
    lines = [f"{name} = outer * {factor} + inner", *inside(f"if {name} < {extent}:", lines)]
    lines = inside(f"for inner in range({factor}):", lines)
    return inside(f"for outer in range(({extent} + {factor - 1}) // {factor}):", lines)


def stage(tensor, factor):
    place = element(tensor, [axis.var.name for axis in tensor.op.axis])
    value = expression(tensor.op.values[0])
    if tensor.op.reduce_axis:
        lines = [f"{place} = {place} + {value}"]
        for axis in reversed(tensor.op.reduce_axis):
            lines = loop(axis, lines)
        lines = [f"{place} = 0.0", *lines]
    else:
        lines = [f"{place} = {value}"]
    for position, axis in reversed(list(enumerate(tensor.op.axis))):
        lines = loop(axis, lines, factor if position == 0 else None)
    return lines


def my_lowering(inputs, output, factor=None):
    done, lines = set(inputs), []

    def compute_producers(consumer):
        for tensor in consumer.op.input_tensors:
            if tensor not in done:
                done.add(tensor)
                compute_producers(tensor)
                lines.append(f"{tensor.name} = allocate({tensor.shape})")
                lines.extend(stage(tensor, None))

    compute_producers(output)
    names = ", ".join(tensor.name for tensor in [*inputs, output])
    return "\n".join(inside(f"def main({names}):", lines + stage(output, factor)))
