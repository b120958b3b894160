from collections.abc import Mapping
from typing import Any

import onnx


def listed_outputs(model: onnx.ModelProto, results: Any) -> list[Any]:
    """What a back end returned, as a list of its own tensors. A sequence is a list within it."""
    if isinstance(results, Mapping):
        results = [results[port.name] for port in model.graph.output]
    return list(_listed(results if isinstance(results, list | tuple) else [results]))


def flat_tensors(values: list[Any]) -> list[Any]:
    """The tensors within some values, in order."""
    nested = (flat_tensors(value) if isinstance(value, list) else [value] for value in values)
    return [tensor for tensors in nested for tensor in tensors if tensor is not None]


def _listed(value: Any) -> Any:
    return [_listed(item) for item in value] if isinstance(value, list | tuple) else value
