"""Random whole models: stacks of real layers. Model n comes from the seed n alone."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper

from tests.fuzzing import layers
from tests.fuzzing.layers import Builder, Flow

VOCABULARY = 300
# A model's first sizes are one of a few, whose kernels the cache soon has.
USUAL_SIZES = (
    {"batch": 1, "length": 16, "height": 14, "width": 14},
    {"batch": 2, "length": 13, "height": 9, "width": 7},
)
ODD_SIZES = (1, 2, 3, 5, 6, 7, 8, 9, 11, 13, 15, 16, 17, 25, 31, 33)  # around each tile


@dataclass(frozen=True)
class RandomModel:
    """`proto` leaves its batch, length, height and width open, under those names."""

    seed: int
    proto: onnx.ModelProto
    description: str

    def sizes(self, number=0):
        """The model's usual sizes, and for each later `number` some odd ones."""
        random = np.random.default_rng([self.seed, number, 1])
        if not number:
            return USUAL_SIZES[random.integers(len(USUAL_SIZES))]
        odd = {name: int(random.choice(ODD_SIZES)) for name in ("length", "height", "width")}
        if number % 3 == 2:  # nothing at all, in one way or another
            return {**odd, "batch": int(random.choice([0, 2])), "length": 0}
        return {"batch": int(random.choice([1, 2, 3, 5])), **odd}

    def inputs(self, sizes):
        """Arrays by name, for any `sizes`. Each sentence is padded after a length of its own."""
        random, arrays = np.random.default_rng([self.seed, 2]), {}
        for port in self.proto.graph.input:
            declared = port.type.tensor_type
            shape = [sizes[d.dim_param] if d.dim_param else d.dim_value for d in declared.shape.dim]
            if port.name == "ids":
                values = random.integers(0, VOCABULARY, shape)
            elif port.name == "mask":
                values = np.arange(shape[1]) <= random.random((shape[0], 1)) * (shape[1] - 1)
            else:
                values = random.standard_normal(shape)
            arrays[port.name] = values.astype(helper.tensor_dtype_to_np_dtype(declared.elem_type))
        return arrays


def stacked(seed, precision, source, width, stack, taps=()):
    """`stack`, applied to "images", "tokens" or "ids". The layers at `taps` are outputs too."""
    b = Builder(seed, precision)
    inputs, flow = _source(b, source, width)
    rank, outputs = 4 if source == "images" else 3, {}
    for number, layer in enumerate(stack):
        flow, rank = layer(b, flow), 3 if layer is layers.patches else rank
        if number in taps or number == len(stack) - 1:
            outputs[flow.name] = helper.make_tensor_value_info(
                flow.name, b.element_type, [None] * rank
            )
    graph = helper.make_graph(b.nodes, "stack", inputs, outputs.values(), b.initializers)
    proto = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    names = ", ".join(layer.__name__ for layer in stack)
    return RandomModel(seed, proto, f"{precision} {source} of width {width}: {names}")


def _source(b, source, width):
    if source != "ids":
        shape = ["batch", width, "height", "width"]
        shape = shape if source == "images" else ["batch", "length", width]
        return [helper.make_tensor_value_info("x", b.element_type, shape)], Flow("x", width)
    hidden = b.node("Sub", b.number(1), b.node("Cast", "mask", to=b.element_type))
    b.mask = b.node("Unsqueeze", b.node("Mul", hidden, b.number(-1e4)), np.int64([1, 2]))
    ports = [
        helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "length"])
        for name in ("ids", "mask")
    ]
    return ports, Flow(b.node("Gather", b.weights(VOCABULARY, width), "ids"), width)


def random_model(seed):
    random = np.random.default_rng([seed, 0])

    def some(options, count=1):
        return [options[n] for n in random.integers(len(options), size=count)]

    (precision,) = some(("float32",) * 4 + ("float16",) + layers.PRECISIONS)
    (source,), depth = some(("images", "images", "tokens", "ids")), int(random.integers(2, 4))
    if source != "images":
        (width,), stack = some(layers.FEATURES), some(layers.TOKEN_LAYERS, depth)
    elif random.random() < 0.2:
        (width,), stack = some(layers.CHANNELS), some(layers.IMAGE_LAYERS)
        stack += [layers.patches, *some(layers.TOKEN_LAYERS)]
    else:
        (width,), stack = some((3, *layers.CHANNELS)), some(layers.IMAGE_LAYERS, depth)
    taps = [number for number in range(len(stack)) if random.random() < 0.15]
    return stacked(seed, precision, source, width, stack, taps)
