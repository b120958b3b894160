"""A back end that is a program, as one in any other language would be.

    refcomp conform --backend "exec:python examples/outside_backend.py" --ops Abs,Neg

It is given a folder with model.onnx and test_data_set_0/input_N.pb, and adds output_N.pb.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

UNSUPPORTED = 77
OPERATORS = {"Abs": np.abs, "Neg": np.negative}

folder = Path(sys.argv[1])
data, graph = folder / "test_data_set_0", onnx.load(folder / "model.onnx").graph
if len(graph.node) > 1 or graph.node[0].op_type not in OPERATORS:
    sys.exit(UNSUPPORTED)
operand = graph.initializer[0] if graph.initializer else onnx.load_tensor(data / "input_0.pb")
result = OPERATORS[graph.node[0].op_type](numpy_helper.to_array(operand))
onnx.save_tensor(numpy_helper.from_array(np.asarray(result)), data / "output_0.pb")
