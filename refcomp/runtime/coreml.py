"""Running a Core ML model, which only macOS can do."""

import os
import platform
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp.errors import UnsupportedError
from refcomp.runtime.formats.archives import FilePath

SUFFIX = ".mlmodel"


def require_macos() -> None:
    if platform.system() != "Darwin":
        raise UnsupportedError(
            f"Core ML runs only on macOS, and this is {platform.system()}. Here, "
            "`refcomp compile -f coreml` can write a model to take there"
        )
    if find_spec("coremltools") is None:
        raise UnsupportedError("running a Core ML model needs: pip install coremltools")


def load_specification(path: FilePath) -> Any:
    require_macos()
    import coremltools

    return coremltools.utils.load_spec(os.fspath(path))


def predictor(specification: Any) -> Callable[..., list[NDArray[Any]]]:
    """A function from the inputs to the outputs, in order. Only on the CPU is float32 kept."""
    import coremltools

    model = coremltools.models.MLModel(
        specification, compute_units=coremltools.ComputeUnit.CPU_ONLY
    )
    ports = specification.description

    def predict(*arrays: NDArray[Any]) -> list[NDArray[Any]]:
        results = model.predict({p.name: x for p, x in zip(ports.input, arrays, strict=True)})
        return [
            np.reshape(results[p.name], p.type.multiArrayType.shape).astype(np.float32)
            for p in ports.output
        ]

    return predict
