"""Values for a model's input whose user gave none."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp.ir import dtypes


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
