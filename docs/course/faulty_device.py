"""The back end that lesson 11 tests. It has one operator, Neg, and one fault."""

from types import SimpleNamespace

import numpy as np


class Device:
    @staticmethod
    def prepare(model, device):
        def run(inputs):
            if not inputs:
                raise NotImplementedError("the operand is a constant")
            x = inputs[0].ravel()
            done = x.size if x.size < 8 else x.size // 8 * 8
            return [np.concatenate([-x[:done], x[done:]]).reshape(inputs[0].shape)]

        return SimpleNamespace(run=run)
