import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

import onnx
from tinygrad.nn.onnx import OnnxRunner

VERSION = metadata.version("tinygrad")


def prepare(model: onnx.ModelProto) -> Any:
    """Give a model to tinygrad's runner, on the device that the variable DEV names."""
    folder = tempfile.TemporaryDirectory()
    onnx.save(model, path := Path(folder.name, "model.onnx"))
    runner = OnnxRunner(path)
    runner.folder = folder  # it reads the weights from the file when it first needs them
    return lambda inputs: {name: y.numpy() for name, y in runner(inputs).items()}
