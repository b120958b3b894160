"""A package whose executors keep state."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import refcomp as rc
from refcomp.cli.main import app
from tests.graph.stateful_models import (
    CACHE,
    check_concatenating,
    concatenating,
    empty_state,
    rows,
)

STORED = Path(__file__).parent.parent / "stored"
PAIRS = {"past.k": "present.k", "past.calls": "present.calls"}
FIRST = {"x": rows(3), "pick": np.array([0]), **empty_state()}


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("state")
    onnx.save(concatenating(), model := str(folder / "net.onnx"))
    options = ["--state", "past.*=present.*", "-o", f"{folder}/net.tar"]
    app(["compile", model, *options], standalone_mode=False)
    return rc.Package(folder / "net.tar")


def running(executor):
    def run(inputs):
        executor.run(**inputs)
        return executor.get_output("y"), executor.get_output("old")

    return run


def test_each_executor_has_its_own_state(package):
    assert package.state == PAIRS
    first, second = package.executor(), package.executor()
    cache = check_concatenating(running(first))
    check_concatenating(running(second), [2])
    np.testing.assert_array_equal(first.get_input("past.k"), cache)
    np.testing.assert_array_equal(first.get_output("present.k"), cache)
    first.run(**{"past.calls": np.array(20)})
    assert first.get_output("old") == 20
    assert first.get_input("past.k").shape[2] == cache.shape[2] + 1


def test_timing_and_failures_leave_the_state_as_it_is(package):
    (executor := package.executor()).run(**FIRST)
    executor.benchmark(repeat=1, number=2, end_to_end=True)
    assert executor.profile(2)
    with pytest.raises(rc.ArgumentError):
        executor.run(x=rows(1, batch=2))
    np.testing.assert_equal([executor.get_input(name) for name in PAIRS], [rows(3), 1])


def test_one_run_gives_every_output(package):
    result = rc.run(package, FIRST, benchmark=True, repeat=1, number=1)
    np.testing.assert_equal(result.inputs, FIRST)
    assert rc.load(concatenating()).validate(result)["present.k"] == 0


@pytest.mark.parametrize("output", ["net.so", "net.mlmodel"])
def test_a_format_that_cannot_keep_state_says_so(output, tmp_path):
    with pytest.raises(rc.UnsupportedError, match="only a package keeps state"):
        rc.compile(rc.load(concatenating(), state=CACHE), package_path=tmp_path / output)


def test_a_saved_model_keeps_its_state(tmp_path):
    rc.load(concatenating(), state=CACHE).save(tmp_path / "model.tar")
    assert rc.load(tmp_path / "model.tar").state == rc.load(STORED / "model_v2.tar").state == PAIRS


def test_a_stored_package_with_state_runs():
    check_concatenating(running(rc.Package(STORED / "package_v3.tar").executor()))
