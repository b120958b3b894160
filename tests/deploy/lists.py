"""Small models, the lists that name them, and the table that `refcomp deploy` prints."""

import hashlib
import re
import textwrap
from pathlib import Path

import numpy as np
import onnx

from tests.deploying.models import lookup, parse

WEIGHTS = np.random.default_rng(0).integers(-3, 4, (5, 3, 1, 1)).astype("float32")
IMAGE = np.random.default_rng(1).integers(-3, 4, (1, 4, 6, 3)).astype("float32")  # NHWC


def image_model(weights=WEIGHTS):
    graph = """net (float[n, 3, 4, 6] image) => (float[n, 5, 1, 1] scores) {
        mixed = Conv(image, secret_weights)
        features = Relu(mixed)
        scores = GlobalMaxPool(features)
    }"""
    return parse(graph, secret_weights=weights)


def features_of(image, weights=WEIGHTS):
    """Both are NHWC."""
    return np.maximum(image @ weights[:, :, 0, 0].T, 0)


def scores_of(image, weights=WEIGHTS):
    return features_of(image, weights).max((1, 2))


def branching_model():
    return parse("""net (float[3] x) => (float[3] y) <float zero = {0}> {
        total = ReduceSum <keepdims = 0> (x)
        positive = Greater(total, zero)
        y = If (positive) <
            then_branch = a () => (float[3] p) { p = Neg(x) },
            else_branch = b () => (float[3] q) { q = Exp(x) }>
    }""")


def checksum(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


IMAGE_KEYS = """
platform: onnx
model_file_path: image.onnx
subgraphs:
  - input_tensors: image
    input_shapes: 1,4,6,3
    output_tensors: scores
    output_shapes: 1,5
    validation_inputs_data: image.bin
"""
LOOKUP_KEYS = """
model_file_path: lookup.onnx
input_tensors: at
input_data_types: int32
input_ranges: -4,4
"""


def write_list(models, top="", name="models.yml"):
    """In the working folder, with its models. The first model's name is on line 3 + `top`'s."""
    for stem, make in {"image": image_model, "lookup": lookup, "branch": branching_model}.items():
        if not Path(f"{stem}.onnx").exists():
            onnx.save(make(), f"{stem}.onnx")
    IMAGE.tofile("image.bin")
    entries = (f"  {k}:\n{textwrap.indent(v.strip(), '    ')}\n" for k, v in models.items())
    Path(name).write_text(f"library_name: fleet\n{top}models:\n{''.join(entries)}", "utf-8")
    return Path(name)


def column(printed, heading):
    """Of the table, by each row's model, ABI and runtime."""
    lines = printed.splitlines()
    lines = lines[next(n for n, line in enumerate(lines) if line.startswith("model ")) :]
    headings, *rows = (re.split("  +", line) for line in lines if not line.startswith("refcomp:"))
    return {" ".join(row[:3]): row[headings.index(heading)] for row in rows}


def brought_back(stem, abi="host"):
    return dict(np.load(f"build/fleet/outputs/{abi}/{stem}.npz"))
