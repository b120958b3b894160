"""Model files: whole, cut, corrupt and invalid."""

import tracemalloc

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

import refcomp as rc
from refcomp import backend
from tests.graph.text import parse, run


def with_weight(weight):
    model = parse("g (x) => (y) { y = Add(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    return model


WEIGHT = np.arange(1100, dtype="float32")
FILE = with_weight(WEIGHT).SerializeToString()


def test_a_path_its_bytes_and_its_message_give_one_model(tmp_path):
    path = tmp_path / "mödel one.onnx"
    path.write_bytes(FILE)
    for source in (path, str(path), FILE, onnx.load(path), rc.load(path)):
        [y] = backend.run_model(source, [WEIGHT], target="numpy")
        np.testing.assert_array_equal(y, 2 * WEIGHT)


@pytest.mark.parametrize("dtype", ["bool", "float16", "bfloat16", "int4", "uint2", "float64"])
def test_a_large_weight_of_any_width_is_read_as_it_was_written(dtype):
    weight = np.random.default_rng(0).integers(0, 4, (3, 7001)).astype(dtype)
    read = rc.load(with_weight(weight).SerializeToString()).network.graph.initializers["w"]
    assert (read.dtype, read.shape, read.tobytes()) == (weight.dtype, (3, 7001), weight.tobytes())


def test_weights_are_in_memory_once(tmp_path):
    weight = np.zeros(2**21, "float32")
    onnx.save(with_weight(weight), tmp_path / "model.onnx")
    rc.load(FILE)
    tracemalloc.start()
    rc.load(tmp_path / "model.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * weight.nbytes


def test_a_sparse_initializer_is_filled_with_zeros():
    model = parse("g () => (y) { y = Identity(w) }")
    values, indices = numpy_helper.from_array(np.int32([5, 6]), "w"), np.int64([[0, 1], [1, 0]])
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(indices), [2, 2])
    model.graph.sparse_initializer.append(sparse)
    assert backend.run_model(model, [], target="numpy")[0].tolist() == [[0, 5], [6, 0]]


def test_a_file_cut_anywhere_is_refused():
    lengths = [*range(100), 2000, *range(len(FILE) - 100, len(FILE))]
    # Only the last field, an opset that no node uses, can go unmissed.
    lengths.remove(len(FILE) - with_weight(WEIGHT).opset_import[-1].ByteSize() - 2)
    for length in lengths:
        with pytest.raises(rc.FormatError):
            rc.load(FILE[:length])


DAMAGED = parse(
    """g (float[1, 1, 4] x, bool c) => (float[N] y) <float[1, 1, 2] w = {1, 2}, int64[1] s = {-1}> {
        a = Conv <pads = [1, 0], auto_pad = "NOTSET"> (x, w)
        b = If <then_branch = t () => (p) { p = Relu(a) }, else_branch = e () => (a) {}> (c)
        y = Reshape(b, s)
    }"""
).SerializeToString()


@settings(max_examples=400)
@given(st.integers(0, len(DAMAGED) - 1), st.integers(0, 255))
def test_a_damaged_byte_gives_a_result_or_an_error_of_refcomps(position, byte):
    data = DAMAGED[:position] + bytes([byte]) + DAMAGED[position + 1 :]
    try:
        rc.load(data).summary()
        outputs = backend.run_model(data, [np.ones((1, 1, 4), "float32"), True], target="numpy")
    except rc.RefcompError as error:
        assert str(error)
    else:
        assert all(isinstance(output, np.ndarray) for output in outputs)


@pytest.mark.parametrize(
    "content", [b"", b"version https://git-lfs.github.com/spec/v1\n", b"PK\3\4"]
)
def test_a_file_of_another_kind_is_refused_by_name(tmp_path, content):
    (tmp_path / "net.onnx").write_bytes(content)
    with pytest.raises(rc.FormatError, match=r"net\.onnx"):
        rc.load(tmp_path / "net.onnx")


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    for path in (tmp_path / "none.onnx", tmp_path):
        with pytest.raises(rc.ArgumentError, match="cannot read"):
            rc.load(path)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, z)", "reads 'z', which no input"),
        ("z = Relu(x)", "output reads 'y'"),
        ("y = Relu(x) y = Neg(x)", "'y' is defined twice"),
        ("z = Relu(y) y = Neg(z)", "cycle"),
        ("y = Add(x)", "has 1 inputs, but takes at least 2"),
        ("y = Concat(x, x)", "lacks the attribute 'axis'"),
        ("y = Softmax <axis = 1.5> (x)", "needs INT for 'axis'"),
        ("y = other.Relu(x)", "imports no opset"),
        ("y = Add(x, n)", "must have one dtype"),
        ("y = Not(x)", "Not.* is float32, not bool"),
        ("y = Softmax <axis = 3> (x)", "Softmax.*axis 3 is out of range"),
        ("y = Reshape(x, n)", r"Reshape.*cannot reshape \(2,\) to \(3,\)"),
    ],
)
def test_an_invalid_graph_gets_a_message_that_names_the_cause(body, message):
    model = parse(f"g (float[2] x) => (y) <int64[1] n = {{3}}> {{ {body} }}")
    with pytest.raises(rc.RefcompError, match=message):
        backend.prepare(model, target="numpy")


def test_nodes_may_stand_in_any_order():
    assert run("g (int64 x) => (y) { y = Neg(z) z = Add(x, x) }", 2) == [-4]


def test_all_unsupported_nodes_are_listed_at_once():
    model = parse(
        """g (float[2] x, bool c) => (y) {
            [first] a = local.Mystery(x)
            [second] b = RegexFullMatch(a)
            y = If <then_branch = t () => (p) { [third] p = StringNormalizer(b) },
                    else_branch = e () => (b) {}> (c)
        }"""
    )
    with pytest.raises(rc.UnsupportedError) as raised:
        backend.prepare(model)
    for place in ("'first' (local.Mystery, opset 1)", "'second' (RegexFullMatch,", "'third'"):
        assert place in str(raised.value)
    assert not backend.is_compatible(model)


@pytest.mark.parametrize(
    ("body", "opset", "message"),
    [
        ("y = Relu(x)", 999, "ends at opset"),
        ("y = Gelu(x)", 13, "no such operator at that opset"),
        ("y = Add(x, x)", 6, "version_converter"),
        ("s = Cast <to = 8> (x) y = Cast <to = 1> (s)", 21, "Cast.*strings"),
    ],
)
def test_what_is_valid_but_not_implemented_says_so(body, opset, message):
    with pytest.raises(rc.UnsupportedError, match=message):
        backend.prepare(parse(f"g (float[2] x) => (y) {{ {body} }}", opset), target="numpy")
