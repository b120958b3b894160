"""A network as JSON and params, and back, without loss.

The JSON follows `refcomp.graph.ir`: an object is `{"Class": {field: value}}`, a tuple is a list,
and a mapping is `{"map": ...}`. A tensor names its array among the params.
"""

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp.graph import ir
from refcomp.graph.onnx_import import check_structure
from refcomp.runtime.formats.documents import listed, reading, to_json, typed
from refcomp.runtime.formats.params_format import tags_of

Arrays = dict[str, NDArray[Any]]

# For each class, what each field holds: a choice of types, with that of the items if it has any.
_FIELDS: dict[Any, dict[str, tuple[Any, Any]]] = {
    ir.Network: {"graph": (ir.Graph, None), "functions": (dict, ir.Function)},
    ir.Function: {"body": (ir.Graph, None), "attributes": (dict, object)},
    ir.Graph: {
        **dict.fromkeys(("inputs", "outputs"), (tuple, ir.Port)),
        "nodes": (tuple, ir.Node),
        "initializers": (dict, np.ndarray),
    },
    ir.Node: {
        **dict.fromkeys(("inputs", "outputs"), (tuple, str)),
        "opset": (int, None),
        "attributes": (dict, object),
    },
    ir.Port: {"type": (ir.ValueType | None, None)},
    ir.ValueType: {
        "dtype": (str | None, None),
        "shape": (tuple | None, int | str | None),
        "element": (ir.ValueType | None, None),
    },
    ir.Reference: {},
}
_CLASSES = {kind.__name__: kind for kind in _FIELDS}


def encode(network: ir.Network) -> tuple[bytes, Arrays]:
    """The main graph's initializers keep their names among the params."""
    initializers = network.graph.initializers
    arrays: Arrays = {}

    def tensor(array: NDArray[Any], key: str | None) -> Any:
        if array.dtype == object:
            return {"strings": [array.shape, [encoded(text) for text in array.flat]]}
        if key is None:
            key = f"#{len(arrays)}"
            while key in initializers:
                key += "#"
        # A dtype that the params format has no tag for is stored as bytes.
        has_tag = array.dtype.name in tags_of("current")
        arrays[key] = array if has_tag else np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        return {"tensor": [key, array.dtype.name, array.shape]}

    def encoded(value: Any, key: str | None = None) -> Any:
        match value:
            case np.ndarray():
                return tensor(value, key)
            case tuple():
                return [encoded(item) for item in value]
            case Mapping():
                named = value is initializers
                return {"map": {k: encoded(v, k if named else None) for k, v in value.items()}}
            case float() if not math.isfinite(value):
                return {"float": str(value)}
            case bytes():
                return {"bytes": value.hex()}
        if type(value) not in _FIELDS:
            return value
        fields = {f.name: encoded(getattr(value, f.name)) for f in dataclasses.fields(value)}
        return {type(value).__name__: fields}

    return to_json(encoded(network)), arrays


def decode(text: bytes, arrays: Mapping[str, NDArray[Any]]) -> ir.Network:
    """The inverse of `encode`. A network that an import would not have given is a FormatError."""

    def decoded(value: Any) -> Any:
        if not isinstance(value, dict):
            return tuple(map(decoded, value)) if isinstance(value, list) else value
        ((tag, content),) = value.items()
        match tag, content:
            case "tensor", [key, dtype, shape]:
                array = arrays[key].reshape(-1).view(typed(dtype, str)).reshape(listed(shape, int))
                array.flags.writeable = False
                return array
            case "strings", [shape, texts]:
                return np.array(decoded(texts), object).reshape(listed(shape, int))
            case "map", _:
                return {key: decoded(item) for key, item in content.items()}
            case "float", _:
                return float(content)
            case "bytes", _:
                return bytes.fromhex(content)
        return _built(_CLASSES[tag], {name: decoded(item) for name, item in content.items()})

    with reading("model.json"):
        network = typed(decoded(json.loads(text)), ir.Network)
        check_structure(network)
        return network


def _built(kind: Any, fields: dict[str, Any]) -> Any:
    for name, value in fields.items():
        whole, part = _FIELDS[kind].get(name, (str, None))
        items = value.values() if isinstance(value, dict) else value if part and value else ()
        if not isinstance(value, whole) or not all(isinstance(item, part) for item in items):
            raise TypeError(f"the {name} of a {kind.__name__} is of the wrong type")
    return kind(**fields)
