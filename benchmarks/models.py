"""The real models that the benchmarks and tests run: fetched or exported once, and then cached."""

import hashlib
import subprocess
import sys
import tempfile
from importlib.metadata import distributions
from pathlib import Path

import numpy as np
import platformdirs

EXPORTERS = ("dynamo", "torchscript")
_PUBLISHED = {"minilm": "onnx/model.onnx", "minilm-int8": "onnx/model_quantized.onnx"}
_EXPORTED = ("resnet18", "resnet50", "efficientnet", "distilgpt2", "lstm", "unet")
NAMES = (*_EXPORTED, *_PUBLISHED)
_SCRIPT = Path(__file__).with_name("torch_models.py")
_LIBRARIES = ("torch", "onnx", "onnxscript", "onnx-ir", "transformers")


def _key(sample):
    """Of all that decides an export: the networks' source, the libraries and the example."""
    versions = [found.version for name in _LIBRARIES for found in distributions(name=name)]
    forms = [(port, array.dtype.name, array.shape) for port, array in sample.items()]
    return hashlib.sha256(_SCRIPT.read_bytes() + ascii((versions, forms)).encode()).hexdigest()[:12]


def path(name, exporter="dynamo"):
    """The ONNX file of a model. MiniLM is published as ONNX, so no exporter applies to it."""
    if name in _PUBLISHED:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", _PUBLISHED[name]))
    if name not in _EXPORTED or exporter not in EXPORTERS:
        raise ValueError(f"the models are {NAMES}, and the exporters {EXPORTERS}")
    cache = platformdirs.user_cache_path("refcomp-models", ensure_exists=True)
    sample = inputs(name, batch=2, length=16)
    folder = cache / f"{name}-{exporter}-{_key(sample)}"
    if not folder.exists():
        # The weights may be a second file, so a whole folder appears at once.
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            partial, example = Path(scratch, "model"), Path(scratch, "example.npz")
            partial.mkdir()
            np.savez(example, **sample)
            # Isolated, since transformers takes this checkout's `kernels` for the one on PyPI.
            script = [sys.executable, "-I", _SCRIPT]
            subprocess.run([*script, name, exporter, example, partial / "model.onnx"], check=True)
            if not folder.exists():
                partial.rename(folder)
    return folder / "model.onnx"


def inputs(name, batch=1, length=128):
    """Seeded inputs, by name. `length` counts the tokens or steps of a model that has them."""
    rng = np.random.default_rng(0)
    match name:
        case "resnet18" | "resnet50" | "efficientnet":
            return {"image": rng.standard_normal((batch, 3, 224, 224), np.float32)}
        case "unet":
            return {"image": rng.standard_normal((batch, 3, 64, 64), np.float32)}
        case "lstm":
            return {"steps": rng.standard_normal((batch, length, 32), np.float32)}
        case "distilgpt2":
            return {"input_ids": rng.integers(0, 50257, (batch, length))}
        case "minilm" | "minilm-int8":
            # Each sentence after the first is shorter, and padded.
            lengths = np.linspace(length, (length + 1) // 2, batch).astype(int)
            mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
            return {
                "input_ids": rng.integers(1000, 30000, (batch, length)) * mask,
                "attention_mask": mask,
                "token_type_ids": np.zeros_like(mask),
            }
    raise ValueError(f"there is no model {name!r}; the models are {NAMES}")
