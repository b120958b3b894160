"""A file that was damaged, mixed up with another, or never fetched is refused."""

import hashlib
import shutil
import subprocess
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest

import refcomp as rc
from refcomp import te
from tests.deploying import models
from tests.deploying.models import B, W, X, perceptron_outputs

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4d' * 32}\nsize 12345\n"


def flip(path, at):
    data = bytearray(Path(path).read_bytes())
    data[at] ^= 4
    Path(path).write_bytes(data)


def overwrite(path):
    """As `cp` does: in place, and here with zeros."""
    with open(path, "r+b") as file:
        file.write(bytes(Path(path).stat().st_size))


def with_data(table, **entries):
    """Saves a Gather from `table`, which is in a file of its own."""
    graph = "g (int64[1] at) => (float[1] y) { y = Gather(table, at) }"
    model = models.parse(graph, table=table)
    tensor = model.graph.initializer[0]
    Path("net.data").write_bytes(tensor.raw_data + b"more")
    onnx.external_data_helper.set_external_data(tensor, "net.data", **entries)
    tensor.ClearField("raw_data")
    Path("net.onnx").write_bytes(model.SerializeToString())
    return "net.onnx"


@pytest.fixture
def bare(command):
    """A package with net.params, beside other.params, which has the same names and shapes."""
    other = models.perceptron()
    other.graph.initializer[1].CopyFrom(onnx.numpy_helper.from_array(B + 1, "b"))
    rc.compile(other, package_path="other.tar", params="separate")
    return rc.compile(models.perceptron(), package_path="net.tar", params="separate")


def test_another_packages_params_are_refused_in_any_form(bare, package):
    loaded = rc.load_param_dict_from_file("other.params")
    unstamped = rc.save_param_dict({name: x for name, x in loaded.items() if x.size})
    for executor in (bare.executor(), package.executor()):
        for params in ("other.params", Path("other.params").read_bytes(), loaded, dict(loaded)):
            with pytest.raises(rc.FormatError, match="not compiled with this package"):
                executor.load_params(params)
        with pytest.raises(rc.FormatError, match="not compiled with this package"):
            executor.set_input(**loaded)
    with pytest.raises(rc.FormatError, match="not compiled with this package"):
        bare.executor(unstamped)
    with pytest.raises(rc.ArgumentError, match="one compiled model"):
        bare.executor().share_params(rc.Package("other.tar").executor("other.params"))


def test_a_packages_own_params_may_be_set_as_inputs_and_edited(bare):
    executor, params = bare.executor(), rc.load_param_dict_from_file("net.params")
    executor.run(x=X, **params)
    np.testing.assert_equal(executor.get_outputs(), perceptron_outputs())
    result = rc.run(bare, params={name: 0 * x for name, x in params.items()})
    assert not result.outputs["y"].any()


def test_separate_params_with_a_bit_flipped_are_refused(bare):
    whole, executor = Path("net.params").read_bytes(), bare.executor()
    for at in range(0, len(whole) - 48, 3):  # all but the header of the stamp, which is empty
        with pytest.raises(rc.FormatError):
            executor.load_params(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])


def test_params_that_have_no_effect_get_a_warning():
    model = rc.load(models.perceptron())
    executor = rc.compile(model, params="omitted").executor()
    with warnings.catch_warnings(action="error"):
        executor.load_params(model.params)
    with pytest.warns(UserWarning, match="no param 'ww'.*did you mean 'w'"):
        executor.load_params({"ww": W, "b": B})
    with pytest.warns(UserWarning, match="no param 'shape'"):
        executor.load_params({"shape": np.array([41]), "b": B})
    with pytest.warns(UserWarning, match="leaves the model as it was"):
        model.params["w"] = 2 * W
    with pytest.warns(UserWarning, match="leaves the model as it was"):
        model.params.update(w=2 * W)


@pytest.mark.peers
def test_a_library_with_a_flipped_bit_is_refused_and_a_stripped_one_runs(command):
    whole = rc.compile(models.perceptron(), package_path="net.so").read_bytes()
    for at in (whole.index(B.tobytes()[:16]), *range(0, len(whole) - 80, 997), -1):
        flip(shutil.copy("net.so", "flipped.so"), at)
        with pytest.raises(rc.FormatError):
            rc.run("flipped.so")
    subprocess.run(["strip", "net.so"], check=True)
    executor = rc.load_module("net.so", copy=True).executor()
    overwrite("net.so")
    executor.run(x=X)
    np.testing.assert_equal(executor.get_outputs(), perceptron_outputs())


def test_an_object_file_with_a_flipped_bit_is_refused(command):
    A = te.placeholder((4,))
    twice = te.compute((4,), lambda i: 2 * A[i])
    rc.build(te.create_schedule(twice), [A, twice]).save("f.o")
    flip("f.o", 100)
    with pytest.raises(rc.FormatError, match="checksum is wrong"):
        rc.load_module("f.o")


def test_an_npz_whose_shape_was_damaged_is_refused(command):
    np.savez("a.npz", x=np.zeros(70000))
    flip("a.npz", Path("a.npz").read_bytes().index(b"70000"))
    assert command("params", "list", "a.npz")[0] == 2


def test_the_checksum_of_external_data_is_verified(command):
    for covered in (B.tobytes() + b"more", B.tobytes()):
        path = with_data(B, checksum=hashlib.sha1(covered).hexdigest().upper())
        np.testing.assert_equal(rc.load(path).params["table"], B)
        flip("net.data", 5)
        with pytest.raises(rc.FormatError, match=r"'net\.data', is corrupt"):
            rc.load(path)


def test_a_copy_outlasts_a_rewrite_of_the_file(command):
    model = rc.load(with_data(np.ones(2**22, "float32")), copy=True)
    overwrite("net.data")
    rc.compile(model, package_path="net.tar")
    package = rc.Package("net.tar", copy=True)
    overwrite("net.tar")
    assert rc.run(package, {"at": [12345]}).outputs["y"] == 1


@pytest.mark.parametrize(
    ("pointer", "line"),
    [
        ("net.onnx", "summary net.onnx"),
        ("net.data", "summary net.onnx"),
        ("records", "compile net.onnx --tuning-records records"),
        ("net.tar", "run net.tar"),
        ("net.so", "run net.so"),
        ("net.mlmodel", "run net.mlmodel"),
        ("w.params", "run net.tar --params w.params"),
        ("in.npz", "run net.tar -i in.npz"),
        ("w.params", "params list w.params"),
        ("w.safetensors", "params list w.safetensors"),
    ],
)
def test_a_git_lfs_pointer_is_called_one(command, package, pointer, line):
    with_data(B[:4])
    package.save("net.tar")
    Path(pointer).write_text(POINTER)
    status, printed = command(*line.split())
    assert (status, "git-lfs pointer" in printed, pointer in printed) == (2, True, True), printed
