"""What the tables of uses share. A use is a node, and the outputs that NumPy works out for it.

Each is a function of two sizes, `n` sequences or images and `m` tokens or pixels.
"""

from typing import Any, NamedTuple

import numpy as np

from refcomp.conformance.cases.registry import NodeCase

_RANDOM = np.random.default_rng(0)


class Use(NamedTuple):
    """`expected` has NaN where the specification leaves an element open."""

    operator: str
    case: NodeCase
    expected: list
    in_onnxruntime: bool = True


def use(operator, inputs, *expected, in_onnxruntime=True, **attributes: Any):
    named = operator if operator.startswith("Simplified") else f"com.microsoft.{operator}"
    arrays = [None if x is None else np.asarray(x) for x in inputs]
    return Use(named, NodeCase(arrays, attributes, len(expected)), [*expected], in_onnxruntime)


def reseed():
    _RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state


def reals(*shape):
    return _RANDOM.standard_normal(shape, np.float32)


def whole(low, high, shape, dtype="int32"):
    return _RANDOM.integers(low, high, shape).astype(dtype)


def steps(*shape):
    """Positive scales."""
    return np.asarray(_RANDOM.uniform(0.01, 0.03, shape), np.float32)


def softmax(x, axis=-1):
    weights = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return weights / weights.sum(axis, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))
