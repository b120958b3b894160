"""A list of models, in the YAML of MACE. A mistake in one model's keys stops only that model."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from refcomp.deploy.abis import ABI_NAMES
from refcomp.deploy.listed_tensors import KEYS, ListedTensor, listed_tensors
from refcomp.deploy.problems import Problem
from refcomp.errors import FormatError
from refcomp.runtime.formats.yaml_nodes import (
    Mistake,
    entries,
    is_empty,
    is_mapping,
    known_name,
    line_of,
    members,
    pairs,
    read_yaml,
    text,
    words,
)


def _known(names: str, **older: str) -> dict[str, str]:
    return {name: name for name in names.split()} | older


_LIST_KEYS = _known(
    "library_name target_abis target_socs model_graph_format model_data_format models "
    "embed_model_data vlog_level linkshared",
    build_type="model_graph_format",
)
# These steer MACE's own converter, validator or kernels, and change no result here.
_WITHOUT_EFFECT = (
    "backend winograd fast_conv cl_mem_type nnlib_graph_mode dsp_mode change_concat_ranges "
    "graph_optimize_options docker_image_tag dockerfile_path dockerfile_sha256_checksum "
    "quantize_schema weight_sha256_checksum"
)
_QUANTISE_FIRST = "refcomp does not quantise; list an ONNX model that is quantised already"
# Unless these are empty or 0, the model would not be what the list asks for.
_REFUSED = {
    "quantize": _QUANTISE_FIRST,
    "quantize_large_weights": _QUANTISE_FIRST,
    "quantize_range_file": _QUANTISE_FIRST,
    "quantize_stat": _QUANTISE_FIRST,
    "weight_file_path": "an ONNX model holds its weights, or names their files itself",
    "accuracy_validation_script": "a list never runs code; read the outputs that a run brings back",
}
# These only affect speed, so the model is built without them.
_NOT_KEPT = {
    "limit_opencl_kernel_time": "kernels are never split",
    "opencl_queue_window_size": "a run queues all its kernels at once",
}
_MODEL_KEYS = _known(
    "platform model_file_path model_sha256_checksum subgraphs runtime data_type obfuscate "
    f"upper_bounds validation_threshold {_WITHOUT_EFFECT} {' '.join([*_REFUSED, *_NOT_KEPT])} "
    + " ".join(key for keys in KEYS.values() for key in keys.values()),
    input_nodes="input_tensors",
    output_nodes="output_tensors",
)
_CONVERSIONS = {
    "tensorflow": "python -m tf2onnx.convert --graphdef MODEL.pb --inputs NAME:0 --outputs NAME:0 "
    "--output MODEL.onnx",
    "keras": "python -m tf2onnx.convert --keras MODEL.h5 --output MODEL.onnx",
    "tflite": "python -m tf2onnx.convert --tflite MODEL.tflite --output MODEL.onnx",
    "caffe": "python -m caffe2onnx.convert --prototxt MODEL.prototxt "
    "--caffemodel MODEL.caffemodel --onnx MODEL.onnx",
    "pytorch": "torch.onnx.export",
    "mxnet": "mxnet.onnx.export_model",
    "megengine": "mgeconvert",
}
_PLATFORMS = _known(" ".join(["onnx", *_CONVERSIONS]))
_ACCELERATORS = ("dsp", "hexagon", "hta", "htp", "apu")
_RUNTIMES = _known(" ".join(["cpu", "gpu", *_ACCELERATORS]), neon="cpu")
_DATA_TYPES = _known("fp32 fp32_fp32 fp16_fp32 fp16_fp16 bf16_fp32 uint8")
_FORMATS = _known("code file", proto="file")
_SWITCHES = _known("0 1", false="0", true="1", no="0", yes="1", off="0", on="1")
_THRESHOLDS = {"cpu": 0.999, "gpu": 0.995}  # MACE's defaults
_THRESHOLD_KEYS = _known(" ".join([*_RUNTIMES, "cpu_quantize", "quantize"]))


@dataclass(frozen=True)
class ListedModel:
    """`lines` has that of each key. `notices` are lines with what was not kept there."""

    name: str
    line: int
    source: str
    checksum: str
    runtimes: tuple[str, ...]
    inputs: tuple[ListedTensor, ...]
    outputs: tuple[ListedTensor, ...]
    checks: tuple[ListedTensor, ...]
    thresholds: Mapping[str, float]
    upper_bounds: Mapping[str, int]
    is_obfuscated: bool
    lines: Mapping[str, int]
    notices: tuple[tuple[int, str], ...]


@dataclass(frozen=True)
class ModelList:
    """`models` has each one by its name, or else why it cannot be read."""

    path: Path
    library: str
    abis: tuple[str, ...]
    graph_in_code: bool
    data_in_code: bool
    models: Mapping[str, ListedModel | Problem]
    lines: Mapping[str, int]


def load_list(path: Path) -> ModelList:
    return read_yaml(path, partial(_list, path), "list of models")


def _list(path: Path, root: Any) -> ModelList:
    if is_empty(root):
        raise FormatError(f"{path} is empty; a list needs `models:`")
    if is_mapping(root):  # A key of the user's own may hold what models share by an anchor.
        root.value = [(k, v) for k, v in root.value if text(k) in _LIST_KEYS or not _has_anchor(v)]
    given = _given(root, _LIST_KEYS)
    if "models" not in given:
        raise Mistake(root, "the list has no `models:`")
    models: dict[str, ListedModel | Problem] = {}
    for key, node in pairs(given["models"], "model"):
        if text(key) in models:
            raise Mistake(key, f"the model {text(key)!r} is listed twice")
        if not (text(key) and text(key).isprintable()):
            raise Mistake(key, f"{text(key)!r:.60} cannot name a model")
        try:
            models[text(key)] = _model(key, node)
        except Mistake as mistake:
            models[text(key)] = Problem(line_of(mistake.args[0]), mistake.args[1])
    abis = [known_name(n, word, ABI_NAMES, "ABI") for n, word in words(given.get("target_abis"))]
    graph = _choice(given, "model_graph_format", _FORMATS, "code")
    embeds = _choice(given, "embed_model_data", _SWITCHES, str(int(graph == "code")))
    data = _choice(given, "model_data_format", _FORMATS, "code" if embeds == "1" else "file")
    return ModelList(
        path,
        text(given["library_name"]) if "library_name" in given else path.stem,
        tuple(dict.fromkeys(abis)) or ("host",),
        graph == "code",
        data == "code",
        models,
        {key: line_of(node) for key, node in given.items()},
    )


def _has_anchor(node: Any) -> bool:
    return bool(node.start_mark.buffer.startswith("&", node.start_mark.pointer))


def _given(node: Any, known: Mapping[str, str]) -> dict[str, Any]:
    return {k: value for k, value in entries(node, known, "key").items() if not is_empty(value)}


def _choice(given: Mapping[str, Any], key: str, known: Mapping[str, str], usual: str) -> str:
    if key not in given:
        return usual
    return known_name(given[key], text(given[key]), known, f"value of {key}")


def _model(name: Any, node: Any) -> ListedModel:
    # First, since no other mistake matters in a model for another platform.
    for key, value in pairs(node, "key"):
        if text(key).lower() == "platform":
            platform = known_name(value, text(value), _PLATFORMS, "platform")
            if way := _CONVERSIONS.get(platform):
                advice = f"convert it with `{way}`, and list the result with `platform: onnx`"
                raise Mistake(value, f"refcomp reads ONNX, not {platform}; {advice}")
    given = _given(node, _MODEL_KEYS)
    for key, value in _subgraph(given.get("subgraphs")).items():
        if given.setdefault(key, value) is not value:
            raise Mistake(value, f"{key} is given both for the model and for its subgraph")
    if "model_file_path" not in given:
        raise Mistake(name, "it has no model_file_path")
    checksum = text(given["model_sha256_checksum"]) if "model_sha256_checksum" in given else ""
    if not re.fullmatch("([0-9a-fA-F]{64})?", checksum):
        problem = f"a SHA-256 checksum has 64 hexadecimal digits, unlike {checksum!r:.80}"
        raise Mistake(given["model_sha256_checksum"], problem)
    return ListedModel(
        text(name),
        line_of(name),
        text(given["model_file_path"]),
        checksum.lower(),
        _runtimes(given.get("runtime")),
        listed_tensors(given, "input"),
        listed_tensors(given, "output"),
        listed_tensors(given, "check"),
        _THRESHOLDS | _thresholds(given.get("validation_threshold")),
        _upper_bounds(given.get("upper_bounds")),
        _choice(given, "obfuscate", _SWITCHES, "0") == "1",
        {key: line_of(value) for key, value in given.items()},
        _notices(given),
    )


def _subgraph(node: Any) -> dict[str, Any]:
    """The keys of the only one, which stands in a list, under a name, or alone."""
    graphs = members(node)
    if is_mapping(node) and all(is_mapping(value) for _, value in pairs(node, "key")):
        graphs = [value for _, value in pairs(node, "key")]
    if len(graphs) > 1:
        raise Mistake(graphs[1], "a model has one subgraph; list each as a model of its own")
    return _given(graphs[0], _MODEL_KEYS) if graphs else {}


def _runtimes(node: Any) -> tuple[str, ...]:
    found = set()
    for item, word in words(node):
        for part in filter(None, re.split("[+_]", word)):
            if (runtime := known_name(item, part, _RUNTIMES, "runtime")) in _ACCELERATORS:
                advice = "the runtimes are cpu and gpu. For a Hexagon's core, use the ABI hexagon"
                raise Mistake(item, f"refcomp does not offload to the {runtime}; {advice}")
            found.add(runtime)
    return tuple(sorted(found)) or ("cpu",)


def _thresholds(node: Any) -> dict[str, float]:
    found = {}
    for runtime, value in entries(node, _THRESHOLD_KEYS, "runtime").items():
        if not re.fullmatch(r"0?\.[0-9]+|[01](\.0*)?", text(value)):
            raise Mistake(value, f"a threshold is a number from 0 to 1, not {text(value)!r:.60}")
        found[runtime] = float(text(value))
    return found


def _upper_bounds(node: Any) -> dict[str, int]:
    for _, value in pairs(node, "size"):
        if not re.fullmatch("[0-9]{1,10}", text(value)):
            raise Mistake(value, f"a bound is a whole number, not {text(value)!r:.60}")
    return {text(size): int(text(value)) for size, value in pairs(node, "size")}


def _notices(given: Mapping[str, Any]) -> tuple[tuple[int, str], ...]:
    """Of what is asked for and not kept. This refuses what the model cannot do without."""

    def is_on(key: str) -> bool:
        return any(_SWITCHES.get(text(item).lower()) != "0" for item in members(given.get(key)))

    for key in filter(is_on, _REFUSED):
        raise Mistake(given[key], f"{key} cannot be honoured: {_REFUSED[key]}")
    reasons = {key: _NOT_KEPT[key] for key in filter(is_on, _NOT_KEPT)}
    data_type = _choice(given, "data_type", _DATA_TYPES, "fp32")
    if data_type == "uint8":
        raise Mistake(given["data_type"], f"data_type cannot be honoured: {_QUANTISE_FIRST}")
    if not data_type.startswith("fp32"):
        reasons["data_type"] = "each tensor keeps the type that the ONNX model gives it"
    return tuple((line_of(given[k]), f"{k} has no effect: {why}") for k, why in reasons.items())
