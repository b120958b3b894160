"""Uses of the operators on codes."""

from functools import partial
from statistics import NormalDist

import ml_dtypes
import numpy as np

from tests.kernels.microsoft.uses import reals, sigmoid, softmax, steps, use, whole


def packed(codes, bits):
    """Along the last axis, lowest bits first, with zeros to fill the last byte."""
    digits = np.unpackbits(codes[..., None], -1, bits, "little")
    return np.packbits(digits.reshape(*codes.shape[:-1], -1), -1, "little")


def n_bits(n, m, bits=4, depth=96, zeros=None, level=0, shuffled=False, flat=False, peer=True):
    blocks, columns = -(-depth // 32), 5
    a, bias, scales = reals(n, m, depth), reals(columns), steps(columns, blocks)
    codes, offsets = (whole(0, 2**bits, (columns, k), "uint8") for k in (blocks * 32, blocks))
    stored = {None: None, "packed": packed(offsets, bits), "float": offsets + np.float32(0.25)}
    offsets = {None: np.full_like(scales, 2 ** (bits - 1)), "packed": offsets}.get(
        zeros, stored[zeros]
    )
    block = np.arange(depth, dtype="int32") % blocks if shuffled else np.arange(depth) // 32
    weights = (codes[:, :depth].astype("f") - offsets[:, block]) * scales[:, block]
    parameters = [x.ravel() if flat else x for x in (scales, stored[zeros])]
    b = packed(codes, bits).reshape(columns, blocks, -1)
    inputs = [a, b, *parameters, block if shuffled else None, bias]
    if level == 4:
        peaks = np.stack([abs(a[..., block == k]).max(-1) for k in range(blocks)], -1)[..., block]
        a = np.round(a / (peaks / 127)) * (peaks / 127)
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": 32, "accuracy_level": level}
    return use("MatMulNBits", inputs, a @ weights.T + bias, in_onnxruntime=peer, **attributes)


def bitsandbytes(n, m, normal):
    if normal:  # evenly spaced quantiles on each side of 0, as the QLoRA paper has them
        below, above = (np.linspace(0.9677083, 0.5, count) for count in (8, 9))
        quantiles = [NormalDist().inv_cdf(p) for p in (*1 - below, *above[-2::-1])]
        table = np.array(quantiles, "f") / max(quantiles)
    else:
        table = np.outer([1, -1], [0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4]).astype("f")
    a, codes, peaks = reals(n, m, 24), whole(0, 16, 120, "uint8"), steps(8) * 50
    weights = (table.ravel()[codes] * peaks.repeat(16)[:120]).reshape(5, 24)
    inputs = [a, codes[::2] * 16 + codes[1::2], peaks]
    return use("MatMulBnb4", inputs, a @ weights.T, K=24, N=5, block_size=16, quant_type=normal)


def gathered(n, m, dtype="uint8", bits=4, zeros=False, axis=0):
    low, high = (-8, 8) if dtype == "int4" else (0, 2**bits)
    codes, offsets, scales = whole(low, high, (7, 48)), whole(low, high, (7, 3)), steps(7, 3)
    size, centre = codes.shape[axis], 2 ** (bits - 1) * (dtype == "uint8")
    table = (codes - (offsets.repeat(16, 1) if zeros else centre)).astype("f") * scales.repeat(
        16, 1
    )
    indices = whole(-size, size + 1, (n, m), "int64")  # the last is out of range
    y = np.insert(table, size, 0, axis).take(np.where(indices < 0, indices + size, indices), axis)

    def stored(x):
        return packed(x.astype(dtype), bits) if dtype == "uint8" else x.astype(ml_dtypes.int4)

    inputs = [stored(codes), indices, scales, stored(offsets) if zeros else None]
    return use("GatherBlockQuantized", inputs, y, bits=bits, block_size=16, gather_axis=axis)


def coded(*shape, dtype="uint8"):
    """Codes, their scale and their zero point; and what they stand for."""
    low = np.iinfo(dtype).min
    parts = whole(low, low + 256, shape, dtype), steps(), np.array(low + 120, dtype)
    return parts, (parts[0].astype("f") - parts[2]) * parts[1]


def encoded(real, dtype="uint8", step=0.0217, zero=100):
    """The scale and the zero point of a result, and its codes."""
    limits = np.iinfo(dtype)
    codes = np.clip(np.round(real / np.float32(step)) + limits.min + zero, limits.min, limits.max)
    return (np.float32(step), np.array(limits.min + zero, dtype)), codes.astype(dtype)


def weights_of(*shape):
    """Small enough that no CPU's pairs of byte products saturate."""
    parts = whole(-60, 60, shape, "int8"), steps(shape[-1]), whole(-3, 3, shape[-1], "int8")
    return parts, (parts[0].astype("f") - parts[2]) * parts[1]


def to_float(n, m):
    (a, x), (b, w), bias = coded(n, m, 9), weights_of(9, 4), reals(4)
    inputs = [*(part for pair in zip(a, b, strict=True) for part in pair), bias]
    return use("MatMulIntegerToFloat", inputs, x @ w + bias)


def dynamic(n, m):
    x, (b, w), bias = reals(n, m, 9), weights_of(9, 4), reals(4)
    low, high = x.min(initial=0), x.max(initial=0)
    step = (high - low) / 255 or 1
    zero = np.round(-low / step)
    rounded = (np.clip(np.round(x / step) + zero, 0, 255) - zero) * step
    return use("DynamicQuantizeMatMul", [x, *b, bias], rounded @ w + bias)


def gemm(n, m, requantised):
    (a, x), (b, w), c = coded(n * m, 9), weights_of(9, 4), whole(-900, 900, 4)
    y = 0.5 * (x @ w + c.astype("f") * a[1] * b[1])
    result, y = encoded(y) if requantised else ((), y)
    inputs = [a[0].T, *a[1:], b[0].T, *b[1:], c, *result]
    return use("QGemm", inputs, y, alpha=0.5, transA=1, transB=1)


def binary(n, m, operator, formula, dtype):
    (a, x), (b, y) = coded(n, m, 3, dtype=dtype), coded(m, 1, dtype=dtype)
    result, codes = encoded(formula(x, y), dtype)
    return use(operator, [*a, *b, *result], codes)


def unary(n, m, operator, formula, dtype="uint8", step=0.0217, zero=100, **attributes):
    a, x = coded(n, 4, m + 1, 6, dtype=dtype)
    result, codes = encoded(formula(x), dtype, step, zero)
    return use(operator, [*a, *result], codes, **attributes)


def concatenated(n, m):
    (a, x), (b, y) = coded(n, m), coded(n, 2)
    result, codes = encoded(np.concatenate([x, y], 1))
    return use("QLinearConcat", [*result, *a, *b], codes, axis=1)


def chosen(n, m):
    (a, x), (b, y), condition = coded(n, m), coded(n, m), reals(m) > 0
    result, codes = encoded(np.where(condition, x, y))
    return use("QLinearWhere", [condition, *a, *b, *result], codes)


def conv(n, m):
    (a, x), (b, _) = coded(n, m + 1, 3, 5), weights_of(5, 4)
    filters = b[0].T[:, :, None, None], b[1], np.zeros(4, "int8")
    result, codes = encoded(x @ (b[0] * b[1]))
    return use("QLinearConv", [*a, *filters, *result], codes, channels_last=1)


def max_pool(n, m):
    x = whole(0, 256, (n, m + 1, 4, 3), "uint8")
    y = np.maximum(x[:, :, ::2], x[:, :, 1::2])
    return use("NhwcMaxPool", [x], y, kernel_shape=[1, 2], strides=[1, 2])


def quantize(n, m):
    result, codes = encoded(x := reals(n, m), "int16", 0.001, 30000)
    return use("QuantizeLinear", [x, *result], codes)


def dequantize(n, m):
    b, w = weights_of(n, m, 3)
    return use("DequantizeLinear", b, w, axis=2)


USES = {
    "4 bits": n_bits,
    "4 bits, ragged and flat": partial(n_bits, depth=70, zeros="packed", flat=True),
    "4 bits, float zero points": partial(n_bits, zeros="float"),
    "4 bits, shuffled": partial(n_bits, shuffled=True, zeros="float"),
    # Given g_idx, ONNX Runtime 1.32 takes 8 in place of each packed zero point.
    "4 bits, shuffled and packed": partial(n_bits, shuffled=True, zeros="packed", peer=False),
    "4 bits by int8": partial(n_bits, level=4, depth=70, zeros="packed"),
    "2 bits": partial(n_bits, bits=2, zeros="packed"),
    "8 bits": partial(n_bits, bits=8, zeros="packed"),
    "8 bits by int8": partial(n_bits, bits=8, level=4),
    "fp4": partial(bitsandbytes, normal=0),
    "nf4": partial(bitsandbytes, normal=1),
    "gather 4 bits": gathered,
    "gather 4 bits with zero points": partial(gathered, zeros=True),
    "gather 2 bits": partial(gathered, bits=2, zeros=True),
    "gather 8 bits": partial(gathered, bits=8),
    "gather int4 columns": partial(gathered, dtype="int4", zeros=True, axis=1),
    "integers to float": to_float,
    "dynamic matmul": dynamic,
    "gemm to float": partial(gemm, requantised=False),
    "gemm to codes": partial(gemm, requantised=True),
    "add": partial(binary, operator="QLinearAdd", formula=np.add, dtype="uint8"),
    "multiply": partial(binary, operator="QLinearMul", formula=np.multiply, dtype="int8"),
    "sigmoid": partial(unary, operator="QLinearSigmoid", formula=sigmoid, dtype="int8"),
    "leaky relu": partial(
        unary, operator="QLinearLeakyRelu", formula=lambda x: np.maximum(x, x / 4), alpha=0.25
    ),
    "softmax": partial(
        unary, operator="QLinearSoftmax", formula=softmax, step=1 / 256, zero=0, opset=13
    ),
    "global pool": partial(
        unary,
        operator="QLinearGlobalAveragePool",
        formula=lambda x: x.mean((1, 2), keepdims=True),
        channels_last=1,
    ),
    "average pool": partial(
        unary,
        operator="QLinearAveragePool",
        formula=lambda x: (x[..., ::2] + x[..., 1::2]) / 2,
        kernel_shape=[1, 2],
        strides=[1, 2],
    ),
    "concat": concatenated,
    "where": chosen,
    "conv with channels last": conv,
    "max pool": max_pool,
    "quantize": quantize,
    "dequantize": dequantize,
}
