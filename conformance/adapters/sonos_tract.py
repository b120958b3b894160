import tempfile
from pathlib import Path
from typing import Any

import onnx
import tract

VERSION = tract.version()
REFUSALS = r"not const|(be|as) a const|shape input is variable"


def prepare(model: onnx.ModelProto) -> Any:
    """Load a model into tract, and optimize it."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        runnable = tract.onnx().load(str(path)).into_model().into_runnable()
    return lambda inputs: [y.to_numpy().copy() for y in runnable.run(list(inputs.values()))]
