"""The transposes of sliding a window: ConvTranspose, Col2Im and MaxUnpool.

Tap `k` of input `i` lands at `i * stride + k * dilation`. So the outputs at one remainder modulo
the stride, a phase, are all fed by the same few taps. Each phase is an ordinary convolution with
those taps, and the result interleaves the phases. No zero is stuffed between inputs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, product
from typing import Any

from refcomp import te
from refcomp.kernels.operators.convolution import biased, convolve, kernel_of
from refcomp.kernels.operators.creation import filled
from refcomp.kernels.operators.operands import check_rank, check_shape, integers, listed_sizes
from refcomp.kernels.operators.precision import narrowed, widened
from refcomp.kernels.operators.reshaping import flattened, reshaped, unravel
from refcomp.kernels.operators.window import (
    Ints,
    Window,
    counts,
    described,
    per_axis,
    sliding,
    spatial_shape,
    tap_axes,
    times,
    with_padding,
)
from refcomp.kernels.registry import onnx_operator, operator
from refcomp.kernels.static import Size, as_size, is_empty, larger, require, shape_of
from refcomp.te import Expr, Tensor


@dataclass(frozen=True)
class _Phases:
    """Phases of one axis that read the same inputs, and so are filters of one convolution.

    Each starts at one of `first_taps` and takes every `tap_step`-th tap. `reading` slides over
    the input, and has a placement for each stride of the output, from `first_stride` on.
    """

    whole: Window
    first_taps: range
    tap_step: int
    first_stride: Size
    reading: Window

    def tap(self, phase: Any, k: Expr) -> Any:
        """The tap of the whole kernel. Later inputs meet earlier taps, so `k` runs backwards."""
        return self.first_taps.start + phase + times(self.reading.kernel - 1 - k, self.tap_step)

    def find(self, position: Expr) -> tuple[Expr, Expr, Expr]:
        """Whether one of these phases has this output, which one, and in which placement."""
        stride, dilation = self.whole.stride, self.whole.dilation
        uncropped = position + self.whole.before
        offset = uncropped % stride - self.first_taps.start * dilation % stride
        phase = offset // dilation
        here = te.all(offset >= 0, offset % dilation == 0, phase < len(self.first_taps))
        return here, phase, uncropped // stride - self.first_stride


def _phases(whole: Window) -> list[_Phases]:
    """The phases of an axis whose `size` is the output's, and whose `count` is the input's."""
    common = math.gcd(whole.stride, whole.dilation)
    step, dilation = whole.stride // common, whole.dilation // common
    start = as_size(whole.before // whole.stride)
    count = as_size((whole.before + whole.size - 1) // whole.stride + 1 - start)

    def inputs_read(first_tap: int) -> tuple[int, int]:
        return first_tap * whole.dilation // whole.stride, len(range(first_tap, whole.kernel, step))

    found = []
    for (shift, taps), run in groupby(range(min(whole.kernel, step)), inputs_read):
        firsts = list(run)
        before = shift + (taps - 1) * dilation - start
        reading = Window(whole.count, taps, 1, dilation, before, count=count)
        found.append(_Phases(whole, range(firsts[0], firsts[-1] + 1), step, start, reading))
    return found


def _convolve_phases(x: Tensor, w: Tensor, axes: Sequence[_Phases], groups: int) -> Tensor:
    """The channels of the result run over (group, a phase on each axis, filter)."""
    depth, filters = shape_of(w)[0] // groups, shape_of(w)[1]
    parts = [groups, *(len(axis.first_taps) for axis in axes), filters]

    def weight(o: Expr, c: Expr, *taps: Expr) -> Expr:
        group, *phases, m = unravel(o, parts)
        return w(group * depth + c, m, *map(_Phases.tap, axes, phases, taps))

    windows = [axis.reading for axis in axes]
    shape = (math.prod(parts), depth, *(window.kernel for window in windows))
    return convolve(x, te.compute(shape, weight, "phase_weights"), windows, groups)


def _interleaved(x: Tensor, w: Tensor, windows: Sequence[Window], groups: int) -> Tensor:
    filters = shape_of(w)[1]
    shape = (x.shape[0], groups * filters, *(window.size for window in windows))
    if is_empty((filters, *shape[2:])):
        return filled(shape, 0, x.dtype)
    by_axis = [_phases(window) for window in windows]
    pieces = [(axes, _convolve_phases(x, w, axes, groups)) for axes in product(*by_axis)]
    if all(window.stride == 1 for window in windows):
        return pieces[0][1]
    every_phase_is_fed = all(
        sum(len(run.first_taps) for run in runs) == window.stride
        for runs, window in zip(by_axis, windows, strict=True)
    )

    def element(n: Expr, o: Expr, *at: Expr) -> Expr:
        value = te.const(0, x.dtype)
        for number, (axes, piece) in enumerate(pieces):
            here, phases, placements = zip(*map(_Phases.find, axes, at), strict=True)
            block = o // filters
            for axis, phase in zip(axes, phases, strict=True):
                block = block if len(axis.first_taps) == 1 else block * len(axis.first_taps) + phase
            read = piece(n, block * filters + o % filters, *placements)
            is_last_choice = every_phase_is_fed and not number
            value = read if is_last_choice else te.if_then_else(te.all(*here), read, value)
        return value

    return te.compute(shape, element, "interleaved")


def _spread(window: Window, extra: int = 0, size: Size = None, auto_pad: str = "") -> Window:
    """The window that, slid over the output, would have one placement for each input."""
    full = (window.size - 1) * window.stride + window.span + extra
    if auto_pad.startswith("SAME"):
        # A kernel under its stride makes the padding negative. It is shared out all the same.
        size = window.size * window.stride if size is None else size
        window = with_padding(window, full - size, auto_pad)
    elif size is None:
        size = full - window.before - window.after
    else:
        window = with_padding(window, larger(full - size, 0), auto_pad)
    require(size >= 0, f"pads of {window.before} and {window.after} exceed an output of {full}")
    return replace(window, size=as_size(size), count=window.size)


@operator(
    "ConvTranspose",
    unspecified=(
        "SAME gives the input's size times the stride, as the text says, even where ONNX's shape "
        "inference does not.",
        "Without SAME, an output_shape beyond the taps is filled at its end, as by output_padding.",
        "Before opset 11 the text has two rules for an odd padding; that of opset 11 is used.",
        "An infinite weight may give NaN at the borders, where it meets padding.",
    ),
)
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    kernel, channels = kernel_of(x, w, kernel_shape), shape_of(w)[0]
    require(
        group >= 1 and (channels % group == 0) & (channels == shape_of(x)[1]),
        lambda: (
            f"the weights {w} do not fit the input {x} in {group} groups: they must be "
            "(channels, filters / groups, ...), with channels a multiple of groups"
        ),
    )
    rank = len(kernel)
    extras = per_axis("output_padding", output_padding, rank, 0)
    sizes = per_axis("output_shape", output_shape, rank, 0) if output_shape else [None] * rank
    given = described(spatial_shape(x), kernel, strides, dilations, pads, auto_pad)
    windows = [_spread(*axis, auto_pad) for axis in zip(given, extras, sizes, strict=True)]
    return narrowed(biased(_interleaved(widened(x), widened(w), windows, group), bias), x.dtype)


@operator("Col2Im", since=18, unspecified=("Bools that overlap are combined with `or`.",))
def col2im(
    columns: Tensor,
    image_shape: Any,
    block_shape: Any,
    *,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    sizes, block = listed_sizes(image_shape, "image_shape"), integers(block_shape, "block_shape")
    windows = sliding(sizes, block, strides, dilations, pads)
    check_rank(columns, "the columns", 3)
    batch, channels = shape_of(columns)[0], shape_of(columns)[1] // math.prod(block)
    wanted = (batch, channels * math.prod(block), math.prod(counts(windows)))
    check_shape(columns, "the columns", wanted)
    blocks, taps = reshaped(columns, (batch, channels, *block, *counts(windows))), tap_axes(windows)
    if is_empty(wanted[2:]):
        return filled((batch, channels, *sizes), 0, columns.dtype)

    def element(n: Expr, c: Expr, *at: Expr) -> Any:
        placements, exists = [], []
        for window, position, tap in zip(windows, at, taps, strict=True):
            start = position + window.before - times(tap, window.dilation)
            placements.append(start // window.stride)
            exists += [start >= 0, start % window.stride == 0, placements[-1] < window.count]
        combine = te.max if columns.dtype == "bool" else te.sum
        return combine(blocks(n, c, *taps, *placements), axis=taps, where=te.all(*exists))

    return te.compute((batch, channels, *sizes), element, "col2im")


@operator("MaxUnpool", since=9, unspecified=("Of values with the same index, the last is kept.",))
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Any = None,
    *,
    kernel_shape: Sequence[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    check_shape(indices, "the indices", shape_of(x))
    windows = described(spatial_shape(x), kernel_shape, strides, None, pads)
    if output_shape is None:
        shape = [*shape_of(x)[:2], *(_spread(window).size for window in windows)]
    else:
        shape = listed_sizes(output_shape, "output_shape")
        require(len(shape) == x.ndim, f"output_shape needs {x.ndim} values, but is {shape}")
    zeros = filled((math.prod(shape),), 0, x.dtype)
    scatter = onnx_operator("ScatterElements")
    return reshaped(scatter(zeros, flattened(indices), flattened(x)), shape)
