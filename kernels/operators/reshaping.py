"""Operators that show the same elements in another shape or order, perhaps more than once."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from refcomp import te
from refcomp.errors import ExprError
from refcomp.kernels.operators.axes import normal_axes, normal_axis
from refcomp.kernels.operators.operands import check_choice, check_rank, integers
from refcomp.kernels.registry import operator
from refcomp.kernels.static import shape_of
from refcomp.te import Expr, Tensor
from refcomp.te.broadcasting import broadcast_element, broadcast_shape


@operator("Identity")
def identity(x: Any) -> Any:
    return x


def unravel(offset: Any, sizes: Sequence[int]) -> list[Any]:
    """The subscripts of the element at `offset` in a row-major tensor of these sizes."""
    subscripts = []
    for axis, size in enumerate(sizes):
        stride = math.prod(sizes[axis + 1 :])
        quotient = offset if stride == 1 else offset // stride
        subscripts.append(quotient % size if axis else quotient)
    return subscripts


def _matching_runs(old: Sequence[int], new: Sequence[int]) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold equally many elements on both sides. Ones are left out.

    (8, 1, 6, 5) and (8, 2, 15)    give    ([0], [0]) and ([2, 3], [1, 2])
    """
    sources, targets = ((a for a, size in enumerate(sizes) if size != 1) for sizes in (old, new))
    for first in sources:
        source_run, target_run = [first], []
        held, taken = old[first], 1
        while held != taken:
            if held < taken:
                source_run.append(next(sources))
                held *= old[source_run[-1]]
            else:
                target_run.append(next(targets))
                taken *= new[target_run[-1]]
        yield source_run, target_run


def reshaped(x: Tensor, new: Sequence[int]) -> Tensor:
    """`x` in a shape of as many elements. Only the axes that change get a division."""
    old = shape_of(x)
    if old == tuple(new):
        return x
    if math.prod(old) != math.prod(new):
        raise ExprError(f"cannot reshape {old} to {tuple(new)}: they differ in number of elements")
    if 0 in old:
        return te.compute(new, lambda *_: te.const(0, x.dtype), name="reshape")

    def element(*at: Expr) -> Expr:
        subscripts: dict[int, Expr] = {}
        for sources, targets in _matching_runs(old, new):
            offset = at[targets[0]]
            for axis in targets[1:]:
                offset = offset * new[axis] + at[axis]
            subscripts.update(zip(sources, unravel(offset, [old[a] for a in sources]), strict=True))
        return x(*(subscripts.get(axis, 0) for axis in range(x.ndim)))

    return te.compute(new, element, name="reshape")


def flattened(x: Tensor) -> Tensor:
    """The elements of `x` along one axis."""
    return reshaped(x, (math.prod(shape_of(x)),))


@operator("Reshape", since=5)
def reshape(data: Tensor, shape: Any, *, allowzero: int = 0) -> Tensor:
    old, given = shape_of(data), integers(shape, "the shape")
    if given.count(-1) > 1 or min(given, default=0) < -1:
        raise ExprError(f"the shape {given} may have one -1, and no other negative size")
    if not allowzero and 0 in given[len(old) :]:
        raise ExprError(f"a 0 in {given} copies an axis that {old} lacks; set allowzero to mean 0")
    new = [old[axis] if size == 0 and not allowzero else size for axis, size in enumerate(given)]
    if -1 in new:
        known = -math.prod(new)
        if known == 0 or math.prod(old) % known:
            raise ExprError(f"cannot reshape {old} to {given}: no one size fits the -1")
        new[new.index(-1)] = math.prod(old) // known
    return reshaped(data, new)


@operator("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    sizes, cut = shape_of(x), axis if axis == x.ndim else normal_axis(axis, x.ndim)
    return reshaped(x, (math.prod(sizes[:cut]), math.prod(sizes[cut:])))


_SQUEEZE_UNSPECIFIED = ("An empty list of axes removes no axis.",)


@operator("Squeeze", unspecified=_SQUEEZE_UNSPECIFIED)
def squeeze_1(data: Tensor, *, axes: list[int] | None = None) -> Tensor:
    return squeeze(data, axes)


@operator("Squeeze", since=13, unspecified=_SQUEEZE_UNSPECIFIED)
def squeeze(data: Tensor, axes: Any = None) -> Tensor:
    units = [axis for axis, size in enumerate(data.shape) if size == 1]
    removed = units if axes is None else normal_axes(integers(axes, "axes"), data.ndim)
    if not set(removed) <= set(units):
        raise ExprError(f"cannot squeeze axes {list(removed)} of {data.shape}: each must be 1 long")
    if not removed:
        return data

    def element(*at: Expr) -> Expr:
        kept = iter(at)
        return data(*(0 if axis in removed else next(kept) for axis in range(data.ndim)))

    extents = [size for axis, size in enumerate(data.shape) if axis not in removed]
    return te.compute(extents, element, name="squeeze")


@operator("Unsqueeze")
def unsqueeze_1(data: Tensor, *, axes: list[int]) -> Tensor:
    return unsqueeze(data, axes)


@operator("Unsqueeze", since=13)
def unsqueeze(data: Tensor, axes: Any) -> Tensor:
    listed = integers(axes, "axes")
    rank = data.ndim + len(listed)
    added, kept = normal_axes(listed, rank), iter(data.shape)
    if not added:
        return data
    return te.compute(
        [1 if axis in added else next(kept) for axis in range(rank)],
        lambda *at: data(*(index for axis, index in enumerate(at) if axis not in added)),
        name="unsqueeze",
    )


@operator("Transpose")
def transpose(data: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    axes = list(range(data.ndim))
    order = axes[::-1] if perm is None else list(perm)
    if sorted(order) != axes:
        raise ExprError(f"perm is {order}, but must list each of {axes} once")
    if order == axes:
        return data
    return te.compute(
        [data.shape[axis] for axis in order],
        lambda *at: data(*(at[order.index(axis)] for axis in axes)),
        name="transpose",
    )


def moved(x: Tensor, axis: int, to: int) -> Tensor:
    """`x` with one axis moved to the position `to`, and the others in their order."""
    order = [other for other in range(x.ndim) if other != axis]
    return transpose(x, perm=[*order[:to], axis, *order[to:]])


@operator("Expand", since=8)
def expand(x: Tensor, shape: Any) -> Tensor:
    extents = broadcast_shape(x.shape, integers(shape, "the shape"))
    if extents == x.shape:
        return x
    return te.compute(extents, lambda *at: broadcast_element(x, at), name="expand")


@operator("Tile", since=6)
def tile(x: Tensor, repeats: Any) -> Tensor:
    counts, sizes = integers(repeats, "repeats"), shape_of(x)
    if len(counts) != x.ndim or min(counts, default=0) < 0:
        raise ExprError(f"repeats is {counts}, but must be 0 or more for each axis of {sizes}")
    if set(counts) <= {1}:
        return x

    def element(*at: Expr) -> Expr:
        return x(*(i if n == 1 else i % size for i, n, size in zip(at, counts, sizes, strict=True)))

    extents = [size * count for size, count in zip(sizes, counts, strict=True)]
    return te.compute(extents, element, name="tile")


def _check_blocks(x: Tensor, blocksize: int, mode: str) -> None:
    check_rank(x, "the input", 4)
    check_choice(mode, ("DCR", "CRD"), "mode")
    if blocksize < 1:
        raise ExprError(f"blocksize must be positive, but is {blocksize}")


@operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check_blocks(x, blocksize, mode)
    (batch, depth, height, width), area = shape_of(x), blocksize**2
    channels, spare = divmod(depth, area)
    if spare:
        raise ExprError(f"the {depth} channels must be a multiple of blocksize squared, {area}")

    def element(n: Expr, c: Expr, row: Expr, column: Expr) -> Expr:
        within = row % blocksize * blocksize + column % blocksize
        source = within * channels + c if mode == "DCR" else c * area + within
        return x[n, source, row // blocksize, column // blocksize]

    extents = (batch, channels, height * blocksize, width * blocksize)
    return te.compute(extents, element, name="depth_to_space")


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check_blocks(x, blocksize, mode)
    (batch, channels, height, width), area = shape_of(x), blocksize**2
    if height % blocksize or width % blocksize:
        raise ExprError(f"the image, {height} by {width}, must divide into blocks of {blocksize}")

    def element(n: Expr, d: Expr, row: Expr, column: Expr) -> Expr:
        c, within = (d % channels, d // channels) if mode == "DCR" else (d // area, d % area)
        down, across = unravel(within, (blocksize, blocksize))
        return x[n, c, row * blocksize + down, column * blocksize + across]

    extents = (batch, channels * area, height // blocksize, width // blocksize)
    return te.compute(extents, element, name="space_to_depth")
