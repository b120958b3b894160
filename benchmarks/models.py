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
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
_EXPORTED = ("resnet18", "resnet50", "efficientnet", "distilgpt2", "lstm", "unet")
# What one of ONNX Runtime's tools makes of another model: the original, the tool and its option.
DERIVED = {
    "smollm2-int4": ("smollm2", "build", "int4"),
    "smollm2-fp32": ("smollm2", "build", "fp32"),
    "minilm-fused": ("minilm", "optimise", "bert"),
    "resnet50-qdq": ("resnet50", "quantise", "QDQ"),
    "resnet50-qlinear": ("resnet50", "quantise", "QOperator"),
}
# The float model of each quantised one.
UNQUANTISED = {
    "minilm-int8": "minilm",
    "smollm2-int4": "smollm2-fp32",
    "resnet50-qdq": "resnet50",
    "resnet50-qlinear": "resnet50",
}
NAMES = (*_EXPORTED, "smollm2", *_PUBLISHED, *DERIVED)
_LIBRARIES = ("torch", "onnx", "onnxscript", "onnx-ir", "transformers")


def _versions(libraries):
    return [found.version for name in libraries for found in distributions(name=name)]


def _key(script, sample, origins):
    """Of all that decides an export: the script's source, the libraries and the example."""
    versions = [*_versions(_LIBRARIES), *origins]
    forms = [(port, array.dtype.name, array.shape) for port, array in sample.items()]
    return hashlib.sha256(script.read_bytes() + ascii((versions, forms)).encode()).hexdigest()[:12]


def _written(label, script, arguments, sample, origins=()):
    """The model that a script in this folder writes, given its arguments and an example."""
    script = Path(__file__).with_name(script)
    cache = platformdirs.user_cache_path("refcomp-models", ensure_exists=True)
    folder = cache / f"{label}-{_key(script, sample, origins)}"
    if not folder.exists():
        # The weights may be a second file, so a whole folder appears at once.
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            partial, example = Path(scratch, "model"), Path(scratch, "example.npz")
            partial.mkdir()
            np.savez(example, **sample)
            # Isolated, since transformers takes this checkout's `kernels` for the one on PyPI.
            command = [sys.executable, "-I", script, *arguments, example, partial / "model.onnx"]
            subprocess.run(command, check=True)
            if not folder.exists():
                partial.rename(folder)
    return folder / "model.onnx"


def path(name, exporter="dynamo"):
    """The ONNX file of a model. No exporter applies to those that are published as ONNX."""
    if name in _PUBLISHED:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(*_PUBLISHED[name]))
    if name == "smollm2":
        return _written(name, "torch_decoder.py", [SMOLLM2], decoder_inputs([1, 2, 3, 4], past=7))
    if name in DERIVED:
        original, tool, option = DERIVED[name]
        source = SMOLLM2 if tool == "build" else str(path(original))
        origins = [source, *_versions(("onnxruntime", "onnxruntime-genai"))]
        sample = inputs(original, batch=8)
        return _written(name, "onnxruntime_models.py", [tool, option, source], sample, origins)
    if name not in _EXPORTED or exporter not in EXPORTERS:
        raise ValueError(f"the models are {NAMES}, and the exporters {EXPORTERS}")
    sample = inputs(name, batch=2, length=16)
    return _written(f"{name}-{exporter}", "torch_models.py", [name, exporter], sample)


def decoder_inputs(tokens, past=0, positions=True):
    """SmolLM2's inputs for one sequence of new tokens, after a cache of `past` rows of zeros.

    What ONNX Runtime's builder writes takes no `positions`.
    """
    total = past + len(tokens)
    return {
        "input_ids": np.array([tokens], np.int64),
        "attention_mask": np.ones((1, total), np.int64),
        **({"position_ids": np.arange(past, total, dtype=np.int64)[None]} if positions else {}),
        **{
            f"past_key_values.{layer}.{part}": np.zeros((1, 3, past, 64), np.float32)
            for layer in range(30)
            for part in ("key", "value")
        },
    }


def inputs(name, batch=1, length=128):
    """Seeded inputs, by name. `length` counts the tokens or steps of a model that has them."""
    rng = np.random.default_rng(0)
    match DERIVED[name][0] if name in DERIVED else name:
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
        case "smollm2":
            return decoder_inputs(rng.integers(20, 49152, length), positions=name not in DERIVED)
        case "piper":
            # A start, phonemes with a blank after each, and an end. With no noise, the sound
            # is the same in every run.
            phonemes = np.zeros((batch, length), np.int64)
            phonemes[:, ::2] = rng.integers(14, 60, phonemes[:, ::2].shape)
            phonemes[:, :1], phonemes[:, -1:] = 1, 2
            return {
                "input": phonemes,
                "input_lengths": np.full(batch, length, np.int64),
                "scales": np.array([0, 1, 0], np.float32),  # noise, slowness, noise in durations
            }
    raise ValueError(f"there is no model {name!r}; the models are {NAMES}")
