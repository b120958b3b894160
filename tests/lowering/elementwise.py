"""Builds a formula into an elementwise kernel, and compares arrays to the bit."""

import numpy as np

import refcomp as rc
from refcomp import te


def elementwise(formula, *arrays, lanes=1, unjitted=False, **options):
    """The arrays that `formula` gives. It takes an element of each input, and returns a list."""
    size = len(arrays[0])
    inputs = [te.placeholder((size,), array.dtype.name) for array in arrays]
    outputs = te.compute((size,), lambda i: tuple(formula(*(tensor[i] for tensor in inputs))))
    outputs = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
    schedule = te.create_schedule(outputs[0].op)
    if lanes > 1:
        stage = schedule[outputs[0]]
        stage.vectorize(stage.split(stage.op.axis[0], factor=lanes)[1])
    module = rc.build(schedule, [*inputs, *outputs], **options)
    results = [np.zeros(size, output.dtype) for output in outputs]
    (module.unjitted if unjitted else module)(*arrays, *results)
    return results


def bits(array):
    return array.view(f"u{array.itemsize}")


def assert_same(actual, expected, *inputs, what=""):
    """The arrays have equal bits, but for which NaN is which."""
    assert actual.dtype == expected.dtype, what
    with np.errstate(invalid="ignore"):
        wrong = (bits(actual) != bits(expected)) & ~((actual != actual) & (expected != expected))
    assert not wrong.any(), (what, *(a[wrong][:4] for a in (*inputs, actual, expected)))
