# The examples of offloading.md in release 0.1.0.
import numpy as np
import onnx.parser
import refcomp as rc
from refcomp.graph import is_constant, is_op, register_backend, wildcard

scaling = is_op("Mul", wildcard("x"), is_constant("factor")).where(
    lambda match: match["x"].dtype == "float32", "the device has only float32"
)


def compile_region(region):
    def run(*arrays):
        values = {operand.name: x for operand, x in zip(region.inputs, arrays)}
        for match in region.composites:
            values[match.outputs[0].name] = values[match["x"].name] * match["factor"].constant
        return [values[operand.name] for operand in region.outputs]

    return run


register_backend("scaler", {"scaling": scaling}, compile_region)
source = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 21]>
    net (float[2] x) => (float[2] y) <float two = {2}> { a = Mul(two, x) y = Relu(a) }""")
model = rc.load(source).offload("scaler")
assert rc.backend.run_model(model, [np.float32([-1, 3])])[0].tolist() == [0, 6]
assert "scaler: no pattern matches its Relu" in model.summary()
print(model.check())
