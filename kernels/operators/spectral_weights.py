"""The weights that go around a Fourier transform: windows before it, and mel bands after."""

import math
from collections.abc import Sequence
from typing import Any

from refcomp import te
from refcomp.kernels.operators.operands import element_type, one_size, only_element
from refcomp.kernels.registry import operator
from refcomp.te import Expr, Tensor

_WINDOW_UNSPECIFIED = ("A symmetric window of one sample divides 0 by 0, and so is NaN.",)


def _cosine_window(size: Any, weights: Sequence[float], periodic: int, output_type: int) -> Tensor:
    """The sum of `weights[h] * cos(h * angle)`, where the angle makes one turn over the window."""
    length, dtype = one_size(size, "size"), element_type(output_type)
    working = "float64" if dtype == "float64" else "float32"

    def element(n: Expr) -> Expr:
        angle = n.astype(working) * math.tau / (length if periodic else length - 1)
        value = te.const(weights[0], working)
        for harmonic, weight in enumerate(weights[1:], 1):
            value += weight * te.cos(harmonic * angle)
        return value.astype(dtype)

    return te.compute((length,), element, name="window")


@operator("HannWindow", since=17, unspecified=_WINDOW_UNSPECIFIED)
def hann_window(size: Any, *, periodic: int = 1, output_datatype: int = 1) -> Tensor:
    return _cosine_window(size, (0.5, -0.5), periodic, output_datatype)


@operator("BlackmanWindow", since=17, unspecified=_WINDOW_UNSPECIFIED)
def blackman_window(size: Any, *, periodic: int = 1, output_datatype: int = 1) -> Tensor:
    return _cosine_window(size, (0.42, -0.5, 0.08), periodic, output_datatype)


@operator("HammingWindow", since=17, unspecified=_WINDOW_UNSPECIFIED)
def hamming_window_17(size: Any, *, periodic: int = 1, output_datatype: int = 1) -> Tensor:
    return _cosine_window(size, (25 / 46, -21 / 46), periodic, output_datatype)


@operator("HammingWindow", since=29, unspecified=_WINDOW_UNSPECIFIED)
def hamming_window(
    size: Any,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    periodic: int = 1,
    output_datatype: int = 1,
) -> Tensor:
    return _cosine_window(size, (alpha, -beta), periodic, output_datatype)


@operator(
    "MelWeightMatrix",
    since=17,
    unspecified=(
        "The triangles' corners are (upper - lower) / (num_mel_bins + 2) mels apart, and each is "
        "rounded down to a bin of sample_rate / (dft_length + 1) hertz, as in ONNX's test data.",
    ),
)
def mel_weight_matrix(
    num_mel_bins: Any,
    dft_length: Any,
    sample_rate: Any,
    lower_edge_hertz: Any,
    upper_edge_hertz: Any,
    *,
    output_datatype: int = 1,
) -> Tensor:
    bands, length = one_size(num_mel_bins, "num_mel_bins"), one_size(dft_length, "dft_length")
    rate = only_element(sample_rate, "sample_rate", "float64")
    lowest = only_element(lower_edge_hertz, "lower_edge_hertz", "float64")
    highest = only_element(upper_edge_hertz, "upper_edge_hertz", "float64")

    def corner(n: Expr) -> Expr:
        # Equal steps in mels are equal ratios of 700 + hertz.
        step = te.log((700 + highest) / (700 + lowest)) / (bands + 2)
        hertz = lowest + (700 + lowest) * te.expm1(n * step)
        return te.floor((length + 1) * hertz / rate)

    corners = te.compute((bands + 2,), corner, name="corners")

    def weight(frequency: Expr, band: Expr) -> Expr:
        left, peak, right = (corners[band + n] for n in range(3))
        foot = te.if_then_else(frequency < peak, left, right)
        inside = (left < frequency) & (frequency < right)
        slope = te.if_then_else(inside, (frequency - foot) / (peak - foot), 0)
        return te.if_then_else(peak.equal(frequency), 1, slope).astype(dtype)

    dtype = element_type(output_datatype)
    return te.compute((length // 2 + 1, bands), weight, name="mel_weights")
