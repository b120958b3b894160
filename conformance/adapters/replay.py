import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from refcomp.conformance.adapters.results import listed_outputs
from refcomp.conformance.adapters.tensor_files import fed_inputs, read_values


def replay(folder: Path, run: Any) -> None:
    """Run the case in a folder, and exit with 1 if an output is out of its bounds."""
    model, data = onnx.load(folder / "model.onnx"), folder / "test_data_set_0"
    ports = fed_inputs(model)
    inputs = dict(zip([p.name for p in ports], read_values(data, "input", ports), strict=True))
    actual = _flat(listed_outputs(model, run(model, inputs)))
    if not (folder / "bounds.npz").exists():
        return print("The back end runs the model. No right answer is known.")
    expected = _flat(read_values(data, "output", model.graph.output))
    if len(actual) != len(expected):
        sys.exit(f"there are {len(actual)} output tensors, but should be {len(expected)}")
    bounds = np.load(folder / "bounds.npz")
    for n, (found, wanted) in enumerate(zip(actual, expected, strict=True)):
        if f"low_{n}" not in bounds:
            right = found.astype(str).tolist() == wanted.astype(str).tolist()
        elif right := (found.dtype, found.shape) == (wanted.dtype, wanted.shape):
            low, high, nan = (bounds[f"{field}_{n}"] for field in ("low", "high", "nan"))
            x = found.astype(low.dtype)
            right = (((low <= x) & (x <= high)) | (nan & (x != x))).all()
        if not right:
            sys.exit(f"inputs: {inputs}\noutput {n} is\n{found!r}\nbut should be\n{wanted!r}")
    print("The back end gives a right result.")


def _flat(values: list[Any]) -> list[Any]:
    nested = (_flat(value) if isinstance(value, list) else [value] for value in values)
    return [tensor for tensors in nested for tensor in tensors if tensor is not None]
