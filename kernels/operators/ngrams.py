"""TfIdfVectorizer on integers: how often each n-gram of a pool occurs in each row."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp import te
from refcomp.errors import ExprError, UnsupportedError
from refcomp.kernels.operators.creation import filled
from refcomp.kernels.operators.operands import check_choice
from refcomp.kernels.operators.reshaping import expand, reshaped
from refcomp.kernels.operators.scattering import scatter_elements
from refcomp.kernels.operators.slicing import concat
from refcomp.kernels.registry import operator
from refcomp.kernels.static import is_certain, shape_of, smaller
from refcomp.te import Expr, Tensor


def _occurrences(rows: Tensor, grams: NDArray[Any], max_skip: int) -> Tensor:
    """How often each of `grams`, all of one length, occurs with its items equally far apart."""
    pool, length, tokens = te.constant(grams, "pool"), grams.shape[1], shape_of(rows)[1]
    start = te.reduce_axis((0, tokens), "start")
    skip = te.reduce_axis((0, smaller(max_skip, tokens) + 1 if length > 1 else 1), "skip")
    places = [start + n * (skip + 1) for n in range(length)]

    def count(row: Expr, gram: Expr) -> Expr:
        found = te.all(*(rows[row, place] == pool[gram, n] for n, place in enumerate(places)))
        return te.sum(found.astype("int32"), [skip, start], where=places[-1] < tokens)

    return te.compute((rows.shape[0], len(grams)), count, name="occurrences")


@operator(
    "TfIdfVectorizer",
    since=9,
    unspecified=("The values of n-grams that share an output coordinate are added.",),
)
def tf_idf_vectorizer(
    x: Tensor,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int] | None = None,
    pool_strings: list[str] | None = None,
    weights: list[float] | None = None,
) -> Tensor:
    if pool_strings or not pool_int64s:
        raise UnsupportedError("only a pool of integers, in pool_int64s, is supported")
    check_choice(mode, ("TF", "IDF", "TFIDF"), "mode")
    check_choice(x.ndim, (1, 2), "the rank of the input")
    *batch, tokens = shape_of(x)
    rows = reshaped(x, (math.prod(batch), tokens))
    parts = []
    for length, (start, end) in enumerate(pairwise([*ngram_counts, len(pool_int64s)]), 1):
        if not 0 <= start <= end or (end - start) % length:
            raise ExprError(f"the pool from {start} to {end} does not hold whole {length}-grams")
        grams = np.array(pool_int64s[start:end], "int64").reshape(-1, length)
        if min_gram_length <= length <= max_gram_length and not is_certain(length > tokens):
            parts.append(_occurrences(rows, grams, max_skip_count))
        else:
            parts.append(filled((rows.shape[0], len(grams)), 0, "int32"))
    counts = concat(*parts, axis=1)
    total = shape_of(counts)[1]
    scale = te.constant(np.array(weights or [1] * total, "float32"), "weights")
    if not len(ngram_indexes) == shape_of(scale)[0] == total or min(ngram_indexes, default=-1) < 0:
        raise ExprError(f"each of the {total} n-grams needs one weight, and one index from 0 up")

    def value(row: Expr, gram: Expr) -> Expr:
        count = counts[row, gram].astype("float32")
        if mode == "TF":
            return count
        return (te.min(count, 1) if mode == "IDF" else count) * scale[gram]

    width = max(ngram_indexes) + 1
    result = scatter_elements(
        filled((rows.shape[0], width), 0, "float32"),
        expand(te.constant(np.array(ngram_indexes, "int64")), shape_of(counts)),
        te.compute(counts.shape, value, name="weighted"),
        axis=1,
        reduction="add",
    )
    return reshaped(result, (*batch, width))
