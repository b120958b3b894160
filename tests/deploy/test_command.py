"""The whole command, on this machine. It needs a C compiler, and OpenCL for the GPU."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from refcomp.deploy import graph_tables
from refcomp.kernels.scheduling.records import Records
from refcomp.tuning import paired_timing
from tests.deploy.lists import (
    IMAGE,
    IMAGE_KEYS,
    LOOKUP_KEYS,
    WEIGHTS,
    brought_back,
    checksum,
    column,
    features_of,
    image_model,
    scores_of,
    write_list,
)
from tests.deploying.models import parse
from tests.test_docs import ROOT, blocks

pytestmark = pytest.mark.peers

HOST = Path("build/fleet/host")
FILES = "model_graph_format: file\nmodel_data_format: file\n"


def runner(runtime, name, given):
    words = [HOST / "runner", HOST, "60", "0", "0", runtime, name]
    return subprocess.run(words, input=given.tobytes(), capture_output=True)


@pytest.mark.parametrize("data", ["code", "file"])
@pytest.mark.parametrize("graph", ["code", "file"])
def test_graph_and_weights_go_where_the_list_says_on_both_runtimes(command, graph, data):
    both = "runtime: cpu+gpu"
    models = {"image": IMAGE_KEYS + both, "lookup": LOOKUP_KEYS + both}
    write_list(models, f"model_graph_format: {graph}\nmodel_data_format: {data}\n")
    status, printed = command("deploy", "models.yml", "--validate", "--benchmark")
    assert status == 0 and [*column(printed, "result").values()] == ["passed"] * 4, printed
    assert all(float(time) > 0 for time in column(printed, "ms").values())
    suffixes = [".graph"] * (graph == "file") + [".data"] * (data == "file")
    for runtime in ("cpu", "gpu"):
        files = list(HOST.glob(f"image.{runtime}.*"))
        assert {path.suffix for path in files} == set(suffixes)
        scores = brought_back(f"image.{runtime}.outputs")["scores"]
        np.testing.assert_array_equal(scores, scores_of(IMAGE), strict=True)
        at, found = (
            brought_back(f"lookup.{runtime}.inputs"),
            brought_back(f"lookup.{runtime}.outputs"),
        )
        assert found["again"].tolist() == np.array([10, 20, 30, 40])[at["at"]].tolist()
        assert b"range" in runner(runtime, "lookup", np.int32([0, 9, 0])).stderr
        for path in files:
            whole = path.read_bytes()
            path.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
            assert b"is damaged" in runner(runtime, "image", IMAGE).stderr
            path.write_bytes(whole)


def test_a_second_run_redoes_only_what_changed(command, web, monkeypatch):
    write_list({})
    web.files["net"] = Path("lookup.onnx").read_bytes()
    remote = f"model_file_path: {web.url}/net\nmodel_sha256_checksum: {checksum('lookup.onnx')}"
    write_list(models := {"image": IMAGE_KEYS, "lookup": remote}, FILES)

    def builds():
        status, printed = command("deploy", "models.yml", "--validate")
        assert status == 0, printed
        return list(column(printed, "build").values())

    def dates():
        paths = (path for path in Path("build").rglob("*") if "outputs" not in path.parts)
        return {path: path.stat().st_mtime_ns for path in paths if path.is_file()}

    assert builds() == ["new", "new"]
    assert "<html" in Path("build/fleet/explain/lookup.html").read_text("utf-8")
    before = dates()
    assert builds() == ["kept", "kept"] and dates() == before and len(web.requests) == 1
    onnx.save(image_model(-WEIGHTS), "image.onnx")
    assert builds() == ["new", "kept"]
    assert (brought_back("image.cpu.outputs")["scores"] == scores_of(IMAGE, -WEIGHTS)).all()
    (HOST / "image.cpu.data").unlink()
    next(Path("build/fleet/work/host/library/lookup.cpu").glob("*.o")).unlink()
    assert builds() == ["kept", "new"]
    write_list({"image": models["image"] + "    input_ranges: 0,1"}, FILES)
    assert builds() == ["kept"]
    before = dates()
    Path("image.onnx").unlink()
    assert command("deploy", "models.yml")[0] == 2 and dates() == before
    assert not [*HOST.glob("lookup*"), *Path("build/fleet/explain").glob("lookup*")]


def test_each_failure_gets_one_message_and_stops_no_other_model(command, web):
    write_list({})
    web.files["net"] = Path("image.onnx").read_bytes()
    fetch = f"model_file_path: {web.url}/%snet\nmodel_sha256_checksum: %s\nruntime: cpu+gpu"
    models = {
        "wrong": fetch % ("", "0" * 64),
        "cut": fetch % ("cut/", checksum("image.onnx")),
        "other": "platform: tensorflow",
        "branch": "model_file_path: branch.onnx",
        "index": LOOKUP_KEYS.replace("-4,4", "7,9"),
        "image": IMAGE_KEYS,
    }
    write_list(models, FILES)
    status, printed = command("deploy", "models.yml", "--validate")
    messages = re.findall(r"^refcomp: models.yml, line (\d+), model (\w+): (.*)", printed, re.M)
    expected = [
        ("7", "wrong", "checksum"),
        ("10", "cut", "was cut"),
        ("14", "other", "tf2onnx"),
        ("15", "branch", "model_graph_format: code"),
        ("17", "index", "range"),
    ]
    assert status == 2 and [m[:2] for m in messages] == [e[:2] for e in expected], printed
    assert all(e[2] in m[2] for e, m in zip(expected, messages, strict=True)), printed
    assert column(printed, "result")["image host cpu"] == "passed"


def test_a_branch_runs_from_code_and_check_tensors_stay_out_of_the_library(command):
    checks = "    check_tensors: [features]\n    check_shapes: 1,4,6,5\nobfuscate: 1"
    write_list({"branch": "model_file_path: branch.onnx", "image": IMAGE_KEYS + checks})
    status, printed = command("deploy", "models.yml", "--validate")
    assert status == 0, printed
    np.testing.assert_array_equal(brought_back("image.cpu.checks")["features"], features_of(IMAGE))
    assert b"features" not in (HOST / "libfleet.so").read_bytes()
    printed = runner("cpu", "branch", np.float32([1, 2, 3])).stdout
    assert np.frombuffer(printed[-12:], "float32").tolist() == [-1, -2, -3]


@pytest.mark.parametrize("is_hidden", [0, 1])
def test_obfuscate_takes_the_models_own_names_out_of_the_messages(command, is_hidden):
    graph = "net (int64[1] i) => (float[1] y) { secret = Gather(table, i) y = Neg(secret) }"
    onnx.save(parse(graph, table=np.float32([1, 2])), "net.onnx")
    write_list({"net": f"model_file_path: net.onnx\nobfuscate: {is_hidden}"})
    assert command("deploy", "models.yml")[0] == 0
    assert (b"secret" in (HOST / "libfleet.a").read_bytes()) != is_hidden


@pytest.mark.parametrize("tensor", ["scores", "features"])
def test_a_compiler_that_gives_wrong_results_fails_validation(command, tensor):
    """It spoils the sources whose header has this tensor."""
    Path("cc.py").write_text(f"""if True:
        import os, pathlib, sys
        is_chosen = any("output {tensor}" in h.read_text() for h in pathlib.Path().glob("model*.h"))
        if is_chosen and (source := pathlib.Path(sys.argv[-3])).name.endswith("_entry.c"):
            spoilt = "*(float *)outputs[0] += 1; return (void)inputs"
            source.write_text(source.read_text().replace("return (void)inputs", spoilt))
        os.execvp("cc", ["cc", *sys.argv[1:]])""")
    write_list({"image": IMAGE_KEYS + "    check_tensors: features"})
    cc = "host=" + shlex.join([sys.executable, str(Path("cc.py").absolute())])
    assert command("deploy", "models.yml", "--device", "host", "--cc", cc)[0] == 0
    status, printed = command("deploy", "models.yml", "--validate", "--cc", cc)
    assert status == 1 and re.search(f"model image: .*'{tensor}.* differs from the oracle", printed)


def test_a_size_that_data_decides_takes_its_bound_from_the_list(command):
    graph = """net (int64 n) => (int64 y) <int64 zero = {0}, int64 one = {1}> {
        counted = Range(zero, n, one)
        running = CumSum(counted, zero)
        y = ReduceSum <keepdims = 0> (running)
    }"""
    onnx.save(parse(graph), "sum.onnx")
    write_list({"sum": (keys := "model_file_path: sum.onnx\ninput_tensors: n\ninput_ranges: 5,5")})
    status, printed = command("deploy", "models.yml")
    assert status == 2
    write_list({"sum": keys + "\n" + re.findall("`(upper_bounds: .*)`", printed)[0]})
    status, printed = command("deploy", "models.yml", "--validate")
    assert status == 0 and brought_back("sum.cpu.outputs")["y"] == 1 + 3 + 6 + 10, printed


def test_a_folder_of_the_users_own_is_left_alone(command):
    write_list({"image": IMAGE_KEYS})
    Path("fleet").mkdir()
    Path("fleet/notes").write_text("mine")
    status, printed = command("deploy", "models.yml", "-o", ".")
    assert status == 2 and "deploy did not make it" in printed
    assert [path.name for path in Path("fleet").iterdir()] == ["notes"]


def product_list(runtime):
    weights = np.random.default_rng(0).standard_normal((64, 64), "float32")
    graph = "net (float[32, 64] x) => (float[32, 64] y) { y = MatMul(x, w) }"
    onnx.save(parse(graph, w=weights), "product.onnx")
    write_list({"product": f"model_file_path: product.onnx\nruntime: {runtime}"})
    return Path(f"build/fleet/tuning/host/host/product.{runtime}.records")


@pytest.mark.parametrize("runtime", ["cpu", "gpu"])
def test_tuning_keeps_the_devices_records_and_builds_with_them(command, monkeypatch, runtime):
    def generous(times, is_final):
        """Real times are noise here, so each candidate is taken to be twice as fast."""
        return judge([(default / 2, default) for _, default in times], is_final)

    judge, path = paired_timing.judge, product_list(runtime)
    monkeypatch.setattr(paired_timing, "judge", generous)
    assert command("deploy", "models.yml")[0] == 0
    untuned = (HOST / "libfleet.a").read_bytes()
    for build in ("new", "kept"):
        status, printed = command("deploy", "models.yml", "--tune", "--trials", 2, "--validate")
        assert status == 0 and [*column(printed, "build").values()] == [build], printed
        outcomes = [record.outcome for record in Records(path)]
        assert len(outcomes) == 2 and outcomes[0].confirmed and outcomes[0].seconds > 0
    assert "kept" in command("deploy", "models.yml")[1]
    assert (HOST / "libfleet.a").read_bytes() != untuned


def test_a_candidate_that_is_wrong_on_the_device_is_never_used(command, monkeypatch):
    path = product_list("cpu")
    monkeypatch.setattr(graph_tables.GraphTable, "_call", lambda *_: None)
    with pytest.warns(UserWarning, match="is wrong"):
        assert command("deploy", "models.yml", "--tune", "--trials", 1, "--validate")[0] == 0
    assert [record.outcome.error[:13] for record in Records(path)] == ["MismatchError"]


def test_the_manuals_example(command):
    page = ROOT / "docs" / "model-lists.md"
    exec(next(blocks(page)), {})
    Path("models.yml").write_text(next(blocks(page, "yaml")))
    Path("main.c").write_text(next(blocks(page, "c")))
    deploy, compile_and_run = (block.strip() for block in list(blocks(page, "sh"))[:2])
    status, printed = command(*shlex.split(deploy)[1:])
    assert status == 0 and [*column(printed, "result").values()] == ["passed"] * 2, printed
    done = subprocess.run(["sh", "-ec", compile_and_run], capture_output=True, text=True)
    assert done.stdout == "6 15\n", done.stderr
