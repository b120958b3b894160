# The examples of onnx.md in release 0.1.0.
import numpy as np
import onnx.parser
import refcomp as rc

source = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 21]>
    net (float[batch, 2] x) => (float[batch, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
        product = MatMul(x, w)
        y = Relu(product)
    }""")  # or the path of a file
prepared = rc.backend.prepare(source)
assert prepared.run({"x": np.float32([[1, 1]])})["y"].tolist() == [[4, 6]]

model = rc.load(source, shape_dict={"x": (8, 2)})
print(model.summary())
print(model.check())
