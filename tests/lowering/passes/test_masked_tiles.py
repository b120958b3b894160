"""A tile that a mask hides is not worked out, and no result changes."""

import numpy as np
import pytest

import refcomp as rc
from refcomp import te
from refcomp.errors import ArgumentError
from refcomp.lowering.passes.masked_tiles import skip_masked_tiles

MASKS = {
    "causal": lambda i, j, x: te.if_then_else(j <= i, x * 2, -1.0),
    "the other way round": lambda i, j, x: te.if_then_else(j > i + 1, -1.0, x),
    "a window": lambda i, j, x: te.if_then_else((j <= i) & (i - j < 5), x, -1.0),
    "blocks": lambda i, j, x: te.if_then_else(j // 6 <= i // 6, x, -1.0),
}
UNSKIPPED = {
    "no inequality": lambda i, j, x: te.if_then_else((i + j) % 7 == 0, x, -1.0),
    "both arms": lambda i, j, x: te.if_then_else(j <= i, x, -x),
    "data decides": lambda i, j, x: te.if_then_else(x > 0, x, -1.0),
}


def tiled(mask, n, place=lambda A, j, k: A[j, k]):
    A, k = te.placeholder((n, 3), name="A"), te.reduce_axis((0, 3), "k")
    P = te.compute((n, n), lambda i, j: te.sum(A[i, k] * place(A, j, k), axis=k), name="P")
    M = te.compute((n, n), lambda i, j: mask(i, j, P[i, j]), name="M")
    s = te.create_schedule(M.op)
    _, tile, _, lane = s[M].tile(*M.op.axis, 3, 4)
    s[M].vectorize(lane)
    s[P].compute_at(s[M], tile)
    return s, [A, M]


@pytest.mark.parametrize("n", [24, 19, te.var("n")], ids=str)
@pytest.mark.parametrize("name", MASKS | UNSKIPPED)
def test_a_tile_is_skipped_only_where_indices_hide_it(name, n):
    s, (A, M) = tiled((MASKS | UNSKIPPED)[name], n)
    function = rc.lower(s, [A, M])
    assert (str(skip_masked_tiles(function)) != str(function)) == (name in MASKS)
    kernel = rc.build(s, [A, M])
    for size in [n] if isinstance(n, int) else [0, 1, 4, 13, 24]:
        a = np.random.default_rng(0).integers(-4, 5, (size, 3)).astype("float32")
        kernel(a, m := np.empty((size, size), "float32"))
        np.testing.assert_equal(m, rc.evaluate(M, {A: a}))


def test_a_bad_index_is_reported_though_its_tile_is_hidden():
    s, args = tiled(lambda i, j, x: te.if_then_else(j < i - 4, x, -1.0), 24, _looked_up)
    (a := np.zeros((24, 3), "float32"))[-1] = 99
    with pytest.raises(ArgumentError, match="99"):
        rc.build(s, args)(a, np.empty((24, 24), "float32"))


def _looked_up(A, j, k):
    return A[A[j, 0].astype("int32"), k]
