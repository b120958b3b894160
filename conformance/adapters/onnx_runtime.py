import ctypes
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnxruntime

VERSION = onnxruntime.__version__
REFUSALS = "is not a registered function"


def prepare(model: onnx.ModelProto) -> Any:
    """Prepare a model for ONNX Runtime's CPU provider, with its default optimizations."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    ports = (*model.graph.input, *model.graph.output)
    if all(port.type.tensor_type.elem_type < onnx.TensorProto.BFLOAT16 for port in ports):
        return partial(session.run, None)
    return partial(_run_on_values, session)


def _run_on_values(session: Any, inputs: dict[str, Any]) -> Any:
    """`session.run` takes and gives only the dtypes that NumPy has by itself."""
    values = {name: _to_runtime(array) for name, array in inputs.items()}
    return [_from_runtime(value) for value in session.run_with_ort_values(None, values)]


def _to_runtime(array: Any) -> Any:
    tensor = onnx.numpy_helper.from_array(array)
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(array.shape, tensor.data_type)
    if value.tensor_size_in_bytes() != len(tensor.raw_data):
        raise NotImplementedError(f"ONNX Runtime stores {array.dtype} in another way")
    ctypes.memmove(value.data_ptr(), tensor.raw_data, len(tensor.raw_data))
    return value


def _from_runtime(value: Any) -> np.ndarray[Any, Any]:
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    tensor = onnx.TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=data)
    return onnx.numpy_helper.to_array(tensor)
