"""The graph executor, and the ways in which it gets its params."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import refcomp as rc
from tests.deploying import models
from tests.deploying.models import B, V, W, X, parse, perceptron_outputs


def outputs_of(executor, x=X):
    executor.run(x=x)
    return executor.get_outputs()


def test_inputs_and_outputs_are_copies(package):
    executor, x, out = package.executor(), X.copy(), np.empty((2, 5), "float32")
    executor.set_input(0, x)
    x[...] = 0
    executor.run()
    first = executor.get_output("y")
    assert executor.get_output(0, out) is out
    executor.run(x=np.asfortranarray(-X))
    np.testing.assert_equal([first, out], 2 * [perceptron_outputs()["y"]])
    np.testing.assert_equal(executor.get_outputs(), perceptron_outputs(-X))


def test_there_is_no_output_before_a_run_or_after_a_failed_one():
    executor = rc.compile(models.lookup()).executor()
    with pytest.raises(rc.ArgumentError, match="no output until"):
        executor.get_output(0)
    executor.run(**models.LOOKUP_INPUTS)
    with pytest.raises(rc.ArgumentError, match="out of range"):
        executor.run(at=[9, 9, 9])
    with pytest.raises(rc.ArgumentError, match="no output until"):
        executor.get_output(0)


def test_executors_run_in_several_threads_at_once(package):
    def work(scale):
        executor = package.executor()
        for _ in range(50):
            np.testing.assert_equal(outputs_of(executor, scale * X), perceptron_outputs(scale * X))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))


def test_separate_params_are_supplied_later(tmp_path):
    bare = rc.compile(models.perceptron(), package_path=tmp_path / "net.tar", params="separate")
    assert not bare.params
    with pytest.raises(rc.ArgumentError, match=r"also needs the param 'p0'.*load_params"):
        rc.run(bare)
    with pytest.raises(rc.ArgumentError, match='params="omitted"'):
        bare.executor({"w": W})
    beside = tmp_path / "net.params"
    for params in (beside, beside.read_bytes(), rc.load_param_dict_from_file(beside)):
        np.testing.assert_equal(outputs_of(bare.executor(params)), perceptron_outputs())


def test_omitted_params_are_supplied_under_the_models_names():
    model = rc.load(models.perceptron())
    executor = rc.compile(model, params="omitted").executor(model.params)
    np.testing.assert_equal(outputs_of(executor), perceptron_outputs())
    with pytest.raises(rc.ArgumentError, match=r"'v' must have the shape \(20, 5\)"):
        executor.load_params({"w": 0 * W, "v": V.T})
    executor.load_params(rc.save_param_dict({"b": -B}))
    executor.set_input(v=2 * V)
    np.testing.assert_equal(outputs_of(executor), perceptron_outputs(b=-B, v=2 * V))


def test_a_constant_that_decides_a_shape_is_not_omitted():
    graph = "g (float[2] x) => (float[4] y) { big = Resize(x, , scales) y = Add(big, b) }"
    model = parse(graph, scales=np.float32([2]), b=np.zeros(4, "float32"))
    result = rc.run(rc.compile(model, params="omitted"), {"x": [1, 2]}, params={"b": B[:4]})
    np.testing.assert_equal(result.outputs["y"], B[:4] + np.array([1, 1, 2, 2]))


def test_a_constant_that_a_node_must_know_is_not_omitted():
    model = parse("g (float[n] x) => (float[n] y) { y = CumSum(x, axis) }", axis=np.int32(0))
    result = rc.run(rc.compile(model, params="omitted"), {"x": [1, 2, 3]})
    assert result.outputs["y"].tolist() == [1, 3, 6]


def test_ten_executors_share_one_copy_of_the_weights(package):
    table = np.arange(1 << 20, dtype="float32")
    model = parse("g (int64[1] at) => (float[1] y) { y = Gather(table, at) }", table=table)
    bare = rc.compile(model, params="omitted")
    first = bare.executor({"table": table})
    tracemalloc.start()
    others = [bare.executor() for _ in range(9)]
    for number, executor in enumerate(others):
        executor.share_params(first)
        executor.run(at=[number])
    used = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert used < table.nbytes / 4
    first.load_params({"table": -table})
    others[-1].run()
    assert [executor.get_output(0)[0] for executor in others] == list(range(9))
    with pytest.raises(rc.ArgumentError, match="one compiled model"):
        first.share_params(package.executor())


def test_a_debug_run_dumps_what_the_arena_reuses(tmp_path):
    graph = """g (float[4, 4] x) => (float[4, 4] y) {
        a = MatMul(x, x) b = MatMul(a, x) c = MatMul(b, x) d = MatMul(c, x) y = MatMul(d, x)
    }"""
    package = rc.compile(parse(graph))
    executor, x = package.executor(), X.reshape(4, 4)
    executor.set_input(x=x)
    executor.debug_run(tmp_path / "dump.params")
    dumped = rc.load_param_dict_from_file(tmp_path / "dump.params")
    assert package.plan.arenas[0] < 4 * x.nbytes
    assert list(dumped) == ["x", *(call.name for call in package.plan.calls), "y"]
    for power, array in zip((1, 2, 3, 4, 5, 6, 6), dumped.values(), strict=True):
        np.testing.assert_equal(array, np.linalg.matrix_power(x, power))
