import tempfile
from pathlib import Path
from typing import Any

import _tools  # MNN's converter. Its wrapper in MNN.tools reports usage over the network.
import MNN
import numpy as np
import onnx

from refcomp.conformance.adapters.tensor_files import fed_inputs

VERSION = MNN.version()
_DTYPES = {"float32": MNN.expr.float, "int32": MNN.expr.int, "uint8": MNN.expr.uint8}


def prepare(model: onnx.ModelProto) -> Any:
    """Convert a model for MNN, and load it for the CPU."""
    for port in (*fed_inputs(model), *model.graph.output):
        kind = port.type.tensor_type.elem_type
        if not kind or onnx.helper.tensor_dtype_to_np_dtype(kind).name not in _DTYPES:
            raise NotImplementedError(f"MNN has no NumPy form for the type of {port.name}")
    names = [[port.name for port in ports] for ports in (fed_inputs(model), model.graph.output)]
    with tempfile.TemporaryDirectory() as folder:
        source, converted = str(Path(folder, "model.onnx")), str(Path(folder, "model.mnn"))
        onnx.save(model, source)
        _tools.mnnconvert(["", "-f", "ONNX", "--modelFile", source, "--MNNModel", converted])
        if not Path(converted).exists():
            raise NotImplementedError("MNN's converter declines the model")
        module = MNN.nn.load_module_from_file(converted, *names, thread_num=1)

    def run(inputs: dict[str, Any]) -> Any:
        if not (results := module.forward([*map(_to_mnn, inputs.values())])):
            raise RuntimeError("MNN returns no outputs, which is how it reports a failure")
        return [*map(_from_mnn, results)]

    return run


def _to_mnn(array: Any) -> Any:
    variable = MNN.expr.placeholder(list(array.shape), MNN.expr.NCHW, _DTYPES[array.dtype.name])
    if array.size:
        variable.write(np.ascontiguousarray(array))
    return variable


def _from_mnn(variable: Any) -> Any:
    plain = MNN.expr.convert(variable, MNN.expr.NCHW)
    if 0 in plain.shape:  # which cannot be read
        dtype = next(name for name, kind in _DTYPES.items() if kind == plain.dtype)
        return np.empty(plain.shape, dtype)
    return np.array(plain.read()).reshape(plain.shape)
