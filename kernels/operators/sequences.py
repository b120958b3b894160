"""Sequences, which are lists of tensors, and optionals, which are a value or None.

Their length and presence are known while a model is traced, so none of these makes a kernel.
"""

from typing import Any

import numpy as np

from refcomp import te
from refcomp.errors import ExprError
from refcomp.kernels.operators.axes import normal_axis
from refcomp.kernels.operators.operands import integer, listed_sizes
from refcomp.kernels.operators.reshaping import squeeze, unsqueeze
from refcomp.kernels.operators.slicing import concat, pieces
from refcomp.kernels.registry import operator
from refcomp.kernels.static import shape_of, smaller
from refcomp.te import Tensor


def _place(sequence: list[Tensor], position: Any, last: int) -> int:
    """The place from 0 to `last` that `position` names; without one, `last`."""
    given = last if position is None else integer(position, "position")
    place = given + len(sequence) if given < 0 else given
    if not 0 <= place <= last:
        raise ExprError(f"position {given} is out of range for {len(sequence)} tensors")
    return place


@operator("SequenceEmpty", since=11)
def sequence_empty(*, dtype: int = 1) -> list[Tensor]:
    return []


@operator("SequenceConstruct", since=11)
def sequence_construct(*tensors: Tensor) -> list[Tensor]:
    if len(kinds := {tensor.dtype for tensor in tensors}) > 1:
        raise ExprError(f"a sequence has one dtype, but got {' and '.join(sorted(kinds))}")
    return list(tensors)


@operator("SequenceLength", since=11)
def sequence_length(sequence: list[Tensor]) -> Tensor:
    return te.constant(np.int64(len(sequence)), name="length")


@operator("SequenceAt", since=11)
def sequence_at(sequence: list[Tensor], position: Any) -> Tensor:
    return sequence[_place(sequence, position, len(sequence) - 1)]


@operator("SequenceInsert", since=11)
def sequence_insert(sequence: list[Tensor], tensor: Tensor, position: Any = None) -> list[Tensor]:
    place = _place(sequence, position, len(sequence))
    return sequence_construct(*sequence[:place], tensor, *sequence[place:])


@operator("SequenceErase", since=11)
def sequence_erase(sequence: list[Tensor], position: Any = None) -> list[Tensor]:
    place = _place(sequence, position, len(sequence) - 1)
    return sequence[:place] + sequence[place + 1 :]


@operator("SplitToSequence", since=11)
def split_to_sequence(
    x: Tensor, split: Any = None, *, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    axis = normal_axis(axis, x.ndim)
    if split is not None and (split.ndim if isinstance(split, Tensor) else np.ndim(split)):
        return list(pieces(x, axis, listed_sizes(split, "split", signed=True)))
    size, length = shape_of(x)[axis], integer(1 if split is None else split, "split", least=1)
    count = int((size + length - 1) // length)
    parts = pieces(x, axis, [smaller(length, size - n * length) for n in range(count)])
    return [part if keepdims or split is not None else squeeze(part, [axis]) for part in parts]


@operator("ConcatFromSequence", since=11)
def concat_from_sequence(sequence: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    return concat(*(unsqueeze(x, [axis]) if new_axis else x for x in sequence), axis=axis)


@operator("Optional", since=15)
def optional(element: Any = None, *, type: Any = None) -> Any:
    return element


@operator("OptionalHasElement", since=15)
def optional_has_element(element: Any = None) -> Tensor:
    return te.constant(element is not None, name="has_element")


@operator("OptionalGetElement", since=15)
def optional_get_element(element: Any = None) -> Any:
    if element is None:
        raise ExprError("the optional is empty; test it with OptionalHasElement first")
    return element
