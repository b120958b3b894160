"""`compile`, Package, `run` and Result."""

import json
import os
import subprocess
import sys
import tarfile
import tracemalloc

import numpy as np
import onnx
import pytest

import refcomp as rc
from refcomp.runtime import host
from tests.deploying import models
from tests.deploying.models import X, parse
from tests.deploying.tampering import members_of, with_manifest, write_tar


def python(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_outputs_come_under_the_models_names(package):
    result = rc.run(package.path, {"x": X})
    np.testing.assert_equal(result.outputs, models.perceptron_outputs())
    assert result.get_output("output_1") is result.get_output(1) is result.get_output("flat")


def test_outputs_may_repeat_an_input_a_constant_or_each_other():
    result = rc.run(rc.compile(models.lookup()), models.LOOKUP_INPUTS)
    assert {name: x.tolist() for name, x in result.outputs.items()} == models.LOOKUP_OUTPUTS


def test_an_index_out_of_range_names_its_node():
    with pytest.raises(rc.ArgumentError, match=r"'found' \(Gather.*out of range"):
        rc.run(rc.compile(models.lookup()), {"at": [0, 4, 0]})


def test_any_name_serves_and_is_saved(tmp_path):
    names = ["a.b", "p0", "a/b:0", "self"]
    ports = [onnx.helper.make_tensor_value_info(n, 1, [2]) for n in (*names, "file")]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Sum", [*names, "c"], ["file"])], "g", ports[:-1], ports[-1:]
    )
    graph.initializer.append(onnx.numpy_helper.from_array(np.float32([10, 20]), "c"))
    result = rc.run(rc.compile(onnx.helper.make_model(graph)), fill_mode="ones", benchmark=True)
    for numbered, name in ((False, "file"), (True, "output_0")):
        result.save(tmp_path / "out.npz", numbered)
        with np.load(tmp_path / "out.npz") as saved:
            assert {key: x.tolist() for key, x in saved.items()} == {name: [14, 24]}


def test_a_new_process_makes_the_same_bytes_with_no_c_compiler(package, tmp_path):
    onnx.save(models.perceptron(), tmp_path / "net.onnx")
    script = "import sys, refcomp; refcomp.compile(sys.argv[1], package_path=sys.argv[2])"
    settings = {"PATH": "", "CC": "", "REFCOMP_CACHE_DIR": str(tmp_path / "empty")}
    python(script, tmp_path / "net.onnx", tmp_path / "again.tar", **settings)
    assert (tmp_path / "again.tar").read_bytes() == package.path.read_bytes()


def test_a_new_process_runs_it_without_numba_or_onnx(package):
    script = """if True:
        import sys
        from refcomp.cli.main import app
        app(["run", sys.argv[1], "--fill-mode", "zeros", "--print-top", "1"], standalone_mode=False)
        print(sorted({"numba", "onnx", "refcomp.lowering"} & sys.modules.keys()))
    """
    *_, top, imported = python(script, package.path).splitlines()
    assert float(top.split()[1]) == models.perceptron_outputs(0 * X)["y"].max()
    assert imported == "[]"


def test_the_graph_is_in_the_graph_executors_json(package):
    members = members_of(package.path)
    graph = json.loads(members["mod.json"])
    nodes, entries = graph["nodes"], graph["node_row_ptr"][-1]
    given = [nodes[number]["name"] for number in graph["arg_nodes"]]
    assert given == ["x", *rc.load_param_dict(members["mod.params"])]
    assert len(graph["node_row_ptr"]) == len(nodes) + 1
    assert all(len(values) == entries for _, values in graph["attrs"].values())
    heads = [graph["node_row_ptr"][node] + output for node, output, _ in graph["heads"]]
    assert [graph["attrs"]["shape"][1][head] for head in heads] == [[2, 5], [40]]
    for node in nodes[len(given) :]:
        assert node["attrs"]["num_inputs"] == str(len(node["inputs"]))


def test_large_weights_are_used_where_they_lie_in_the_file():
    graph = "g (int64[1] at) => (float[1] y) { p = Gather(a, at) q = Gather(b, at) y = Add(p, q) }"
    a, b = np.arange(4_000_001, dtype="float32"), np.arange(300_003, dtype="float32")
    path = (compiled := rc.compile(parse(graph, a=a, b=b))).path
    tracemalloc.start()
    result = rc.run(path, {"at": [300_002]})
    used = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.outputs["y"].tolist(), len(compiled.params)) == ([600_004], 2)
    assert used < b.nbytes


def test_times_and_the_profile_cover_every_kernel(package):
    result = rc.run(package, benchmark=True, repeat=3, number=2, profile=True, end_to_end=True)
    assert len(result.times.results) == 3
    assert 0 < result.times.min <= result.times.median <= result.times.max
    assert [kernel.name for kernel in result.profile] == [call.name for call in package.plan.calls]
    assert "Relu" in result.format_profile()


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, r"also needs the input 'x' \(float32\[2, 8\]\)"),
        ({"z": X}, "no input 'z'; it has 'x'"),
        ({"x": X[:1]}, r"'x' must have the shape \(2, 8\), but has \(1, 8\)"),
        ({"x": X.astype("float64")}, "'x' must be float32, but is float64"),
        ({"x": [[1], [2, 3]]}, "'x' is not an array of numbers"),
        ({"x": "text"}, "'x' must be a NumPy array"),
        ([X], "maps names to arrays"),
    ],
)
def test_a_bad_input_is_named(package, inputs, message):
    with pytest.raises(rc.ArgumentError, match=message):
        rc.run(package, inputs)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("g (float[] x) => (float[] y) { y = Relu(x) }", "'x' .* makes 'y'.*rank.*--input-shapes"),
        ("g (float[4] x, int64[n] s) => (float[] y) { y = Reshape(x, s) }", r"'y' \(Reshape.*Fix"),
        ("g (float[4] x) => (seq(float[4]) y) { y = SequenceConstruct(x) }", "SequenceConstruct"),
        ("g (float[4] x, int32 a) => (float[4] y) { y = CumSum(x, a) }", "CumSum.*input 'a'"),
        ("g (float[n, 3] x, float[4] w) => (float[n] y) { y = MatMul(x, w) }", "3 and 4"),
        ("g (seq(float[4]) x) => (int64 y) { y = SequenceLength(x) }", "'x' .* not a tensor"),
        (
            """g (float[4] x, bool c) => (float[] y) { y = If (c) <
                then_branch = a () => (float[4] p) { p = Relu(x) },
                else_branch = b () => (float q) { q = ReduceSum <keepdims = 0> (x) }> }""",
            r"'y' \(If",
        ),
    ],
)
def test_what_no_one_plan_can_serve_is_refused_by_its_node(graph, message, tmp_path):
    with pytest.raises(rc.UnsupportedError, match=message):
        rc.compile(parse(graph), package_path=tmp_path / "never.tar")
    assert not list(tmp_path.iterdir())


def test_a_cpu_without_a_feature_gets_a_message(package, monkeypatch):
    needed = package.requirements.features[-1]
    others = [feature for feature in host.features() if feature[1:] != needed]
    monkeypatch.setattr(host, "features", lambda: (*others, f"-{needed}"))
    with pytest.raises(rc.UnsupportedError, match=f"lacks {needed};"):
        rc.run(package.path)


def test_a_package_for_another_architecture_opens_but_does_not_run():
    foreign = rc.compile(models.lookup(), "llvm -mtriple=aarch64-linux-gnu")
    assert foreign.requirements.features == ("neon",)
    with pytest.raises(rc.UnsupportedError, match="compiled for aarch64-linux-gnu"):
        rc.run(foreign)


def special(name, kind):
    header = tarfile.TarInfo(name)
    header.type, header.linkname = kind, "mod.json"
    return header


def without(members, name):
    return {key: data for key, data in members.items() if key != name}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda m: [m | {"mod.params": m["mod.params"][:-1] + b"!"}], "mod.params .* checksum"),
        (lambda m: [without(m, "mod.json")], "mod.json is missing"),
        (lambda m: [without(m, "manifest.json")], "manifest.json is missing"),
        (lambda m: [with_manifest(m, version=99)], "version 99.*upgrade"),
        (lambda m: [with_manifest(m, format="refcomp model")], "open it with refcomp.load"),
        (lambda m: [m | {"extra.o": b""}], "'extra.o' has no checksum"),
        (lambda m: [m | {"../x": b""}], "'../x' has a path that leads outside"),
        (lambda m: [m, special("x", tarfile.SYMTYPE)], "'x' is a link"),
        (lambda m: [m, special("x", tarfile.LNKTYPE)], "'x' is a link"),
        (lambda m: [m, special("mod.json", tarfile.REGTYPE)], "appears twice"),
    ],
)
def test_a_spoilt_package_is_refused(package, spoil, message, tmp_path):
    path = write_tar(tmp_path / "bad.tar", *spoil(members_of(package.path)))
    with pytest.raises(rc.FormatError, match=f"bad.tar: .*{message}"):
        rc.run(path)
    assert list(tmp_path.iterdir()) == [path]


def test_a_killed_write_leaves_the_old_package_whole(package, tmp_path):
    package.save(tmp_path / "net.tar")
    script = """if True:
        import os, sys, tarfile
        from refcomp.runtime.formats.archives import write_archive
        add = tarfile.TarFile.addfile
        tarfile.TarFile.addfile = lambda *a: (add(*a), a[1].size > 1e6 and os.kill(os.getpid(), 9))
        write_archive(sys.argv[1], "package", {"first": bytes(1 << 22), "second": b""})
    """
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "net.tar"]).returncode == -9
    assert (tmp_path / "net.tar").read_bytes() == package.path.read_bytes()


def test_a_package_made_without_a_path_leaves_no_file_behind():
    temporary = rc.compile(models.lookup())
    path = temporary.path
    assert path.exists()
    del temporary
    assert not path.parent.exists()
