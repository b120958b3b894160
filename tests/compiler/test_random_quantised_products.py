"""Random quantised products keep their values through the graph passes, for each kind of CPU."""

import ml_dtypes
import numpy as np
import pytest

from refcomp import kernels, oracle, te
from refcomp.compiler.kernel_builder import compile_trace
from refcomp.compiler.pipeline import graph_passes
from refcomp.compiler.trace import Trace
from refcomp.kernels import onnx_operator
from refcomp.kernels.scheduling.scheduler import machine_for

CPUS = [
    "llvm -mcpu=cascadelake -mtriple=x86_64-linux-gnu",
    "llvm -mcpu=haswell -mtriple=x86_64-linux-gnu",
    "llvm -mcpu=neoverse-n1 -mtriple=aarch64-linux-gnu",
]
CODES = ["int8", "uint8", "int8", "uint8", "int4", "uint4", "uint2", "int2", "int16"]


class Product:
    """`result`, from the placeholders in `feeds`, one of which may have an open size."""

    def __init__(self, seed):
        self.rng, self.feeds = np.random.default_rng(seed), {}
        self.rows = te.var("rows") if self.pick(True, False) else None
        self.result = self.pick(self.matmul, self.matmul, self.convolution, self.gathered)()

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def tensor(self, values, is_constant, is_open=False):
        if is_constant:
            return te.constant(values)
        shape = (
            (self.rows, *values.shape[1:]) if is_open and self.rows is not None else values.shape
        )
        self.feeds[
            placeholder := te.placeholder(shape, values.dtype.name, f"x{len(self.feeds)}")
        ] = values
        return placeholder

    def codes(self, dtype, shape):
        limits = ml_dtypes.iinfo(np.dtype(dtype))
        return self.rng.integers(max(limits.min, -999), min(limits.max, 999) + 1, shape).astype(
            dtype
        )

    def operand(self, shape, is_constant, summed):
        """Dequantised as a whole, along an axis, or in blocks; or a float."""
        if not self.pick(*range(7)):
            values = self.rng.standard_normal(shape).astype(self.pick("float16", "float32"))
            return self.tensor(values, is_constant, summed != 0).astype("float32")
        dtype, axis = self.pick(*CODES), self.pick(summed, summed, *range(len(shape)))
        block = self.pick(0, 0, 0, 8, 16, 32, 48, 64)
        whole = [-(-n // block) if d == axis else n for d, n in enumerate(shape)] if block else ()
        form = whole or self.pick((), (shape[axis],))
        is_fixed = is_constant or self.pick(True, False)
        scale = self.tensor(self.rng.uniform(0.5, 2, form).astype(np.float32), is_fixed)
        zero = self.pick(None, self.codes(dtype, form), np.full(form, self.codes(dtype, ())))
        zero = zero if zero is None else self.tensor(zero, is_fixed)
        codes = self.tensor(self.codes(dtype, shape), is_constant, summed != 0 and not form)
        return onnx_operator("DequantizeLinear")(codes, scale, zero, axis=axis, block_size=block)

    def matmul(self):
        rows, depth, columns = self.pick(1, 5, 14), self.pick(3, 64, 96, 130), self.pick(1, 9, 70)
        batch, is_constant = self.pick((), (), (2,)), self.pick(True, True, False)
        a = self.operand((*batch, rows, depth), False, len(batch) + 1)
        if self.pick(True, False):
            return kernels.matmul(a, self.operand((depth, columns), is_constant, 0))
        self.rows = None
        return kernels.matmul(a, kernels.transpose(self.operand((columns, depth), is_constant, 1)))

    def convolution(self):
        groups, depth, size = self.pick(1, 1, 1, 2), self.pick(3, 16, 32), self.pick(1, 3)
        x = self.operand((self.pick(1, 2), groups * depth, 6, 7), False, 1)
        w = self.operand((self.pick(6, 40), depth, size, size), True, 1)
        options = {"padding": self.pick(0, 1), "stride": self.pick(1, 2), "groups": groups}
        return kernels.conv2d(x, w, **options)

    def gathered(self):
        """Data picks the matrix of each row."""
        self.rows = None
        x, w = self.operand((5, 64), False, 1), self.operand((3, 64, 30), True, 1)
        groups = self.tensor(self.rng.integers(0, 3, (5, 2)), False)
        return onnx_operator("GroupedMatMul")(x, w, groups)

    def assert_near(self, actual):
        expected = oracle.evaluate(self.result, self.feeds)
        np.testing.assert_allclose(actual, expected, atol=2e-5 * abs(expected).max() + 1e-3)


def check_passes(seed):
    product = Product(seed)
    outputs = [product.result]
    for graph_pass in graph_passes(machine_for(CPUS[seed % len(CPUS)]), seed % 8 == 7).values():
        outputs = graph_pass(outputs)
    product.assert_near(oracle.evaluate(outputs[0], product.feeds))


def check_compiled(seed, target="numba"):
    product = Product(seed)
    program = compile_trace(Trace([*product.feeds], [product.result]), target)
    product.assert_near(program([*product.feeds.values()])[0])


@pytest.mark.parametrize("seed", range(40))
def test_the_passes_keep_the_values(seed):
    check_passes(seed)


@pytest.mark.parametrize("seed", range(40, 43))
def test_so_does_the_compiled_code(seed):
    check_compiled(seed)
