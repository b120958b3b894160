from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

VERSION = onnx.__version__


def prepare(model: onnx.ModelProto) -> Any:
    """Give a model to ONNX's reference evaluator."""
    evaluator = ReferenceEvaluator(model)
    return np.errstate(all="ignore")(lambda inputs: evaluator.run(None, inputs))
