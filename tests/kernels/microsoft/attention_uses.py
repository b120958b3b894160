"""Uses of the attentions and of RotaryEmbedding."""

from functools import partial

import numpy as np

from tests.kernels.microsoft.uses import reals, softmax, steps, use, whole

HEADS, WIDTH = 4, 16
HIDDEN = HEADS * WIDTH


def by_head(x):
    return x.reshape(*x.shape[:2], x.shape[2] // WIDTH, WIDTH).swapaxes(1, 2)


def joined(x):
    return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], x.shape[1] * x.shape[3])


def rotated(x, positions, cos, sin, interleaved=0):
    """Each pair as a complex number, turned by its angle."""
    half, y = cos.shape[1], x.copy()
    positions = positions if positions.ndim == 3 else positions[..., None]
    places = np.arange(2 * half)
    first, second = places.reshape(half, 2).T if interleaved else places.reshape(2, half)
    turned = (x[..., first] + 1j * x[..., second]) * (cos + 1j * sin)[positions, np.arange(half)][
        :, None
    ]
    y[..., first], y[..., second] = turned.real, turned.imag
    return y


def angles(half):
    table = reals(40, half)
    return np.cos(table), np.sin(table)


def rotary(n, m, rank=3, offset=False, half=WIDTH // 2, **attributes):
    x, caches = reals(n, m, HIDDEN), angles(half)
    positions = np.arange(3, 3 + m)[None] if offset else whole(0, 40, (n, m), "int64")
    y = rotated(by_head(x), positions, *caches, attributes.get("interleaved"))
    inputs = [by_head(x) if rank == 4 else x, [3] if offset else positions, *caches]
    return use("RotaryEmbedding", inputs, y if rank == 4 else joined(y), **attributes)


def multimodal(n, m, streams, **attributes):
    x, caches, positions = reals(n, m, HIDDEN), angles(8), whole(0, 40, (3, n, m), "int64")
    attributes["num_heads"] = HEADS
    y = joined(rotated(by_head(x), np.moveaxis(positions[streams], 0, 2), *caches))
    return use(
        "MRotaryEmbedding", [x, positions, *caches], y, mrope_section=[4, 3, 1], **attributes
    )


def sliding(n, m, seen):
    """A window of 3 in a cache of 4 rows, which drops 2 tokens whenever it overflows."""

    def cache(tokens):
        first = 0
        while tokens - first > 4:
            first += 2
        rows = np.full((2, 1, 2, 4, WIDTH), np.nan, "f")
        rows[..., : tokens - first, :] = whole_cache[..., first:tokens, :]
        return rows

    total = seen + m
    q, fresh, bias = reals(1, m, HIDDEN), reals(2, 1, total, 2 * WIDTH), reals(1, 1, m, total)
    whole_cache = np.stack([by_head(x) for x in fresh])
    age = np.arange(seen, total)[:, None] - np.arange(total)
    hidden = (age < 0) | (age >= 3)
    y = attended(by_head(q), *whole_cache.repeat(2, 2), None, hidden, bias)[0]
    lengths = np.array([total - 1], "int32"), np.int32(total)
    inputs = [q, *fresh[:, :, seen:], *np.nan_to_num(cache(seen)), *lengths, *[None] * 3, bias]
    attributes = {"num_heads": HEADS, "kv_num_heads": 2, "local_window_size": 3}
    return use(
        "GroupQueryAttention", inputs, y, *cache(total), sliding_window_cache=1, **attributes
    )


def padding(kind, n, m, keys):
    """A mask, and which keys it hides from which queries."""
    ends, j = whole(min(keys, 1), keys + 1, n), np.arange(keys)
    starts = ends // 2 * (kind == "spans")
    hidden = ((j >= ends[:, None]) | (j < starts[:, None]))[:, None]
    if kind == "square":
        hidden = (whole(0, 2, (n, m, keys)) == 0) & (j > 0)
    kept = (~hidden).astype("int32")
    masks = {
        "ends": ends,
        "spans": np.r_[ends, starts],
        "rows": kept.sum(1, "int32"),
        "square": kept,
    }
    return (masks[kind], hidden[:, None]) if kind else (None, False)


def attended(q, k, v, past, hidden, bias, scale=WIDTH**-0.5, unidirectional=0, **others):
    earlier = 0 if past is None else past.shape[3]
    if past is not None:
        k, v = np.concatenate([past[0], k], 2), np.concatenate([past[1], v], 2)
    scores = q @ k.swapaxes(2, 3) * scale + (0 if bias is None else bias)
    scores = scores + hidden * others.get("mask_filter_value", -10000)
    if unidirectional:
        scores = np.where(np.tri(*scores.shape[2:], earlier, bool), scores, -np.inf)
    return joined(softmax(scores) @ v), k, v, scores


def multi_head(
    n, m, mask=None, cached=0, cross=0, bias=None, form="apart", outputs=1, **attributes
):
    q, k, v, offsets = reals(n, m, HIDDEN), *reals(2, n, m + cross, HIDDEN), reals(3, HIDDEN)
    offsets[1:] *= form != "by head"
    past, keys = reals(2, n, HEADS, cached, WIDTH) if cached else None, cached + m + cross
    mask, hidden = padding(mask, n, m, keys)
    bias = bias and reals(*bias(n), m, keys)
    parts = [by_head(x + offset) for x, offset in zip((q, k, v), offsets, strict=True)]
    expected = attended(*parts, past, hidden, bias, **attributes)[:outputs]
    if form == "by head":
        k, v = by_head(k), by_head(v)
    elif form == "packed":
        q, k, v = np.stack([by_head(x).swapaxes(1, 2) for x in (q, k, v)], 3), None, None
    inputs = [q, k, v, offsets.ravel(), mask, bias, *([] if past is None else past)]
    attributes |= {"num_heads": HEADS, "in_onnxruntime": form != "packed"}
    return use("MultiHeadAttention", inputs, *expected, **attributes)


def projected(n, m, mask=None, cached=0, bias=None, narrow=False, codes=False, **attributes):
    widths = [HIDDEN, HIDDEN, HIDDEN // (1 + narrow)]
    x, w, offsets = reals(n, m, 24), reals(24, sum(widths)) / 5, reals(sum(widths))
    past = reals(2, n, HEADS, cached, WIDTH) if cached else None
    (mask, hidden), bias = padding(mask, n, m, cached + m), bias and reals(n, 1, m, cached + m)
    inputs = [x, w, offsets, mask, past, bias]
    if codes:
        x, w = whole(0, 128, x.shape, "uint8"), whole(-20, 20, w.shape, "int8")
        scales = steps(), steps(sum(widths))
        inputs = [x, w, offsets, *scales, mask, np.uint8(60), np.zeros(sum(widths), "int8"), past]
        x, w = (x - np.float32(60)) * scales[0], w * scales[1]
    parts = np.split(x @ w + offsets, [HIDDEN, 2 * HIDDEN], 2)
    q, k, v = (p.reshape(n, m, HEADS, p.shape[2] // HEADS).swapaxes(1, 2) for p in parts)
    y, *present, _ = attended(q, k, v, past, hidden, bias, **attributes)
    attributes |= {"num_heads": HEADS, **({"qkv_hidden_sizes": widths} if narrow else {})}
    expected = [y, np.stack(present)] if cached else [y]
    return use("QAttention" if codes else "Attention", inputs, *expected, **attributes)


def grouped(n, m, stage="prompt", given=(), half=0, in_onnxruntime=True, **attributes):
    """`stage` is a padded "prompt", one "token" for each sequence, or a later "chunk" of tokens."""
    rows = {"prompt": 0, "token": m + 1, "chunk": 3}[stage]
    n, m = 1 if stage == "chunk" and "counts" not in given else n, 1 if stage == "token" else m
    earlier = whole(1, rows + 1, n) if stage == "token" else np.full(n, rows, "int32")
    is_padded = stage == "prompt" or "counts" in given
    counts = whole(min(m, 1), m + 1, n) if is_padded else np.full(n, m, "int32")
    earlier[:1], counts[:1], total = rows, m, rows + m
    spare = m + 2 if "room" in given else 0
    q, k, v = reals(n, m, HIDDEN), *reals(2, n, m, 2 * WIDTH)
    past, bias, sinks = reals(2, n, 2, rows + spare, WIDTH), reals(1, HEADS, m, total), reals(HEADS)
    caches, weights = angles(half) if half else (None, None), reals(2, WIDTH)
    positions = earlier[:, None].astype("int64") + np.arange(m) + 5 * ("positions" in given)
    optional = {"positions": positions, "bias": bias, "sinks": sinks, "k_scale": 0, "v_scale": 0}
    optional |= {"q_norm": weights[0], "k_norm": weights[1], "counts": counts}
    inputs = [
        *([np.concatenate([q, k, v], 2), None, None] if "packed" in given else [q, k, v]),
        *(*past, earlier + counts - 1, np.int32(total), *caches),
        *(x if name in given else None for name, x in optional.items()),
    ]

    q, k, v = by_head(q), by_head(k), by_head(v)
    if "q_norm" in given:
        pairs = zip((q, k), weights, strict=True)
        q, k = (x / np.sqrt((x * x).mean(3, keepdims=True) + 1e-6) * w for x, w in pairs)
    if half:
        q, k = (
            rotated(x, positions, *caches, attributes.get("rotary_interleaved")) for x in (q, k)
        )
    y, present = (
        np.full_like(q, np.nan),
        np.full((2, n, 2, max(total, rows + spare), WIDTH), np.nan, "f"),
    )
    for b, (start, count) in enumerate(zip(earlier, counts, strict=True)):
        cache = np.concatenate([past[:, b, :, :start], [k[b, :, :count], v[b, :, :count]]], 2)
        present[:, b, :, : start + count] = cache
        keys, values = cache.repeat(HEADS // 2, 1)
        scores = q[b, :, :count] @ keys.swapaxes(1, 2) * attributes.get("scale", WIDTH**-0.5)
        if cap := attributes.get("softcap"):
            scores = cap * np.tanh(scores / cap)
        scores += bias[0, :, :count, : start + count] * ("bias" in given)
        age = start + np.arange(count)[:, None] - np.arange(start + count)
        if attributes.get("causal", 1):
            scores[:, (age < 0) | (age >= attributes.get("local_window_size", 99))] = -np.inf
        rest = (
            np.exp(sinks)[:, None, None]
            if "sinks" in given
            else attributes.get("smooth_softmax", 0)
        )
        y[b, :, :count] = np.exp(scores) / (np.exp(scores).sum(2, keepdims=True) + rest) @ values
    attributes |= {"num_heads": HEADS, "kv_num_heads": 2, "do_rotary": int(half > 0)}
    attributes["in_onnxruntime"] = in_onnxruntime
    return use("GroupQueryAttention", inputs, joined(y), *present, **attributes)


USES = {
    "rotary": rotary,
    "rotary by head, interleaved": partial(rotary, rank=4, interleaved=1),
    "rotary from an offset": partial(rotary, offset=True),
    "rotary in part": partial(rotary, half=4, num_heads=HEADS, rotary_embedding_dim=8),
    "multimodal in sections": partial(multimodal, streams=[0, 0, 0, 0, 1, 1, 1, 2]),
    "multimodal in turns": partial(multimodal, streams=[0, 1, 2, 0, 1, 0, 0, 1], mrope_layout=1),
    "sliding prompt": partial(sliding, seen=0),
    "sliding chunk": partial(sliding, seen=7),
    "multi-head": multi_head,
    "multi-head across": partial(multi_head, cross=2, mask="ends", scale=0.5),
    "multi-head by head": partial(multi_head, cross=1, form="by head", mask="rows"),
    "multi-head packed": partial(multi_head, form="packed"),
    "multi-head biased": partial(multi_head, bias=lambda n: (n, 1), mask="square"),
    "multi-head scores": partial(multi_head, cached=2, bias=lambda n: (1, HEADS), outputs=4),
    "multi-head causal": partial(multi_head, cached=3, unidirectional=1, mask="rows", outputs=3),
    "multi-head mild mask": partial(multi_head, mask="rows", mask_filter_value=-2.0),
    "attention": partial(projected, mask="ends"),
    "attention with spans": partial(projected, mask="spans", narrow=True),
    "attention causal": partial(projected, mask="rows", cached=2, unidirectional=1),
    "attention biased": partial(projected, bias=True),
    "attention on codes": partial(projected, mask="ends", codes=True),
    "attention on codes, cached": partial(projected, cached=2, unidirectional=1, codes=True),
    "grouped prompt": partial(grouped, half=8, given=["packed"]),
    "grouped prompt with positions": partial(grouped, half=8, given=["positions", "room"]),
    "grouped token": partial(grouped, stage="token", half=8, rotary_interleaved=1),
    "grouped token with room": partial(grouped, stage="token", half=8, given=["room", "positions"]),
    "grouped window": partial(grouped, stage="chunk", local_window_size=2, scale=0.3),
    "grouped softcap": partial(grouped, stage="chunk", softcap=1.5, given=["bias"]),
    "grouped sinks": partial(grouped, stage="token", given=["sinks"]),
    "grouped smooth": partial(grouped, smooth_softmax=1),
    "grouped both ways": partial(grouped, causal=0),
    "grouped padded chunks": partial(grouped, stage="chunk", half=8, given=["counts", "room"]),
    "grouped norms": partial(grouped, half=4, given=["q_norm", "k_norm"], in_onnxruntime=False),
}
