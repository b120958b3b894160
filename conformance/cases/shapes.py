"""Nodes that make tensors, or rearrange, cut, join and pad them."""

import math
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.strategies import DrawFn
from numpy.typing import NDArray

from refcomp.conformance.cases import values
from refcomp.conformance.cases.registry import NodeCase, generates
from refcomp.conformance.cases.schemas import type_code
from refcomp.conformance.cases.values import INDEX_TYPES
from refcomp.ir import dtypes
from refcomp.kernels.operators.axes import replaced

_SMALL = {"max_size": 17, "max_elements": 256}


def moved_data(draw: DrawFn, dtype: str, shape: Any = None, **limits: int) -> NDArray[Any]:
    """An array for an operator that only moves elements, so any value will do."""
    shape = draw(values.shapes(**limits)) if shape is None else shape
    return draw(values.arrays(dtype, shape, special=True))


def any_axis(draw: DrawFn, rank: int, opset: int) -> int:
    """An axis. Most operators have allowed negative ones since opset 11."""
    return draw(values.axis(rank, negative=opset >= 11))


def _with_lists(
    data: NDArray[Any],
    as_inputs: bool,
    lists: dict[str, Any],
    dtype: str = "int64",
    **attributes: Any,
) -> NodeCase:
    """A node whose lists of integers are attributes in old opsets, and inputs in new ones."""
    if not as_inputs:
        given = {name: items for name, items in lists.items() if items is not None}
        return NodeCase([data], attributes | given)
    inputs = [None if items is None else np.array(items, dtype) for items in lists.values()]
    while inputs and inputs[-1] is None:
        inputs.pop()
    constant = tuple(n for n, array in enumerate(inputs, 1) if array is not None)
    return NodeCase([data, *inputs], attributes, constant=constant)


@generates("Identity", "Size")
def _whole_tensor(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    return NodeCase([moved_data(draw, dtype)])


@generates("Shape")
def _shape(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    bound = st.integers(-6, 6)
    attributes = draw(values.optional_attributes(start=bound, end=bound)) if opset >= 15 else {}
    return NodeCase([moved_data(draw, dtype)], attributes)


@generates("Constant")
def _constant(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    name = {"int64": "value_int", "float32": "value_float"}.get(dtype)
    if name and opset >= 12 and draw(st.booleans()):
        value = moved_data(draw, dtype, max_rank=1, min_size=1)
        return NodeCase([], {name + "s" * value.ndim: value.tolist()})
    return NodeCase([], {"value": moved_data(draw, dtype, **_SMALL)})


@generates("ConstantOfShape", varies="T2")
def _constant_of_shape(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    by_default = dtype == "float32" and draw(st.booleans())
    attributes = {} if by_default else {"value": moved_data(draw, dtype, (1,))}
    return NodeCase([np.array(draw(values.shapes()), "int64")], attributes, constant=(0,))


@generates("Range")
def _range(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    unit = 0.25 if dtypes.is_float(dtype) else 1  # so that the length is beyond doubt
    start, limit = draw(st.integers(-40, 40)), draw(st.integers(-40, 40))
    delta = draw(st.sampled_from((1, -1, 2, -2, 3, -7, 100)))
    return NodeCase([np.array(n * unit, dtype) for n in (start, limit, delta)], constant=(0, 1, 2))


@generates("EyeLike")
def _eye_like(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    results = st.sampled_from(("float32", "float64", "int32", "int64")).map(type_code)
    attributes = draw(values.optional_attributes(k=st.integers(-7, 7), dtype=results))
    return NodeCase([moved_data(draw, dtype, min_rank=2, max_rank=2)], attributes)


@generates("Trilu")
def _trilu(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    k = [np.array(n, "int64") for n in draw(st.lists(st.integers(-7, 7), max_size=1))]
    attributes = draw(values.optional_attributes(upper=st.integers(0, 1)))
    return NodeCase([moved_data(draw, dtype, min_rank=2), *k], attributes)


@generates("OneHot", varies="T3")
def _one_hot(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    depth, shape = draw(values.sizes(1, 17)), draw(values.shapes(1, 3, **_SMALL))
    index_type, depth_type = (draw(st.sampled_from(("int64", "int32", "float32"))) for _ in "id")
    indices = draw(values.arrays("int64", shape, -depth - 1 if opset >= 11 else 0, depth + 1))
    axes = values.axis(len(shape) + 1, negative=opset >= 11)
    inputs = [
        indices.astype(index_type),
        np.array(depth, depth_type),
        moved_data(draw, dtype, (2,)),
    ]
    return NodeCase(inputs, draw(values.optional_attributes(axis=axes)), constant=(1,))


@generates("Reshape")
def _reshape(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    factors = draw(values.shapes(max_rank=5))

    def regrouped(sizes: list[int]) -> list[int]:
        cuts = sorted(draw(st.lists(st.integers(0, len(sizes)), max_size=3)))
        if math.prod(sizes) == 1 and not cuts:
            return []
        return [math.prod(sizes[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]

    old, new = regrouped(list(factors)), regrouped(draw(st.permutations(factors)))
    literal_zeros = opset >= 14 and draw(st.booleans())
    if not literal_zeros:
        new = old if 0 in new else new
        same = [axis for axis, size in enumerate(new) if old[axis : axis + 1] == [size]]
        copied = draw(st.sets(st.sampled_from(same))) if same else set()
        new = [0 if axis in copied else size for axis, size in enumerate(new)]
    if new and 0 not in old and draw(st.booleans()):
        new[draw(values.axis(len(new)))] = -1
    attributes: dict[str, Any] = {"allowzero": 1} if literal_zeros else {}
    return _with_lists(moved_data(draw, dtype, old), True, {"shape": new}, **attributes)


@generates("Flatten")
def _flatten(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    data = moved_data(draw, dtype, min_rank=1)
    axes = st.integers(-data.ndim if opset >= 11 else 0, data.ndim)
    return NodeCase([data], draw(values.optional_attributes(axis=axes)))


@generates("Squeeze")
def _squeeze(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    shape = list(draw(values.shapes(min_rank=1, max_rank=5)))
    axes = draw(values.axes(len(shape), negative=opset >= 11))
    for axis in axes:
        shape[axis] = 1
    listed = {"axes": axes if draw(st.booleans()) else None}
    return _with_lists(moved_data(draw, dtype, shape), opset >= 13, listed)


@generates("Unsqueeze")
def _unsqueeze(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    rank = draw(st.integers(1, 5))
    axes = draw(values.axes(rank, negative=opset >= 11))
    data = moved_data(draw, dtype, min_rank=rank - len(axes), max_rank=rank - len(axes))
    return _with_lists(data, opset >= 13, {"axes": axes})


@generates("Transpose")
def _transpose(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    data = moved_data(draw, dtype, max_rank=5)
    orders = st.permutations(range(data.ndim))
    return NodeCase([data], draw(values.optional_attributes(perm=orders)) if data.ndim else {})


@generates("Expand")
def _expand(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    own, other = draw(values.broadcasting_shapes(2))
    return _with_lists(moved_data(draw, dtype, own), True, {"shape": other})


@generates("Tile")
def _tile(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    data = moved_data(draw, dtype, min_rank=1, **_SMALL)
    repeats = [draw(st.sampled_from((1, 1, 2, 2, 3, 0))) for _ in data.shape]
    return _with_lists(data, True, {"repeats": repeats})


def _blocks(draw: DrawFn, dtype: str, has_mode: bool, powers: tuple[int, ...]) -> NodeCase:
    block, sizes = draw(st.integers(1, 3)), draw(values.shapes(4, 4, **_SMALL))
    shape = [size * block**power for size, power in zip(sizes, powers, strict=True)]
    modes = values.optional_attributes(mode=st.sampled_from(("DCR", "CRD")))
    attributes = {"blocksize": block, **(draw(modes) if has_mode else {})}
    return NodeCase([moved_data(draw, dtype, shape)], attributes)


@generates("DepthToSpace")
def _depth_to_space(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    return _blocks(draw, dtype, opset >= 11, (0, 2, 0, 0))


@generates("SpaceToDepth")
def _space_to_depth(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    return _blocks(draw, dtype, opset >= 28, (0, 0, 1, 1))


@generates("Slice")
def _slice(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    data, index_type = moved_data(draw, dtype, min_rank=1), draw(INDEX_TYPES)
    axes = draw(st.none() | values.axes(data.ndim, negative=opset >= 11))
    sizes = data.shape if axes is None else [data.shape[axis] for axis in axes]
    far = st.sampled_from(dtypes.integer_range(index_type))
    starts, ends = ([draw(st.integers(-n - 2, n + 2) | far) for n in sizes] for _ in "se")
    steps = [draw(st.sampled_from((1, -1, 2, -2, 3, -5))) for _ in sizes]
    stepped = opset >= 10 and draw(st.booleans())
    for n, (size, step) in enumerate(zip(sizes, steps, strict=True)):
        first, last = (bound + size if bound < 0 else bound for bound in (starts[n], ends[n]))
        if (first > last) != (stepped and step < 0) and draw(st.integers(0, 7)) < 7:
            starts[n], ends[n] = ends[n], starts[n]  # or most slices would be empty
    lists = {"starts": starts, "ends": ends, "axes": axes, "steps": steps if stepped else None}
    return _with_lists(data, opset >= 10, lists, index_type)


def _along_an_axis(draw: DrawFn, opset: int) -> tuple[list[int], int, list[int]]:
    """A shape, one of its axes, and the lengths of some parts along that axis."""
    shape = list(draw(values.shapes(min_rank=1, **_SMALL)))
    lengths = draw(st.lists(values.sizes(max_size=33), min_size=1, max_size=5))
    return shape, any_axis(draw, len(shape), opset), lengths


@generates("Concat")
def _concat(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    shape, axis, lengths = _along_an_axis(draw, opset)
    shapes = [replaced(shape, axis % len(shape), length) for length in lengths]
    return NodeCase([moved_data(draw, dtype, own) for own in shapes], {"axis": axis})


@generates("Split")
def _split(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    shape, axis, lengths = _along_an_axis(draw, opset)
    parts, listed = len(lengths), draw(st.booleans())
    shape[axis], attributes = sum(lengths), {"axis": axis}
    if not listed:
        length = max(lengths[0], 1)
        shape[axis] = parts * length
        if opset >= 18:
            shape[axis] -= draw(st.integers(0, min(parts, length) - 1))
            attributes["num_outputs"] = parts
    case = _with_lists(
        moved_data(draw, dtype, shape), opset >= 13, {"split": lengths if listed else None}
    )
    return NodeCase(case.inputs, {**case.attributes, **attributes}, parts, case.constant)


@generates("Pad")
def _pad(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    mode = draw(st.sampled_from(("constant", "edge", "reflect", *["wrap"] * (opset >= 19))))
    data = moved_data(draw, dtype, min_rank=1, min_size=int(mode != "constant"), **_SMALL)
    axes = draw(st.none() | values.axes(data.ndim)) if opset >= 18 else None
    sizes = data.shape if axes is None else [data.shape[axis] for axis in axes]
    # The standard does not say how removal combines with the other modes, or a wide reflection.
    widths = [
        st.integers(
            -(n // 2) if mode == "constant" else 0, min(n - 1, 3) if mode == "reflect" else 3
        )
        for n in sizes
    ]
    pads = [draw(width) for width in widths * 2]
    value = moved_data(draw, dtype, ()) if mode == "constant" and draw(st.booleans()) else None
    if opset < 11:
        fill = {} if value is None else {"value": draw(st.integers(-8, 8)) / 2}
        return NodeCase([data], {"mode": mode, "pads": pads, **fill})
    inputs = [data, np.array(pads, "int64"), value]
    if axes is None:
        return NodeCase(inputs[: 2 + (value is not None)], {"mode": mode}, constant=(1,))
    return NodeCase([*inputs, np.array(axes, draw(INDEX_TYPES))], {"mode": mode}, constant=(1, 3))


@generates("CenterCropPad")
def _center_crop_pad(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    data = moved_data(draw, dtype, min_rank=1, min_size=1, **_SMALL)
    attributes = draw(values.optional_attributes(axes=values.axes(data.ndim)))
    shape = [draw(st.integers(1, 8)) for _ in attributes.get("axes", data.shape)]
    return _with_lists(data, True, {"shape": shape}, draw(INDEX_TYPES), **attributes)
