from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

VERSION = onnx.__version__


def run(model: onnx.ModelProto, inputs: dict[str, Any]) -> Any:
    """Run a model on ONNX's reference evaluator."""
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, inputs)
