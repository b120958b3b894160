"""Uses of the fused activations, products and normalisations."""

import math
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.kernels.microsoft.uses import reals, sigmoid, steps, use, whole

_erf = np.vectorize(math.erf, otypes=["float32"])
_GELUS = {
    "Gelu": lambda x: x / 2 * (1 + _erf(x / 2**0.5)),
    "FastGelu": lambda x: x / 2 * (1 + np.tanh(0.7978845608 * x + 0.0356774081 * x**3)),
    "QuickGelu": lambda x: x * sigmoid(1.702 * x),
}


def gelu(n, m, operator, biased=False):
    x, bias = reals(n, m, 6), reals(6) * biased
    y = _GELUS[operator.removeprefix("Bias")](x + bias)
    return use(operator, [x, bias] if biased else [x], y)


def matmul(n, m, operator="FusedMatMul", **flags):
    def stored(x, side):
        x = x.swapaxes(-1, -2) if flags.get(f"trans{side}") else x
        return np.moveaxis(x, -2, 0) if flags.get(f"transBatch{side}") else x

    a, b = reals(n, 2, m, 5), reals(n, 2, 5, 3)
    return use(operator, [stored(a, "A"), stored(b, "B")], a @ b / 4, alpha=0.25, **flags)


def gemm(n, m):
    a, b, c = reals(n, 5), reals(m, 5), reals(m)
    y = np.clip((2 * a @ b.T + c / 2) * 0.125 + 0.25, 0, 1)
    attributes = {"activation": "HardSigmoid", "activation_alpha": 0.125, "activation_beta": 0.25}
    return use("FusedGemm", [a, b, c], y, alpha=2.0, beta=0.5, transB=1, **attributes)


def conv(n, m, formula, **attributes):
    x, w, bias, z = reals(n, 2, m + 1, 4), reals(3, 2, 3, 3), reals(3), reals(n, 3, m + 1, 4)
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    y = np.einsum("nchwij,ocij->nohw", windows, w) + bias[:, None, None] + z
    return use("FusedConv", [x, w, bias, z], formula(y), pads=[1] * 4, **attributes)


def standardised(x, centred=True, epsilon=1e-12):
    mean = x.mean(-1, keepdims=True) * centred
    inverse = (((x - mean) ** 2).mean(-1, keepdims=True) + epsilon) ** -0.5
    return (x - mean) * inverse, mean, inverse


def simplified(n, m):
    x, scale = reals(n, m, 8), reals(8)
    y, _, inverse = standardised(x, False, 0.5)
    return use("SimplifiedLayerNormalization", [x, scale], y * scale, inverse, epsilon=0.5)


def skip(n, m, centred, shared=False):
    x, other, (gamma, beta, bias) = reals(n, m, 8), reals(1 if shared else n, m, 8), reals(3, 8)
    y, *statistics = standardised(total := x + other + bias, centred)
    operator = "SkipLayerNormalization" if centred else "SkipSimplifiedLayerNormalization"
    inputs = [x, other, gamma, *[beta] * centred, bias]
    return use(operator, inputs, y * gamma + beta * centred, *statistics, total)


def embedding(n, m, placed=False, codes=False):
    ids, kinds = whole(0, 11, (n, m)), whole(0, 2, (n, m))
    lengths, places = whole(0, m + 1, n), whole(0, 30, (1, m)) if placed else np.arange(m)
    mask = (np.arange(m) < lengths[:, None]).astype("int32")
    tables = [reals(11, 8), reals(30, 8), reals(2, 8), reals(8), reals(8)]
    inputs = [ids, kinds, *tables, mask, places if placed else None]
    if codes:
        stored, scales = [whole(0, 256, table.shape, "uint8") for table in tables], steps(5)
        inputs = [ids, kinds, *stored, mask, *scales, *np.full(5, 120, "uint8")]
        tables = [(x - np.float32(120)) * scale for x, scale in zip(stored, scales, strict=True)]
    total = tables[0][ids] + tables[1][places] + tables[2][kinds]
    expected = [standardised(total)[0] * tables[3] + tables[4], lengths, *[total] * (not codes)]
    return use("Q" * codes + "EmbedLayerNormalization", inputs, *expected)


USES = {
    **{name: partial(gelu, operator=name) for name in _GELUS},
    "BiasGelu": partial(gelu, operator="BiasGelu", biased=True),
    "FastGelu with a bias": partial(gelu, operator="FastGelu", biased=True),
    "matmul": partial(matmul, transA=1, transBatchB=1),
    "matmul with every flag": partial(matmul, transA=1, transB=1, transBatchA=1, transBatchB=1),
    "matmul by its old name": partial(matmul, operator="TransposeMatMul", transB=1),
    "gemm": gemm,
    "conv and relu": partial(conv, formula=lambda y: np.maximum(y, 0), activation="Relu"),
    "conv and clip": partial(
        conv, formula=lambda y: y.clip(-1, 2), activation="Clip", activation_params=[-1.0, 2.0]
    ),
    "simplified norm": simplified,
    "skip norm": partial(skip, centred=True),
    "skip norm, shared": partial(skip, centred=True, shared=True),
    "skip simplified norm": partial(skip, centred=False),
    "embedding": embedding,
    "embedding with positions": partial(embedding, placed=True),
    "embedding from codes": partial(embedding, codes=True),
}
