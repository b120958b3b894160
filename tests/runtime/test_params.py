"""Params files: the bytes that the format prescribes, round trips, and damaged files."""

import copy
import mmap
import pickle
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refcomp as rc
from refcomp.ir import dtypes
from refcomp.runtime.formats.params import view_params

DTYPES = (*dtypes.ALL, "float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz")
STORED = Path(__file__).parents[1] / "stored"


def file_of(name, tag, shape, data, nbytes=None):
    """A file of one tensor, spelt out."""
    header = struct.pack("<4Q", 0xF7E58D4F05049CB7, 0, 1, len(name)) + name + struct.pack("<Q", 1)
    header += struct.pack("<2Q3i2BH", 0xDD5E40F096B4A13F, 0, 1, 0, len(shape), *tag, 1)
    nbytes = len(data) if nbytes is None else nbytes
    return header + struct.pack(f"<{len(shape) + 1}q", *shape, nbytes) + data


def summary(params):
    return [(name, array.dtype, array.shape, array.tobytes()) for name, array in params.items()]


@st.composite
def arrays(draw):
    """Any bits at all, so NaNs come with payloads."""
    dtype = draw(st.sampled_from(DTYPES))
    shape = draw(st.lists(st.integers(0, 3), max_size=3))
    size = np.empty(shape, dtype).nbytes
    data = np.frombuffer(draw(st.binary(min_size=size, max_size=size)), "uint8")
    return (data & (2 ** min(dtypes.bits(dtype), 8) - 1)).view(dtype).reshape(shape)


param_dicts = st.dictionaries(st.text(max_size=5), arrays(), max_size=4)


@given(param_dicts)
@settings(max_examples=200)
def test_names_order_dtypes_shapes_and_bits_survive(params):
    data = rc.save_param_dict(params)
    loaded = rc.load_param_dict(data)
    assert summary(loaded) == summary(params)
    assert all(array.flags.aligned and array.flags.writeable for array in loaded.values())
    assert rc.save_param_dict(loaded) == data


@given(param_dicts, st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), max_size=3))
@settings(max_examples=400)
def test_a_mutated_file_is_refused_or_saves_back_to_its_own_bytes(params, changes):
    data = bytearray(rc.save_param_dict(params))
    for position, byte in changes:
        data[position % len(data)] = byte
    try:
        loaded = rc.load_param_dict(data)
    except rc.FormatError:
        assert changes
    else:
        assert rc.save_param_dict(loaded) == data


def test_a_file_cut_anywhere_or_lengthened_is_refused(tmp_path):
    data = rc.save_param_dict({"a": np.ones(2, "int16"), "b": np.ones((1, 3))})
    for damaged in [*(data[:length] for length in range(len(data))), data + b"\0"]:
        (tmp_path / "cut.params").write_bytes(damaged)
        with pytest.raises(rc.FormatError, match=r"cut\.params"):
            rc.load_param_dict_from_file(tmp_path / "cut.params")
        with pytest.raises(rc.FormatError):
            rc.load_param_dict(damaged)


@pytest.mark.parametrize("shape", [(2**40,), (2**62, 4), (0, 2**62, 2**62), (-1, -1), (1,) * 65])
def test_an_impossible_shape_is_refused_with_nothing_allocated(shape):
    data = file_of(b"w", (2, 32), shape, b"", nbytes=4 * int(np.prod(shape, dtype=object)) % 2**63)
    tracemalloc.start()
    with pytest.raises(rc.FormatError, match="'w'"):
        rc.load_param_dict(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**7


@pytest.mark.parametrize(
    ("array", "tag", "legacy_tag", "data"),
    [
        (np.array(7, "int64"), (0, 64), (0, 64), b"\7" + bytes(7)),
        (np.array([True, False, True]), (6, 8), (1, 1), b"\1\0\1"),
        (np.array([1], "bfloat16"), (4, 16), (4, 16), b"\x80\x3f"),
        (np.array([1], "float8_e4m3fn"), (10, 8), (6, 8), b"\x38"),
        (np.array([1], "float8_e5m2"), (12, 8), (7, 8), b"\x3c"),
        (np.array([1, -1, 2], "int4"), (0, 4), (0, 4), b"\x1f\x20\0"),
        (np.zeros((0, 3)), (2, 64), (2, 64), b""),
        (np.zeros((3, 0)), (2, 64), (2, 64), b""),
    ],
    ids=lambda value: str(getattr(value, "dtype", "")),
)
def test_each_dialect_writes_and_reads_its_tags(array, tag, legacy_tag, data):
    for dialect, its_tag in (("current", tag), ("legacy", legacy_tag)):
        expected = file_of("größe".encode(), its_tag, array.shape, data)
        assert rc.save_param_dict({"größe": array}, dialect=dialect) == expected
        loaded = rc.load_param_dict(expected, dialect=dialect)
        assert summary(loaded) == summary({"größe": array})
        assert rc.save_param_dict(loaded) == expected


def test_a_legacy_bool_keeps_its_tag_until_told_otherwise():
    old, new = (file_of(b"m", tag, (2,), b"\1\0") for tag in ((1, 1), (6, 8)))
    loaded = rc.load_param_dict(old)
    assert loaded["m"].tolist() == [True, False]
    for same in (loaded.copy(), copy.deepcopy(loaded), pickle.loads(pickle.dumps(loaded))):
        assert rc.save_param_dict(same) == old
    assert rc.save_param_dict(dict(loaded)) == rc.save_param_dict(loaded, "current") == new
    loaded["m"] = np.array([1, 0], "uint8")
    assert rc.save_param_dict(loaded) == file_of(b"m", (1, 8), (2,), b"\1\0")


def test_legacy_float8_is_not_mistaken_for_bool():
    with pytest.raises(rc.FormatError, match="legacy"):
        rc.load_param_dict(file_of(b"w", (6, 8), (1,), b"\x38"))


def test_a_packed_tensor_keeps_its_unused_bytes_until_it_is_changed():
    data = file_of(b"q", (1, 4), (3,), b"\x12\x3e\xee")
    loaded = rc.load_param_dict(data)
    assert loaded["q"].tolist() == [1, 2, 3]
    assert rc.save_param_dict(loaded) == data
    loaded["q"][0] = 9
    assert rc.save_param_dict(loaded) == file_of(b"q", (1, 4), (3,), b"\x92\x30\0")


def test_any_memory_layout_saves_as_its_values():
    array = np.arange(12, dtype="int32").reshape(3, 4)
    expected = file_of(b"w", (0, 32), (3, 4), array.tobytes())
    for same in (np.asfortranarray(array), array.astype(">i4"), array.repeat(2, 1)[:, ::2]):
        assert rc.save_param_dict({"w": same}) == expected


@pytest.mark.parametrize(
    ("params", "dialect", "cause"),
    [
        ([np.ones(1)], None, "map names"),
        ({1: np.ones(1)}, None, "name"),
        ({"\ud800": np.ones(1)}, None, "name"),
        ({"w": "text"}, None, "'w'"),
        ({"w": np.array(["text"])}, None, "'w' has dtype"),
        ({"w": np.ones(1, "float8_e8m0fnu")}, "legacy", "legacy"),
        ({}, "old", "dialect"),
    ],
)
def test_a_refused_save_leaves_the_old_file(tmp_path, params, dialect, cause):
    path = tmp_path / "kept.params"
    path.write_bytes(b"old")
    with pytest.raises(rc.ArgumentError, match=cause):
        rc.save_param_dict_to_file(params, path, dialect)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_a_path_is_not_taken_for_bytes():
    with pytest.raises(rc.ArgumentError, match="load_param_dict_from_file"):
        rc.load_param_dict("net.params")


def test_views_share_the_memory_of_a_mapping():
    data = rc.save_param_dict({"w": np.zeros(2, "uint8")})
    mapped = mmap.mmap(-1, 5 + len(data))
    mapped[5:] = data
    viewed = view_params(memoryview(mapped)[5:], "a mapping")
    mapped[-1] = 9
    assert viewed["w"].tolist() == [0, 9]


def test_a_tensor_past_two_gibibytes_loads_whole(tmp_path):
    size, path = 2**31 + 8, tmp_path / "sparse.params"
    with path.open("wb") as file:
        file.write(file_of(b"w", (1, 8), (size,), b"first", nbytes=size))
        file.seek(size - 9, 1)
        file.write(b"last")
    array = rc.load_param_dict_from_file(path)["w"]
    assert (array.shape, bytes(array[:5]), bytes(array[-4:])) == ((size,), b"first", b"last")


def test_the_stored_file_opens():
    loaded = rc.load_param_dict_from_file(STORED / "weights.params")
    assert {name: (array.dtype.name, array.tolist()) for name, array in loaded.items()} == {
        "weight": ("float32", [[0, 1, 2], [3, 4, 5]]),
        "mask": ("bool", [True, False]),
        "scale": ("bfloat16", 1.5),
    }


@pytest.mark.peers
def test_the_bytes_are_those_of_tvm():
    import tvm

    noise = np.random.default_rng(0).integers(0, 256, (2, 24), "uint8")
    params = {name: noise.view(name) for name in DTYPES if dtypes.bits(name) >= 8}
    params |= {"bool": noise > 99, "größe/半": np.array(7), "none": np.zeros((0, 3))}
    tensors = {name: tvm.runtime.tensor(array) for name, array in params.items()}
    assert rc.save_param_dict(params) == bytes(tvm.runtime.save_param_dict(tensors))
    assert rc.save_param_dict({"w": tensors["bfloat16"]}) == rc.save_param_dict(
        {"w": params["bfloat16"]}
    )


@pytest.mark.peers
def test_float4_is_packed_as_tvm_packs_it():
    import tvm

    array = np.array([0.5, -6, 3, 1, 2], "float4_e2m1fn")
    theirs = bytes(tvm.runtime.save_param_dict({"w": tvm.runtime.tensor(array)}))
    assert rc.load_param_dict(theirs)["w"].tolist() == array.tolist()
    ours = bytearray(rc.save_param_dict({"w": array}))
    assert tvm.runtime.load_param_dict(ours)["w"].numpy().tolist() == array.tolist()
