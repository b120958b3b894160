"""Models as ONNX Runtime's own tools write them: its builder, its optimiser and its quantiser.

python onnxruntime_models.py TOOL OPTION SOURCE example.npz model.onnx
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np


def build(precision, repository, example, path):
    """A language model, with its tokenizer and its settings beside it."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-I", "-m", "onnxruntime_genai.models.builder"]
        places = ["-m", repository, "-o", Path(path).parent, "-c", scratch]
        options = ["-p", precision, "-e", "cpu", "--extra_options", "hf_token=false"]
        subprocess.run([*command, *places, *options], stdout=sys.stderr, check=True)


def optimise(family, source, example, path):
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(source, family, opt_level=0).save_model_to_file(path)


def quantise(form, source, example, path):
    """To eight bits, with the ranges that the example gives."""
    from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

    batches = iter([dict(np.load(example))])
    reader = SimpleNamespace(get_next=lambda: next(batches, None))
    quantize_static(
        source, path, reader, QuantFormat[form], per_channel=True, activation_type=QuantType.QUInt8
    )


if __name__ == "__main__":
    {"build": build, "optimise": optimise, "quantise": quantise}[sys.argv[1]](*sys.argv[2:])
