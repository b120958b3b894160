"""The operators that refcomp.kernels names, each against NumPy."""

import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

from refcomp import ExprError, kernels, te
from refcomp.oracle import evaluate


def _softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def _windows(x, size, stride, padding=0):
    padded = np.pad(x, [(0, 0), (0, 0), (padding,) * 2, (padding,) * 2])
    return sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]


def _column(vector):
    return vector[:, None]


# Each row: the shapes of the inputs, the operator, and the same in NumPy.
ANY_SIZES = {
    "matmul": ([(2, 3, 4), (4, 5)], kernels.matmul, np.matmul),
    "dense": ([(2, 3, 4), (5, 4), (5,)], kernels.dense, lambda x, w, b: x @ w.T + b),
    "einsum": ([(3, 4), (5, 4)], lambda *x: kernels.einsum("ik,jk", *x), lambda a, b: a @ b.T),
    "relu": ([(5,)], kernels.relu, lambda x: np.maximum(x, 0)),
    "sigmoid": ([(5,)], kernels.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    "silu": ([(5,)], kernels.silu, lambda x: x / (1 + np.exp(-x))),
    "tanh": ([(5,)], kernels.tanh, np.tanh),
    "gelu": ([(5,)], kernels.gelu, np.vectorize(lambda x: x * math.erfc(-x / 2**0.5) / 2)),
    "softmax": ([(3, 4)], kernels.softmax, lambda x: _softmax(x, -1)),
    "log_softmax": (
        [(3, 4)],
        lambda x: kernels.log_softmax(x, 0),
        lambda x: np.log(_softmax(x, 0)),
    ),
    "layer_norm": (
        [(3, 4), (4,), (4,)],
        kernels.layer_norm,
        lambda x, s, b: (x - _column(x.mean(1))) / _column(np.sqrt(x.var(1) + 1e-5)) * s + b,
    ),
    "rms_norm": (
        [(3, 4), (4,)],
        kernels.rms_norm,
        lambda x, s: x / _column(np.sqrt((x * x).mean(1) + 1e-5)) * s,
    ),
    "batch_norm": (
        [(2, 3, 4), (3,), (3,)],
        lambda x, s, m: kernels.batch_norm(x, s, m, m, s * s, epsilon=1),
        lambda x, s, m: (x - _column(m)) * _column(s / np.sqrt(s * s + 1)) + _column(m),
    ),
    "sum": ([(2, 3, 4)], lambda x: kernels.sum(x, (0, -1)), lambda x: x.sum((0, -1))),
    "mean": ([(3, 4)], kernels.mean, np.mean),
    "max": ([(3, 4)], lambda x: kernels.max(x, 1, keepdims=True), lambda x: _column(x.max(1))),
    "min": ([(3, 4)], lambda x: kernels.min(x, 0), lambda x: x.min(0)),
    "argmin": ([(3, 4)], lambda x: kernels.argmin(x, 0), lambda x: x.argmin(0)),
    "argmax": ([(3, 4)], lambda x: kernels.argmax(x, -1), lambda x: x.argmax(-1)),
    "cumsum": ([(3, 4)], lambda x: kernels.cumsum(x, 1), lambda x: x.cumsum(1)),
    "transpose": ([(2, 3, 4)], lambda x: kernels.transpose(x, (0, -1, 1)), lambda x: x.mT),
    "concatenate": ([(2, 4), (3, 4)], lambda *x: kernels.concatenate(x), lambda *x: np.vstack(x)),
    "where": (
        [(3, 4), (4,)],
        lambda x, y: kernels.where(te.compute(y.shape, lambda i: y[i] > 0), x, y),
        lambda x, y: np.where(y > 0, x, y),
    ),
    "take": (
        [(3, 4)],
        lambda x: kernels.take(x, te.constant([-1, 0]), 1),
        lambda x: x[:, [-1, 0]],
    ),
    "pad": (
        [(3, 4)],
        lambda x: kernels.pad(x, [(1, 0), (2, 3)], value=7),
        lambda x: np.pad(x, [(1, 0), (2, 3)], constant_values=7),
    ),
}
CONSTANT_SIZES = {
    "reshape": ([(3, 4)], lambda x: kernels.reshape(x, (-1, 6)), lambda x: x.reshape(-1, 6)),
    "conv2d": (
        [(2, 3, 7, 6), (4, 3, 3, 3)],
        lambda x, w: kernels.conv2d(x, w, stride=2, padding=1),
        lambda x, w: np.einsum("ncyxij,ocij->noyx", _windows(x, 3, 2, 1), w),
    ),
    "max_pool2d": (
        [(2, 3, 7, 6)],
        lambda x: kernels.max_pool2d(x, 2),
        lambda x: _windows(x, 2, 2).max((4, 5)),
    ),
    "avg_pool2d": (
        [(2, 3, 7, 6)],
        lambda x: kernels.avg_pool2d(x, 3, stride=1, padding=1),
        lambda x: _windows(x, 3, 1, 1).mean((4, 5)),
    ),
}


def _check(row, extent):
    shapes, operator, in_numpy = row
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape) for shape in shapes]
    inputs = [te.placeholder([*map(extent, shape)], "float64") for shape in shapes]
    actual = evaluate(operator(*inputs), dict(zip(inputs, arrays, strict=True)))
    assert_allclose(actual, in_numpy(*arrays), rtol=1e-11, strict=True)


@pytest.mark.parametrize("name", sorted(set(kernels.__all__) - {"operator", "onnx_operator"}))
def test_each_operator_agrees_with_numpy(name):
    _check({**ANY_SIZES, **CONSTANT_SIZES}[name], int)


@pytest.mark.parametrize("name", ANY_SIZES)
def test_symbolic_extents_work_too(name):
    _check(ANY_SIZES[name], {size: te.var(f"n{size}") for size in range(6)}.get)


def test_softmax_of_integers_is_refused_and_not_truncated():
    with pytest.raises(ExprError, match="needs floats"):
        kernels.softmax(te.placeholder((3,), "int32"))
