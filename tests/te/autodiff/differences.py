"""Holds gradients to finite differences, on the oracle and in float64."""

import numpy as np

import refcomp as rc
from refcomp import te

STEP = 1e-6


def like(tensor, name="x"):
    return te.placeholder(tensor.shape, tensor.dtype, name)


def assert_gradient(y, feeds, order=1, seed=0):
    """Each float input, along a random direction. Gives the gradients, and their feeds."""
    random = np.random.default_rng(seed)
    inputs = [x for x in feeds if isinstance(x, te.Tensor) and x.dtype == "float64"]
    outputs = y if isinstance(y, list) else [y]
    heads = [like(output, "head") for output in outputs]
    weights = [random.standard_normal(value.shape) for value in rc.evaluate(outputs, feeds)]
    gradients = te.gradient(outputs, inputs, head=heads)
    whole = feeds | dict(zip(heads, weights, strict=True))
    for x, found in zip(inputs, rc.evaluate(gradients, whole), strict=True):
        direction = random.standard_normal(found.shape)

        def moved(step, x=x, direction=direction):
            values = rc.evaluate(outputs, feeds | {x: feeds[x] + step * direction})
            return sum(np.sum(v * w) for v, w in zip(values, weights, strict=True))

        slope = (moved(STEP) - moved(-STEP)) / (2 * STEP)
        np.testing.assert_allclose(np.sum(found * direction), slope, 2e-5, 2e-6, err_msg=x.name)
    if order > 1:
        assert_gradient(gradients, whole, order - 1, seed + 1)
    return gradients, whole
