"""The largest error of each approximated function, over float32 inputs spread across the range.

The reference is the C library's float64 function. `--stride 1` tries every float32, which takes
hours. A function of two operands gets one second operand for each first.
"""

import argparse

import numpy as np

import refcomp as rc
from refcomp import te
from refcomp.ir.operations import BINARY_MATH
from refcomp.lowering.approximations import APPROXIMATIONS

CHUNK = 1 << 16
TARGETS = {"this CPU": "numba", "no fused multiply-add": "numba -mcpu=generic"}


def function(name):
    return te.power if name == "pow" else getattr(te, name)


def operands(name, x):
    """With a second operand that gives results all over the range, if the function takes one."""
    spread = np.random.default_rng(0).uniform(-1, 1, len(x))
    if name == "pow":
        exponent = spread * 150 / np.log2(np.abs(x))
        return x, np.where(x < 0, np.round(exponent), exponent).astype("float32")
    return (x, (x * np.tan(spread * np.pi / 2)).astype("float32")) if name in BINARY_MATH else (x,)


def kernel(name, dtype, target):
    inputs = [te.placeholder((CHUNK,)) for _ in range(1 + (name in BINARY_MATH))]
    y = function(name)(*(x.astype(dtype) for x in inputs))
    return rc.build(rc.auto_schedule(y, target), [*inputs, y], target=target)


def ulp_errors(actual, exact):
    """How far float32 `actual` is from float64 `exact`. A wrong NaN or infinity is endless."""
    nearest = exact.astype("float32")
    errors = np.abs(actual - exact) / np.spacing(np.minimum(np.abs(nearest), np.float32(3e38)))
    right = (actual == nearest) | (np.isnan(actual) & np.isnan(exact))
    return np.where(np.isfinite(nearest) & ~np.isnan(actual), errors, np.where(right, 0, np.inf))


def largest_errors(name, stride):
    reference = kernel(name, "float64", "numba")
    kernels = [kernel(name, "float32", target) for target in TARGETS.values()]
    exact, actual = np.empty(CHUNK), np.empty(CHUNK, "float32")
    steps, worst = np.arange(CHUNK, dtype="uint32") * np.uint32(stride), [0.0] * len(kernels)
    for start in range(0, 2**32, CHUNK * stride):
        given = operands(name, (steps + np.uint32(start)).view("float32"))
        reference(*given, exact)
        for position, approximation in enumerate(kernels):
            approximation(*given, actual)
            worst[position] = max(worst[position], ulp_errors(actual, exact).max())
    return worst


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stride", type=int, default=1009, help="try every so many floats")
    stride = parser.parse_args().stride
    print(f"| function | {' | '.join(f'ULP, {label}' for label in TARGETS)} |\n|---|---|---|")
    with np.errstate(all="ignore"):
        for name in APPROXIMATIONS:
            print(f"| {name} | {' | '.join(f'{e:.2f}' for e in largest_errors(name, stride))} |")


if __name__ == "__main__":
    main()
