"""Whole models and their packages on the OpenCL device."""

import subprocess
import sys
import tarfile

import numpy as np
import pytest

import refcomp as rc
from benchmarks import models
from refcomp import backend, te
from refcomp.conformance import onnx_node_cases
from refcomp.runtime.devices.opencl import open_device
from tests.driver.test_real_models import error, on_onnxruntime
from tests.graph.text import parse
from tests.onnx_cases.test_node_cases import surprises
from tests.runtime.devices.traffic import record_traffic

pytestmark = pytest.mark.peers

LAYERS = """g (float[n, 4] x) => (float[n, 4] y)
<float[4, 4] w = {1, 0, 0, 0, 0, -2, 0, 0, 0, 0, 3, 0, 1, 0, 0, 4}> {
    product = MatMul(x, w)
    hidden = Relu(product)
    y = MatMul(hidden, w)
}"""
W = np.array([[1, 0, 0, 0], [0, -2, 0, 0], [0, 0, 3, 0], [1, 0, 0, 4]], "float32")


def layers(x):
    return np.maximum(x @ W, 0) @ W


def rows(count):
    return np.arange(4 * count, dtype="float32").reshape(count, 4) - 5


def test_weights_go_up_once_and_then_only_inputs_and_outputs_move(monkeypatch):
    moved = record_traffic(open_device(), monkeypatch)
    prepared = backend.prepare(parse(LAYERS), target="opencl")
    for count in (5, 0, 70):
        np.testing.assert_array_equal(prepared.run([rows(count)])[0], layers(rows(count)))
    runs = [(way, rows(count).nbytes) for count in (5, 0, 70) for way in ("up", "down")]
    assert moved == [("up", W.nbytes), *runs]


def test_data_decides_sizes_and_loops_on_the_device():
    text = """g (int64 turns, float[n] x) => (float[t, n] history, int64[1, m] places) {
        last, history = Loop(turns, "", x) <body = b (int64 i, bool go, float[n] old) =>
            (bool more, float[n] new, float[n] row) {
            more = Identity(go)
            new = Add(old, old)
            row = Identity(new)
        }>
        places = NonZero(last)
    }"""
    prepared, x = backend.prepare(parse(text), target="opencl"), np.array([1, 0, 3], "float32")
    history, places = prepared.run([np.array(6), x])
    assert history.tolist() == [(x * 2**turn).tolist() for turn in range(1, 7)]
    assert places.tolist() == [[0, 2]]


def test_a_jit_function_takes_any_sizes_and_a_bound_schedule():
    def centred(x):
        return x - rc.kernels.max(x, 1, keepdims=True)

    def doubled(x):
        return te.compute(x.shape, lambda i, j: 2 * x[i, j])

    def by_rows(y):
        s = te.create_schedule(y.op)
        s[y].bind(y.op.axis[0], te.thread_axis("blockIdx.x"))
        return s

    automatic, bound = (
        rc.jit(centred, target="opencl"),
        rc.jit(doubled, target="opencl", schedule=by_rows),
    )
    for x in map(rows, (3, 50, 0)):
        np.testing.assert_array_equal(automatic(x), x - x.max(1, keepdims=True))
        np.testing.assert_array_equal(bound(x), 2 * x)


def test_a_model_in_float64_is_refused_with_its_node(monkeypatch):
    monkeypatch.setattr(open_device(), "lacks", frozenset(["float64"]))
    model = parse("g (double[4] x) => (double[4] y) { y = Neg(x) }")
    with pytest.raises(rc.UnsupportedError, match=r"Neg.* needs float64"):
        backend.run_model(model, [np.ones(4)], target="opencl")


def test_a_package_brings_binaries_and_on_another_device_compiles_its_source(tmp_path, monkeypatch):
    package = rc.compile(parse(LAYERS), "opencl", package_path=tmp_path / "layers.tar")
    with tarfile.open(package.path) as tar:
        suffixes = sorted(name.rpartition(".")[2] for name in tar.getnames() if "kernels/" in name)
    assert suffixes == ["bin", "bin", "cl", "cl"]
    monkeypatch.setenv("REFCOMP_CACHE_DIR", str(tmp_path / "empty"))
    monkeypatch.setattr(open_device(), "_from_source", None)
    np.testing.assert_array_equal(
        rc.run(package, inputs={"x": rows(3)}).outputs["y"], layers(rows(3))
    )

    np.savez(tmp_path / "in.npz", x=rows(9))
    command = ["-m", "refcomp", "run", package.path, "-i", "in.npz", "-o", "out.npz"]
    subprocess.run(["oclgrind", sys.executable, *command], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["y"], layers(rows(9)))


def test_only_a_package_holds_code_for_a_device(tmp_path):
    with pytest.raises(rc.UnsupportedError, match="only code for a CPU"):
        rc.compile(parse(LAYERS), "opencl", package_path=tmp_path / "layers.so")


def test_every_two_hundredth_node_case():
    assert surprises(list(onnx_node_cases.operators_by_case())[::200], "opencl") == []


@pytest.mark.parametrize(("name", "sizes"), [("resnet18", [(1, 0)]), ("minilm", [(1, 32), (3, 7)])])
def test_a_real_model_agrees_with_onnxruntime(name, sizes):
    prepared = backend.prepare(path := models.path(name), target="opencl")
    for batch, length in sizes:
        feeds = models.inputs(name, batch, length)
        assert error(prepared.run(feeds)[0], on_onnxruntime(path, feeds)) < 1e-4
