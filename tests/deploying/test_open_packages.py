"""Packages of models with open sizes and control flow."""

import json

import numpy as np
import onnx
import pytest

import refcomp as rc
from refcomp.compat import relay
from tests.deploying import models
from tests.deploying.models import parse
from tests.deploying.tampering import members_of, resealed, write_tar


@pytest.fixture(scope="module")
def rows():
    return rc.compile(models.rows())


@pytest.fixture(scope="module")
def deciding():
    return rc.compile(models.deciding())


def version_of(package):
    return json.loads(members_of(package.path)["manifest.json"])["version"]


def test_only_what_needs_it_has_the_second_version(package, rows):
    assert (version_of(package), version_of(rows)) == (1, 2)


def test_one_executor_serves_every_size(rows):
    executor = rc.Package(rows.path).executor()
    for n in (3, 0, 1, 200, 3):
        inputs, expected = models.rows_case(n)
        executor.run(**inputs)
        np.testing.assert_equal(executor.get_outputs(), expected)


@pytest.mark.parametrize(("n", "turns"), models.DECIDING_SIZES)
def test_data_decides_sizes_branches_and_turns(deciding, n, turns):
    inputs, expected = models.deciding_case(n, turns)
    np.testing.assert_equal(rc.run(deciding, inputs).outputs, expected)


def test_open_sizes_are_shown_by_the_models_names(rows, deciding):
    assert [*map(str, rows.inputs.values())] == ["float32[n, 8]", "float32[n, 1]"]
    shapes = [str(deciding.outputs[name]) for name in ("at", "chosen", "stack")]
    assert shapes == ["int64[1, found]", "float32[k]", "float32[t, n]"]


def test_it_is_profiled_timed_and_dumped(deciding):
    inputs, expected = models.deciding_case(5, 3)
    executor = deciding.executor()
    executor.set_input(inputs)
    labels = " ".join(kernel.nodes for kernel in executor.profile(1))
    assert "Add" in labels
    assert "Concat" not in labels
    assert executor.benchmark(repeat=1, number=1, end_to_end=True).mean > 0
    np.testing.assert_equal(executor.debug_run()["stack"], expected["stack"])


def test_a_size_that_does_not_fit_is_named(rows):
    inputs = models.rows_case(3)[0] | {"scale": np.ones((2, 1), "float32")}
    message = r"axis 0 of the input 'scale' must be n, where n is axis 0 of .* 'x', but n is 3"
    with pytest.raises(rc.ArgumentError, match=message):
        rc.run(rows, inputs)


def test_a_guard_names_the_node_the_input_and_the_limit():
    graph = "g (float[n] x) => (float[100] y, int64[100] at) { y, at = TopK(x, k) }"
    package = rc.compile(parse(graph, k=np.array([100])))
    message = r"\(TopK.*n, axis 0 of the input 'x', must be at least 100, but n is 3"
    with pytest.raises(rc.ArgumentError, match=message):
        rc.run(package, {"x": [1, 2, 3]})
    assert rc.run(package).inputs["x"].shape == (100,)


def test_a_limit_that_a_formula_hides_is_given_as_a_number():
    graph = """g (float[n] x) => (float[n] y) {
        length = Shape(x) part = Slice(table, zero, length) y = Add(x, part) }"""
    package = rc.compile(parse(graph, table=np.ones(77, "float32"), zero=np.array([0])))
    assert rc.run(package, input_shapes={"x": (77,)}).outputs["y"].shape == (77,)
    with pytest.raises(rc.ArgumentError, match="input 'x', must be at most 77, but n is 78"):
        rc.run(package, input_shapes={"x": (78,)})


def test_inputs_are_made_up_to_fit_those_that_are_given(rows):
    result = rc.run(rows, {"x": models.X}, fill_mode="ones")
    assert result.inputs["scale"].shape == (2, 1)
    assert rc.run(rows, input_shapes={"scale": (7, 1)}).outputs["y"].shape == (7, 5)
    with pytest.raises(rc.ArgumentError, match="a shape is given for 'z'"):
        rc.run(rows, input_shapes={"z": (1,)})


def test_the_commands_take_any_shape(command, tmp_path):
    onnx.save(models.rows(), tmp_path / "net.onnx")
    np.savez(tmp_path / "in.npz", **models.rows_case(9)[0])
    assert command("compile", "net.onnx", "-o", "net.tar")[0] == 0
    status, printed = command("run", "net.tar", "-i", "in.npz", "--validate", "net.onnx")
    assert (status, "y: float32[9, 5]" in printed) == (0, True)
    assert "y: float32[4, 5]" in command("run", "net.tar", "--input-shapes", "x:[4,8]")[1]


@pytest.mark.parametrize("params", ["separate", "omitted"])
def test_weights_are_supplied_later(params, tmp_path):
    model = rc.load(models.rows())
    bare = rc.compile(model, package_path=tmp_path / "net.tar", params=params)
    weights = tmp_path / "net.params" if params == "separate" else model.params
    inputs, expected = models.rows_case(5)
    np.testing.assert_equal(rc.run(bare, inputs, params=weights).outputs, expected)


def test_a_classic_script_changes_shapes():
    library = relay.build(relay.from_onnx(models.rows())[0], "llvm")
    module = relay.create(library.get_graph_json(), library)
    for inputs, expected in map(models.rows_case, (2, 6)):
        module.run(**inputs)
        np.testing.assert_equal(module.get_output(0).numpy(), expected["y"])


def test_core_ml_says_that_it_needs_fixed_shapes(tmp_path):
    with pytest.raises(rc.UnsupportedError, match=r"'x' .*Core ML needs.*--input-shapes"):
        rc.compile(models.rows(), package_path=tmp_path / "net.mlmodel")


def without_steps(kind):
    return lambda plan: {"steps": [step for step in plan["steps"] if step[0] != kind]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (without_steps("reserve"), "no memory is reserved"),
        (without_steps("read"), "has no value"),
        (lambda plan: {"params": plan["inputs"]}, "impossible shape"),
        (lambda plan: {"steps": [["jump", 0]]}, "unknown step"),
        (lambda plan: {"sizes": [["add", 0, 0]]}, "malformed"),
    ],
)
def test_a_malformed_plan_is_refused(deciding, change, message, tmp_path):
    members = members_of(deciding.path)
    plan = json.loads(members["plan.json"])
    members["plan.json"] = json.dumps(plan | change(plan)).encode()
    with pytest.raises(rc.FormatError, match=message):
        rc.Package(write_tar(tmp_path / "bad.tar", resealed(members)))
