"""Operators that show the same elements in another shape or order, perhaps more than once."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import mul
from typing import Any

from refcomp import te
from refcomp.errors import ExprError
from refcomp.ir.algebra import polynomial
from refcomp.kernels.operators.axes import normal_axes, normal_axis, replaced
from refcomp.kernels.operators.operands import check_choice, check_rank, integers, listed_sizes
from refcomp.kernels.registry import operator
from refcomp.kernels.static import (
    Size,
    as_size,
    is_certain,
    is_empty,
    presume,
    quotient,
    require,
    same_shape,
    shape_of,
)
from refcomp.te import Expr, Tensor
from refcomp.te.broadcasting import broadcast_element, broadcast_shape
from refcomp.te.expr import as_index


@operator("Identity")
def identity(x: Any) -> Any:
    return x


def unravel(offset: Any, sizes: Sequence[Size]) -> list[Any]:
    """The subscripts of the element at `offset` in a row-major tensor of these sizes."""
    subscripts = []
    for axis, size in enumerate(sizes):
        stride = math.prod(sizes[axis + 1 :])
        whole = offset if is_certain(stride == 1) else offset // stride
        subscripts.append(whole % size if axis else whole)
    return subscripts


def _matching_runs(old: Sequence[Size], new: Sequence[Size]) -> Iterator[list[list[int]]]:
    """The shortest runs of axes that hold equally many elements on both sides. Ones are left out.

    (8, 1, 6, 5) and (8, 2, 15)    give    ([0], [0]) and ([2, 3], [1, 2])

    Open sizes match as polynomials. What matches from neither end is one run.
    """
    sides = [[polynomial(as_index(as_size(size))) for size in sizes] for sizes in (old, new)]
    left = [[a for a, size in enumerate(sizes) if size.terms != {(): 1}] for sizes in sides]

    def shortest() -> list[int] | None:
        held, taken = (
            [product.terms for product in accumulate((sizes[axis] for axis in axes), mul)]
            for sizes, axes in zip(sides, left, strict=True)
        )
        return next(([i + 1, taken.index(n) + 1] for i, n in enumerate(held) if n in taken), None)

    for _ in ("from the front", "from the back"):
        while lengths := shortest():
            yield [sorted(axes[:n]) for axes, n in zip(left, lengths, strict=True)]
            left = [axes[n:] for axes, n in zip(left, lengths, strict=True)]
        left = [axes[::-1] for axes in left]
    if all(left):
        yield left


def reshaped(x: Tensor, new: Sequence[Size]) -> Tensor:
    """`x` in a shape of as many elements. Only the axes that change get a division."""
    old = shape_of(x)
    require(
        math.prod(old) == math.prod(new),
        lambda: f"cannot reshape {old} to {tuple(new)}: they differ in number of elements",
    )
    if is_certain(same_shape(old, new)):
        return x
    if is_empty(old) or is_empty(new):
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


def _zeros_copied(old: Sequence[Size], given: Sequence[Size]) -> list[Size]:
    """A 0 stands for the input's size on that axis.

    An open size is taken as it is, unless it is 0 and copying gives another shape that is valid.
    """
    if is_empty(given[len(old) :]):
        raise ExprError(f"a 0 in {given} copies an axis that {old} lacks; set allowzero to mean 0")
    new = [old[axis] if is_certain(size == 0) else size for axis, size in enumerate(given)]
    differs = {
        axis: (size == 0) & (copy != 0)
        for axis, (size, copy) in enumerate(zip(new, old, strict=False))
        if not (is_certain(size > 0) or is_certain(size < 0) or is_certain(size == copy))
    }
    if not differs:
        return new
    count = math.prod(
        te.if_then_else(differs[axis], old[axis], size) if axis in differs else size
        for axis, size in enumerate(new)
    )
    is_valid = count != 0 if any(is_certain(size < 0) for size in new) else count == math.prod(old)
    if presume(~(te.any(*differs.values()) & is_valid)):
        return new
    return [old[axis] if differs.get(axis) else size for axis, size in enumerate(new)]


@operator("Reshape", since=5)
def reshape(data: Tensor, shape: Any, *, allowzero: int = 0) -> Tensor:
    old, given = shape_of(data), listed_sizes(shape, "the shape", signed=True)
    free = [axis for axis, size in enumerate(given) if is_certain(size == -1)]
    wrong = f"the shape {given} may have one -1, and no other negative size"
    for axis, size in enumerate(given):
        if not free and not presume(size >= 0) and presume(size == -1):
            free, given[axis] = [axis], -1
        require(axis in free[:1] or size >= 0, wrong)
    new = list(given) if allowzero else _zeros_copied(old, given)
    for axis in free:
        others, unfit = (
            replaced(new, axis),
            f"cannot reshape {old} to {given}: no one size fits the -1",
        )
        require(not is_empty(others), unfit)
        new[axis] = quotient(math.prod(old), math.prod(others))
        require(math.prod(new) == math.prod(old), unfit)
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
    sizes = shape_of(data)
    if axes is None:  # then the rank depends on which sizes are 1
        axes = [axis for axis, size in enumerate(sizes) if size == 1]
    removed = normal_axes(integers(axes, "axes"), data.ndim)
    require(
        same_shape([sizes[axis] for axis in removed], [1] * len(removed)),
        lambda: f"cannot squeeze axes {list(removed)} of {data.shape}: each must be 1 long",
    )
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
    extents = broadcast_shape(x.shape, listed_sizes(shape, "the shape"))
    if is_certain(same_shape(extents, x.shape)):
        return x
    return te.compute(extents, lambda *at: broadcast_element(x, at), name="expand")


@operator("Tile", since=6)
def tile(x: Tensor, repeats: Any) -> Tensor:
    counts, sizes = listed_sizes(repeats, "repeats", signed=True), shape_of(x)
    require(
        te.all(len(counts) == x.ndim, *(count >= 0 for count in counts)),
        lambda: f"repeats is {counts}, but must be 0 or more for each axis of {sizes}",
    )
    repeated = [axis for axis, count in enumerate(counts) if not is_certain(count == 1)]
    if not repeated:
        return x

    def element(*at: Expr) -> Expr:
        return x(*(i % sizes[axis] if axis in repeated else i for axis, i in enumerate(at)))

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
    channels = depth // area
    require(
        depth % area == 0, f"the {depth} channels must be a multiple of blocksize squared, {area}"
    )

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
    require(
        (height % blocksize == 0) & (width % blocksize == 0),
        f"the image, {height} by {width}, must divide into blocks of {blocksize}",
    )

    def element(n: Expr, d: Expr, row: Expr, column: Expr) -> Expr:
        c, within = (d % channels, d // channels) if mode == "DCR" else (d // area, d % area)
        down, across = unravel(within, (blocksize, blocksize))
        return x[n, c, row * blocksize + down, column * blocksize + across]

    extents = (batch, channels * area, height // blocksize, width // blocksize)
    return te.compute(extents, element, name="space_to_depth")
