"""Shapes and values for a model's input whose user gave none."""

from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp.ir import dtypes
from refcomp.ir.constants import value_at
from refcomp.ir.guards import Guard
from refcomp.runtime.plans import Plan, as_node
from refcomp.runtime.refusals import by_age

_LARGEST_TRIED = 4096


def sample_shapes(plan: Plan, given: Mapping[str, Sequence[int]]) -> dict[str, tuple[int, ...]]:
    """A shape for each input. A size that `given` leaves open fits, near its likely value."""
    values = {var: var.likely for var in plan.bindings}
    free = set(values)
    for entry in plan.inputs:
        for size, length in zip(entry.shape, given.get(entry.name, ()), strict=False):
            if size in free:
                values[size] = length
                free.remove(size)
    conditions = []
    for guard in takewhile(lambda step: isinstance(step, Guard), plan.steps):
        conditions.append(condition := guard.condition)  # type: ignore[union-attr]
        if not value_at(condition, values):
            changes = (
                {var: size}
                for var in reversed(by_age(condition))
                if var in free
                for size in sorted(range(1, _LARGEST_TRIED), key=lambda n: abs(n - var.likely))
            )
            fitting = (c for c in changes if all(value_at(x, values | c) for x in conditions[::-1]))
            values |= next(fitting, {})
    shapes = {e.name: tuple(value_at(as_node(n), values) for n in e.shape) for e in plan.inputs}
    return shapes | {name: tuple(shape) for name, shape in given.items()}


def random_tensor(shape: tuple[int, ...], dtype: str, random: "np.random.Generator") -> Any:
    if dtypes.is_float(dtype):
        return random.standard_normal(shape, np.float32).astype(dtype)
    # 0 and 1 are valid as tokens, as indices and in a mask. A count or a mask needs a 1.
    values = random.integers(0, 2, shape, np.uint8)
    values.reshape(-1)[:1] = 1
    return values.astype(dtype)


# Each takes a shape, a dtype, and a seed.
FILL_MODES: dict[str, Callable[[tuple[int, ...], str, int], NDArray[Any]]] = {
    "zeros": lambda shape, dtype, _: np.zeros(shape, dtype),
    "ones": lambda shape, dtype, _: np.ones(shape, dtype),
    "random": lambda shape, dtype, seed: random_tensor(shape, dtype, np.random.default_rng(seed)),
}
