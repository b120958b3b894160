"""A vendor's back end, for a made-up accelerator that has dense layers and two activations.

    refcomp summary model.onnx --offload examples/vendor_backend.py
    refcomp check model.onnx --offload examples/vendor_backend.py

NumPy stands in for the device.
"""

import numpy as np

from refcomp.graph import is_constant, is_op, register_backend, wildcard

MOST_COLUMNS = 4096
ACTIVATIONS = {"Relu": lambda x: np.maximum(x, 0), "Tanh": np.tanh}


def is_float32(match):
    return match["x"].dtype == "float32"


def fits(match):
    return len(match["w"].shape) == 2 and match["w"].shape[1] <= MOST_COLUMNS


def activated(pattern):
    return (is_op("Relu", pattern) | is_op("Tanh", pattern)).named("activation")


product = (
    is_op("MatMul", wildcard("x"), is_constant("w"))
    .where(is_float32, "the device has only float32")
    .where(fits, f"the weights must be a matrix of up to {MOST_COLUMNS} columns")
)
dense = is_op("Add", product, is_constant("bias")) | product

# The larger patterns come first.
PATTERNS = {
    "dense": activated(dense) | dense,
    "activation": activated(wildcard("x")).where(is_float32, "the device has only float32"),
}


def instruction(composite):
    """One composite as a function of its input. The weights go to the device here, once."""
    steps = []
    if "w" in composite:
        weights = composite["w"].constant.copy()
        steps.append(lambda x: x @ weights)
    if "bias" in composite:
        bias = composite["bias"].constant.copy()
        steps.append(lambda x: x + bias)
    if "activation" in composite:
        steps.append(ACTIVATIONS[composite.producer("activation").op_type])
    return composite["x"].name, steps, composite.outputs[0].name


def compile_region(region):
    program = [instruction(composite) for composite in region.composites]

    def run(*arrays):
        memory = dict(region.constants)
        memory.update(zip((operand.name for operand in region.inputs), arrays, strict=True))
        for source, steps, destination in program:
            value = memory[source]
            for step in steps:
                value = step(value)
            memory[destination] = value
        return [memory[operand.name] for operand in region.outputs]

    return run


register_backend("acme", PATTERNS, compile_region)
