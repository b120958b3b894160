"""One node on refcomp, on ONNX Runtime or on onnx.reference. Each gives a list of outputs.

run_node("Add", [a, b], opset=13)                 # attributes as keywords
on_refcomp("Add", NodeCase([a, b]), 13)           # likewise on_onnxruntime and on_reference
"""

import numpy as np

from refcomp import backend
from refcomp.conformance.cases.model import node_model
from refcomp.conformance.cases.registry import NodeCase


def on_refcomp(operator, case, opset=None, target="numpy"):
    return list(backend.run_model(*node_model(operator, case, opset), target=target))


def on_onnxruntime(operator, case, opset=None):
    return model_on_onnxruntime(*node_model(operator, case, opset))


def model_on_onnxruntime(model, feeds):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def on_reference(operator, case, opset=None):
    from onnx.reference import ReferenceEvaluator

    model, feeds = node_model(operator, case, opset)
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, feeds)


def run_node(operator, inputs, opset=None, *, outputs=1, constant=(), target="numpy", **attributes):
    """The outputs on refcomp. The inputs at the positions `constant` become initializers."""
    arrays = [None if value is None else np.asarray(value) for value in inputs]
    return on_refcomp(operator, NodeCase(arrays, attributes, outputs, constant), opset, target)
