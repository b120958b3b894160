"""Operators that a user defines in the DSL."""

import numpy as np
import pytest

import refcomp as rc
from refcomp import kernels, te
from tests.graph.text import run


@kernels.operator("Shift", domain="local")
def shift(x, *, by=1):
    return te.compute(x.shape, lambda i: x[(i + by) % x.shape[0]]), -x


@pytest.mark.parametrize("target", ["numpy", "numba"])
def test_a_model_uses_a_registered_operator(target):
    text = "g (int64[3] x) => (y, z) { a, z = local.Shift <by = 2> (x) y = Add(a, x) }"
    assert run(text, [1, 20, 300], target=target) == [[301, 21, 320], [-1, -20, -300]]


def test_a_domain_keeps_an_operator_apart_from_the_standards():
    kernels.operator("Abs", domain="local")(lambda x: x * 2)
    assert run("g (int64 x) => (y, z) { y = Abs(x) z = local.Abs(x) }", -3) == [3, -6]


def test_a_second_definition_replaces_the_first_and_a_later_version_waits():
    for since, factor in ((1, 2), (1, 3), (2, 4)):
        kernels.operator("Times", since, domain="local")(lambda x, *, by=factor: x * by)
    assert run("g (int64 x) => (y) { y = local.Times(x) }", 1) == [3]
    assert rc.evaluate(kernels.onnx_operator("Times", domain="local")(te.constant(1))) == 4


def test_a_definition_that_returns_no_tensor_is_blamed_with_its_node():
    kernels.operator("Eager", domain="local")(lambda x: np.zeros(3))
    with pytest.raises(rc.ExprError, match=r"local\.Eager.*must return tensors, not ndarray"):
        run("g (int64 x) => (y) { y = local.Eager(x) }", 1)
