"""A custom reducer, applied as a balanced tree so that NumPy makes few and large calls.

Neighbours are combined and masked terms are passed over, so the terms keep their order and the
identity is never combined with itself.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from refcomp.oracle.arithmetic import Arithmetic, Value
from refcomp.oracle.scalars import Array

Combine = Callable[[list[Value], list[Value], int], list[Value]]


class PartialReduction(NamedTuple):
    """The reduction of `terms` neighbouring terms. Where `present` is false, all were masked."""

    values: list[Value]
    present: Value  # None if nothing is masked
    terms: int

    def moved(self, arithmetic: Arithmetic, movement: Callable[[Array], Array]) -> PartialReduction:
        values = [arithmetic.move(value, movement) for value in self.values]
        present = None if self.present is None else arithmetic.move(self.present, movement)
        return PartialReduction(values, present, self.terms)


def merge(
    combine: Combine,
    arithmetic: Arithmetic,
    types: Sequence[str],
    left: PartialReduction,
    right: PartialReduction,
) -> PartialReduction:
    """Two parts as one."""
    terms = left.terms + right.terms
    values = combine(left.values, right.values, terms)
    for part, other in ((left, right), (right, left)):
        if part.present is not None:
            choices = zip(types, values, other.values, strict=True)
            values = [arithmetic.select(dtype, part.present, *arms) for dtype, *arms in choices]
    if left.present is None or right.present is None:
        return PartialReduction(values, None, terms)
    return PartialReduction(
        values, arithmetic.call("or", "bool", left.present, right.present), terms
    )


def fold(
    combine: Combine,
    arithmetic: Arithmetic,
    types: Sequence[str],
    row: PartialReduction,
    length: int,
) -> PartialReduction:
    """`row`, reduced along its last dimension, which has `length` elements and keeps one."""
    leftovers = []
    while length:
        shape = (*row.values[0].shape[:-1], length // 2)
        if length % 2:
            leftovers.append(row.moved(arithmetic, itemgetter(np.s_[..., -1:])))
        if length > 1:
            left = row.moved(arithmetic, itemgetter(np.s_[..., :-1:2]))
            right = row.moved(arithmetic, itemgetter(np.s_[..., 1::2]))
            row = merge(combine, arithmetic, types, left, right)
            row = row.moved(arithmetic, partial(np.broadcast_to, shape=shape))
        length //= 2
    total = leftovers.pop()
    shape = total.values[0].shape
    while leftovers:
        total = merge(combine, arithmetic, types, total, leftovers.pop())
    return total.moved(arithmetic, partial(np.broadcast_to, shape=shape))
