from dataclasses import replace
from pathlib import Path

import pytest

import refcomp as rc
from refcomp.deploy.model_lists import load_list
from refcomp.deploy.problems import Problem

LIST = """\
library_name: camera-v1_0
target_abis: [armeabi-v7a, arm64-v8a]
target_socs: [all]
model_graph_format: code
model_data_format: file
models:
  faces:
    platform: onnx
    model_file_path: https://example.com/faces.onnx?Key=5&Signature=a+b=
    model_sha256_checksum: 0000000000000000000000000000000000000000000000000000000000000012
    subgraphs:
      - input_tensors:
          - 0
          - mask:0
        input_shapes:
          - 1,8,8,3
          - 12
        input_ranges: -1.0,255
        input_data_formats: NHWC
        output_tensors: 017
        output_shapes: 1,1,1,10
        backend: pytorch
    runtime: cpu+gpu
    limit_opencl_kernel_time: 0
    obfuscate: 1
    winograd: 0
"""


def loaded(text):
    Path("list.yml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_list(Path("list.yml"))


def meaning(text):
    model = loaded(text).models["faces"]
    tensors = [replace(each, lines={}) for each in (*model.inputs, *model.outputs)]
    return model.source, model.checksum, model.runtimes, model.is_obfuscated, tensors


def test_names_and_checksums_that_look_like_numbers_stay_text():
    models = loaded(LIST)
    assert (models.library, models.abis) == ("camera-v1_0", ("armeabi-v7a", "arm64-v8a"))
    assert (models.graph_in_code, models.data_in_code) == (True, False)
    faces = models.models["faces"]
    assert (faces.checksum, faces.runtimes) == ("12".zfill(64), ("cpu", "gpu"))
    assert [(x.name, x.shape, x.range, x.data_format) for x in faces.inputs] == [
        ("0", (1, 8, 8, 3), (-1, 255), "NHWC"),
        ("mask:0", (12,), (-1, 255), "NHWC"),
    ]
    assert [(x.name, x.shape) for x in faces.outputs] == [("017", (1, 1, 1, 10))]


@pytest.mark.parametrize(
    "text",
    [
        LIST.replace("\n", "\r\n").encode("utf-8-sig"),
        LIST.encode("utf-16"),
        LIST.replace("1,1,1,10", "[1, 1, 1, 10]").replace("- 1,8,8,3", "- [1,8,8,3]"),
        LIST.replace("1,1,1,10", '"1, 1, 1, 10"').replace("-1.0,255", "[-1, 2.55e2]"),
        LIST.replace("cpu+gpu", "CPU_GPU").replace("onnx\n", "ONNX\n").replace("e: 1", "e: true"),
        LIST.replace("      - input_tensors", "        input_tensors"),
        LIST.replace("      - input_tensors", "      default_graph:\n        input_tensors"),
        LIST.replace("    subgraphs:\n      - ", "    ").replace("\n        ", "\n    "),
        LIST.replace("input_tensors", "input_nodes"),
        LIST.replace("models:", "usual: &usual {runtime: cpu+gpu, obfuscate: 0}\nmodels:").replace(
            "runtime: cpu+gpu\n", "<<: *usual\n"
        ),
    ],
    ids=range(10),
)
def test_other_ways_to_write_it_mean_the_same(text):
    assert meaning(text) == meaning(LIST)


def test_the_older_keys_choose_between_code_and_files():
    old = LIST.replace("model_graph_format: code", "build_type: proto")
    models = loaded(old.replace("model_data_format: file", "embed_model_data: 1"))
    assert (models.graph_in_code, models.data_in_code) == (False, True)


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("platform: onnx", "platform: tensorflow\n    odd: 1", 8, "tf2onnx.convert --graphdef"),
        ("platform: onnx", "platform: caffe", 8, "caffe2onnx"),
        ("0012", "12", 10, "64 hexadecimal digits"),
        ("winograd: 0", "quantize: 1", 26, "quantize cannot be honoured"),
        ("winograd: 0", "data_type: uint8", 26, "data_type cannot be honoured"),
        ("backend: pytorch", "accuracy_validation_script: [a.py]", 22, "never runs code"),
        ("winograd: 0", "winogard: 0", 26, "did you mean winograd"),
        ("cpu+gpu", "dsp", 23, "the ABI hexagon"),
        ("          - 12\n", "", 16, "input_shapes has 1, and input_tensors 2"),
        ("1,1,1,10", "1,-1", 21, "fixed sizes"),
        ("-1.0,255", "255,0", 18, "its least and its greatest"),
        ("mask:0", "0", 14, "listed twice"),
        ("NHWC", "HWC", 19, "no data format"),
        ("backend: pytorch", "validation_threshold: {CPU: 2}", 22, "from 0 to 1"),
        ("backend: pytorch", "backend: x\n      - input_tensors: y", 23, "one subgraph"),
        ("017", "!!python/object/apply:os.getcwd []", 20, "has no meaning here"),
    ],
)
def test_a_mistake_in_one_model_has_its_line_and_spares_the_next(old, new, line, message):
    models = loaded(LIST.replace(old, new) + "  next:\n    model_file_path: next.onnx\n").models
    assert isinstance(problem := models["faces"], Problem)
    assert problem.line == line and message in problem.text
    assert models["next"].source == "next.onnx"


def test_a_key_that_only_affects_speed_gets_a_notice():
    ((line, notice),) = loaded(LIST.replace("time: 0", "time: 1")).models["faces"].notices
    assert line == 24 and notice.startswith("limit_opencl_kernel_time has no effect")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("library_name: x", "line 1: the list has no `models:`"),
        (LIST.replace("arm64-v8a", "arm64-v8"), "line 2: .* did you mean arm64-v8a"),
        (LIST.replace("code", "source"), "line 4: 'source' is no value of model_graph_format"),
        (LIST + "  faces:\n", "line 27: the model 'faces' is listed twice"),
        (LIST.replace("    runtime", "\truntime"), "line 23: this is not YAML"),
        ("models: &a\n  <<: *a", "nested too deeply"),
    ],
    ids=range(7),
)
def test_a_mistake_outside_the_models_refuses_the_list(text, message):
    with pytest.raises(rc.FormatError, match=message):
        loaded(text)


def test_merges_of_merges_take_no_exponential_time():
    chain = "".join(f"m{n + 1}: &m{n + 1} {{<<: [*m{n}, *m{n}]}}\n" for n in range(60))
    text = f"m0: &m0 {{model_file_path: a.onnx}}\n{chain}models: {{a: *m60}}"
    assert loaded(text).models["a"].source == "a.onnx"
