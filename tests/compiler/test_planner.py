"""The graph passes keep every value, and a plan runs what they leave."""

from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import pytest

import refcomp as rc
from refcomp import kernels, te
from refcomp.compiler.kernel_builder import compile_trace
from refcomp.compiler.passes.winograd import matrices
from refcomp.compiler.planner import plan_trace
from refcomp.compiler.trace import Trace
from refcomp.kernels import onnx_operator

AVX512 = "llvm -mcpu=znver4 -mtriple=x86_64-linux"


def planned(inputs, outputs, *arguments, **options):
    return plan_trace(Trace(inputs, outputs), *arguments, **options)


def compiled(inputs, outputs, *arguments):
    return compile_trace(Trace(inputs, outputs), *arguments)


def weights(*shape, seed=0):
    values = np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)
    return te.constant(values / np.float32(np.sqrt(np.prod(shape[1:]))))


def conv(x, filters, size=3, seed=0, **options):
    depth = int(x.shape[1]) // options.get("groups", 1)
    w = weights(filters, depth, size, size, seed=seed)
    return kernels.conv2d(x, w, weights(filters, seed=seed), padding=size // 2, **options)


def residual(x):
    x = kernels.relu(conv(x, 64, stride=2))
    return kernels.mean(kernels.relu(conv(kernels.relu(conv(x, 64)), 64, seed=1) + x), (2, 3))


def separable(x):
    x = conv(kernels.relu(conv(conv(x, 24, 1), 24, groups=24)), 24, groups=2)
    return kernels.concatenate([x, kernels.max_pool2d(x, 3, stride=1, padding=1)], 1)


def group_norm(x):
    grouped = kernels.reshape(conv(x, 12, 1), (2, 3, -1))
    normalised = kernels.layer_norm(grouped, weights(int(grouped.shape[2])))
    return conv(kernels.reshape(normalised, (2, 12, 5, 6)), 5, 1)


def transformer(x):
    def heads(seed):
        flat = kernels.dense(kernels.reshape(x, (20, 32)), weights(32, 32, seed=seed))
        return kernels.transpose(kernels.reshape(flat, (2, 10, 4, 8)), (0, 2, 1, 3)) * 0.5

    scores = kernels.matmul(heads(0), kernels.transpose(heads(1), (0, 1, 3, 2)))
    mixed = kernels.transpose(kernels.matmul(kernels.softmax(scores), heads(2)), (0, 2, 1, 3))
    return kernels.dense(kernels.reshape(mixed, (2, 10, 32)), weights(32, 32, seed=3)) + x


def upsampling(x):
    return onnx_operator("ConvTranspose")(conv(x, 8, 1), weights(8, 6, 4, 4), strides=[2, 2])


def recurrent(x):
    return onnx_operator("LSTM")(x, weights(1, 32, 5), weights(1, 32, 8), hidden_size=8)[0]


NETWORKS = {
    residual: (1, 3, 30, 26),
    separable: (2, 3, 7, 9),
    group_norm: (2, 3, 5, 6),
    transformer: (2, 10, 32),
    upsampling: (1, 3, 5, 4),
    recurrent: (6, 2, 5),
}


def traced(network):
    x = te.placeholder(NETWORKS[network])
    return x, network(x), np.random.default_rng(0).standard_normal(NETWORKS[network], np.float32)


def assert_close(result, expected):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(result, expected, rtol=0, atol=2e-5 * abs(expected).max())


def names(plan):
    return [op.name for call in plan.calls for op in call.source.workload.ops]


@pytest.mark.parametrize("network", NETWORKS)
def test_each_pass_keeps_the_value(network):
    x, y, array = traced(network)
    expected, seen = rc.evaluate(y, {x: array}), {}
    planned([x], [y], AVX512, watch=seen.__setitem__)
    assert len(seen) > 5
    for (output,) in seen.values():
        assert_close(rc.evaluate(output, {x: array}), expected)


@pytest.mark.parametrize("network", NETWORKS)
def test_the_program_gives_what_the_oracle_gives(network):
    x, y, array = traced(network)
    (result,) = compiled([x], [y])([array])
    assert_close(result, rc.evaluate(y, {x: array}))


@pytest.mark.parametrize("network", NETWORKS)
def test_tensors_that_are_alive_together_never_overlap(network):
    x, y, _ = traced(network)
    plan = planned([x], [y], AVX512)
    uses = {entry: [] for entry in plan.made if entry.offset is not None}
    for number, call in enumerate(plan.calls):
        for entry in uses.keys() & {*call.inputs, *call.outputs}:
            uses[entry].append(number)
    for a, b in combinations(sorted(uses, key=lambda entry: entry.offset), 2):
        if uses[a][0] <= uses[b][-1] and uses[b][0] <= uses[a][-1]:
            assert a.offset + a.size <= b.offset
    assert all(entry.offset + entry.size <= plan.arenas[0] for entry in uses)


def test_a_chain_reuses_its_memory_and_its_kernel():
    y = x = te.placeholder((16, 64))
    for seed in range(10):
        y = kernels.relu(kernels.dense(y, weights(64, 64, seed=seed)))
    plan = planned([x], [y], AVX512)
    assert len(plan.calls) == 10
    assert len({call.symbol for call in plan.calls}) == 1
    assert plan.arenas[0] == 2 * 16 * 64 * 4


def test_kernels_that_differ_in_any_detail_have_different_keys():
    x = te.placeholder((4, 4))
    bodies = [
        *(lambda i, j, c=c: x[i, j] * c for c in (0.0, -0.0, 1.0)),
        lambda i, j: x[j, i] * 1.0,
        lambda i, j: x[i, j] + 1.0,
    ]
    plan = planned([x], [te.compute((4, 4), body) for body in bodies])
    assert len({call.symbol for call in plan.calls}) == len(bodies)


def test_attention_is_one_kernel_and_nothing_is_merely_copied():
    x, y, _ = traced(transformer)
    assert len(planned([x], [y], AVX512).calls) == 5


def test_strict_turns_winograd_off():
    x, y, _ = traced(residual)
    assert "products" in names(planned([x], [y], AVX512))
    assert "products" not in names(planned([x], [y], AVX512, strict=True))


@pytest.mark.parametrize("m", [2, 4])
def test_winograds_matrices_make_a_correlation(m):
    rng = np.random.default_rng(0)
    data, taps = rng.standard_normal(m + 2), rng.standard_normal(3)
    output, spread, gather = matrices(m)
    result = output @ ((spread @ taps) * (gather @ data))
    np.testing.assert_allclose(result, np.correlate(data, taps), atol=1e-13)
    assert all((matrix.astype(np.float32) == matrix).all() for matrix in (output, gather))


def test_winograds_error_is_within_the_stated_bound():
    x, w = te.placeholder((1, 64, 22, 23)), weights(64, 64, 3, 3)
    y = kernels.conv2d(x, w)
    assert "products" in names(planned([x], [y]))
    array = np.random.default_rng(0).standard_normal((1, 64, 22, 23), np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(array.astype(np.float64), (3, 3), (2, 3))
    expected = np.einsum("ncyxpq,ocpq->noyx", windows, w.op.value, optimize=True)
    (result,) = compiled([x], [y])([array])
    assert abs(result - expected).max() < 1e-5 * abs(expected).max()


@pytest.mark.parametrize("target", ["numba", "interp"])
def test_outputs_share_memory_with_nothing(target):
    x, known = te.placeholder((2, 3)), te.constant(np.arange(3.0))
    y = x * 2.0
    outputs = [x, y, y, kernels.reshape(y, (6,)), kernels.reshape(x, (3, 2)), known, known + 1.0]
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    results = compiled([x], outputs, target)([array])
    expected = [
        array,
        2 * array,
        2 * array,
        2 * array.ravel(),
        array.reshape(3, 2),
        [0, 1, 2],
        [1, 2, 3],
    ]
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted)
    assert not any(np.shares_memory(*p) for p in combinations([*results, array, known.op.value], 2))


def test_an_index_is_checked_against_the_slice_that_it_reads():
    x, index = te.placeholder((10,)), te.placeholder((1,), "int64")
    part = te.compute((4,), lambda i: x[i])
    program = compiled([x, index], [te.compute((1,), lambda i: part[index[i]])])
    with pytest.raises(rc.ArgumentError):
        program([np.zeros(10, np.float32), np.array([5])])
    assert program([np.arange(10, dtype=np.float32), np.array([3])]) == [3]


def test_several_threads_run_one_program():
    x, y, array = traced(transformer)
    program = compiled([x], [y])
    arrays = [array * np.float32(n) for n in range(8)] * 10
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda given: program([given])[0], arrays))
    for given, result in zip(arrays, results, strict=True):
        np.testing.assert_array_equal(result, program([given])[0])


def test_a_watch_sees_each_kernel_on_its_real_inputs():
    x, y, array = traced(transformer)
    program, seen = compiled([x], [y]), []

    def watch(call, run, launch):
        feeds = {
            t: run.array(e).copy() for t, e in zip(call.source.inputs, call.inputs, strict=True)
        }
        launch()
        assert_close(run.array(call.outputs[0]), rc.evaluate(call.source.outputs[0], feeds))
        seen.append(call)

    program([array], watch)
    assert seen == program.plan.calls


def test_a_sum_of_squares_over_three_axes_is_no_convolution():
    x = te.placeholder((3, 3, 3))
    program = compiled([x], [kernels.sum(x * x)])
    assert program([np.full((3, 3, 3), 2, "float32")])[0] == 108
