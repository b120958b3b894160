# The examples of deploying.md in release 0.1.0.
import numpy as np
import onnx.parser
import refcomp as rc

source = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 20]>
    net (float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
        product = MatMul(x, w)
        y = Relu(product)
    }""")
model = rc.load(source, shape_dict={"x": (1, 2)})
model.save("model.tar")  # rc.load opens this too

package = rc.compile(model, package_path="net.tar")
x = np.float32([[1, 1]])
result = rc.run("net.tar", inputs={"x": x}, benchmark=True, profile=True)
assert result.outputs["y"].tolist() == [[4, 6]]
model.validate(result)  # against the oracle; raises MismatchError
print(result.format_times(), result.format_profile(), sep="\n")
result.save("outputs.npz")

executor = rc.Package("net.tar").executor()
executor.set_input("x", x)
executor.run()  # or run(x=x)
assert executor.get_output("y").tolist() == [[4, 6]]
print(executor.benchmark(repeat=3))
tensors = executor.debug_run("dump.params")

bare = rc.compile(model, params="omitted")
first, second = bare.executor(), bare.executor()
first.load_params({"w": 2 * model.params["w"]})  # a dict, a params file's bytes, or its path
second.share_params(first)  # no copy
second.run(x=x)
assert second.get_output(0).tolist() == [[8, 12]]

from refcomp import te

n = te.var("n")
A = te.placeholder((n,), name="A")
B = te.compute((n,), lambda i: 2 * A[i], name="B")
twice = rc.build(te.create_schedule(B.op), [A, B], name="twice")

twice.save("twice.o")  # also .ll, .bc, .s, and .h for the header
twice.export_library("twice.tar")  # or .so, which gets twice.h beside it

a, b = np.float32([1, 2]), np.zeros(2, "float32")
rc.load_module("twice.tar")["twice"](a, b)
assert b.tolist() == [2, 4]
