"""A result that contradicts the model's declaration is kept, and reported."""

import warnings

import numpy as np
import pytest

import refcomp as rc
from tests.graph.text import parse

X = np.ones((2, 3), "float32")


def doubling(declared):
    return parse(f"g (float[n, 3] x) => ({declared} y) {{ y = Concat <axis = 0> (x, x) }}")


def warnings_of_two_runs(declared):
    prepared = rc.backend.prepare(doubling(declared), target="numpy")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [prepared.run(X).y.shape for _ in range(2)] == [(4, 3)] * 2
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        ("float[5, 3]", "its shape is [4, 3]"),
        ("float[4]", "its shape is [4, 3]"),
        ("float[n, 3]", "its shape is [4, 3], where n is 2"),
        ("double[4, 3]", "its dtype is float32"),
    ],
)
def test_a_contradiction_warns_once(declared, cause):
    [message] = warnings_of_two_runs(declared)
    assert message.startswith("the output 'y' is declared as") and message.endswith(cause)


@pytest.mark.parametrize("declared", ["float[4, 3]", "float[m, ?]", "float[]", ""])
def test_a_size_that_is_left_open_contradicts_nothing(declared):
    assert warnings_of_two_runs(declared) == []


def test_check_reports_it_and_compile_warns(tmp_path):
    model = rc.load(doubling("float[5, 3]"), {"x": (2, 3)})
    with pytest.warns(UserWarning, match="declared as"):
        assert "declared as float32[5, 3], but its shape is [4, 3]" in str(model.check())
    with pytest.warns(UserWarning, match="declared as"):
        rc.compile(model, package_path=tmp_path / "model.tar")
