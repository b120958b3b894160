import sys
from functools import partial
from typing import Any

import onnx

# Importing openvino imports its model converter, which reports usage over the network.
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
import openvino  # noqa: E402

VERSION = openvino.__version__
REFUSALS = "No conversion rule"
_CORE = openvino.Core()
# By default it may compute a float32 model in bfloat16.
_SETTINGS = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}


def prepare(model: onnx.ModelProto) -> Any:
    """Compile a model for OpenVINO's CPU device."""
    for port in (*model.graph.input, *model.graph.output):
        if not 0 < port.type.tensor_type.elem_type < onnx.TensorProto.BFLOAT16:
            raise NotImplementedError(f"OpenVINO has no NumPy form for the type of {port.name}")
    compiled = _CORE.compile_model(_CORE.read_model(model.SerializeToString()), "CPU", _SETTINGS)
    return partial(_run, compiled)


def _run(compiled: Any, inputs: dict[str, Any]) -> Any:
    # An input may take the name of an output that it is passed to, or be dropped if it is unused.
    arrays = list(inputs.values())
    if len(compiled.inputs) != len(arrays):
        arrays = [inputs[name] for port in compiled.inputs for name in port.names if name in inputs]
    return list(compiled(arrays).to_tuple())
