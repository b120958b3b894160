"""Quantised and half-precision weights stay narrow, and their products stay right."""

import ml_dtypes
import numpy as np
import pytest

from refcomp import kernels, oracle, te
from refcomp.compiler.kernel_builder import compile_trace, lower_plan
from refcomp.compiler.planner import plan_trace
from refcomp.compiler.trace import Trace
from refcomp.kernels import onnx_operator
from refcomp.kernels.operators.microsoft.block_quantization import matmul_n_bits
from refcomp.lowering.codegen.kernel_compiler import source_of
from refcomp.lowering.codegen.native import emit
from refcomp.lowering.target import Target

# Each way to multiply bytes that this machine can run: its own, AVX2's, and none.
TARGETS = [
    "numba",
    *(t for t in ("llvm -mcpu=haswell", "llvm -mcpu=x86-64") if Target.parse(t).runs_here),
]
ROWS, DEPTH, COLUMNS = 7, 128, 70
dequantize, quantize = onnx_operator("DequantizeLinear"), onnx_operator("QuantizeLinear")


def codes(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return te.constant(
        np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)
    )


def scales(*shape):
    return te.constant(np.random.default_rng(shape).uniform(0.01, 0.02, shape).astype(np.float32))


def through_bytes(x, zero=None):
    step, zero = te.constant(np.float32(0.03)), te.constant(np.uint8(100) if zero is None else zero)
    return dequantize(quantize(x, step, zero), step, zero)


def n_bits(bits, block, level, zeros=False, depth=DEPTH):
    def define(x):
        blocks = -(-depth // block)
        packed = codes("uint8", COLUMNS, blocks, block * bits // 8)
        points = codes("uint8", COLUMNS, -(-blocks * bits // 8)) if zeros else None
        options = {"K": depth, "N": COLUMNS, "block_size": block, "bits": bits}
        steps = scales(COLUMNS, blocks)
        return matmul_n_bits(x, packed, steps, points, accuracy_level=level, **options)

    return define, (ROWS, depth), bits


def by_columns(dtype, left=lambda x: x):
    def define(x):
        w = dequantize(codes(dtype, DEPTH, COLUMNS), scales(COLUMNS), codes(dtype, COLUMNS))
        return kernels.matmul(left(x), w)

    return define, (ROWS, DEPTH), ml_dtypes.iinfo(dtype).bits


def halves(dtype):
    values = np.random.default_rng(0).standard_normal((DEPTH, COLUMNS)).astype(dtype)
    return lambda x: kernels.matmul(x, te.constant(values).astype("float32")), (ROWS, DEPTH), 16


def convolution(channels, left):
    def define(x):
        w = dequantize(codes("int8", 48, channels, 3, 3), scales(48), axis=0)
        return kernels.conv2d(left(x), w, padding=1, stride=2)

    return define, (1, channels, 9, 8), 8


def by_hand(x):
    """Eight codes to a word, as GPTQ has them."""
    words, steps = codes("int32", DEPTH // 8, COLUMNS), scales(DEPTH // 32, COLUMNS)
    k = te.reduce_axis((0, DEPTH))

    def element(m, n):
        code = words[k // 8, n] >> k % 8 * 4 & 15
        return te.sum(x[m, k] * (code.astype("float32") - 8) * steps[k // 32, n], axis=k)

    return te.compute((x.shape[0], COLUMNS), element)


def by_hand_in_integers(x):
    a, w = quantize(x, scales(), te.constant(np.int8(0))), codes("int8", COLUMNS, DEPTH)
    steps, k = scales(COLUMNS), te.reduce_axis((0, DEPTH))
    return te.compute(
        (x.shape[0], COLUMNS),
        lambda m, n: te.sum(a[m, k].astype("float32") * w[n, k].astype("float32") * steps[n], k),
    )


IN_INTEGERS = {
    "4 bits": n_bits(4, 32, 4),
    "4 bits, zero points, long blocks, a part of a block": n_bits(4, 64, 4, True, depth=150),
    "2 bits": n_bits(2, 16, 4),
    "8 bits in blocks": n_bits(8, 32, 4, True),
    "bytes": by_columns(np.uint8, through_bytes),
    "int4 by bytes": by_columns(ml_dtypes.int4, lambda x: through_bytes(x, np.int8(-7))),
    "a padded convolution": convolution(18, through_bytes),
    "by hand": (by_hand_in_integers, (ROWS, DEPTH), 8),
}
WIDENED = {
    "4 bits": n_bits(4, 32, 0, True),
    "int8": by_columns(np.int8),
    "int4": by_columns(ml_dtypes.int4),
    "float16": halves(np.float16),
    "bfloat16": halves(ml_dtypes.bfloat16),
    "a convolution": convolution(16, lambda x: x),
    "by hand": (by_hand, (ROWS, DEPTH), 4),
}


def traced(case):
    define, shape, _ = case
    x = te.placeholder(shape)
    return Trace([x], [define(x)])


def assert_right_and_narrow(case, target, strict=False):
    trace = traced(case)
    (x,), (y,) = trace.inputs, trace.results
    array = np.random.default_rng(0).standard_normal(case[1], np.float32)
    program = compile_trace(trace, target, strict)
    expected = oracle.evaluate(y, {x: array})
    np.testing.assert_allclose(program([array])[0], expected, atol=1e-5 * abs(expected).max())
    count = y.shape[1] * (case[1][1] * (9 if len(case[1]) == 4 else 1))
    stored = max(weight.nbytes for weight in program.plan.weights.values())
    assert stored <= 1.9 * int(count) * case[2] / 8  # the rest is the padding of the last panel
    return program.plan


def stages(plan):
    return {op.name for call in plan.calls for op in call.source.workload.ops}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("case", IN_INTEGERS.values(), ids=IN_INTEGERS)
def test_codes_are_multiplied_as_integers(case, target):
    assert "words" in stages(assert_right_and_narrow(case, target))


@pytest.mark.parametrize("case", WIDENED.values(), ids=WIDENED)
def test_weights_are_widened_as_they_are_read(case):
    assert "words" not in stages(assert_right_and_narrow(case, "numba"))


@pytest.mark.peers
@pytest.mark.parametrize("case", [*IN_INTEGERS.values(), *WIDENED.values()])
def test_c_needs_no_special_instruction(case):
    assert_right_and_narrow(case, "c")


def test_strict_moves_no_scale_and_still_keeps_weights_narrow():
    assert "words" not in stages(assert_right_and_narrow(IN_INTEGERS["4 bits"], "numba", True))


@pytest.mark.parametrize(
    ("cpu", "case", "instruction"),
    [
        ("cascadelake", IN_INTEGERS["bytes"], "vpdpbusd"),
        ("alderlake", IN_INTEGERS["4 bits"], "vpdpbusd"),
        ("haswell", IN_INTEGERS["4 bits"], "vpmaddubsw"),
        ("haswell", IN_INTEGERS["bytes"], "vpmaddwd"),
        ("haswell", WIDENED["float16"], "vcvtph2ps"),
        ("neoverse-n1", IN_INTEGERS["bytes"], "sdot"),
        ("neoverse-n1", IN_INTEGERS["4 bits"], "sdot"),
        ("neoverse-n1", WIDENED["float16"], "fcvtl"),
    ],
)
def test_each_cpu_uses_what_it_has(cpu, case, instruction):
    architecture = "aarch64" if "neoverse" in cpu else "x86_64"
    target = Target.parse(f"llvm -mcpu={cpu} -mtriple={architecture}-linux-gnu")
    *_, product = lower_plan(plan_trace(traced(case), target), target, False).values()
    assert instruction in emit(source_of(product, target), "kernel", target, "asm").decode()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("depth", [64, 7])
def test_quantised_products_are_exact_at_the_ends_of_their_range(depth, target):
    rng = np.random.default_rng(0)
    a, b = rng.choice([0, 255], (9, depth)), rng.choice([-128, 127], (depth, 35))
    x, zero = te.placeholder(a.shape, "uint8"), te.placeholder((), "uint8")
    constants = te.constant(b.astype(np.int8)), zero, te.constant(np.int8(127))
    trace = Trace([x, zero], [onnx_operator("MatMulInteger")(x, *constants)])
    program = compile_trace(trace, target)
    assert "words" in stages(program.plan)
    for point in (0, 255):
        (result,) = program([a.astype(np.uint8), np.array(point, np.uint8)])
        np.testing.assert_array_equal(result, (a - point) @ (b - 127))


def test_wide_integers_are_not_cut_to_halves():
    a = np.full((4, 8), 40_000, np.int32)
    x = te.placeholder(a.shape, "int32")
    y = kernels.matmul(x, te.constant(np.ones((8, 5), np.int32)))
    np.testing.assert_array_equal(compile_trace(Trace([x], [y]))([a])[0], np.full((4, 5), 320_000))


def test_a_float_sum_too_long_for_int32_stays_a_float():
    x, one = te.placeholder((2, 40_000), "uint8"), te.constant(np.float32(1))
    w = dequantize(te.constant(np.full((40_000, 2), 255, np.uint8)), one)
    program = compile_trace(Trace([x], [kernels.matmul(dequantize(x, one), w)]))
    (result,) = program([np.full((2, 40_000), 255, np.uint8)])
    np.testing.assert_allclose(result, 255 * 255 * 40_000, rtol=1e-3)


def test_a_table_of_halves_is_widened_after_the_gather():
    table = np.random.default_rng(0).standard_normal((300, 32)).astype(np.float16)
    ids = te.placeholder((4,), "int64")
    y = onnx_operator("Gather")(te.constant(table).astype("float32"), ids)
    program = compile_trace(Trace([ids], [y]))
    assert [weight.dtype for weight in program.plan.weights.values()] == [np.float16]
    np.testing.assert_array_equal(program([np.array([3, 299, 0, -2])])[0], table[[3, 299, 0, -2]])
    with pytest.raises(Exception, match="300"):
        program([np.array([0, 0, 300, 0])])
