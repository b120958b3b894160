"""A bad index from data is named, with its value and its position."""

import numpy as np
import pytest

import refcomp as rc
from refcomp import te

TABLE = te.placeholder((10,), name="table")
IDS = te.placeholder((te.var("m"), te.var("n")), "int64", "ids")


def looked_up():
    return te.compute(IDS.shape, lambda i, j: te.if_then_else(j > 0, TABLE[IDS[i, j]], 0.0))


def counted():
    return te.scatter(TABLE, IDS.shape, lambda i, j: (IDS[i, j], 1), te.sum, lambda i, j: j > 0)


def arguments(result):
    ids = np.zeros((3, 40), "int64")
    ids[0, 0], ids[2, 21], ids[2, 22] = -5, 77, 88  # the first is never used
    return np.zeros(10, "float32"), ids, np.zeros(ids.shape if result.ndim == 2 else 10, "float32")


@pytest.mark.parametrize("target", ["numpy", "interp", "numba", "unjitted"])
@pytest.mark.parametrize("define", [looked_up, counted])
def test_the_error_has_the_value_and_the_position(define, target):
    result = define()
    f = rc.build(
        rc.auto_schedule(result), [TABLE, IDS, result], target.replace("unjitted", "numba")
    )
    with pytest.raises(rc.ArgumentError, match=r"\b77\b.*\b10\b.* It comes from ids\[2, 21\]$"):
        (f.unjitted if target == "unjitted" else f)(*arguments(result))


def test_exported_code_has_no_python_to_tell_and_still_fails_cleanly(tmp_path):
    result = looked_up()
    rc.build(rc.auto_schedule(result), [TABLE, IDS, result]).export_library(tmp_path / "f.tar")
    with pytest.raises(rc.ArgumentError, match=r"dimension 0 of table is out of range$"):
        rc.load_module(tmp_path / "f.tar")(*arguments(result))
