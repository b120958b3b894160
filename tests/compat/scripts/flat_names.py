"""The oldest spellings: flat names, `ctx=`, `asnumpy`, and `/` on integers."""

import numpy as np
import topi
import tvm

size, block = 64, 8
k = tvm.reduce_axis((0, size), "k")
A, B = tvm.placeholder((size, size), name="A"), tvm.placeholder((size, size), name="B")
packed = tvm.compute((size / block, size, block), lambda x, y, z: B[y, x * block + z], name="P")
C = tvm.compute(
    (size, size), lambda x, y: tvm.sum(A[x, k] * packed[y / block, k, y % block], axis=k), name="C"
)
s = tvm.create_schedule(C.op)
cache = s.cache_write(C, "global")
xo, yo, xi, yi = s[C].tile(C.op.axis[0], C.op.axis[1], block, block)
s[cache].compute_at(s[C], yo)
s[cache].reorder(*s[cache].op.reduce_axis, *s[cache].op.axis)
s[cache].vectorize(s[cache].op.axis[1])
s[C].parallel(xo)
product = tvm.build(s, [A, B, C], "llvm -mcpu=core2", "llvm", "product")

ctx = tvm.context("llvm -mcpu=core2", 0)
a = tvm.nd.array(np.random.randint(0, 4, (size, size)).astype("float32"), ctx=ctx)
c = tvm.nd.array(np.zeros((size, size), "float32"), ctx)
product(a, a, c)
assert (c.asnumpy() == a.asnumpy() @ a.asnumpy()).all()
assert product.time_evaluator("product", ctx=ctx, number=1)(a, a, c).mean > 0

assert topi.util.get_const_tuple(C.shape) == (size, size)
assert tvm.module.enabled("llvm") and not tvm.module.enabled("vulkan")
magnitude = tvm.compute(A.shape, lambda *i: tvm.select(A(*i) < 0, -A(*i), A(*i)))
assert str(tvm.tir.if_then_else(tvm.tir.all(k > 0), tvm.tir.exp(A[k, 0]), 0)).startswith("exp(")
assert isinstance(magnitude.shape[0], tvm.expr.IntImm)
