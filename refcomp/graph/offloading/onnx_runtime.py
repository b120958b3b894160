"""ONNX Runtime as an offload back end. It takes every node that it proves able to run."""

import numpy as np
import onnxruntime

from refcomp.errors import UnsupportedError
from refcomp.graph.offloading.backends import Runner, register_backend
from refcomp.graph.offloading.patterns import Match, is_op
from refcomp.graph.offloading.regions import Region, alone
from refcomp.ir import dtypes
from refcomp.runtime.host import thread_count


def _compile(region: Region, threads: int | None = None) -> Runner:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads or thread_count()
    # Its idle threads would otherwise spin while refcomp's work.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    model = region.to_onnx().SerializeToString()
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [operand.name for operand in region.inputs]
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def _runs(match: Match) -> bool:
    """Some attributes are refused only at a run. Made-up floats cannot fault, so those are fed."""
    region = alone(match)
    for operand in (*region.inputs, *region.outputs):
        if dtypes.to_numpy(operand.dtype).isbuiltin != 1:
            raise UnsupportedError(f"it takes no {operand.dtype} array from Python")
    try:
        run = _compile(region, threads=1)
        if all(dtypes.is_float(operand.dtype) for operand in region.inputs):
            run(*(np.ones(operand.shape, operand.dtype) for operand in region.inputs))
    except Exception as error:  # its own classes have no other base
        raise UnsupportedError(str(error).strip().splitlines()[0][-200:]) from error
    return True


register_backend("onnxruntime", {"node": is_op(None).where(_runs)}, _compile)
