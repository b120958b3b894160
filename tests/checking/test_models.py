"""Model.check passes a right compiler, and names the place where a seeded fault shows."""

import numpy as np
import pytest
from onnx import numpy_helper

import refcomp as rc
from benchmarks import models
from refcomp import kernels, te
from refcomp.checking.model_inputs import input_choices
from refcomp.checking.outputs import check_outputs, oracle_outputs
from refcomp.compiler import pipeline
from refcomp.compiler.passes import packing
from refcomp.oracle import scalars
from tests.graph.text import parse
from tests.mutation.faults import GRAPH_FAULTS
from tests.mutation.planting import planted


@kernels.operator("Faulty", domain="local")
def faulty(x):
    """Its loops leave the last element as it is, where its definition negates all."""

    def body(ins, outs):
        with te.loops.for_range(0, x.shape[1]) as j:
            outs[0][0, j] = te.if_then_else(j < x.shape[1] - 1, -ins[0][0, j], ins[0][0, j])

    return te.extern(x.shape, [x], body, reference=np.negative)


def load(body):
    model = parse(f"g (float[N, 32] x) => (y) {{ {body} }}")
    weight = np.random.default_rng(0).standard_normal((32, 32), "float32")
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    return rc.load(model)


LAYERS = "a = MatMul(x, w) b = Relu(a) y = MatMul(b, w)"
CHAOTIC = "a = MatMul(x, w) b = Mul(a, a) c = Mul(b, b) d = Mul(c, c) y = Sin(d)"


def test_a_right_model_passes_with_its_error_and_time():
    report = load(LAYERS).check()
    assert (report.shapes, report.kernels) == ({"x": (1, 32)}, 2)
    assert report.errors["y"] < 1e-6
    assert report.seconds > 0


def test_given_inputs_are_used_and_may_hold_nan():
    x = np.ones((3, 32), "float32")
    x[1, 0] = np.nan
    assert load(LAYERS).check({"x": x}).shapes == {"x": (3, 32)}


def test_the_first_node_that_goes_wrong_is_named():
    model = load("a = MatMul(x, w) [culprit] b = local.Faulty(a) [later] y = local.Faulty(b)")
    with pytest.raises(rc.MismatchError, match=r"node 'culprit' \(local.Faulty.*\[0, 31\] is"):
        model.check()


@pytest.mark.parametrize("body", [LAYERS, CHAOTIC])
def test_a_small_fault_in_packing_is_named_with_its_node(monkeypatch, body):
    in_panels = packing.in_panels
    monkeypatch.setattr(packing, "in_panels", lambda *arguments: in_panels(*arguments) * 1.001)
    with pytest.raises(rc.MismatchError, match=r"'pack constants'.*makes 'a' \(MatMul"):
        load(body).check({"x": np.ones((8, 32), "float32")})


def test_a_model_that_magnifies_rounding_errors_is_neither_blamed_nor_said_to_agree():
    report = load(CHAOTIC).check()
    assert report.errors["y"] > 1e-3
    assert report.undecided == ("y",)
    assert "cannot decide" in str(report)
    assert "agrees" not in str(report)
    assert load(LAYERS).check().undecided == ()


def test_noisy_outputs_alone_warn_of_a_small_error_and_refuse_a_large_one():
    network, feeds = load(CHAOTIC).network, {"x": np.ones((8, 32), "float32")}
    (y,) = oracle_outputs(network, feeds)
    with pytest.warns(UserWarning, match="'y' cannot decide"):
        check_outputs(network, feeds, [y * np.float32(1.01)])
    with pytest.raises(rc.MismatchError, match="most that is ever allowed"):
        check_outputs(network, feeds, [np.zeros_like(y)])


@pytest.mark.peers
def test_the_quantised_minilm_passes_and_with_its_packed_weights_zeroed_fails():
    model = rc.load(models.path("minilm-int8"))
    inputs = next(input_choices(model.network, {}, seed=0))
    assert (inputs["input_ids"].max(), inputs["token_type_ids"].max()) == (30521, 1)
    assert "pack constants" in model.check().passes
    (fault,) = (fault for fault in GRAPH_FAULTS if "all zero" in fault.description)
    with planted(fault), pytest.raises(rc.MismatchError, match=r"'pack constants'.*layer\.0"):
        rc.load(models.path("minilm-int8")).check()


def test_a_pass_that_does_not_rebuild_the_graph_is_checked(monkeypatch):
    monkeypatch.setattr(pipeline, "keep_weights_narrow", lambda outputs: [y * 2 for y in outputs])
    with pytest.raises(rc.MismatchError, match="'keep weights narrow' is the first"):
        load(LAYERS).check()


def test_such_a_pass_may_leave_some_outputs_as_they_were(monkeypatch):
    monkeypatch.setattr(
        pipeline, "keep_weights_narrow", lambda outputs: [outputs[0], outputs[1] * 1]
    )
    source = parse("g (float[4] x) => (y, z) { a = Abs(x) y = Neg(a) z = Relu(x) }")
    assert "keep weights narrow" in rc.load(source).check().passes


def test_a_fault_of_the_oracle_in_folding_shows_once_the_weights_are_inputs(monkeypatch):
    source = parse("g (float[32, 32] x, float[32, 32] w) => (y) { r = Sqrt(w) y = Add(x, r) }")
    weight = np.random.default_rng(0).random((32, 32), "float32")
    source.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    model = rc.load(source)
    model.check(model.params)
    monkeypatch.setitem(scalars.FUNCTIONS, "sqrt", np.cbrt)
    assert model.check().errors == {"y": 0}  # the same fault is on both sides
    with pytest.raises(rc.MismatchError, match="Sqrt"):
        model.check(model.params)


def test_kernels_after_a_size_that_data_decides_are_checked():
    model = load("a = Relu(x) b = NonZero(a) c = Cast <to = 1> (b) y = local.Faulty(c)")
    with pytest.raises(rc.MismatchError, match=r"local\.Faulty"):
        model.check()


def test_an_input_that_cannot_be_made_up_is_asked_for():
    with pytest.raises(rc.ArgumentError, match="cannot make up the input 'x'"):
        rc.load(parse("g (x) => (y) { y = Relu(x) }")).check()
