"""A reproducer for each fault in docs/findings.md: `python examples/findings.py [BACKEND ...]`."""

import sys

import numpy as np
import onnx.parser
from numpy import float32 as f32
from onnx import helper

import refcomp as rc
from refcomp import conformance


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


CELL = ones(1, 1, 1), ones(1, 4, 1), ones(1, 4, 1)
CAUSAL = 'y, k, v = Attention<is_causal = 1>(a, b, c, "", d, e)'
PAST = ones(1, 1, 1, 1), ones(1, 1, 1, 1)

# Each is an opset, the nodes, and the inputs a, b, c and so on.
FINDINGS = {
    "onnxruntime": [
        (23, CAUSAL, ones(1, 1, 1, 1), ones(1, 1, 2, 1), f32([[[[1], [0]]]]), *PAST),
        (
            13,
            'y = Resize<coordinate_transformation_mode = "tf_crop_and_resize">(a, b, "", c)',
            *(ones(1, 1, 2, 1), f32([0, 0, -0.25, 0, 1, 1, 1, 1]), np.int64([1, 1, 2, 4])),
        ),
        (14, "m = Constant<value = int32 {1}>() r = Relu(a) y = Clip(r, m)", np.int32([2])),
        (18, "y = CenterCropPad(a, b)", ones(3), np.int32([2])),
        (13, "y = LRN<size = 2>(a)", ones(1, 2, 1, 1)),
        (9, "y = Shrink(a)", np.float64([2.1])),
        (7, 'y = LSTM<hidden_size = 1, clip = 0.5>(a, b, c, "", "", "", d)', *CELL, f32([[[8]]])),
    ],
    "openvino": [
        (13, "y = Abs(a)", np.float64([0.1])),
        (13, "y = Add(a, b)", np.int64([2**53]), np.int64([2])),
        (13, "y = Div(a, b)", np.int32([2147483646]), np.int32([1])),
        (13, "y = MatMul(a, b)", np.int32([16777217]), np.int32([1])),
        (13, "y = Greater(a, b)", f32([np.nan]), f32([1])),
        (13, "y = ReduceMax(a)", f32([-np.inf])),
        (7, 'y = LSTM<hidden_size = 1>(a, b, c, "", "", "", "", d)', *CELL, ones(1, 3)),
        (
            7,
            'y = RNN<hidden_size = 1, direction = "bidirectional", '
            'activations = ["Tanh", "Sigmoid"]>(a, b, c)',
            *(ones(1, 1, 1), ones(2, 1, 1), ones(2, 1, 1)),
        ),
        (23, CAUSAL, ones(1, 1, 2, 1), ones(1, 1, 1, 1), f32([[[[0]]]]), *PAST),
        (11, "y = Unique<sorted = 0>(a)", f32([-4, 7])),
    ],
    "tvm": [
        (19, "y = Cast<to = 18>(a)", f32([1])),
        (11, "y = ReduceMax(a)", ones(0)),
        (11, "y = ReduceMean(a)", np.int32([1])),
        (17, "y, mean = LayerNormalization(a, b)", ones(1), ones(1)),
        (
            10,
            "n = Constant<value = int64[1] {3}>() y = NonMaxSuppression(a, b, n)",
            *(ones(1, 1, 4), f32([[[-2]]])),
        ),
        (7, "y = Upsample<scales = [1.0, 1.0, 1.0, 3.0]>(a)", f32([[[[6, 2]]]])),
    ],
    "onnx.reference": [
        (11, "y = Softmax(a)", ones(1, 2, 1)),
        (11, "y = AveragePool<kernel_shape = [2]>(a)", f32([[[np.nan, 28]]])),
        (11, "y = BatchNormalization(a, b, b, b, b)", f32([[3]]), ones(1)),
        (11, "y = ConvTranspose<group = 2>(a, b, c)", ones(1, 2, 1), ones(2, 1, 1), f32([2, 1])),
        (11, "y, i = MaxPool<kernel_shape = [1, 1]>(a)", ones(1, 2, 1, 1)),
        (7, "y = LSTM<clip = 0.5>(a, b, c)", *CELL),
        (7, 'y = LSTM<activations = ["Tanh", "Tanh", "Tanh"]>(a, b, c)', *CELL),
        (7, '"", h = LSTM(a, b, c, "", d)', ones(2, 1, 1), *CELL[1:], np.int32([1])),
        (10, "y = RoiAlign(a, b, c)", ones(1, 1, 2, 2), ones(1, 4), np.int64([0])),
        (11, "y = ReduceSumSquare(a)", np.int32([1])),
        (13, "y = Erf(a)", np.float64([1])),
    ],
}


def declared(name, x):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)


def case_of(opset, nodes, *arrays):
    inputs = dict(zip("abcde", arrays, strict=False))
    heading = f'<ir_version: 10, opset_import: ["" : {opset}]>'
    model = onnx.parser.parse_model(f"{heading} g () => () {{ {nodes} }}")
    model.graph.input.extend(declared(name, x) for name, x in inputs.items())
    model.graph.output.extend(onnx.ValueInfoProto(name=y) for y in model.graph.node[-1].output if y)
    results = rc.backend.run_model(model, inputs, target="numpy")
    for port, y in zip(model.graph.output, results, strict=True):
        port.CopyFrom(declared(port.name, y))
    return conformance.Case(model, inputs, arrays[0].dtype.name)


if __name__ == "__main__":
    for backend in sys.argv[1:] or FINDINGS:
        for finding in FINDINGS[backend]:
            outcome = conformance.verdict(backend, case_of(*finding))
            print(f"{backend}: {finding[1]}\n  {outcome.verdict}: {outcome.message[-150:]}")
