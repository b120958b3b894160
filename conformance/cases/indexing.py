"""Nodes that gather, scatter, sort and select."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.strategies import DrawFn
from numpy.typing import NDArray

from refcomp.conformance.cases import values
from refcomp.conformance.cases.registry import NodeCase, generates
from refcomp.conformance.cases.shapes import any_axis, moved_data
from refcomp.conformance.cases.values import FLAG, INDEX_TYPES, RANDOM
from refcomp.ir import dtypes
from refcomp.kernels.operators.axes import replaced

# The opset that brought each reduction of a scatter.
_REDUCTIONS = {"none": 1, "add": 16, "mul": 16, "max": 18, "min": 18, "mean": 29}


def _indices(draw: DrawFn, shape: Sequence[int], sizes: Any, opset: int) -> NDArray[Any]:
    """Indices within `sizes`, which broadcast to `shape`. From opset 11, some are negative."""
    limits = np.asarray(sizes)
    return np.asarray(draw(RANDOM).integers(-limits if opset >= 11 else 0, limits, shape))


def _sometimes_negative(draw: DrawFn, indices: NDArray[Any], sizes: Any, opset: int) -> Any:
    return indices - draw(RANDOM).integers(0, 1 + (opset >= 11), indices.shape) * np.asarray(sizes)


@generates("Gather")
def _gather(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    shape = list(draw(values.shapes(min_rank=1, max_elements=512)))
    attributes = draw(values.optional_attributes(axis=values.axis(len(shape))))
    axis = attributes.get("axis", 0)
    shape[axis] = max(shape[axis], 1)
    indices = _indices(draw, draw(values.shapes(max_rank=2, max_elements=32)), shape[axis], opset)
    return NodeCase([moved_data(draw, dtype, shape), indices.astype(draw(INDEX_TYPES))], attributes)


def _element_shapes(draw: DrawFn, opset: int) -> tuple[tuple[int, ...], tuple[int, ...], int]:
    """The shape of the data, a shape within it for the indices, and an axis."""
    shape = draw(values.shapes(min_rank=1, min_size=1, max_elements=512))
    within = tuple(draw(st.just(size) | st.integers(1, size)) for size in shape)
    return shape, within, any_axis(draw, len(shape), opset)


@generates("GatherElements")
def _gather_elements(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    shape, within, axis = _element_shapes(draw, opset)
    within = replaced(within, axis % len(shape), draw(values.sizes(max_size=17)))
    indices = _indices(draw, within, shape[axis], opset).astype(draw(INDEX_TYPES))
    return NodeCase([moved_data(draw, dtype, shape), indices], {"axis": axis})


def _tuple_type(draw: DrawFn, opset: int) -> str:
    return draw(INDEX_TYPES) if opset >= 29 else "int64"


@generates("GatherND")
def _gather_nd(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    data = moved_data(draw, dtype, min_rank=1, min_size=1, max_elements=512)
    batch = draw(st.integers(0, data.ndim - 1)) if opset >= 12 else 0
    sizes = data.shape[batch : draw(st.integers(batch + 1, data.ndim))]
    shape = (*data.shape[:batch], *draw(values.shapes(max_rank=2, max_elements=16)), len(sizes))
    indices = _indices(draw, shape, sizes, opset).astype(_tuple_type(draw, opset))
    return NodeCase([data, indices], {"batch_dims": batch} if batch else {})


def _reduction(draw: DrawFn, opset: int, dtype: str) -> dict[str, str]:
    known = [name for name, since in _REDUCTIONS.items() if since <= opset]
    name = "none" if dtype == "bool" else draw(st.sampled_from(known))
    return {} if name == "none" else {"reduction": name}


def _scattered(draw: DrawFn, dtype: str, shape: Sequence[int], reduction: str | None) -> Any:
    """Values whose reduction is exact in any order, for the order is not specified."""
    if reduction is None:
        return moved_data(draw, dtype, shape)
    reach = {"mul": 2, "add": 9, "mean": 9}.get(reduction, 100)
    low = 0 if dtypes.is_unsigned(dtype) else -reach
    return draw(values.arrays("int64", shape, low, reach)).astype(dtype)


@generates("Scatter", "ScatterElements")
def _scatter_elements(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    shape, within, axis = _element_shapes(draw, opset)
    attributes, position = _reduction(draw, opset, dtype), axis % len(shape)
    if attributes:
        within = replaced(within, position, draw(st.integers(0, 6)))
        indices = _indices(draw, within, shape[axis], opset)
    else:  # without a reduction, no two updates may meet
        shuffled = draw(RANDOM).random(replaced(within, position, shape[axis])).argsort(axis)
        distinct = shuffled.take(range(within[axis]), axis)
        indices = _sometimes_negative(draw, distinct, shape[axis], opset)
    data, updates = (
        _scattered(draw, dtype, s, attributes.get("reduction")) for s in (shape, within)
    )
    return NodeCase(
        [data, indices.astype(draw(INDEX_TYPES)), updates], {"axis": axis, **attributes}
    )


@generates("ScatterND")
def _scatter_nd(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    shape = draw(values.shapes(min_rank=1, min_size=1, max_elements=512))
    sizes, attributes = shape[: draw(st.integers(1, len(shape)))], _reduction(draw, opset, dtype)
    places = math.prod(sizes)
    outer = draw(values.shapes(max_rank=2, max_elements=6 if attributes else places))
    if not attributes and math.prod(outer) > places:
        outer = (places,)
    chosen = draw(RANDOM).choice(places, math.prod(outer), replace=bool(attributes))
    tuples = np.stack(np.unravel_index(chosen, sizes), -1).reshape(*outer, len(sizes))
    indices = _sometimes_negative(draw, tuples, sizes, opset).astype(_tuple_type(draw, opset))
    shapes = shape, (*outer, *shape[len(sizes) :])
    data, updates = (_scattered(draw, dtype, s, attributes.get("reduction")) for s in shapes)
    return NodeCase([data, indices, updates], attributes)


@generates("TensorScatter")
def _tensor_scatter(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    cache = moved_data(draw, dtype, min_rank=2, min_size=1, max_elements=512)
    axis, mode = draw(st.integers(1, cache.ndim - 1)), draw(st.sampled_from(("linear", "circular")))
    size = cache.shape[axis]
    length = draw(st.integers(1, size))
    inputs = [cache, moved_data(draw, dtype, replaced(cache.shape, axis, length))]
    if draw(st.booleans()):
        last = size - length if mode == "linear" else 2 * size
        inputs.append(draw(values.arrays("int64", cache.shape[:1], 0, last)))
    return NodeCase(inputs, {"axis": axis - cache.ndim * draw(FLAG), "mode": mode})


@generates("ReverseSequence")
def _reverse_sequence(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    data, time = moved_data(draw, dtype, min_rank=2, min_size=1), draw(FLAG)
    lengths = draw(values.arrays("int64", (data.shape[1 - time],), 0, data.shape[time]))
    return NodeCase([data, lengths], {"time_axis": time, "batch_axis": 1 - time})


@generates("TopK")
def _top_k(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    data = draw(values.arrays(dtype, draw(values.shapes(min_rank=1, min_size=1))))
    axes = {"axis": values.axis(data.ndim, negative=opset >= 11)}
    attributes = draw(
        values.optional_attributes(**axes, **({"largest": FLAG} if opset >= 11 else {}))
    )
    k = draw(st.integers(1, data.shape[attributes.get("axis", -1)]))
    if opset < 10:
        return NodeCase([data], {"k": k, **attributes}, num_outputs=2)
    return NodeCase([data, np.array([k], "int64")], attributes, num_outputs=2, constant=(1,))


@generates("NonZero")
def _non_zero(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    data = moved_data(draw, dtype, min_rank=1)
    data[draw(values.arrays("bool", data.shape))] = 0
    return NodeCase([data])


@generates("Compress")
def _compress(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    data = moved_data(draw, dtype, min_rank=1)
    attributes = draw(values.optional_attributes(axis=values.axis(data.ndim, opset >= 11)))
    size = data.shape[attributes["axis"]] if attributes else data.size
    length = draw(st.just(size) | st.integers(0, size))
    return NodeCase([data, draw(values.arrays("bool", (length,)))], attributes)


@generates("Unique")
def _unique(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    shape = draw(values.shapes(1, 3, min_size=1, max_elements=256))
    attributes = draw(values.optional_attributes(axis=values.axis(len(shape)), sorted=FLAG))
    data = draw(values.arrays(dtype, shape))
    axis = attributes.get("axis", 0)
    repeated = data.take(_indices(draw, (shape[axis],), shape[axis], opset), axis)
    return NodeCase([repeated], attributes, num_outputs=draw(st.sampled_from((4, 1, 2, 3))))


@generates("NonMaxSuppression")
def _non_max_suppression(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    images, classes, count = (draw(values.sizes(1, most)) for most in (2, 3, 33))
    random, attributes = draw(RANDOM), draw(values.optional_attributes(center_point_box=FLAG))
    # Whole coordinates and distinct scores keep every comparison clear of its threshold.
    boxes = random.integers(0, 7, (images, count, 4)).astype("float32")
    scores = random.random((images, classes, count)).argsort().astype("float32") - 2
    limits = [
        np.array([draw(st.sampled_from((100, 3, 1, 0)))], "int64"),
        np.array([draw(st.sampled_from((0.0, 0.125, 0.25, 0.5, 1.0)))], "float32"),
        np.array([draw(st.integers(-3, count // 2)) + 0.5], "float32"),
    ][: draw(st.sampled_from((3, 2, 1)))]
    return NodeCase([boxes, scores, *limits], attributes, constant=tuple(range(2, 2 + len(limits))))


@generates("TfIdfVectorizer")
def _tf_idf_vectorizer(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    longest, token = draw(st.integers(1, 3)), st.integers(0, 2)
    pools = [
        draw(st.lists(st.tuples(*[token] * length), min_size=1, max_size=4, unique=True))
        for length in range(1, longest + 1)
    ]
    items = [[item for gram in pool for item in gram] for pool in pools]
    total = sum(map(len, pools))
    attributes = {
        "mode": draw(st.sampled_from(("TF", "IDF", "TFIDF"))),
        "min_gram_length": draw(st.integers(1, longest)),
        "max_gram_length": longest,
        "max_skip_count": draw(st.integers(0, 3)),
        "ngram_counts": [sum(map(len, items[:n])) for n in range(longest)],
        "ngram_indexes": draw(st.permutations(range(total))),
        "pool_int64s": [item for pool in items for item in pool],
        "weights": [draw(st.integers(1, 8)) / 4 for _ in range(total)],
    }
    shape = draw(values.shapes(1, 2, min_size=1, max_size=17))
    return NodeCase([draw(values.arrays(dtype, shape, 0, 3))], attributes)
