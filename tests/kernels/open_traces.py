"""A definition traced once on open sizes, and then evaluated on the oracle at any sizes."""

import numpy as np

from refcomp import te
from refcomp.graph.values import map_tensors, tensors_in
from refcomp.ir.constants import value_at
from refcomp.ir.guards import Guard
from refcomp.ir.nodes import Call
from refcomp.oracle import evaluate
from refcomp.te.expr import from_index
from refcomp.te.sizes import OpenSizes, SizeRead


class BrokenGuard(Exception):
    """The trace does not serve these inputs."""


class OpenTrace:
    """`function` of a placeholder for each of `arrays`, which are the example.

    Each extent gets a variable of its own if `is_open(position among the tensors, axis)`.
    `guards` are those of the first trace, which later ones only repeat.
    """

    def __init__(self, function, arrays, is_open=lambda position, axis: True):
        self.sizes = sizes = OpenSizes(self._in_example)
        self._example, self.guards, self.places = arrays, None, {}
        while self.guards is None or sizes.has_learnt:
            sizes.restart()
            self.inputs = []
            with sizes.active():
                given = map_tensors(lambda array: self._placeholder(array, is_open), list(arrays))
                self.outputs = function(*given)
            self.guards = self.guards or [e for e in sizes.events if isinstance(e, Guard)]

    def _placeholder(self, array, is_open):
        position, shape = len(self.inputs), list(array.shape)
        for axis, size in enumerate(array.shape):
            if is_open(position, axis):
                var = self.sizes.new(name := f"x{position}_{axis}", name, size, size)
                self.places[var], shape[axis] = (position, axis), from_index(self.sizes.given(var))
        self.inputs.append(te.placeholder(shape, array.dtype, f"x{position}"))
        return self.inputs[-1]

    def _evaluate(self, tensors, arrays, values):
        feeds = dict(zip(self.inputs, tensors_in(arrays), strict=True))
        return evaluate(tensors, feeds | {var.handle: value for var, value in values.items()})

    def _in_example(self, tensor):
        return self._evaluate(tensor, self._example, self.values(self._example))

    def values(self, arrays):
        """The value of each variable, with the guards checked on the way."""
        flat = list(tensors_in(arrays))
        values = {var: flat[position].shape[axis] for var, (position, axis) in self.places.items()}
        for var in values.keys() & self.sizes.equal.keys():
            if values[var] != value_at(self.sizes.equal[var], values):
                raise BrokenGuard(Guard(Call("eq", var, self.sizes.equal[var]), ""))
        for event in self.sizes.events:
            if isinstance(event, SizeRead):
                read = np.ravel(self._evaluate(event.tensor, arrays, values))[event.position]
                values[event.var] = int(read)
            elif not value_at(event.condition, values):
                raise BrokenGuard(event)
        return values

    def __call__(self, *arrays):
        results = iter(
            self._evaluate(list(tensors_in([self.outputs])), arrays, self.values(arrays))
        )
        return map_tensors(lambda _: next(results), self.outputs)


def at_fixed_sizes(function, arrays):
    """The results of a trace that serves only these arrays."""
    feeds = {te.placeholder(array.shape, array.dtype): array for array in arrays}
    with OpenSizes(lambda tensor: evaluate(tensor, feeds), is_eager=True).active():
        return evaluate(function(*feeds), feeds)
