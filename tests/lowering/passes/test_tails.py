"""Full tiles get a version without guards."""

import numpy as np

import refcomp as rc
from refcomp import te
from refcomp.ir.statements import Store, walk_statements


def test_a_producer_with_no_guard_is_not_copied_into_each_version_of_a_tile():
    x = te.placeholder((3, 4, 8))
    sums = te.compute((3, 4, 8), lambda n, _, j: x[n, 0, j] + x[n, 3, j], name="sums")
    last = te.compute((3, 8), lambda n, j: sums[n, 3, j] * 2, name="last")
    y = te.compute((10, 8), lambda i, j: last[i // 4, j] + x[i // 4, i % 4, j], name="y")
    schedule = te.create_schedule(y.op)
    tile, row = schedule[y].split(y.op.axis[0], factor=4)
    schedule[y].unroll(row)
    for producer in (sums, last):
        schedule[producer].compute_at(schedule[y], tile)
    stores = [s for s in walk_statements(rc.lower(schedule, [x, y]).body) if isinstance(s, Store)]
    assert [store.buffer.name for store in stores] == ["sums", "last", "y", "y"]

    given, result = np.arange(96, dtype="float32").reshape(3, 4, 8), np.zeros((10, 8), "float32")
    rc.build(schedule, [x, y], "interp")(given, result)
    expected = 2 * (given[:, :1] + given[:, 3:]) + given
    np.testing.assert_array_equal(result, expected.reshape(12, 8)[:10])
