# The examples of custom-operators.md in release 0.1.0.
import numpy as np
import refcomp as rc
from refcomp import kernels, te


def gated_norm(x, residual, gate, *, epsilon=1e-6):
    rows, width = x.shape
    total = x + residual
    k = te.reduce_axis((0, width), name="k")
    squares = te.compute((rows,), lambda i: te.sum(total[i, k] * total[i, k], axis=k), "squares")
    scale = te.compute((rows,), lambda i: te.rsqrt(squares[i] / int(width) + epsilon), "scale")
    return te.compute(x.shape, lambda i, j: total[i, j] * scale[i] * te.sigmoid(gate[i, j]), "y")


inputs = [te.placeholder((64, 256), name=name) for name in ("x", "residual", "gate")]
y = gated_norm(*inputs)
print(rc.check(rc.auto_schedule(y), [*inputs, y]))

x, residual, gate = arrays = np.random.default_rng(0).standard_normal((3, 64, 256), "float32")
total = x + residual
expected = total / np.sqrt((total**2).mean(1, keepdims=True) + 1e-6) / (1 + np.exp(-gate))
np.testing.assert_allclose(rc.evaluate(y, dict(zip(inputs, arrays))), expected, atol=1e-5)

records = rc.tune(y, tuning_records="gated_norm.records", trials=2)
f = rc.build(rc.auto_schedule(y, tuning_records=records), [*inputs, y], name="gated_norm")

result = np.empty_like(x)
print(f.time_evaluator(number=100)(x, residual, gate, result))

f.export_library("gated_norm.tar")  # or .so, with a C header beside it
loaded = rc.load_module("gated_norm.tar")
loaded(x, residual, gate, result)
np.testing.assert_allclose(result, expected, atol=1e-5)

import onnx.parser

kernels.operator("GatedNorm", domain="com.example")(gated_norm)
model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 21, "com.example" : 1]>
    net (float[64, 256] x, float[64, 256] r, float[64, 256] g) => (float[64, 256] y) {
        y = com.example.GatedNorm<epsilon = 1e-6>(x, r, g)
    }""")
np.testing.assert_allclose(rc.backend.run_model(model, list(arrays))[0], expected, atol=1e-5)
