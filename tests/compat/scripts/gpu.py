"""Schedules for a GPU, which run wherever they can."""

import numpy as np
import tvm
import tvm.testing
from tvm import te, topi

dev = tvm.cuda(0)
assert dev.exist and tvm.testing.device_enabled("cuda")
n, m = te.var("n"), te.var("m")
A = te.placeholder((n, m), name="A")
k = te.reduce_axis((0, m), "k")
B = te.compute((n,), lambda i: te.sum(A[i, k], axis=k), name="B")
s = te.create_schedule(B.op)
partial = s.rfactor(B, s[B].split(k, factor=16)[1])
block, row = s[B].split(s[B].op.axis[0], factor=8)
lane = te.thread_axis("threadIdx.x")
s[B].bind(block, te.thread_axis("blockIdx.x"))
s[B].bind(row, te.thread_axis("threadIdx.y"))
s[B].bind(s[B].op.reduce_axis[0], lane)
s[partial].compute_at(s[B], s[B].op.reduce_axis[0])
s[B].set_store_predicate(lane.var.equal(0))
sums = tvm.build(s, [A, B], "cuda")
assert "threadIdx.x" in sums.imported_modules[0].get_source()
a = tvm.nd.array(np.random.rand(19, 50).astype("float32"), dev)
b = tvm.nd.array(np.zeros(19, "float32"), dev)
sums(a, b)
tvm.testing.assert_allclose(b.numpy(), a.numpy().sum(axis=1), rtol=1e-5)

# The threads of a block fetch a window together, and so meet at a barrier.
X = te.placeholder((66,), name="X")
Y = te.compute((64,), lambda i: X[i] + X[i + 2], name="Y")
s = te.create_schedule(Y.op)
window = s.cache_read(X, "shared", [Y])
block, thread = s[Y].split(Y.op.axis[0], factor=16)
s[Y].bind(block, te.thread_axis("blockIdx.x"))
s[Y].bind(thread, lane)
s[window].compute_at(s[Y], thread)
s[window].bind(s[window].split(s[window].op.axis[0], factor=16)[1], lane)
x = tvm.nd.array(np.arange(66, dtype="float32"), dev)
for subject in ((s, [X, Y]), (tvm.lower(s, [X, Y]),)):
    y = tvm.nd.empty((64,), "float32", dev)
    tvm.build(*subject, target="cuda")(x, y)
    assert y.numpy().tolist() == list(range(2, 130, 2))

P, Q = te.placeholder((6, 5, 5), name="P"), te.placeholder((5, 5), name="Q")
total = topi.sum(topi.elemwise_sum([P + Q, P * Q]) / 2.0)
with tvm.target.cuda():
    function = tvm.build(topi.cuda.schedule_reduce(total), [P, Q, total])
p, q = np.random.rand(6, 5, 5).astype("float32"), np.random.rand(5, 5).astype("float32")
result = tvm.nd.array(np.zeros((), "float32"), dev)
function(tvm.nd.array(p, dev), tvm.nd.array(q, dev), result)
tvm.testing.assert_allclose(result.numpy(), (p + q + p * q).sum() / 2, rtol=1e-5)
