"""An operator registered with PyTorch, which is how `torch.compile` keeps it in its graph.

Dynamo follows `call_in_graph`. It must not follow refcomp itself, so it is told that the functions
which lead there give constants, and these take and give nothing but plain values.
"""

import threading
import uuid
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch

from refcomp.compiler.dispatch import Request
from refcomp.functions.function_trace import trace_function
from refcomp.functions.operators import ARRAY, Operator, jit_functions
from refcomp.functions.torch_tensors import TORCH_TENSORS, input_gradients, refuse_out
from refcomp.ir.constants import value_at

_operators: dict[str, Operator] = {}  # by their names in torch.ops.refcomp
_gives_tuple: dict[str, bool] = {}
_lock = threading.Lock()


def call_in_graph(
    token: str, args: Sequence[Any], kwargs: Mapping[str, Any], out: list[Any] | None
) -> Any:
    """A call of the jitted function that has this token."""
    values = [*args, *kwargs.values()]
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    constants = [ARRAY if isinstance(value, torch.Tensor) else _fixed(value) for value in values]
    return call_registered(_name_for(token, tuple(kwargs), *constants), tensors, out)


def call_registered(name: str, tensors: list[Any], out: list[Any] | None) -> Any:
    results = list(getattr(torch.ops.refcomp, name)(*tensors))
    for number, target in enumerate(out or ()):
        if target is not None:
            _refuse_out(name, results[number].requires_grad)
            results[number] = target.copy_(results[number])
    return tuple(results) if _is_tuple(name) else results[0]


def _fixed(value: Any) -> Any:
    """Dynamo makes a symbol of a number that has changed, but a constant must stay one."""
    if isinstance(value, (int, float)):
        return torch.fx.experimental.symbolic_shapes.guard_scalar(value)
    return type(value)(map(_fixed, value)) if type(value) in (list, tuple) else value


@torch.compiler.assume_constant_result
def _name_for(token: str, keywords: tuple[str, ...], *values: Any) -> str:
    has_constants = any(value is not ARRAY for value in values)
    return registered(jit_functions[token].operator(values, keywords, has_constants)).__name__


@torch.compiler.assume_constant_result
def _is_tuple(name: str) -> bool:
    return _gives_tuple[name]


@torch.compiler.assume_constant_result
def _refuse_out(name: str, requires_grad: bool) -> None:
    if requires_grad:
        refuse_out(_operators[name], [])


def registered(operator: Operator) -> Any:
    """Its name is new in each process, since PyTorch's caches on disk know an operator by name."""
    with _lock:
        if "torch" not in operator.derived:
            stem = "".join(filter(str.isalnum, ascii(operator.definition.name)))
            operator.derived["torch"] = _register(f"jit_{stem}_{uuid.uuid4().hex}", operator)
    return operator.derived["torch"]


def _register(name: str, operator: Operator) -> Any:
    def run(*tensors: Any) -> list[Any]:
        results = operator.run(TORCH_TENSORS, tensors)
        _gives_tuple[name] = isinstance(results, tuple)
        return list(results) if _gives_tuple[name] else [results]

    def remember(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.save_for_backward(*inputs)
        ctx.set_materialize_grads(False)

    def backward(context: Any, heads: Sequence[Any]) -> Any:
        def call(gradients: Operator, tensors: list[Any], out: None) -> Any:
            return registered(gradients)(*tensors)

        inputs, are_needed = context.saved_tensors, context.needs_input_grad
        return tuple(input_gradients(operator, inputs, are_needed, heads, call))

    parameters = ", ".join(f"Tensor input{n}" for n in range(len(operator.definition.inputs)))
    schema = f"({parameters}) -> Tensor[]"
    custom = torch.library.custom_op(f"refcomp::{name}", run, mutates_args=(), schema=schema)
    custom.register_fake(partial(_fake_results, name))
    custom.register_autograd(backward, setup_context=remember)
    _operators[name] = operator
    return getattr(torch.ops.refcomp, name)


def _fake_results(name: str, *tensors: Any) -> list[Any]:
    """A size that PyTorch holds open is open in the trace too, and its guards become PyTorch's."""
    operator = _operators[name]
    hints = [[getattr(getattr(n, "node", n), "hint", n) for n in x.shape] for x in tensors]
    operands = operator.operands(hints, [tensor.dtype for tensor in tensors])
    dimensions = {(i, axis): n for i, x in enumerate(tensors) for axis, n in enumerate(x.shape)}
    changing = {at: str(n) for at, n in dimensions.items() if isinstance(n, torch.SymInt)}
    trace = trace_function(operator.definition, Request((), operands, changing=changing))
    extents = {(i, axis): trace.inputs[i].extents[axis] for i, axis in dimensions}
    sizes: dict[Any, Any] = {extents[at]: dimensions[at] for at in changing}
    evaluate = partial(value_at, values=sizes)
    for at in changing:
        torch._check(dimensions[at] == evaluate(extents[at]))
    for guard in trace.events:
        torch._check(evaluate(guard.condition))
    _gives_tuple[name] = trace.nesting is not None
    shapes = (tuple(max(evaluate(size), 0) for size in t.extents) for t in trace.results)
    return [
        *map(TORCH_TENSORS.empty, shapes, (TORCH_TENSORS.dtype(t.dtype) for t in trace.results))
    ]
