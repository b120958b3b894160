"""The geometry of a sliding window, which convolutions and pools share.

Tensors are laid out as (batch, channels, *spatial). Each spatial axis has a `Window` of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from refcomp import te
from refcomp.errors import ExprError
from refcomp.kernels.static import (
    Size,
    as_size,
    is_certain,
    is_empty,
    larger,
    require,
    shape_of,
    unwrapped,
)
from refcomp.te import Expr, IterVar, Tensor

Ints = Sequence[int] | None
AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class Window:
    """`count` placements of `kernel` taps on an axis of `size` elements, padded at both ends."""

    size: Size
    kernel: Size
    stride: int = 1
    dilation: int = 1
    before: Size = 0
    after: Size = 0
    count: Size = 0

    @property
    def span(self) -> Size:
        """How many elements one placement covers, from its first tap to its last."""
        return (self.kernel - 1) * self.dilation + 1

    @property
    def reach(self) -> Size:
        """How many elements all the placements cover, from the start of the padding."""
        last = (self.count - 1) * self.stride
        return 0 if is_certain(self.count == 0) else larger(last + self.span, 0)

    def position(self, placement: Any, tap: Any) -> Any:
        """Where a tap falls, counted from the start of the padding."""
        return times(placement, self.stride) + times(tap, self.dilation)


def times(index: Any, factor: Size) -> Any:
    """`index * factor`, without a factor of 1 to clutter the printed program."""
    return index if is_certain(factor == 1) else index * factor


def spatial_shape(x: Tensor) -> tuple[Size, ...]:
    """The extents after the batch and the channels."""
    if x.ndim < 3:
        raise ExprError(f"expected (batch, channels, *spatial), of rank 3 or more, but got {x}")
    return shape_of(x)[2:]


def per_axis(name: str, given: Ints, length: int, least: int) -> list[int]:
    """An attribute that has `length` values, none under `least`, which is also their default."""
    values = [least] * length if given is None or not len(given) else [int(v) for v in given]
    if len(values) != length or min(values) < least:
        raise ExprError(f"{name} needs {length} values of {least} or more, but is {values}")
    return values


def described(
    sizes: Sequence[Size],
    kernel: Sequence[int],
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: str = "NOTSET",
) -> list[Window]:
    """The attributes of a node, checked and sorted by axis. No placements are counted yet."""
    rank = len(sizes)
    if auto_pad not in AUTO_PADS:
        raise ExprError(f"auto_pad is {auto_pad!r}, but must be one of {', '.join(AUTO_PADS)}")
    if len(kernel) != rank:
        raise ExprError(f"the kernel {list(kernel)} needs a size for each of {rank} spatial axes")
    ends = per_axis("pads", pads, 2 * rank, 0)
    if auto_pad != "NOTSET" and any(ends):
        raise ExprError(f"give either pads={ends} or auto_pad={auto_pad}, not both")
    steps = {"kernel_shape": kernel, "strides": strides, "dilations": dilations}
    columns = [per_axis(name, given, rank, 1) for name, given in steps.items()]
    return [Window(*row) for row in zip(sizes, *columns, ends[:rank], ends[rank:], strict=True)]


def with_padding(window: Window, total: Size, auto_pad: str) -> Window:
    """`total` shared between the two ends. The odd one goes last for SAME_UPPER, else first."""
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return replace(window, before=as_size(before), after=as_size(total - before))


def _placed(window: Window, auto_pad: str, ceil_mode: int) -> Window:
    stride = window.stride
    if auto_pad.startswith("SAME"):
        window = replace(window, count=as_size((window.size + stride - 1) // stride))
        return with_padding(window, larger(window.reach - window.size, 0), auto_pad)
    slack = window.before + window.size + window.after - window.span
    count = slack // stride + 1
    if ceil_mode and auto_pad == "NOTSET":
        last = (slack + stride - 1) // stride  # it counts unless it starts past the data
        count = last + te.if_then_else(last * stride < window.before + window.size, 1, 0)
    require(
        count >= 0,
        lambda: (
            f"a window that spans {window.span} does not fit an axis of {window.size} "
            f"with pads of {window.before} and {window.after}"
        ),
    )
    return replace(window, count=as_size(count))


def sliding(
    sizes: Sequence[Size],
    kernel: Sequence[int],
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> list[Window]:
    """The windows that a node's attributes slide over axes of these sizes."""
    windows = described(sizes, kernel, strides, dilations, pads, auto_pad)
    return [_placed(window, auto_pad, ceil_mode) for window in windows]


def counts(windows: Sequence[Window]) -> list[Size]:
    """The spatial shape of the result."""
    return [window.count for window in windows]


def tap_axes(windows: Sequence[Window]) -> list[IterVar]:
    """A reduce axis over the taps of each window."""
    return [te.reduce_axis((0, w.kernel), f"k{axis}") for axis, w in enumerate(windows)]


def positions(windows: Sequence[Window], at: Sequence[Any], taps: Sequence[Any]) -> list[Expr]:
    """The subscripts, in the padded tensor, of one tap of one placement."""
    return [w.position(p, tap) for w, p, tap in zip(windows, at, taps, strict=True)]


def padded(x: Tensor, windows: Sequence[Window], fill: Any = 0) -> Tensor:
    """`x` with `fill` wherever a window reaches outside it; `x` itself if none does."""
    if all(is_certain(w.before == 0) and is_certain(w.reach <= w.size) for w in windows):
        return x
    filler = te.const(fill, x.dtype)

    def element(n: Expr, c: Expr, *at: Expr) -> Expr:
        if is_empty([w.size for w in windows]):
            return filler
        axes = list(zip(windows, at, strict=True))
        inside = te.all(
            *(p >= w.before for w, p in axes if not is_certain(w.before <= 0)),
            *(
                p < w.before + w.size
                for w, p in axes
                if not is_certain(w.reach <= w.before + w.size)
            ),
        )
        source = [p if is_certain(w.before == 0) else p - w.before for w, p in axes]
        return te.if_then_else(unwrapped(inside), x(n, c, *source), filler)

    result: Tensor = te.compute((*x.shape[:2], *(w.reach for w in windows)), element, "padded")
    return result
