"""Models from the hub and from both of PyTorch's exporters, against ONNX Runtime."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import models
from refcomp import backend

pytestmark = pytest.mark.peers
EXAMPLES = Path(__file__).parents[2] / "examples"


def on_onnxruntime(path, feeds):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options).run(None, feeds)[0]


def error(actual, expected):
    assert actual.shape == expected.shape
    return np.abs(actual - expected).max() / np.abs(expected).max()


@pytest.mark.parametrize(
    ("name", "exporter", "sizes"),
    [
        ("resnet18", "dynamo", [(1, 0)]),
        ("resnet50", "torchscript", [(1, 0)]),
        ("efficientnet", "dynamo", [(1, 0)]),
        ("distilgpt2", "dynamo", [(2, 11)]),
        ("minilm", None, [(1, 128), (3, 17), (1, 1)]),
        ("minilm-fused", None, [(3, 17), (1, 40)]),
        ("lstm", "dynamo", [(3, 16)]),
        ("lstm", "torchscript", [(3, 16), (1, 5)]),
        ("unet", "dynamo", [(1, 0)]),
        ("unet", "torchscript", [(1, 0)]),
    ],
)
def test_a_model_agrees_with_onnxruntime(name, exporter, sizes):
    path = models.path(name, exporter)
    prepared = backend.prepare(path)
    for batch, length in sizes:
        feeds = models.inputs(name, batch, length)
        assert error(prepared.run(feeds)[0], on_onnxruntime(path, feeds)) < 1e-4


@pytest.mark.parametrize(("batch", "length"), [(1, 32), (3, 17)])
def test_the_quantised_model_agrees_within_the_noise_of_its_own_rounding(batch, length):
    path, feeds = models.path("minilm-int8"), models.inputs("minilm-int8", batch, length)
    expected = on_onnxruntime(path, feeds)
    noise = error(expected, on_onnxruntime(models.path("minilm"), feeds))
    assert error(backend.run_model(path, feeds)[0], expected) < noise


def test_the_chat_example_says_what_transformers_does():
    question, folder = "Why is the sky blue?", models.path("smollm2-fp32").parent
    script = (
        "import sys, torch, transformers\n"
        "chat = transformers.pipeline('text-generation', sys.argv[1], dtype=torch.float32)\n"
        "asked = [{'role': 'user', 'content': sys.argv[2]}]\n"
        "said = chat(asked, do_sample=False, max_new_tokens=24)[0]['generated_text']\n"
        "print(said[-1]['content'], end='')"
    )
    command = [sys.executable, "-I", "-c", script, models.SMOLLM2, question]
    expected = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    answer = runpy.run_path(str(EXAMPLES / "chat.py"))["answer"]
    assert len(expected.split()) > 15
    assert "".join(answer(folder, question, 24)) == expected


def test_the_example_builds_the_network_that_pytorch_exports():
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    example = runpy.run_path(str(EXAMPLES / "resnet18.py"))
    model = example["resnet18"](
        load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    )
    feeds = models.inputs("resnet18")
    expected = on_onnxruntime(models.path("resnet18"), feeds)
    assert error(backend.run_model(model, feeds)[0], expected) < 1e-4
