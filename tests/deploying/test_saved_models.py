"""A Model to a tar and back."""

import dataclasses
import json

import numpy as np
import onnx
import pytest

import refcomp as rc
from refcomp.kernels.scheduling.records import Measurement, Record, Setting
from tests.deploying import models
from tests.deploying.tampering import members_of, resealed, write_tar


def plain(value):
    """`value` as built-in objects that compare by their contents and their types."""
    if dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        return type(value), [plain(getattr(value, field.name)) for field in fields]
    if isinstance(value, np.ndarray):
        return (
            value.dtype,
            value.shape,
            value.tolist() if value.dtype == object else value.tobytes(),
        )
    if isinstance(value, dict | tuple):
        return type(value), list(map(plain, value.items() if isinstance(value, dict) else value))
    return repr(value)


def of_every_kind():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 20, "own" : 1]>
        g (float[n, ?] x, bool c, seq(int64[2]) s) => (float[n, ?] y) {
            z = own.Leaky <slope = 0.1> (x)
            w = own.Unknown <a = inf, b = ["p", "q"], c = [1, 2], t = string[2] {"r", "s"}> (s)
            y = If (c) <
                then_branch = a () => (p) <float[1] k = {2}> { p = Mul(z, k) },
                else_branch = b () => (q) { q = Constant <value = float[1, 1] {3}> () }>
        }
        <domain: "own", opset_import: ["" : 20]>
        Leaky <slope> (u) => (v) { v = LeakyRelu <alpha: float = @slope> (u) }
    """)
    for dtype in ("int4", "bfloat16", "complex64", "bool", "float4_e2m1fn"):
        array = np.array([[0, 1, 1]]).astype(dtype)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, dtype))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros((3, 0)), "#0"))
    return rc.load(model)


def test_nothing_is_lost(tmp_path):
    model = of_every_kind()
    model.save(tmp_path / "first.tar")
    reopened = rc.load(tmp_path / "first.tar")
    assert plain(reopened.network) == plain(model.network)
    reopened.save(tmp_path / "second.tar")
    assert (tmp_path / "second.tar").read_bytes() == (tmp_path / "first.tar").read_bytes()


def test_the_weights_are_a_params_file_under_their_own_names(tmp_path):
    rc.load(models.perceptron()).save(tmp_path / "model.tar")
    params = rc.load_param_dict(members_of(tmp_path / "model.tar")["model.params"])
    np.testing.assert_equal([params[name] for name in "wbv"], [models.W, models.B, models.V])


def test_fixed_shapes_and_tuning_records_are_kept(tmp_path):
    record = Record(
        Setting("key", "cpu", "cpu", 2, False), {"tile": 1}, "a", "b", Measurement(1, 2)
    )
    (tmp_path / "records").write_text(json.dumps(record.to_document()))
    source = models.parse("g (float[n] x) => (float[n] y) { y = Neg(x) }")
    rc.load(source, {"x": [3]}).save(tmp_path / "model.tar", tmp_path / "records")
    reopened = rc.load(tmp_path / "model.tar")
    assert list(reopened.tuning_records) == [record]
    assert rc.run(rc.compile(reopened), {"x": [1, 2, 3]}).outputs["y"].tolist() == [-1, -2, -3]


def test_a_package_is_not_taken_for_a_model(package):
    with pytest.raises(rc.FormatError, match=r"open it with refcomp\.run"):
        rc.load(package.path)


def test_a_graph_that_reads_what_is_not_there_is_refused(tmp_path):
    rc.load(models.perceptron()).save(tmp_path / "model.tar")
    members = members_of(tmp_path / "model.tar")
    members["model.json"] = members["model.json"].replace(b'"hidden"', b'"other"', 1)
    with pytest.raises(rc.FormatError, match="reads 'hidden'"):
        rc.load(write_tar(tmp_path / "bad.tar", resealed(members)))
