"""What a function returns can be sent back from another process."""

import pickle

import numpy as np
import pytest

import refcomp as rc
from tests.deploying import models
from tests.running import matmul

FEEDS = {"x": models.X}


def sent(value):
    return pickle.loads(pickle.dumps(value))


def test_a_prepared_models_outputs_keep_their_names():
    model = models.lookup()
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = "0/found"
    model.graph.output[0].name = "0/found"
    outputs = sent(sent(rc.backend.prepare(model, target="numpy").run(models.LOOKUP_INPUTS)))
    assert (
        outputs["0/found"].tolist() == outputs[0].tolist() == outputs.again.tolist() == [40, 10, 20]
    )


def test_a_model_a_package_that_has_run_and_its_result():
    model = sent(rc.load(models.perceptron()))
    np.testing.assert_equal(sent(model.params)["w"], models.W)
    package = rc.compile(model)
    result = rc.run(package, FEEDS, profile=True, repeat=1)
    assert (sent(result).times, sent(result).profile) == (result.times, result.profile)
    for each in (sent(result), rc.run(sent(package), FEEDS)):
        np.testing.assert_equal(each.outputs, models.perceptron_outputs())


def test_loaded_params_keep_their_tags():
    data = rc.save_param_dict({"mask": np.array([True])}, dialect="legacy")
    assert rc.save_param_dict(sent(rc.load_param_dict(data))) == data


@pytest.mark.parametrize(
    "make",
    [
        lambda s, args: rc.check(s, args),
        lambda s, args: rc.verify(s, args),
        lambda s, args: rc.explain(s, args, measure=False),
        lambda s, args: rc.load(models.perceptron()).check(),
        lambda s, args: rc.explain(models.perceptron(), measure=False),
    ],
)
def test_a_report_reads_the_same(make):
    schedule, *args = matmul(2, 2, 2)
    report = make(schedule, args)
    assert str(sent(report)) == str(report)
