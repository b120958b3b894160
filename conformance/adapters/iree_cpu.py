from importlib import metadata
from typing import Any

import numpy as np
import onnx
from iree import compiler, runtime
from iree.compiler.extras import onnx_importer
from iree.compiler.ir import Context

VERSION = metadata.version("iree-base-compiler")
REFUSALS = "failed to legalize operation"


def prepare(model: onnx.ModelProto) -> Any:
    """Import a model as `iree-import-onnx` does, and compile it for this CPU."""
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True)
    inferred.graph.name = "main"
    info = onnx_importer.ModelInfo(inferred)
    module = info.create_module(context=Context()).operation
    onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
    binary = compiler.compile_str(
        module.get_asm(),
        target_backends=["llvm-cpu"],
        extra_args=["--iree-llvmcpu-target-cpu=host", "--iree-input-demote-f64-to-f32=false"],
    )
    loaded = runtime.load_vm_flatbuffer(binary, driver="local-sync")

    def run(inputs: dict[str, Any]) -> Any:
        results = loaded.main(*inputs.values())
        listed = results if len(model.graph.output) > 1 else [results]
        return [*map(_from_iree, listed, model.graph.output)]

    return run


def _from_iree(result: Any, port: onnx.ValueInfoProto) -> Any:
    """IREE's integers have no sign, so they all come back as signed."""
    array = np.array(result)
    declared = onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
    return array.view(declared) if declared.name == f"u{array.dtype.name}" else array
