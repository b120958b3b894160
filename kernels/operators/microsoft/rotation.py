"""Rotary embeddings, whose tables of angles also tell how wide a head is."""

from collections.abc import Sequence

import numpy as np

from refcomp import te
from refcomp.kernels.operators.attention import rotary_embedding
from refcomp.kernels.operators.microsoft import contrib_operator
from refcomp.kernels.operators.operands import check_choice, check_rank, only_element
from refcomp.kernels.operators.slicing import SlicePositions, sliced
from refcomp.kernels.static import as_size, require, shape_of
from refcomp.te import Tensor


@contrib_operator("RotaryEmbedding")
def rotary_embedding_by_position(
    x: Tensor,
    position_ids: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    check_rank(x, "the input", 3, or_more=True)
    check_rank(cos_cache, "cos_cache", 2)
    if position_ids.ndim < 2:  # the position of the first token
        first, tokens = only_element(position_ids, "position_ids", "int64"), (1, x.shape[-2])
        position_ids = te.compute(tokens, lambda _, t: first + t, "positions")
    half = rotary_embedding_dim // 2 or shape_of(cos_cache)[1]
    require(half <= cos_cache.shape[1], f"cos_cache {cos_cache.shape} needs {half} columns")
    cos, sin = (sliced(cache, {1: SlicePositions(0, half)}) for cache in (cos_cache, sin_cache))
    return rotary_embedding(
        x,
        cos,
        sin,
        position_ids,
        interleaved=interleaved,
        num_heads=num_heads or as_size(shape_of(x)[-1] // (2 * half)),
        rotary_embedding_dim=2 * half,
    )


@contrib_operator("MRotaryEmbedding")
def multimodal_rotary_embedding(
    x: Tensor,
    position_ids: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    *,
    mrope_section: Sequence[int],
    interleaved: int = 0,
    mrope_layout: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    """A token has a time, a height and a width. Each pair turns by the angle of one of them."""
    check_choice(mrope_layout, (0, 1), "mrope_layout")
    check_rank(position_ids, "position_ids", 3)
    half = sum(mrope_section)
    wanted = rotary_embedding_dim // 2 or shape_of(cos_cache)[-1]
    require(wanted == half, f"mrope_section must add up to {wanted}, but is {mrope_section}")
    if mrope_layout:  # they take turns while each has a share left, and time has the rest
        streams = [pair % 3 * (pair // 3 < mrope_section[pair % 3]) for pair in range(half)]
    else:
        streams = [stream for stream in range(3) for _ in range(mrope_section[stream])]
    stream, shape = te.constant(np.array(streams), "streams"), (*position_ids.shape[1:], half)

    def by_token(cache: Tensor) -> Tensor:
        return te.compute(shape, lambda b, t, p: cache[position_ids[stream[p], b, t], p], "angle")

    return rotary_embedding(
        *(x, by_token(cos_cache), by_token(sin_cache)),
        interleaved=interleaved,
        num_heads=num_heads or as_size(shape_of(x)[-1] // (2 * half)),
        rotary_embedding_dim=2 * half,
    )
