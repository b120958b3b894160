from typing import Any

import numpy as np
import onnx
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

VERSION = tvm.__version__


def prepare(model: onnx.ModelProto) -> Any:
    """Import a model into Relax, and compile it for this CPU."""
    module = relax.transform.DecomposeOpsForInference()(from_onnx(model))
    machine = relax.VirtualMachine(tvm.compile(module, target="llvm"), tvm.cpu())

    def run(inputs: dict[str, Any]) -> Any:
        results = _to_numpy(machine["main"](*(_to_tvm(array) for array in inputs.values())))
        return [results] if len(model.graph.output) == 1 else results

    return run


def _to_tvm(value: Any) -> Any:
    if not isinstance(value, np.ndarray) or value.dtype == object:
        raise NotImplementedError("TVM takes only numeric tensors")
    return tvm.runtime.tensor(value)


def _to_numpy(value: Any) -> Any:
    if isinstance(value, tvm.runtime.Tensor):
        return value.numpy()
    if isinstance(value, tvm.runtime.ShapeTuple):
        return np.array(value, np.int64)
    return np.array(value) if np.isscalar(value) else [_to_numpy(item) for item in value]
