"""Models written in ONNX's text syntax."""

import onnx.parser

from refcomp import backend


def parse(text, opset=21):
    """The model of a graph and its functions. They may use the domain `local` too."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    return onnx.parser.parse_model(f"{header}\n{text}")


def run(text, *inputs, target="numpy", opset=21):
    """The outputs of a model, as lists."""
    outputs = backend.prepare(parse(text, opset), target=target).run(list(inputs))
    return [output.tolist() for output in outputs]
