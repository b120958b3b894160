import copy
from typing import Any

import numpy as np
import onnx

from refcomp.conformance.adapters.results import flat_tensors, listed_outputs


class Breach(Exception):
    """A fault that no output's values show. Its arguments are a symptom and a message."""


def run_calls(prepare: Any, model: onnx.ModelProto, calls: list[dict[str, Any]]) -> list[Any]:
    """Prepare a model once, and list its outputs for each call's inputs.

    Raises `Breach` if a call changes an array that belongs to the caller: an input, or what an
    earlier call was given or returned.
    """
    ports = onnx.ModelProto(graph={"output": model.graph.output})  # `prepare` may edit the model
    run, outputs = prepare(model), []
    lent: dict[str, tuple[Any, Any]] = {}  # by description: an array, and what it must still hold
    given: dict[str, Any] = {}
    returned: list[Any] = []
    for number, inputs in enumerate(calls, 1):
        # Programs pass new arrays, or refill their own. Each way hides some stale state.
        spare, given = given if number % 2 else {}, {}
        for name, value in inputs.items():
            if _can_refill(spare.get(name), value, returned):
                given[name] = spare[name]
                given[name][...] = value
                del lent[f"the input {name} of call {number - 1}"]
            else:
                given[name] = copy.deepcopy(value)
            lent[f"the input {name} of call {number}"] = given[name], value
        results = listed_outputs(ports, run(dict(given)))
        outputs.append(_copied(results))
        for what, (now, before) in lent.items():
            if _contents(now) != _contents(before):
                kind = "input" if what.startswith("the input") else "result"
                raise Breach(f"overwritten {kind}", f"call {number} overwrites {what}")
        for port, now, before in zip(ports.graph.output, results, outputs[-1], strict=False):
            lent[f"the output {port.name} of call {number}"] = now, before
        returned += flat_tensors(results)
    return outputs


def _can_refill(array: Any, value: Any, returned: list[Any]) -> bool:
    """A result may be a view of an input, which must then stay as it is."""
    arrays = isinstance(array, np.ndarray) and isinstance(value, np.ndarray)
    fits = arrays and array.shape == value.shape and array.flags.writeable
    return fits and not any(np.may_share_memory(array, np.asarray(x)) for x in returned)


def _copied(value: Any) -> Any:
    if isinstance(value, list):
        return [_copied(item) for item in value]
    return None if value is None else np.asarray(value).copy()


def _contents(value: Any) -> list[Any]:
    arrays = map(np.asarray, flat_tensors([value]))
    return [(x.shape, repr(x.tolist()) if x.dtype == object else x.tobytes()) for x in arrays]
