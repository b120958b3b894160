"""PyTorch's tensors as the arguments and results of a call, which autograd then follows."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from refcomp.errors import ArgumentError
from refcomp.functions.array_libraries import NUMPY, ArrayLibrary
from refcomp.functions.gradients import backward_of
from refcomp.functions.operators import Operator
from refcomp.ir.dtypes import canonical
from refcomp.runtime.dlpack import as_array

_CPU = torch.device("cpu")


class _PyTorch(ArrayLibrary):
    priority = 2
    address = staticmethod(torch.Tensor.data_ptr)

    def call(self, operator: Operator, arrays: list[Any], out: list[Any] | None) -> Any:
        if torch._C._len_torch_dispatch_stack() or torch._C._is_tracing():
            return _TRACED.call(operator, arrays, out)  # so that the tracer sees the call
        if _may_need_derivatives(arrays if out is None else arrays + out):
            refuse_out(operator, out)
            return _Recorded.apply(operator, *map(as_tensor, arrays))
        return operator.run(self, arrays, out)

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
        steps = zip(array.shape, array.stride(), strict=True)
        count = array.numel() and 1 + sum((size - 1) * stride for size, stride in steps)
        return array.data_ptr(), array.data_ptr() + count * array.itemsize

    def dtype(self, name: str) -> Any:
        if not hasattr(torch, name):
            raise ArgumentError(f"a result is {name}, which PyTorch lacks; convert it with astype")
        return getattr(torch, name)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        return torch.empty(shape, dtype=dtype, device=_CPU)

    def as_numpy(self, array: Any) -> Any:
        return as_array(array.detach(), "a tensor")


class _Traced(_PyTorch):
    """Tensors that may have no memory, such as the fake ones on which `torch.export` traces."""

    priority = 3

    def call(self, operator: Operator, arrays: list[Any], out: list[Any] | None) -> Any:
        from refcomp.functions.torch_operators import call_registered, registered

        return call_registered(registered(operator).__name__, [*map(as_tensor, arrays)], out)


PYTORCH, _TRACED = _PyTorch(), _Traced()


def library_for(kind: type) -> ArrayLibrary:
    return PYTORCH if kind in (torch.Tensor, torch.nn.Parameter) else _TRACED


def _may_need_derivatives(arrays: Sequence[Any]) -> bool:
    """In forward mode too, where autograd then refuses a tangent and does not lose it."""
    if torch.is_grad_enabled():
        for array in arrays:
            if getattr(array, "requires_grad", False):
                return True
    return forward_ad._current_level >= 0


def as_tensor(value: Any, what: str = "an argument") -> Any:
    """A copy, if it is another library's array."""
    if isinstance(value, torch.Tensor):
        return value
    array = NUMPY.dense(value, what)
    tensor = PYTORCH.empty(array.shape, PYTORCH.dtype(canonical(array.dtype)))
    np.copyto(PYTORCH.as_numpy(tensor), array)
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


class _Recorded(torch.autograd.Function):
    """The eager way into autograd. That of a registered operator takes several times as long."""

    @staticmethod
    def forward(context: Any, operator: Operator, *tensors: Any) -> Any:
        context.operator = operator
        context.save_for_backward(*tensors)
        context.set_materialize_grads(False)
        return operator.run(PYTORCH, tensors)

    @staticmethod
    def backward(context: Any, *heads: Any) -> Any:
        inputs, are_needed = context.saved_tensors, context.needs_input_grad[1:]
        return None, *input_gradients(context.operator, inputs, are_needed, heads, PYTORCH.call)
