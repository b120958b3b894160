"""Layer normalisations that first add a residual, or look up embeddings."""

from refcomp import te
from refcomp.kernels.operators.axes import normal_axis
from refcomp.kernels.operators.creation import filled
from refcomp.kernels.operators.gathering import gather
from refcomp.kernels.operators.microsoft import contrib_operator
from refcomp.kernels.operators.microsoft.fusions import plus
from refcomp.kernels.operators.normalization import (
    EPSILON,
    layer_normalization,
    rms_normalization,
)
from refcomp.kernels.operators.operands import check_rank, check_shape
from refcomp.kernels.operators.pointwise import pointwise
from refcomp.kernels.operators.precision import narrowed, widened
from refcomp.kernels.operators.quantization import dequantize_linear
from refcomp.kernels.operators.reductions import reduce_mean, reduce_sum, squared
from refcomp.kernels.operators.slicing import SlicePositions, sliced
from refcomp.kernels.registry import operator
from refcomp.kernels.static import require, shape_of
from refcomp.te import Tensor

_SMALL_EPSILON = 9.999999960041972e-13


@operator("SimplifiedLayerNormalization")  # ONNX Runtime writes this one in the default domain
def simplified_layer_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = EPSILON, stash_type: int = 1
) -> tuple[Tensor, Tensor]:
    y = rms_normalization(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    mean_square = reduce_mean(squared(x), range(normal_axis(axis, x.ndim), x.ndim), True)
    return y, pointwise(lambda v: te.rsqrt(v + epsilon), mean_square, name="inverse_deviation")


@contrib_operator("SkipLayerNormalization")
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = _SMALL_EPSILON,
) -> tuple[Tensor, ...]:
    total = plus(plus(x, bias), skip, "skip")
    y, mean, inverse = layer_normalization(total, gamma, beta, epsilon=epsilon)
    return narrowed(y, x.dtype), mean, inverse, narrowed(total, x.dtype)


@contrib_operator("SkipSimplifiedLayerNormalization", unspecified=("The mean is 0.",))
def skip_simplified_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    bias: Tensor | None = None,
    *,
    epsilon: float = _SMALL_EPSILON,
) -> tuple[Tensor, ...]:
    total = plus(plus(x, bias), skip, "skip")
    y, inverse = simplified_layer_normalization(total, widened(gamma), epsilon=epsilon)
    mean = filled(inverse.shape, 0, inverse.dtype)
    return narrowed(y, x.dtype), mean, inverse, narrowed(total, x.dtype)


_MASK_INDEX = ("mask_index counts the ones of the mask, and is 0 if there is no mask.",)


@contrib_operator("EmbedLayerNormalization", unspecified=_MASK_INDEX)
def embed_layer_normalization(
    input_ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = _SMALL_EPSILON,
    mask_index_type: int = 1,
) -> tuple[Tensor, ...]:
    check_rank(input_ids, "input_ids", 2)
    (batch, length), places = shape_of(input_ids), shape_of(positions)[0]
    check_shape(mask, "the mask", (batch, length))
    if position_ids is None:
        require(length <= places, f"there are {length} tokens, but only {places} positions")
        placed = sliced(positions, {0: SlicePositions(0, length)})
    else:
        placed = gather(positions, position_ids)
    total = plus(gather(words, input_ids), placed, "the positions' embedding")
    if segment_ids is not None and segments is not None:
        total = plus(total, gather(segments, segment_ids), "the segments' embedding")
    y = layer_normalization(total, gamma, beta, epsilon=epsilon)[0]
    if mask is None:
        counts = filled((batch,), 0, "int32")
    else:
        counts = reduce_sum(pointwise(lambda v: v == 1, mask, name="kept"), [1], False)
    return narrowed(y, words.dtype), counts, narrowed(total, words.dtype)


@contrib_operator("QEmbedLayerNormalization", unspecified=_MASK_INDEX)
def quantized_embed_layer_normalization(
    input_ids: Tensor, segment_ids: Tensor | None, *others: Tensor, epsilon: float = _SMALL_EPSILON
) -> tuple[Tensor, ...]:
    """`others` are the five tables' codes, the mask, their five scales and five zero points."""
    parts = zip(others[:5], others[6:11], others[11:], strict=True)
    words, positions, segments, gamma, beta = (
        codes and dequantize_linear(codes, scale, zero) for codes, scale, zero in parts
    )
    return embed_layer_normalization(
        input_ids, segment_ids, words, positions, segments, gamma, beta, others[5], epsilon=epsilon
    )[:2]
