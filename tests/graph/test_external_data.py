"""Weights that lie in files beside the model."""

import sys
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest

import refcomp as rc
from refcomp import backend
from tests.graph.text import parse

WEIGHT = np.float32([1, 2, 3, 4])
NUMPY = np.lib.tracemalloc_domain


def save(path, location, shape=(4,), **entries):
    model = parse("g (int64[1] i) => (y) { y = Gather(weight, i) }")
    tensor = model.graph.initializer.add(name="weight", data_type=1, dims=shape, data_location=1)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def element(model, index, target="numpy"):
    return backend.run_model(model, [np.int64([index])], target=target)[0].item()


@pytest.mark.parametrize("offset", [0, 3, 64])
def test_data_is_found_beside_the_model_at_any_offset(tmp_path, offset):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w.bin").write_bytes(bytes(offset) + WEIGHT.tobytes() + b"more")
    assert element(save(tmp_path / "m.onnx", "data/w.bin", offset=offset, length=16), 2) == 3


def test_data_outside_the_models_folder_is_refused_naming_the_tensor(tmp_path):
    WEIGHT.tofile(tmp_path / "w.bin")
    (tmp_path / "model").mkdir()
    (tmp_path / "model/link.bin").symlink_to(tmp_path / "w.bin")
    for location in ("../w.bin", tmp_path / "w.bin", "link.bin"):
        with pytest.raises(rc.FormatError, match=r"'weight'.*outside the model's folder"):
            rc.load(save(tmp_path / "model/m.onnx", location))


def test_a_hub_cache_of_links_loads(tmp_path):
    save(tmp_path / "blobs/aaa", "m.onnx_data")
    WEIGHT.tofile(tmp_path / "blobs/bbb")
    snapshot = tmp_path / "snapshots/main/onnx"
    snapshot.mkdir(parents=True)
    (snapshot / "m.onnx").symlink_to("../../../blobs/aaa")
    (snapshot / "m.onnx_data").symlink_to("../../../blobs/bbb")
    assert element(snapshot / "m.onnx", 3) == 4


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("none.bin", {}, "no such file"),
        ("w.bin", {"offset": 4}, "may be cut"),
        ("w.bin", {"offset": "x"}, "cannot be read"),
        ("w.bin", {"length": 12}, "needs 16 bytes"),
    ],
)
def test_missing_or_cut_data_names_the_tensor(tmp_path, location, entries, message):
    WEIGHT.tofile(tmp_path / "w.bin")
    with pytest.raises(rc.FormatError, match=f"'weight'.*{message}"):
        rc.load(save(tmp_path / "m.onnx", location, **entries))


def test_a_message_without_its_data_asks_for_the_path(tmp_path):
    model = onnx.load(save(tmp_path / "m.onnx", "w.bin"), load_external_data=False)
    with pytest.raises(rc.FormatError, match="pass the model's path"):
        rc.load(model)


@pytest.mark.parametrize("target", ["numpy", "numba"])
def test_a_weight_of_over_two_gigabytes_loads_whole(tmp_path, target):
    count = 575_000_000
    with open(tmp_path / "w.bin", "wb") as file:  # sparse, so it takes no room on the disk
        file.seek(4 * (count - 1))
        file.write(np.float32(7).tobytes())
    assert element(save(tmp_path / "m.onnx", "w.bin", (count,)), count - 1, target) == 7


def resident_bytes(path):
    """How much of a mapped file is in this process's memory."""
    regions = Path("/proc/self/smaps").read_text("utf-8").split(str(path))[1:]
    assert regions
    return sum(1024 * int(text.partition("\nRss:")[2].split()[0]) for text in regions)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("product", ["y = MatMul(x, w)", "v = Neg(w) y = MatMul(x, v)"])
def test_a_mapped_weight_leaves_memory_once_it_is_packed(tmp_path, product):
    model = parse(f"g (float[8, 1024] x) => (y) {{ {product} }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((1024, 1024), "f"), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    backend.prepare(
        tmp_path / "m.onnx"
    )  # so that the kernel is compiled before allocations are traced
    loaded = rc.load(tmp_path / "m.onnx")
    tracemalloc.start()
    prepared = backend.prepare(loaded)
    held = tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(True, NUMPY)])
    tracemalloc.stop()
    assert (abs(prepared.run([np.ones((8, 1024), "f")])[0]) == 1024).all()
    assert resident_bytes(tmp_path / "w.bin") == 0
    assert sum(block.size for block in held.traces) < 1.5 * loaded.params["w"].nbytes
