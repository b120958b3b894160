"""Back ends that compute Neg, and misbehave on a tensor of more than 8 elements."""

import os
import time
from types import SimpleNamespace

import numpy as np
from onnx import numpy_helper


class Unruly:
    def __init__(self, misbehave):
        self.misbehave = misbehave

    def prepare(self, model, device):
        def run(inputs):
            (x,) = inputs or map(numpy_helper.to_array, model.graph.initializer)
            return [self.misbehave(x) if x.size > 8 else -x]

        return SimpleNamespace(run=run)


def _refuse(x):
    raise NotImplementedError("too large")


def _dawdle(x):
    time.sleep(0.05)
    return -x


class Silent:
    """Any model, with no outputs."""

    @staticmethod
    def prepare(model, device):
        return SimpleNamespace(run=lambda inputs: [])


class Narrowing:
    """Any model, with each float64 rounded to float32 on its way out."""

    @staticmethod
    def prepare(model, device):
        from refcomp import backend

        def run(inputs):
            outputs = backend.run_model(model, inputs, target="numpy")
            return [x.astype("float32").astype(x.dtype) for x in outputs]

        return SimpleNamespace(run=run)


wrong = Unruly(lambda x: x)
widening = Unruly(lambda x: -x.astype("float64"))
flattening = Unruly(lambda x: -x.reshape(1, 1, 1, 1, 1, 1, -1))
aborting = Unruly(lambda x: os.abort())
hanging = Unruly(lambda x: time.sleep(600))
greedy = Unruly(lambda x: np.ones(2**33, "uint8"))
refusing = Unruly(_refuse)
slow = Unruly(_dawdle)
