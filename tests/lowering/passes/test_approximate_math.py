"""The polynomial float32 functions, against float64."""

import math

import numpy as np
import pytest

import refcomp as rc
from benchmarks.math_accuracy import ulp_errors
from refcomp import te
from refcomp.lowering.passes.approximate_math import APPROXIMATIONS
from refcomp.oracle.allowances import ALLOWANCES
from tests.lowering.elementwise import assert_same, elementwise

BOUND = 3.1  # ULP, as the docs promise
pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize("name", APPROXIMATIONS),
]


def exact(name, x):
    function = np.vectorize(math.erf) if name == "erf" else getattr(np, name)
    return function(x.astype("float64"))


def approximate(name, x, **options):
    return elementwise(lambda x: [getattr(te, name)(x)], x, **options)[0]


@pytest.mark.parametrize("target", ["numba", "numba -mcpu=generic"], ids=["fused", "unfused"])
def test_the_error_is_within_the_bound_over_the_whole_range(name, target):
    everywhere = np.arange(0, 2**32, 20_011, dtype="uint32").view("float32")
    dense = [np.linspace(*ends, 100_000) for ends in ((-1, 2), (-10, 10), (-105, 90))]
    x = np.concatenate([everywhere, *dense], dtype="float32")
    errors = ulp_errors(approximate(name, x, lanes=16, target=target), exact(name, x))
    assert errors.max() <= BOUND <= ALLOWANCES[name], x[errors.argmax()]


@pytest.mark.parametrize("options", [{}, {"lanes": 8}, {"lanes": 8, "unjitted": True}], ids=str)
def test_special_values_are_exact(name, options):
    odd_nan = np.array(0x7F80_01FF, "uint32").view("float32")
    x = np.array([0, np.inf, np.nan, odd_nan], "float32")
    tiny_and_huge = [] if name == "log" else [1e-45, 3e-42, 1e-38]
    tiny_and_huge += [1] if name == "log" else [] if name == "log1p" else [200, 3.4e38]
    x = np.concatenate([x, tiny_and_huge], dtype="float32")
    x = np.concatenate([x, -x, [-1] * name.startswith("log")], dtype="float32")
    assert_same(approximate(name, x, **options), exact(name, x).astype("float32"), x)


def test_only_strict_code_calls_the_c_library(name):
    x = te.placeholder((16,))
    y = te.compute((16,), lambda i: getattr(te, name)(x[i]))
    for strict in (False, True):
        source = rc.build(te.create_schedule(y.op), [x, y], strict=strict).get_source()
        assert (f"{name}(" in source) == strict


def test_results_stay_within_the_range_of_the_function(name):
    x = np.linspace(-12, 12, 1_000_000, dtype="float32")
    low, high = {"exp": (0, np.inf), "expm1": (-1, np.inf), "tanh": (-1, 1), "erf": (-1, 1)}.get(
        name, (-np.inf, np.inf)
    )
    result = approximate(name, x, lanes=16)
    assert not ((result < low) | (result > high)).any()
