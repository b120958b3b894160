"""A first script: build, call, time, save and load, with a symbolic size."""

import numpy as np
import tvm
import tvm.testing
from tvm import te
from tvm.contrib import utils

target = tvm.target.Target(target="llvm", host="llvm")
n = te.var("n")
A, B = te.placeholder((n,), name="A"), te.placeholder((n,), name="B")
C = te.compute(A.shape, lambda i: A[i] + B[i], name="C")
s = te.create_schedule(C.op)
outer, inner = s[C].split(C.op.axis[0], factor=4)
s[C].parallel(outer)
s[C].vectorize(inner)
assert "for " in str(tvm.lower(s, [A, B, C], simple_mode=True))

add = tvm.build(s, [A, B, C], target, name="add")
dev = tvm.device(target.kind.name, 0)
a, b = (tvm.nd.array(np.random.rand(37).astype(A.dtype), dev) for _ in range(2))
c = tvm.nd.empty((37,), C.dtype, dev)
add(a, b, c)
tvm.testing.assert_allclose(c.numpy(), a.numpy() + b.numpy())
assert add and "define" in add.get_source()
timing = add.time_evaluator(add.entry_name, dev, number=3, repeat=2)(a, b, c)
assert len(timing.results) == 2 and 0 < timing.min <= timing.mean <= timing.max

try:
    add(a, b, tvm.nd.empty((36,)))
except tvm.TVMError as error:
    assert "(36,)" in str(error)
else:
    raise AssertionError("a wrong shape was accepted")

folder = utils.tempdir()
add.save(folder.relpath("add.o"))
add.export_library(folder.relpath("add.tar"))
assert sorted(folder.listdir()) == ["add.o", "add.tar"]
for name in folder.listdir():
    loaded = tvm.runtime.load_module(folder.relpath(name))
    for function in (loaded, loaded["add"], tvm.runtime.system_lib()["add"]):
        c[:] = 0
        function(a, b, c)
        tvm.testing.assert_allclose(c.numpy(), a.numpy() + b.numpy())

both = tvm.build([tvm.lower(s, [A, B, C], name=name) for name in ("first", "second")])
both.export_library(folder.relpath("both.tar"))
tvm.runtime.load_module(folder.relpath("both.tar"))["second"](a, a, c)
tvm.testing.assert_allclose(c.numpy(), 2 * a.numpy())
