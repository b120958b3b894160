"""Uses of the layers that carry a state, and of the mixtures of experts."""

from functools import partial

import numpy as np

from tests.kernels.microsoft.float_uses import standardised
from tests.kernels.microsoft.quantised_uses import packed
from tests.kernels.microsoft.uses import reals, sigmoid, softmax, steps, use, whole


def causal_conv(n, m):
    x, w, bias, past = reals(n, 3, m + 1), reals(3, 1, 3), reals(3), reals(n, 3, 2)
    both = np.concatenate([past, x], 2)
    y = sum(both[..., tap : tap + m + 1] * w[:, :, tap] for tap in range(3)) + bias[:, None]
    expected = y * sigmoid(y), both[..., -2:]
    return use("CausalConvWithState", [x, w, bias, past], *expected, activation="silu", ndim=1)


def linear_attention(n, m):
    (q, k, v), first, (decay, beta) = (
        reals(3, n, m, 4) / 2,
        reals(n, 1, 4, 4),
        steps(2, n, m, 1) * 9,
    )
    state, y = first[:, 0], np.empty_like(v)
    for t in range(m):
        state = state * np.exp(-decay[:, t, None])
        surprise = v[:, t, None] - k[:, t, None] @ state
        state = state + beta[:, t, None] * k[:, t, :, None] * surprise
        y[:, t] = (q[:, t, None] @ state)[:, 0] / 2
    inputs = [q, k, v, first, -decay, beta]
    return use("LinearAttention", inputs, y, state[:, None], q_num_heads=1, kv_num_heads=1)


def gates(n, m):
    (a, b), (bias, scale) = reals(2, n, m, 3), reals(2, 3)
    decay = scale * np.logaddexp(0, a + bias)
    return use("LinearAttentionGate", [a, bias, scale, b], decay, sigmoid(b))


def gated_norm(n, m):
    (x, gate), scale = reals(2, n, m, 8), reals(4)
    y = (standardised(x.reshape(n, m, 2, 4), False, 1e-5)[0] * scale).reshape(x.shape)
    return use("GatedRMSNorm", [x, scale, gate], y * gate * sigmoid(gate))


def gated_add(n, m):
    (x, y), gate = reals(2, n, m, 3), reals(n, m, 1)
    return use("GatedAdd", [x, y, gate], x + y * gate)


def _swiglu(x):
    gate, value = np.minimum(x[::2], 1.5), x[1::2].clip(-1.5, 1.5)
    return gate * sigmoid(1.75 * gate) * (value + 1)


_SWIGLU = {
    "swiglu_fusion": 1,
    "swiglu_limit": 1.5,
    "activation_alpha": 1.75,
    "activation_beta": 1.0,
}
_ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x / 2 * (1 + np.tanh(0.7978845608 * x + 0.0356774081 * x**3)),
    "swiglu": _swiglu,
}


def experts(n, m, activation, normalised, bits=None, block=0):
    x, scores, inputs, layers = reals(n, m, 32), reals(n * m, 4), [], []
    zero_points, attributes = [], dict(_SWIGLU) if activation == "swiglu" else {}
    for rows in (32 * (1 + (activation == "swiglu")), 32):
        w, bias = reals(4, rows, 32) / 6, reals(4, rows)
        if bits:
            blocks = (4, rows, 32 // (block or 32))
            codes, scales = whole(0, 2**bits, w.shape, "uint8"), steps(*blocks) * 32 / 2**bits
            zeros = (
                whole(0, 2**bits, blocks, "uint8") if block else np.full(blocks, 2 ** (bits - 1))
            )
            w = (codes - zeros.repeat(block or 32, 2).astype("f")) * scales.repeat(block or 32, 2)
            inputs += [packed(codes, bits), scales if block else scales[..., 0], bias]
            zero_points += [packed(zeros, bits)] if block else []
            attributes |= {"expert_weight_bits": bits, "block_size": block}
        else:
            inputs += [w, bias]
        layers.append((w, bias))
    (up, up_bias), (down, down_bias) = layers
    y = np.zeros((n * m, 32), "f")
    for token, shares, result in zip(x.reshape(y.shape), softmax(scores), y, strict=True):
        best = np.argsort(-shares)[:2]
        for e in best:
            hidden = _ACTIVATIONS[activation](up[e] @ token + up_bias[e])
            share = shares[e] / (shares[best].sum() if normalised else 1)
            result += share * (down[e] @ hidden + down_bias[e])
    inputs = [x, scores, *inputs, *[None] * 3 * bool(block), *zero_points]
    attributes |= {"k": 2, "activation_type": activation, "normalize_routing_weights": normalised}
    return use("QMoE" if bits else "MoE", inputs, y.reshape(x.shape), **attributes)


USES = {
    "causal conv": causal_conv,
    "linear attention": linear_attention,
    "linear attention's gates": gates,
    "gated norm": gated_norm,
    "gated add": gated_add,
    "experts": partial(experts, activation="gelu", normalised=0),
    "experts with swiglu": partial(experts, activation="swiglu", normalised=1),
    "experts of 4 bits": partial(experts, activation="swiglu", normalised=1, bits=4),
    "experts of 8 bits": partial(experts, activation="swiglu", normalised=1, bits=8),
    "experts in blocks": partial(experts, activation="swiglu", normalised=1, bits=4, block=16),
}
