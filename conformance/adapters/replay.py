import faulthandler
import sys
import traceback
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from refcomp.conformance.adapters.calls import Breach, run_calls
from refcomp.conformance.adapters.results import flat_tensors
from refcomp.conformance.adapters.tensor_files import (
    bounds_file,
    data_sets,
    fed_inputs,
    read_values,
)


def replay(folder: Path, prepare: Any, raises: str = "", seconds: float = 0) -> None:
    """Run the case in a folder, and exit with 1 if the fault shows.

    That is an output out of its bounds, the exception that it `raises`, or no end in `seconds`.
    """
    model = onnx.load(folder / "model.onnx")
    ports, outputs = fed_inputs(model), list(model.graph.output)
    names, sets = [port.name for port in ports], data_sets(folder)
    calls = [dict(zip(names, read_values(data, "input", ports), strict=True)) for data in sets]
    if seconds:
        faulthandler.dump_traceback_later(seconds, exit=True)
    try:
        results = run_calls(prepare, model, calls)
    except Breach as breach:
        sys.exit(breach.args[1])
    except Exception as error:
        if raises not in (kind.__name__ for kind in type(error).__mro__):
            raise
        sys.exit(traceback.format_exc())
    faulthandler.cancel_dump_traceback_later()
    if not bounds_file(folder, 0).exists():
        return print("The back end runs the model. No right answer is known.")
    np.set_printoptions(floatmode="unique")
    for number, data in enumerate(sets):
        expected = flat_tensors(read_values(data, "output", outputs))
        bounds = np.load(bounds_file(folder, number))
        if fault := _fault(flat_tensors(results[number]), expected, bounds):
            sys.exit(f"inputs of call {number + 1}: {calls[number]}\n{fault}")
    print("The back end gives a right result.")


def _fault(actual: list[Any], expected: list[Any], bounds: Any) -> str:
    if len(actual) != len(expected):
        return f"there are {len(actual)} output tensors, but should be {len(expected)}"
    for n, (found, wanted) in enumerate(zip(actual, expected, strict=True)):
        if f"low_{n}" not in bounds:
            right = found.astype(str).tolist() == wanted.astype(str).tolist()
        elif right := (found.dtype, found.shape) == (wanted.dtype, wanted.shape):
            low, high, nan = (bounds[f"{field}_{n}"] for field in ("low", "high", "nan"))
            x = found.astype(low.dtype)
            right = (((low <= x) & (x <= high)) | (nan & (x != x))).all()
        if not right:
            return f"output {n} is\n{found!r}\nbut should be\n{wanted!r}"
    return ""
