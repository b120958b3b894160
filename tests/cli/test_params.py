"""`refcomp params`, and the three kinds of file behind it."""

import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import refcomp as rc
from refcomp.cli.main import main
from refcomp.runtime.formats.tensor_files import load_npz, load_tensors, save_npz, save_tensors

ARRAYS = {
    "conv/weight:0": np.asfortranarray(np.arange(6, dtype="float32").reshape(2, 3)),
    "file": np.array([True, False]),
    "größe": np.array(np.nan, "float16"),
    "none": np.zeros((3, 0), "int64"),
}


@pytest.fixture
def params(tmp_path, monkeypatch, capsys):
    """Runs the command in an empty folder, and returns its exit status and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["refcomp", "params", *words])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    return run


def test_list_shows_each_tensor_and_the_totals(params):
    rc.save_param_dict_to_file({"w": np.ones((50, 6), "float32"), "a\nb": np.int8(1)}, "net.params")
    assert params("list", "net.params") == (
        0,
        "name    dtype    shape    bytes\n"
        "w       float32  (50, 6)  1,200\n"
        "'a\\nb'  int8     ()           1\n"
        "tensors: 2, elements: 301, bytes: 1,201\n",
    )


@pytest.mark.parametrize("suffix", ["npz", pytest.param("safetensors", marks=pytest.mark.peers)])
def test_converting_there_and_back_gives_the_same_bytes(params, tmp_path, suffix):
    save_tensors(ARRAYS, tmp_path / f"first.{suffix}")
    assert params("convert", f"first.{suffix}", "a.params") == (0, "")
    assert params("convert", "a.params", f"b.{suffix}") == (0, "")
    assert params("compare", "a.params", f"b.{suffix}") == (0, "all 4 tensors agree\n")
    assert rc.save_param_dict(load_tensors(tmp_path / f"b.{suffix}")) == rc.save_param_dict(ARRAYS)


def test_numpy_reads_our_npz_and_we_read_its(tmp_path):
    save_npz(ARRAYS, tmp_path / "ours.npz")
    with np.load(tmp_path / "ours.npz") as theirs:
        np.testing.assert_equal(dict(theirs), ARRAYS)
    np.savez_compressed(tmp_path / "theirs.npz", w=np.arange(3))
    np.testing.assert_equal(load_npz(tmp_path / "theirs.npz"), {"w": np.arange(3)})


@pytest.mark.peers
def test_safetensors_keeps_the_narrow_floats_and_refuses_a_cut_file(tmp_path):
    names = "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e8m0fnu"
    arrays, path = {name: np.array([1, 4], name) for name in names}, tmp_path / "w.safetensors"
    save_tensors(arrays, path)
    assert rc.save_param_dict(load_tensors(path)) == rc.save_param_dict(arrays)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(rc.FormatError, match=r"w\.safetensors"):
        load_tensors(path)


def test_convert_changes_the_dialect_only_when_asked(params, tmp_path):
    arrays = {"w": np.array([1], "float8_e4m3fn")}
    rc.save_param_dict_to_file(arrays, "old.params", "legacy")
    assert params("convert", "old.params", "same.params")[0] == 2
    params("convert", "old.params", "same.params", "--dialect", "legacy")
    params("convert", "old.params", "new.params", "--dialect", "legacy", "--to-dialect", "current")
    assert (tmp_path / "same.params").read_bytes() == rc.save_param_dict(arrays, "legacy")
    assert (tmp_path / "new.params").read_bytes() == rc.save_param_dict(arrays)


def test_compare_names_each_kind_of_difference(params):
    a = {"gone": 1, "shape": np.ones(2), "near": np.array([[1, 2.0]]), "big": 2**62, "inf": 1.0}
    b = {"shape": np.ones(3), "near": np.array([[1, 2.5]]), "big": 2**62 + 1, "inf": np.inf}
    rc.save_param_dict_to_file(a, "a.params")
    rc.save_param_dict_to_file(b, "b.params")
    assert params("compare", "a.params", "b.params") == (
        1,
        "gone: only in the first\n"
        "shape: float64 (2,) against float64 (3,)\n"
        "near: 1 of 2 elements differ; the most at [0, 1]: 2.0 against 2.5\n"
        f"big: 1 of 1 elements differ; the most at []: {2**62} against {2**62 + 1}\n"
        "inf: 1 of 1 elements differ; the most at []: 1.0 against inf\n"
        "refcomp: 5 of 5 tensors differ\n",
    )
    assert params("compare", "a.params", "b.params", "--rtol", "0.2")[1].endswith(
        "1.0 against inf\nrefcomp: 3 of 5 tensors differ\n"
    )


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["list", "absent.npz"], "absent.npz"),
        (["list", "objects.npz"], "objects.npz is not a whole"),
        (["list", "half.params", "--dialect", "old"], "dialect"),
        (["convert", "half.params", "out.npz"], "forget that 'w' is bfloat16"),
        (["convert", "half.params", "out.txt"], "must end in"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(params, tmp_path, words, cause):
    np.savez("objects.npz", w=np.array([{}]))
    rc.save_param_dict_to_file({"w": np.ones(1, "bfloat16")}, "half.params")
    status, output = params(*words)
    assert (status, output.count("\n"), cause in output) == (2, 1, True)
    assert len(list(tmp_path.iterdir())) == 2


@given(st.lists(st.tuples(st.integers(0, 999), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_mutated_npz_raises_only_format_errors(tmp_path_factory, changes):
    path = tmp_path_factory.getbasetemp() / "mutated.npz"
    np.savez_compressed(path, w=np.arange(4))
    data = bytearray(path.read_bytes())
    for position, byte in changes:
        data[position % len(data)] = byte
    path.write_bytes(data)
    try:
        arrays = load_npz(path)
    except rc.FormatError:
        return
    assert all(array.tolist() == [0, 1, 2, 3] for array in arrays.values())
