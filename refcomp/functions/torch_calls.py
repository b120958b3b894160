"""A call on PyTorch's tensors: straight to the kernels, into autograd, or into a traced graph."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from refcomp.functions.array_libraries import ArrayLibrary
from refcomp.functions.operators import Operator
from refcomp.functions.torch_tensors import TorchTensors, as_tensor, input_gradients, refuse_out


class _Eager(TorchTensors):
    priority = 2

    def call(self, operator: Operator, arrays: list[Any], out: list[Any] | None) -> Any:
        if torch._C._len_torch_dispatch_stack() or torch._C._is_tracing():
            return _TRACED.call(operator, arrays, out)  # so that the tracer sees the call
        if _may_need_derivatives(arrays if out is None else arrays + out):
            refuse_out(operator, out)
            return _Recorded.apply(operator, *map(as_tensor, arrays))
        return operator.run(self, arrays, out)


class _Traced(TorchTensors):
    """Tensors that may have no memory, such as the fake ones on which `torch.export` traces."""

    priority = 3

    def call(self, operator: Operator, arrays: list[Any], out: list[Any] | None) -> Any:
        from refcomp.functions.torch_operators import call_registered, registered

        return call_registered(registered(operator).__name__, [*map(as_tensor, arrays)], out)


_EAGER, _TRACED = _Eager(), _Traced()


def library_for(kind: type) -> ArrayLibrary:
    return _EAGER if kind in (torch.Tensor, torch.nn.Parameter) else _TRACED


def _may_need_derivatives(arrays: Sequence[Any]) -> bool:
    """In forward mode too, where autograd then refuses a tangent and does not lose it."""
    if torch.is_grad_enabled():
        for array in arrays:
            if getattr(array, "requires_grad", False):
                return True
    return forward_ad._current_level >= 0


class _Recorded(torch.autograd.Function):
    """The eager way into autograd. That of a registered operator takes several times as long."""

    @staticmethod
    def forward(context: Any, operator: Operator, *tensors: Any) -> Any:
        context.operator = operator
        context.save_for_backward(*tensors)
        context.set_materialize_grads(False)
        return operator.run(_EAGER, tensors)

    @staticmethod
    def backward(context: Any, *heads: Any) -> Any:
        inputs, are_needed = context.saved_tensors, context.needs_input_grad[1:]
        return None, *input_gradients(context.operator, inputs, are_needed, heads, _EAGER.call)
