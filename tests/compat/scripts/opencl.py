"""Builds for OpenCL, saves both halves of the module, and loads and links them again."""

from pathlib import Path

import numpy as np
import tvm
import tvm.testing
from tvm import te
from tvm.contrib import cc, utils

target = tvm.target.Target(target="opencl", host="llvm")
dev = tvm.device(target.kind.name, 0)
assert dev == tvm.cl(0) == tvm.opencl(0) and dev.exist and tvm.testing.device_enabled("opencl")

n = te.var("n")
A, B = te.placeholder((n,), name="A"), te.placeholder((n,), name="B")
C = te.compute(A.shape, lambda i: A[i] + B[i], name="C")
s = te.create_schedule(C.op)
block, thread = s[C].split(C.op.axis[0], factor=64)
s[C].bind(block, te.thread_axis("blockIdx.x"))
s[C].bind(thread, te.thread_axis("threadIdx.x"))
add = tvm.build(s, [A, B, C], target, name="add")
assert "get_group_id(0)" in add.imported_modules[0].get_source()

a, b = (tvm.nd.array(np.random.rand(100).astype("float32"), dev) for _ in range(2))


def result_of(function):
    c = tvm.nd.array(np.zeros(100, "float32"), dev)
    function(a, b, c)
    return c.numpy()


def linked(device_file):
    host = tvm.runtime.load_module(folder.relpath("add.so"))
    host.import_module(tvm.runtime.load_module(folder.relpath(device_file)))
    return host


folder = utils.tempdir()
add.save(folder.relpath("add.o"))
add.imported_modules[0].save(folder.relpath("add.cl"))
cc.create_shared(folder.relpath("add.so"), [folder.relpath("add.o")])
add.export_library(folder.relpath("packed.so"))
for function in (add, linked("add.cl"), tvm.runtime.load_module(folder.relpath("packed.so"))):
    np.testing.assert_array_equal(result_of(function), a.numpy() + b.numpy())

# What runs is the saved source.
source = Path(folder.relpath("add.cl")).read_text()
Path(folder.relpath("subtract.cl")).write_text(source.replace("] + B[", "] - B["))
np.testing.assert_array_equal(result_of(linked("subtract.cl")), a.numpy() - b.numpy())

tvm.build(s, [A, B, C], target, name="other").imported_modules[0].save(folder.relpath("other.cl"))
with np.testing.assert_raises_regex(tvm.TVMError, "this device code is for other"):
    linked("other.cl")
