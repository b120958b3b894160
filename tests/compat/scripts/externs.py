"""Bodies that are not tensor expressions: library calls, Python, and the IR builder."""

import numpy as np
import tvm
import tvm.testing
from tvm import te
from tvm.contrib import cblas


def run(result, inputs, *arrays, schedule=None):
    out = tvm.nd.empty(result.shape, result.dtype)
    function = tvm.build(schedule or te.create_schedule(result.op), [*inputs, result])
    function(*map(tvm.nd.array, arrays), out)
    return out.numpy()


A, B = te.placeholder((4, 6), name="A"), te.placeholder((8, 6), name="B")
a, b = (np.random.randint(0, 5, shape).astype("float32") for shape in ((4, 6), (8, 6)))
assert tvm.get_global_func("tvm.contrib.cblas.matmul", allow_missing=True)
assert (run(cblas.matmul(A, B, transb=True) + 1, [A, B], a, b) == a @ b.T + 1).all()


@tvm.register_func("example.add_one")
def add_one(x, y):
    tvm.nd.array(x.numpy() + 1).copyto(y)


more = te.extern(A.shape, [A], lambda i, o: tvm.tir.call_packed("example.add_one", i[0], o[0]))
assert (run(more, [A], a) == a + 1).all()


def running_total_of_small_values(ins, outs):
    ib = tvm.tir.ir_builder.create()
    x, y = ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0])
    total = ib.allocate("float32", (1,), name="total", scope="local")
    total[0] = 0.0
    with ib.for_range(0, 24, name="i") as i:
        with ib.if_scope(x[i] < 3):
            total[0] += x[i]
        with ib.else_scope():
            total[0] -= 1
        y[i] = total[0]
    return ib.get()


totals = te.extern(A.shape, [A], running_total_of_small_values)
assert (run(totals, [A], a).ravel() == np.where(a < 3, a, -1).cumsum()).all()


def matrix_times_vector(rows, terms):
    v, w = te.placeholder((terms,), name="v"), te.placeholder((rows, terms), name="w")
    r = te.reduce_axis((0, terms), name="r")
    y = te.compute((rows,), lambda j: te.sum(v[r] * w[j, r], axis=r), name="y")
    binds = {t: tvm.tir.decl_buffer(t.shape, t.dtype, offset_factor=1) for t in (v, w, y)}

    def parts(ins, outs):
        reset, update = tvm.tir.ir_builder.create(), tvm.tir.ir_builder.create()
        with reset.for_range(0, rows) as j:
            reset.emit(outs[0].vstore(j, 0.0))
        with update.for_range(0, rows) as j, update.for_range(0, terms) as t:
            term = ins[0].vload(t) * ins[1].vload([j, t])
            update.emit(outs[0].vstore(j, outs[0].vload(j) + term))
        return None, reset.get(), update.get()

    return te.decl_tensor_intrin(y.op, parts, binds=binds)


k = te.reduce_axis((0, 6), name="k")
C = te.compute((4, 8), lambda i, j: te.sum(A[i, k] * B[j, k], axis=k), name="C")
s = te.create_schedule(C.op)
jo, ji = s[C].split(C.op.axis[1], factor=4)
ko, ki = s[C].split(k, factor=3)
s[C].reorder(jo, ko, ji, ki)
s[C].tensorize(ji, matrix_times_vector(4, 3))
assert (run(C, [A, B], a, b, schedule=s) == a @ b.T).all()
