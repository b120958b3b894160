"""A short run of the campaign of random models, and what its models must be."""

import numpy as np
import onnx
import pytest

import refcomp as rc
from tests.fuzzing.model_campaign import try_model
from tests.fuzzing.models import random_model


@pytest.mark.parametrize("seed", range(3))
def test_a_random_model_passes_its_check(seed):
    assert all(report.kernels for report in try_model(seed, size_count=3))


def test_random_models_are_valid_and_give_numbers_at_odd_sizes():
    sizes = {"batch": 3, "length": 1, "height": 2, "width": 1}
    for model in map(random_model, range(20)):
        onnx.checker.check_model(model.proto, full_check=True)
        outputs = rc.backend.prepare(model.proto, target="numpy").run(model.inputs(sizes))
        assert all(len(y) == 3 and np.isfinite(y).all() and y.any() for y in outputs)
