import inspect
from functools import partial
from typing import Any

from refcomp.conformance.adapters.optimizer import prepare_optimized
from refcomp.conformance.adapters.standard import prepare_backend


def preparer(backend: Any) -> Any:
    """`prepare(model)` for an ONNX back end, for `run(model, inputs)`, or for `optimize(model)`."""
    if hasattr(backend, "prepare"):
        return partial(prepare_backend, backend)
    function = getattr(backend, "run", backend)
    parameters = inspect.signature(function).parameters.values() if callable(function) else ()
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    needed = sum(p.default is p.empty for p in positional)
    if not callable(function) or inspect.isclass(function) or needed > 2:
        raise TypeError(
            "it has no `prepare`, and is neither run(model, inputs) nor optimize(model)"
        )
    if needed == 2:
        return lambda model: partial(function, model)
    return partial(prepare_optimized, function)
