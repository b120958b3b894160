"""The discrete Fourier transform, as a fast transform of mixed radix, and the short-time one.

A complex number is a last axis of two elements, and a real one a last axis of one.
"""

import math
from typing import Any

from refcomp import te
from refcomp.errors import ExprError
from refcomp.ir import dtypes
from refcomp.ir.dtypes import MAX_SIZE
from refcomp.kernels.operators.axes import normal_axis, replaced
from refcomp.kernels.operators.creation import filled
from refcomp.kernels.operators.operands import check_choice, check_rank, integer, one_size
from refcomp.kernels.operators.padding import padded
from refcomp.kernels.operators.reshaping import moved, reshaped
from refcomp.kernels.registry import operator
from refcomp.kernels.static import (
    Size,
    as_size,
    quotient,
    require,
    same_shape,
    shape_of,
    size_from,
    smaller,
    tabulated,
)
from refcomp.te import Expr, Tensor

# A pass costs its radix for each element, and a trip through memory whatever the radix.
_LARGEST_COMPOSITE_RADIX = 8


def _largest_factor(number: Size, root: int) -> Size:
    """The largest factor of an open size that is at most this root of it."""
    k = te.reduce_axis((1, smaller(number, round(MAX_SIZE ** (1 / root))) + 1), "k")
    fits = (number % k == 0) & (math.prod([k.astype("int64")] * root) <= number)
    return size_from(te.compute((), lambda: te.max(k, axis=k, where=fits, init=1), "factor"))


def _radices(length: Size) -> list[Size]:
    """Factors of `length`: its primes, with small ones multiplied together.

    An open length must have the same number of passes at each call, so it gets three factors.
    """
    if not isinstance(length, int):
        first = _largest_factor(length, 3)
        second = _largest_factor(length // first, 2)
        return [first, second, as_size(length // first // second)]
    radices, factor = [1], 2
    while length > 1:
        if length % factor:
            factor = factor + 1 if factor * factor < length else length
            continue
        length //= factor
        if radices == [1] or radices[-1] * factor <= _LARGEST_COMPOSITE_RADIX:
            radices[-1] *= factor
        else:
            radices.append(factor)
    return radices


def _rotations(length: Size, sign: int, dtype: str) -> Tensor:
    """The roots of unity as real matrices: `table[n, part of the operand, part of the product]`."""

    def element(n: Expr, operand: Expr, product: Expr) -> Expr:
        angle = sign * math.tau * n.astype("float64") / length
        sine = te.if_then_else(operand < product, te.sin(angle), -te.sin(angle))
        value = te.if_then_else(operand.equal(product), te.cos(angle), sine)
        is_quarter_turn = 4 * n.astype("int64") % length == 0
        return te.if_then_else(is_quarter_turn, te.round(value), value).astype(dtype)

    return tabulated(te.compute((length, 2, 2), element, name="rotations"))


def _merged(spectra: Tensor, radix: Size, sign: int) -> Tensor:
    """One pass of Stockham's algorithm, which needs no reordering at the end.

    With `n` as its third extent, `spectra[row, :, m]` is the transform of the samples
    `m, m + n, m + 2n, ...`. Each `radix` of these merge into one that is `radix` times as long.
    """
    rows, done, remaining, parts = shape_of(spectra)
    length, stride = done * radix, quotient(remaining, radix)
    rotations = _rotations(length, sign, spectra.dtype)
    q, p = te.reduce_axis((0, radix), "q"), te.reduce_axis((0, parts), "p")

    def element(row: Expr, k: Expr, m: Expr, part: Expr) -> Expr:
        term = spectra[row, k % done, q * stride + m, p] * rotations[k * q % length, p, part]
        return te.sum(term, axis=[q, p])

    return te.compute((rows, length, stride, 2), element, name="butterfly")


def _transformed(signals: Tensor, sign: int) -> Tensor:
    """The unscaled transform of `signals[row, sample, part]`, in at least float32."""
    rows, length, parts = shape_of(signals)
    spectra = reshaped(signals, (rows, 1, length, parts))
    if spectra.dtype in dtypes.NARROW_FLOATS:
        spectra = spectra.astype("float32")
    for radix in _radices(length):
        spectra = _merged(spectra, radix, sign)
    return reshaped(spectra, (rows, length, 2))


def _resized(signals: Tensor, length: Size) -> Tensor:
    return padded(signals, {1: (0, length - shape_of(signals)[1])})


def _hermitian(half: Tensor, length: Size) -> Tensor:
    """The whole spectrum of a real signal: its upper bins are conjugates of the lower."""
    half = _resized(half, length // 2 + 1)

    def element(row: Expr, k: Expr, part: Expr) -> Expr:
        value = half[row, te.min(k, length - k), part]
        return te.if_then_else((k > length // 2) & (part > 0), -value, value)

    return te.compute((half.shape[0], length, 2), element, name="hermitian")


@operator("DFT", since=20)
def dft(
    x: Tensor, dft_length: Any = None, axis: Any = None, *, inverse: int = 0, onesided: int = 0
) -> Tensor:
    check_rank(x, "the input", 2, or_more=True)
    axis = normal_axis(-2 if axis is None else integer(axis, "axis"), x.ndim)
    *sizes, parts = shape_of(x)
    if axis == len(sizes):
        raise ExprError("the last axis holds the real and imaginary parts; transform another")
    to_real, from_real = onesided and inverse, onesided and not inverse
    parts = int(parts)
    check_choice(parts, (2,) if to_real else (1,) if from_real else (1, 2), "the last size")
    given, others = sizes[axis], replaced(sizes, axis)
    default = 2 * (given - 1) if to_real else given
    length = one_size(default if dft_length is None else dft_length, "the length", least=1)

    signals = reshaped(moved(x, axis, x.ndim - 2), (math.prod(others), given, parts))
    signals = _hermitian(signals, length) if to_real else _resized(signals, length)
    spectra = _transformed(signals, sign=1 if inverse else -1)
    kept = (length // 2 + 1 if from_real else length, 1 if to_real else 2)
    result = te.compute(
        (spectra.shape[0], *kept),
        lambda *at: (spectra(*at) / length if inverse else spectra(*at)).astype(x.dtype),
        name="dft",
    )
    return moved(reshaped(result, (*others, *kept)), x.ndim - 2, axis)


@operator("DFT", since=17)
def dft_17(
    x: Tensor, dft_length: Any = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Tensor:
    return dft(x, dft_length, axis, inverse=inverse, onesided=onesided)


@operator("STFT", since=17)
def stft(
    signal: Tensor,
    frame_step: Any,
    window: Tensor | None = None,
    frame_length: Any = None,
    *,
    onesided: int = 1,
) -> Tensor:
    if signal.ndim == 2:  # as PyTorch exports a real signal
        signal = reshaped(signal, (*shape_of(signal), 1))
    check_rank(signal, "the signal", 3)
    (batch, samples, parts), step = shape_of(signal), one_size(frame_step, "frame_step", least=1)
    if frame_length is None:
        frame_length = samples if window is None else math.prod(shape_of(window))
    length = one_size(frame_length, "frame_length", least=1)
    weights = filled((length,), 1, signal.dtype) if window is None else window
    require(
        same_shape(shape_of(weights), (length,)) & (length <= samples),
        f"a frame of {length} samples must match the window, {weights.shape}, "
        f"and fit in the signal of {samples}",
    )
    # In float32 a quiet bin can cancel to exactly 0, and vocoders divide by it to find its phase.
    working = "float64"
    frames = te.compute(
        (batch, (samples - length) // step + 1, length, parts),
        lambda n, frame, t, part: signal[n, frame * step + t, part].astype(working) * weights[t],
        name="frames",
    )
    spectra = dft(frames, onesided=onesided)
    return spectra if working == signal.dtype else spectra.astype(signal.dtype)
