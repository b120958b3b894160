"""PyTorch's tensors as the arguments and results of a call."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from refcomp.errors import ArgumentError
from refcomp.functions.array_libraries import NUMPY, ArrayLibrary
from refcomp.functions.gradients import backward_of
from refcomp.functions.operators import Operator
from refcomp.ir.dtypes import canonical
from refcomp.runtime.dlpack import as_array

_CPU = torch.device("cpu")


class TorchTensors(ArrayLibrary):
    """The memory of tensors. A call through this class alone is not seen by autograd."""

    address = staticmethod(torch.Tensor.data_ptr)

    def dense(self, value: Any, what: str) -> Any:
        tensor = value if isinstance(value, torch.Tensor) else as_tensor(value, what)
        if not (tensor.is_cpu and tensor.layout is torch.strided):
            raise _out_of_reach(tensor, what)
        if tensor.is_contiguous() and not tensor.is_neg() and tensor.data_ptr():
            return tensor
        return self.empty(tensor.shape, tensor.dtype).copy_(tensor.detach())

    def writable(self, value: Any, what: str) -> Any:
        if not isinstance(value, torch.Tensor):
            raise ArgumentError(f"{what} must be a torch.Tensor, not a {type(value).__name__}")
        if not (value.is_cpu and value.layout is torch.strided):
            raise _out_of_reach(value, what)
        torch.autograd.graph.increment_version(value)  # so autograd knows of a stale saved tensor
        return value

    def span(self, array: Any) -> tuple[int, int]:
        if array.is_contiguous():
            return (start := array.data_ptr()), start + array.nbytes
        steps = zip(array.shape, array.stride(), strict=True)
        count = array.numel() and 1 + sum((size - 1) * stride for size, stride in steps)
        return array.data_ptr(), array.data_ptr() + count * array.itemsize

    def dtype(self, name: str) -> Any:
        if not hasattr(torch, name):
            raise ArgumentError(f"a result is {name}, which PyTorch lacks; convert it with astype")
        return getattr(torch, name)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        return torch.empty(size=shape, dtype=dtype, device=_CPU)  # by keyword, it parses faster

    def as_numpy(self, array: Any) -> Any:
        return as_array(array.detach(), "a tensor")


TORCH_TENSORS = TorchTensors()


def as_tensor(value: Any, what: str = "an argument") -> Any:
    """A copy, if it is another library's array."""
    if isinstance(value, torch.Tensor):
        return value
    array = NUMPY.dense(value, what)
    tensor = TORCH_TENSORS.empty(array.shape, TORCH_TENSORS.dtype(canonical(array.dtype)))
    np.copyto(TORCH_TENSORS.as_numpy(tensor), array)
    return tensor


def refuse_out(operator: Operator, out: list[Any] | None) -> None:
    if out is not None:
        raise ArgumentError(
            f"autograd cannot follow out= of {operator.definition.name}, but a tensor requires a "
            "gradient. Omit out=, or call it under torch.no_grad()"
        )


def _out_of_reach(tensor: Any, what: str) -> ArgumentError:
    if tensor.is_cpu:
        return ArgumentError(f"{what} has the layout {tensor.layout}; call .to_dense() on it")
    return ArgumentError(f"{what} is on the device {tensor.device}; call .cpu() on it")


def input_gradients(
    operator: Operator,
    inputs: Sequence[Any],
    are_needed: Sequence[bool],
    heads: Sequence[Any],
    call: Callable[[Operator, list[Any], None], Any],
) -> list[Any]:
    """A gradient or None for each input. A head is None if its result was not used."""
    wanted = [number for number, is_needed in enumerate(are_needed) if is_needed]
    given = {
        n: head for n, head in enumerate(heads) if head is not None and head.is_floating_point()
    }
    found = {}
    if given:
        gradients = call(backward_of(operator, wanted, [*given]), [*inputs, *given.values()], None)
        found = dict(zip(wanted, gradients, strict=True))
    return [*map(found.get, range(len(inputs)))]
