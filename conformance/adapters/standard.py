import inspect
from typing import Any

import onnx


def prepare_backend(backend: Any, model: onnx.ModelProto, **options: Any) -> Any:
    """Prepare a model through the interface of `onnx.backend.base.Backend`."""
    if inspect.isclass(backend) and inspect.isfunction(inspect.getattr_static(backend, "prepare")):
        backend = backend()  # its methods are not class methods
    if hasattr(backend, "is_compatible") and not backend.is_compatible(model):
        raise NotImplementedError("the back end says that the model is not compatible")
    prepared = backend.prepare(model, "CPU", **options)
    return lambda inputs: prepared.run(list(inputs.values()))
