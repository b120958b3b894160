"""Objects linked into one library, and a model as a shared library. It needs a C compiler."""

import numpy as np
import onnx.parser
import tvm
from tvm import relay, te
from tvm.contrib import cc, graph_executor

A = te.placeholder((4,), name="A")
for name, factor in (("twice", 2), ("thrice", 3)):
    B = te.compute((4,), lambda i, factor=factor: factor * A[i], name="B")
    tvm.build(te.create_schedule(B.op), [A, B], name=name).save(f"{name}.o")
cc.create_shared("both.so", ["twice.o", "thrice.o"])
a, b = tvm.nd.array(np.ones(4, "float32")), tvm.nd.empty((4,))
tvm.runtime.load_module("both.so")["thrice"](a, b)
assert b.numpy().tolist() == [3] * 4

text = '<ir_version: 10, opset_import: ["" : 20]> g (float[4] x) => (float[4] y) { y = Neg(x) }'
mod, params = relay.frontend.from_onnx(onnx.parser.parse_model(text))
graph, lib, weights = relay.build(mod, "llvm", params=params)
lib.export_library("net.so")
executor = graph_executor.create(graph, tvm.runtime.load_module("net.so"), tvm.cpu())
executor.run(x=a)
assert executor.get_output(0).numpy().tolist() == [-1] * 4
