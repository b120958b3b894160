"""Back ends for Neg whose faults show in no single result, and functions that stand for one."""

from types import SimpleNamespace

import numpy as np


class Stateful:
    """`run` is given the input, and a dictionary that lasts as long as the prepared model."""

    def __init__(self, run):
        self.run = run

    def prepare(self, model, device):
        state = {}
        return SimpleNamespace(run=lambda inputs: [self.run(inputs[0], state)])


stale = Stateful(lambda x, state: state.setdefault(x.shape, -x))
fixed_shape = Stateful(lambda x, state: np.resize(-x, state.setdefault("shape", x.shape)))
in_place = Stateful(lambda x, state: np.negative(x, out=x))
one_buffer = Stateful(lambda x, state: np.negative(x, out=state.setdefault(x.shape, x.copy())))
by_address = Stateful(lambda x, state: state.setdefault(id(x), (x, -x))[1])
viewing = Stateful(lambda x, state: x.view())


def run(model, inputs):
    return [-x for x in inputs.values()]
