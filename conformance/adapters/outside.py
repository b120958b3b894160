import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import onnx

from refcomp.conformance.adapters.tensor_files import fed_inputs, read_values, write_values

UNSUPPORTED_STATUS = 77  # as Automake's tests say "skipped"


def run_program(command: list[str], model: onnx.ModelProto, inputs: dict[str, Any]) -> Any:
    """Give a program a folder with the model and its inputs, and read the outputs that it adds."""
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "test_data_set_0")
        onnx.save(model, os.path.join(folder, "model.onnx"))
        write_values(data, "input", fed_inputs(model), inputs.values())
        done = subprocess.run([*command, folder], stderr=subprocess.PIPE, check=False)
        complaint = done.stderr[-(2**16) :].decode(errors="replace").strip()
        if done.returncode == UNSUPPORTED_STATUS:
            raise NotImplementedError(complaint)
        if done.returncode:
            raise ChildProcessError(f"the program ended with status {done.returncode}: {complaint}")
        return read_values(data, "output", model.graph.output)
