"""The operations whose edge cases a device's language leaves undefined, on all pairs of those."""

import numpy as np

import refcomp as rc
from refcomp import te

DTYPES = ("int8", "int64", "uint64", "float32")


def operands(dtype):
    if np.dtype(dtype).kind == "f":
        values = [0, -0.5, 1, -1, 255.5, 3e9, -3e9, 1e30, np.inf, -np.inf, np.nan]
    else:
        info = np.iinfo(dtype)
        values = [0, 1, 2, 7, info.bits, info.max, info.min, *([-1, -7] if info.min else [])]
    return [grid.ravel() for grid in np.meshgrid(*[np.array(values, dtype)] * 2)]


def on_integers(a, b):
    divisions = [a // b, a % b, te.truncdiv(a, b), te.truncmod(a, b)]
    return [a + b, a - b, a * b, -a, abs(a), ~a, a << b, a >> b, te.min(a, b), *divisions]


def on_floats(a, b):
    casts = [a.astype(dtype) for dtype in ("bool", "uint8", "int32", "int64", "uint64")]
    return [a / b, te.max(a, b), te.min(a, b), te.isnan(a), a.astype("float16"), *casts]


def assert_kept(dtype, build):
    """`build(schedule, args)` gives something to call on arrays."""
    arrays = operands(dtype)
    A, B = (te.placeholder(array.shape, dtype) for array in arrays)
    formula = on_floats if dtype == "float32" else on_integers
    outputs = te.compute(A.shape, lambda i: formula(A[i], B[i]))
    expected = rc.evaluate(list(outputs), dict(zip((A, B), arrays, strict=True)))
    actual = [np.zeros_like(array) for array in expected]
    build(te.create_schedule(outputs[0].op), [A, B, *outputs])(*arrays, *actual)
    for position, (found, wanted) in enumerate(zip(actual, expected, strict=True)):
        np.testing.assert_array_equal(found, wanted, f"output {position}")
