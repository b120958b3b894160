"""The inputs that are made up for a model whose sizes are open."""

import onnx

from refcomp.graph.example_inputs import assumed_shapes
from refcomp.graph.onnx_import import import_model


def test_an_assumed_size_gives_way_to_what_the_model_requires_of_it():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 18]>
        g (float[b, new, 6] x, float[b, old, width] past, float[b, total, 1] mask) => (y) {
            both = Concat <axis = 1> (past, x)
            y = Mul (both, mask)
        }""")
    shapes = assumed_shapes(import_model(model).graph)
    assert shapes == {"x": (1, 32, 6), "past": (1, 32, 6), "mask": (1, 64, 1)}
