"""An ONNX model through relay, the graph executor and tvmc."""

from pathlib import Path

import nnvm.compiler
import numpy as np
import onnx.parser
import tvm
from tvm import relay
from tvm.contrib import graph_executor
from tvm.driver import tvmc

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 20]>
    net (float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, 2, 3, -4}> {
        product = MatMul(x, w)
        y = Relu(product)
    }""")
x, dev = np.float32([[1, 1]]), tvm.cpu(0)


def output(executor):
    executor.set_input("x", tvm.nd.array(x))
    executor.run()
    return executor.get_output(0, tvm.nd.empty((1, 2))).numpy().tolist()


mod, params = relay.frontend.from_onnx(model, {"x": (1, 2)})
with tvm.transform.PassContext(opt_level=3):
    lib = relay.build(mod, target="llvm", params=params)
executor = graph_executor.GraphModule(lib["default"](dev))
assert output(executor) == [[4, 0]] and executor.get_num_outputs() == 1
assert len(executor.benchmark(dev, repeat=2, number=1).results) == 2
function = relay.build_module.create_executor("graph", mod, dev, "llvm", params).evaluate()
assert function(tvm.nd.array(x)).numpy().tolist() == [[4, 0]]

# The three files of a classic deployment.
graph, library, weights = lib
library.export_library("net.tar")
Path("net.params").write_bytes(relay.save_param_dict(weights))
assert nnvm.compiler.save_param_dict(weights) == tvm.runtime.save_param_dict(weights)
executor = graph_executor.create(graph, tvm.runtime.load_module("net.tar"), dev)
executor.load_params(bytearray(Path("net.params").read_bytes()))
executor.set_input(**weights)
assert output(executor) == [[4, 0]]

mod, params = relay.frontend.from_onnx(model, {"x": (1, 2)}, freeze_params=False)
doubled = {"w": tvm.nd.array(2 * params["w"].numpy())}
for given in (doubled, None):
    executor = graph_executor.GraphModule(relay.build(mod, "llvm", params=given)["default"](dev))
    executor.set_input(**{} if given else doubled)
    assert output(executor) == [[8, 0]]

onnx.save(model, "net.onnx")
loaded = tvmc.load("net.onnx", shape_dict={"x": [1, 2]})
records = tvmc.tune(loaded, target="llvm", tuning_records="net.log", trials=1)
loaded.save("model.tar")
tvmc.compile(
    tvmc.TVMCModel(model_path="model.tar"), "llvm", tuning_records=records, package_path="p.tar"
)
result = tvmc.run(tvmc.TVMCPackage(package_path="p.tar"), device="cpu", inputs={"x": x})
assert list(result.outputs) == ["output_0"] and result.get_output("output_0").tolist() == [[4, 0]]
