"""Sums of products, as one batched matrix product."""

import math
from typing import Any

import numpy as np

from refcomp.oracle.scalars import Array


def contract(a: Array, b: Array, shape: tuple[int, ...], kept: int, dtype: Any) -> Array:
    """The sum of `a * b`, broadcast to `shape`, over all but the first `kept` dimensions.

    It is computed in `dtype`. The result keeps every dimension, and broadcasts to `shape[:kept]`.
    """
    rank = len(shape)
    summed = list(range(kept, rank))
    a, b = (x if x.ndim else x.reshape((1,) * rank) for x in (a, b))
    batch = [d for d in range(kept) if a.shape[d] != 1 and b.shape[d] != 1]
    rows = [d for d in range(kept) if a.shape[d] != 1 and b.shape[d] == 1]
    columns = [d for d in range(kept) if a.shape[d] == 1]

    def matrices(x: Array, own: list[int], other: list[int]) -> Array:
        """`x` as (batch, own, summed), copied in whichever order has the longer inner loop."""
        x = np.broadcast_to(x, (*x.shape[:kept], *shape[kept:]))

        def run(dimensions: list[int]) -> float:
            inner = [d for d in dimensions if x.shape[d] > 1]
            if not inner:
                return 0
            return x.shape[inner[-1]] / max(abs(x.strides[inner[-1]]), 1)

        flipped = not x.flags.c_contiguous and run(own) > run(summed)
        groups = (batch, summed, own) if flipped else (batch, own, summed)
        order = [d for group in (other, *groups) for d in group]
        sizes = [math.prod(x.shape[d] for d in group) for group in groups]
        x = x.transpose(order).astype(dtype, order="C", copy=False).reshape(sizes)
        return x.swapaxes(1, 2) if flipped else x

    product = matrices(a, rows, columns) @ matrices(b, columns, rows).swapaxes(1, 2)
    order = [*batch, *rows, *columns, *summed]
    sizes = [max(a.shape[d], b.shape[d]) if d < kept else 1 for d in order]
    return product.reshape(sizes).transpose(sorted(range(rank), key=order.__getitem__))
