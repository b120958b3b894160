"""A vectorized loop of any width gives the same results in widths that are powers of two."""

import pytest

import refcomp as rc
from refcomp import te
from refcomp.ir.statements import Store, walk_statements
from refcomp.lowering import pipeline
from refcomp.lowering.target import Target


def tiled_sum(width):
    A, k = te.placeholder((5, 3, width)), te.reduce_axis((0, 5))
    B = te.compute((3, width), lambda i, j: te.sum(A[k, i, j], axis=k))
    s = te.create_schedule(B)
    tile = s[s.cache_write(B, "local")]
    tile.reorder(k, *tile.op.axis)
    tile.unroll(tile.op.axis[0])
    tile.vectorize(tile.op.axis[1])
    s[B].vectorize(B.op.axis[1])
    return s, [A, B]


def row_sum(length):
    A, k = te.placeholder((length,)), te.reduce_axis((0, length))
    B = te.compute((), lambda: te.sum(A[k], axis=k))
    s = te.create_schedule(B)
    partial = s[s.rfactor(B, s[B].split(k, 32)[1])]
    partial.reorder(*partial.op.reduce_axis, *partial.op.axis)
    partial.vectorize(partial.op.axis[0])
    return s, [A, B]


@pytest.mark.parametrize(
    ("make", "size"),
    [(tiled_sum, 3), (tiled_sum, 39), (tiled_sum, 48), (row_sum, 84), (row_sum, 103)],
)
def test_every_store_is_a_power_of_two_wide_and_the_result_is_kept(make, size):
    s, args = make(size)
    prepared = pipeline.prepare(rc.lower(s, args), Target.parse("numba"))
    stores = [store for store in walk_statements(prepared.body) if isinstance(store, Store)]
    assert {store.value.lanes.bit_count() for store in stores} == {1}
    rc.check(s, args)
