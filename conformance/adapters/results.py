from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx


def listed_outputs(model: onnx.ModelProto, results: Any) -> list[Any]:
    """What a back end returned, as a list of arrays. A sequence is a list within it."""
    if isinstance(results, Mapping):
        results = [results[port.name] for port in model.graph.output]
    return [
        _plain(value) for value in (results if isinstance(results, list | tuple) else [results])
    ]


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if value is None else np.array(value)
