"""The elements of a result about which the standard is silent.

Each definition lists refcomp's choices as `unspecified`. Another back end may choose otherwise,
so the rules here find the elements that such a choice reaches.
"""

from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from refcomp.conformance.judging.uses import Use, real
from refcomp.ir import dtypes
from refcomp.oracle.enclosure import format_of

# Gives a mask for all outputs, or a list with one for each. A mask may be a single bool.
Rule = Callable[[Use], Any]
_RULES: dict[str, list[tuple[str, Rule]]] = {}


def _silent(reason: str, operators: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for operator in operators.split():
            _RULES.setdefault(operator, []).append((reason, rule))
        return rule

    return register


def silences(use: Use) -> Iterator[tuple[str, list[Any]]]:
    """Each matter that the standard leaves open here, with a mask for each output."""
    for reason, rule in _RULES.get(use.node.op_type, ()):
        found = rule(use)
        masks = found if isinstance(found, list) else [found] * len(use.outputs)
        if any(map(np.any, masks)):
            yield reason, masks


@_silent("NaN in a maximum or a minimum", "Relu Clip HardSigmoid Max Min ReduceMax ReduceMin")
@_silent("NaN in a maximum or a minimum", "MaxPool GlobalMaxPool MaxRoiPool")
@_silent("the sign of NaN", "Sign")
@_silent("the mean of no labels", "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
@_silent("a window of one sample", "HannWindow HammingWindow BlackmanWindow")
def _nan_result(use: Use) -> Any:
    return np.isnan(use.y)


@_silent("NaN in a comparison", "QuantizeLinear")
def _nan_operand(use: Use) -> Any:
    return np.isnan(use.x)


@_silent("NaN in an ordering", "ArgMax ArgMin Hardmax TopK")
def _any_nan(use: Use) -> Any:
    return use.any_input(np.isnan)


@_silent("how far NaN or an infinity spreads", "Conv ConvTranspose Resize GridSample Det DFT STFT")
@_silent("a range that is not finite", "DynamicQuantizeLinear")
def _any_non_finite(use: Use) -> Any:
    return use.any_input(lambda x: ~np.isfinite(x))


@_silent("an infinite maximum", "Softmax LogSoftmax SoftmaxCrossEntropyLoss")
def _infinite_peak(use: Use) -> Any:
    return np.isnan(use.y) & np.isinf(use.x).any()


@_silent("an infinity at a bound that is left out", "Clip")
def _unbounded(use: Use) -> Any:
    return np.isinf(use.y) & (use.node.opset not in (11, 12))


@_silent("overflow within a formula", "Softsign Mish HardSwish Gelu Swish GeGLU SwiGLU Sum Mean")
def _huge_operand(use: Use) -> Any:
    limit = format_of(use.dtype).largest ** (1 / 3 if "Ge" in use.node.op_type else 1) / 4
    return sum(np.abs(real(x)) for x in use.inputs) > limit


@_silent("integer overflow, or how an integer rounds", "Abs Neg Add Sub Mul Pow PRelu Erf Shrink")
@_silent("integer overflow, or how an integer rounds", "MatMul Gemm Einsum CumSum CumProd")
@_silent("integer overflow, or how an integer rounds", "ReduceSum ReduceProd ReduceMean ReduceL1")
@_silent("integer overflow, or how an integer rounds", "ReduceSumSquare ReduceLogSum")
def _unrepresentable(use: Use) -> Any:
    if not dtypes.is_integer(use.dtype):
        return False
    numbers = 1 if use.node.op_type.startswith(("Reduce", "Cum")) else len(use.inputs)
    widened = [x if x is None or n >= numbers else real(x) for n, x in enumerate(use.inputs)]
    exact, (least, greatest) = use.rerun(*widened)[0], dtypes.integer_range(use.dtype)
    # Near the ends of 64 bits, float64 cannot tell; there a wrapped result differs in size.
    return (exact < least) | (exact > greatest) | (exact % 1 != 0) | (np.abs(exact - use.y) > 2**32)


@_silent("a function of real numbers on integers", "ReduceL2 ReduceLogSumExp")
def _on_integers(use: Use) -> Any:
    return dtypes.is_integer(use.dtype)


@_silent("an integer division by zero, or one that overflows", "Div Mod")
def _undefined_division(use: Use) -> Any:
    if not dtypes.is_integer(use.dtype):
        return False
    divisor = real(use.inputs[1])
    return (divisor == 0) | ((divisor == -1) & (use.x == dtypes.integer_range(use.dtype)[0]))


@_silent("a cast out of range", "Cast CastLike")
def _out_of_range(use: Use) -> Any:
    x, target = use.x, use.dtype
    if dtypes.is_integer(target) and dtypes.is_float(use.inputs[0].dtype.name):
        least, greatest = dtypes.integer_range(target)
        # Into the standard widths, every implementation truncates as C does.
        return ~((x > least - 1) & (x < greatest + 1)) | ((x % 1 != 0) & (dtypes.bits(target) < 8))
    if target == "float8_e8m0fnu":
        return x <= 0
    return dtypes.is_float(target) and dtypes.bits(target) < 8 and ~np.isfinite(x)


@_silent("the mean of no elements", "ReduceMean GlobalAveragePool GlobalMaxPool")
def _empty(use: Use) -> Any:
    return not use.x.size


@_silent("a range of zero", "DynamicQuantizeLinear")
def _all_zero(use: Use) -> Any:
    return not use.x.any()


@_silent("a window that holds only padding", "MaxPool AveragePool")
def _only_padding(use: Use) -> Any:
    if not any(use.node.attributes.get("pads", ())):
        return False
    return ~(use.rerun(np.ones(use.x.shape, np.float32))[0] > 0)


@_silent("which of equal maxima is reported", "MaxPool")
def _tied_maxima(use: Use) -> Any:
    if len(use.outputs) < 2:
        return False
    # Ranks in which, of equal elements, the last is the greatest.
    ranks = use.x.argsort(None, kind="stable").argsort().reshape(use.x.shape)
    return [False, use.rerun(real(ranks))[1] != use.outputs[1]]


@_silent("updates that meet", "Scatter ScatterElements ScatterND")
def _colliding(use: Use) -> Any:
    if use.node.attributes.get("reduction", "none") != "none":
        return np.isnan(use.y)
    data, indices, updates = use.inputs
    operator = "ScatterND" if use.node.op_type == "ScatterND" else "ScatterElements"
    counts = np.zeros(data.shape), indices, np.ones(updates.shape)
    return use.rerun(*counts, operator=operator, reduction="add")[0] > 1


@_silent("a reflection wider than its axis, or pads that also remove", "Pad")
def _wide_reflection(use: Use) -> Any:
    if (mode := use.node.attributes.get("mode", "constant")) == "constant":
        return False
    pads = use.inputs[1] if use.given(1) else use.node.attributes["pads"]
    sizes = np.take(use.x.shape, use.inputs[3]) if use.given(3) else use.x.shape
    ends = np.reshape(pads, (2, -1))
    mixed = mode != "edge" and (ends.prod(axis=0) < 0).any()
    return bool(mixed or (mode == "reflect" and (ends >= sizes).any()))


@_silent("where the samples of this resize lie", "Resize Upsample")
def _inexact_scales(use: Use) -> Any:
    attributes, sizes = use.node.attributes, list(zip(use.x.shape, use.y.shape, strict=True))
    ratios = [Fraction(new, old) for old, new in sizes if old]
    nearest = attributes.get("mode", "nearest") == "nearest"
    if not nearest and dtypes.is_integer(use.dtype):
        return True
    if use.node.opset < 11:
        return not nearest or any(ratio.denominator > 1 for ratio in ratios)
    transformation = attributes.get("coordinate_transformation_mode", "half_pixel")
    stretches = attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    if use.given(2) and use.inputs[2].size:
        scales = real(use.inputs[2])
        olds = np.take(use.x.shape, attributes.get("axes", range(use.x.ndim)))
        exact, whole = (scales * 256 % 1 == 0).all(), (olds * scales % 1 == 0).all()
    else:
        exact, whole = stretches and all(256 % r.denominator == 0 for r in ratios), stretches
    # These divide by the output's length, which the text does not say is rounded first.
    uses_length = transformation in ("align_corners", "tf_crop_and_resize", "pytorch_half_pixel")
    return (nearest and not exact) or (uses_length and not whole)


@_silent("the outputs past the end of a sequence", "RNN GRU LSTM")
def _past_the_end(use: Use) -> Any:
    first = use.given(4) and bool(use.node.outputs[0]) and use.y == 0
    return [first, *[False] * (len(use.outputs) - 1)]


@_silent("an order that is not asked for", "TopK")
def _unsorted(use: Use) -> Any:
    return not use.node.attributes.get("sorted", 1)


@_silent("whether the maximum is over samples or taps", "RoiAlign")
def _largest_sample(use: Use) -> Any:
    return use.node.attributes.get("mode") == "max"


@_silent("the mask at inference", "Dropout")
def _inference_mask(use: Use) -> Any:
    return [False, use.node.opset < 12][: len(use.outputs)]


@_silent("random numbers", "Dropout")
def _training(use: Use) -> Any:
    return use.given(2) and bool(use.inputs[2]) and (not use.given(1) or bool(use.inputs[1]))


_RANDOM = "RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial"


@_silent("random numbers", f"{_RANDOM} Loop Scan")
def _random(use: Use) -> Any:
    inner = (node for body in use.node.subgraphs for graph in body.walk() for node in graph.nodes)
    return any(node.op_type in _RANDOM.split() for node in (use.node, *inner))


@_silent("the state after a sequence of length 0", "RNN GRU LSTM")
def _empty_sequence(use: Use) -> Any:
    if not use.given(4):
        return False
    empty = (use.inputs[4] == 0).reshape(
        (-1, 1, 1) if use.node.attributes.get("layout") else (-1, 1)
    )
    return [False, *[empty] * (len(use.outputs) - 1)]


@_silent("how the gates are coupled, or which activation takes which parameter", "RNN GRU LSTM")
def _loose_cell(use: Use) -> Any:
    attributes = use.node.attributes
    count = len(attributes.get("activations", ()))
    given = (len(attributes.get(name, ())) for name in ("activation_alpha", "activation_beta"))
    return bool(attributes.get("input_forget")) or any(0 < length < count for length in given)


@_silent("a shift by the width of the type or more", "BitShift")
def _long_shift(use: Use) -> Any:
    return (use.inputs[1] >= dtypes.bits(use.dtype)) & (use.node.opset < 28)


@_silent("a byte other than 0 or 1 as a bool", "BitCast")
def _loose_bool(use: Use) -> Any:
    return use.dtype == "bool" and use.inputs[0].view(np.uint8) > 1


@_silent("the only point of an axis", "AffineGrid")
def _single_point(use: Use) -> Any:
    return bool(use.node.attributes.get("align_corners")) and 1 in use.y.shape[1:-1]


@_silent("whether a mask of one key is broadcast or padded", "Attention")
def _narrow_mask(use: Use) -> Any:
    return use.node.opset > 23 and use.given(3) and use.inputs[3].shape[-1:] == (1,)


@_silent("a negative index before opset 11", "Gather")
@_silent("a negative length", "ReverseSequence")
def _negative(use: Use) -> Any:
    return (use.node.opset < 11 or use.node.op_type != "Gather") and (use.inputs[1] < 0).any()


@_silent("values with one index", "MaxUnpool")
def _repeated_index(use: Use) -> Any:
    return np.bincount(use.inputs[1].ravel(), minlength=use.y.size).reshape(use.y.shape) > 1


@_silent("an update that leaves the cache", "TensorScatter")
def _past_the_cache(use: Use) -> Any:
    axis, linear = (
        use.node.attributes.get("axis", -2),
        use.node.attributes.get("mode") != "circular",
    )
    room = use.x.shape[axis] - use.inputs[1].shape[axis]
    return linear and use.given(2) and ((use.inputs[2] < 0) | (use.inputs[2] > room)).any()


@_silent("the rows past the end of a sequence", "GroupQueryAttention")
def _padded_rows(use: Use) -> Any:
    y, *caches = use.outputs
    ends = use.inputs[5].reshape(-1, 1, 1) + 1
    counts = use.inputs[16].reshape(ends.shape) if use.given(16) else ends
    if use.node.attributes.get("sliding_window_cache"):  # which refcomp fills with zeros
        return [np.arange(y.shape[1])[:, None] >= counts, *(cache == 0 for cache in caches)]
    later = (np.arange(cache.shape[2])[:, None] >= ends[:, None] for cache in caches)
    return [np.arange(y.shape[1])[:, None] >= counts, *later]


@_silent("how its inner values are quantised", "DynamicQuantizeLSTM QLinearSoftmax QMoE")
def _inner_rounding(use: Use) -> Any:
    return True
