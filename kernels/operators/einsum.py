"""Einsum, as a chain of contractions of two tensors each.

"ij,jk,kl->il" in one reduction costs n^4 steps; as two matrix products it costs 2 n^3.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from itertools import combinations
from typing import Any, NamedTuple

from refcomp import te
from refcomp.errors import ExprError
from refcomp.kernels.operators.alignment import broadcasts_to
from refcomp.kernels.operators.arithmetic import OVERFLOW
from refcomp.kernels.operators.precision import narrowed, widened
from refcomp.kernels.registry import operator
from refcomp.kernels.static import Size, is_certain, require, shape_of
from refcomp.te import Expr, Tensor
from refcomp.te.broadcasting import broadcast_index

# A letter, or the position from the end among the axes that "..." stands for.
Label = str | int
_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")
_TYPICAL_SIZE = 64  # stands for a symbolic extent when the order of contractions is chosen


class _Factor(NamedTuple):
    tensor: Tensor
    labels: tuple[Label, ...]


def _split_term(term: str) -> tuple[str, bool, str]:
    if not (parts := _TERM.fullmatch(term)):
        raise ExprError(f"the einsum term {term!r} must be letters, with at most one '...'")
    return parts[1], bool(parts[2]), parts[3]


def _labelled(tensor: Tensor, term: str) -> _Factor:
    before, has_ellipsis, after = _split_term(term)
    unnamed = tensor.ndim - len(before) - len(after)
    if unnamed < 0 or (unnamed and not has_ellipsis):
        raise ExprError(f"the einsum term {term!r} does not fit the shape {tensor.shape}")
    return _Factor(tensor, (*before, *range(-unnamed, 0), *after))


def _output_labels(term: str | None, factors: Sequence[_Factor]) -> tuple[Label, ...]:
    counts = Counter(label for factor in factors for label in factor.labels)
    unnamed = sorted(label for label in counts if isinstance(label, int))
    if term is None:
        once = sorted(label for label in counts if isinstance(label, str) and counts[label] == 1)
        return (*unnamed, *once)
    before, has_ellipsis, after = _split_term(term)
    letters = before + after
    if len(set(letters)) < len(letters) or not set(letters) <= set(counts):
        raise ExprError(f"each letter of the output {term!r} must occur once, and in some input")
    return (*before, *(unnamed if has_ellipsis else ()), *after)


def _extents(factors: Sequence[_Factor]) -> dict[Label, Size]:
    """The extent of each label. An extent of 1 broadcasts, except along a diagonal."""
    extents: dict[Label, Size] = {}

    def disagreement() -> str:
        name = label if isinstance(label, str) else "..."
        shapes = " and ".join(str(factor.tensor.shape) for factor in factors)
        return f"the extents of {name!r} disagree among the shapes {shapes}"

    for tensor, labels in factors:
        sizes = shape_of(tensor)
        for label, size in zip(labels, sizes, strict=True):
            require(size == sizes[labels.index(label)], disagreement)
            known = extents.get(label, 1)
            if is_certain(known == 1) or not broadcasts_to(size, known):
                require(broadcasts_to(known, size), disagreement)
                extents[label] = size
    return extents


def _all_labels(factors: Sequence[_Factor]) -> tuple[Label, ...]:
    return tuple(dict.fromkeys(label for factor in factors for label in factor.labels))


def _contract(factors: Sequence[_Factor], kept: tuple[Label, ...]) -> _Factor:
    """The product of `factors`, summed over the labels that are not `kept`."""
    if len(factors) == 1 and factors[0].labels == kept:
        return factors[0]
    sizes = _extents(factors)
    summed = {
        label: te.reduce_axis((0, size), name=label if isinstance(label, str) else "k")
        for label, size in sizes.items()
        if label not in kept
    }

    def element(*indices: Expr) -> Any:
        at = {**dict(zip(kept, indices, strict=True)), **summed}

        def load(factor: _Factor) -> Expr:
            axes = zip(factor.labels, factor.tensor.extents, strict=True)
            return factor.tensor(*(broadcast_index(extent, at[label]) for label, extent in axes))

        product = reduce(te.multiply, map(load, factors))
        return te.sum(product, axis=list(summed.values())) if summed else product

    return _Factor(te.compute([sizes[label] for label in kept], element, name="einsum"), kept)


def _steps(factors: Sequence[_Factor]) -> int:
    extents = _extents(factors).values()
    return math.prod(e if isinstance(e, int) else _TYPICAL_SIZE for e in extents)


def _merged(
    factors: list[_Factor], chosen: Sequence[int], output: tuple[Label, ...]
) -> list[_Factor]:
    """`factors`, with the `chosen` ones contracted into one, which takes the first one's place."""
    group = [factors[position] for position in chosen]
    others = [factor for position, factor in enumerate(factors) if position not in chosen]
    needed = {*output, *_all_labels(others)}
    kept = tuple(label for label in _all_labels(group) if label in needed) if others else output
    others.insert(chosen[0], _contract(group, kept))
    return others


@operator("Einsum", 12, (OVERFLOW, "An extent of 1 broadcasts against its letter, as in NumPy."))
def einsum(*inputs: Tensor, equation: str) -> Tensor:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(inputs):
        raise ExprError(f"{equation!r} has {len(terms)} terms, but there are {len(inputs)} inputs")
    wide = inputs if len(inputs) == 1 else map(widened, inputs)
    factors = [_labelled(tensor, term) for tensor, term in zip(wide, terms, strict=True)]
    output = _output_labels(right if arrow else None, factors)
    for position in range(len(factors)):  # first, the labels that only one input has
        factors = _merged(factors, [position], output)
    while len(factors) > 1:
        pairs = combinations(range(len(factors)), 2)
        costs = {(a, b): _steps([factors[a], factors[b]]) for a, b in pairs}
        factors = _merged(factors, min(costs, key=costs.__getitem__), output)
    return narrowed(factors[0].tensor, inputs[0].dtype)
