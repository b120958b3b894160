"""Small models whose outputs are the next call's inputs, and calls for each."""

import numpy as np
import onnx.parser

from tests.graph.text import parse

CACHE = {"past.*": "present.*"}


def concatenating():
    """A cache that grows, the sum of its rows, and a count that is replaced in every call."""
    return parse("""
        g (float[b, 2, n, 4] x, int64[1] pick, float[b, 2, t, 4] "past.k", int64 "past.calls")
            => (float[b, 2, 4] y, float[b, 2, ?, 4] "present.k", int64 "present.calls", int64 old) {
            "present.k" = Concat<axis = 2>("past.k", x)
            axes = Constant<value = int64[1] {2}>()
            total = ReduceSum<keepdims = 0>("present.k", axes)
            picked = Gather<axis = 1>(total, pick)
            y = Add(total, picked)
            one = Constant<value = int64 {1}>()
            "present.calls" = Add("past.calls", one)
            old = Identity("past.calls")
        }""")


def rows(count, batch=1, seed=0):
    return np.random.default_rng(seed).integers(-9, 9, (batch, 2, count, 4)).astype("float32")


def empty_state(batch=1):
    return {"past.k": rows(0, batch), "past.calls": np.array(0)}


def check_concatenating(run, lengths=(3, 1, 0, 40, 1, 70, 1)):
    """`run` takes a dict of inputs and gives y and old. The result is the cache that is due."""
    cache = rows(0)
    for call, length in enumerate(lengths):
        x = rows(length, seed=call)
        cache = np.concatenate([cache, x], 2)
        y, old = run({"x": x, "pick": np.array([-1]), **({} if call else empty_state())})
        np.testing.assert_array_equal(y, cache.sum(2) + cache[:, -1:].sum(2))
        assert old == call
    return cache


def grouped_queries():
    """Each sequence of a batch has a length of its own, so its new rows go to its own place."""
    return onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
        g (float[b, n, 32] qkv, int32[b] last, int64[b, total] mask, int64[1] pick,
           float[b, 1, t, 8] "past.k", float[b, 1, t, 8] "past.v")
            => (float[b, 1, 16] y, "present.k", "present.v") {
            size = Shape<start = 1>(mask)
            length = Cast<to = 6>(size)
            all, "present.k", "present.v" = com.microsoft.GroupQueryAttention
                <num_heads = 2, kv_num_heads = 1>(qkv, "", "", "past.k", "past.v", last, length)
            y = Gather<axis = 1>(all, pick)
        }""")


def attention_call(count, lengths, total, pick=0):
    """`count` new tokens, after which the sequences have these lengths."""
    return {
        "qkv": np.random.default_rng(total).standard_normal((len(lengths), count, 32), "float32"),
        "last": np.int32(lengths) - 1,
        "mask": np.ones((len(lengths), total), "int64"),
        "pick": np.array([pick]),
    }
