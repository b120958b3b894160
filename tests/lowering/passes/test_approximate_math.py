"""The polynomial float32 functions, against float64."""

import math
from functools import lru_cache

import numpy as np
import pytest

import refcomp as rc
from benchmarks.math_accuracy import function, operands, ulp_errors
from refcomp import te
from refcomp.ir.operations import BINARY_MATH
from refcomp.lowering.approximations import APPROXIMATIONS
from refcomp.oracle.allowances import ALLOWANCES
from tests.lowering.elementwise import assert_same, elementwise

BOUND = 3.1  # ULP, as the docs promise
UNARY = [name for name in APPROXIMATIONS if name not in BINARY_MATH]
ODD_NAN = np.array(0x7F80_01FF, "uint32").view("float32")
SPECIAL = np.array(
    [0, np.inf, np.nan, ODD_NAN, 1e-45, 3e-42, 1e-38, 0.5, 1, 2, 3, 200, 3.4e38], "f"
)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def exact(name, *arrays):
    special = {"erf": np.vectorize(math.erf), "pow": np.float_power}
    return (special.get(name) or getattr(np, name))(*(x.astype("float64") for x in arrays))


def approximate(name, *arrays, **options):
    return elementwise(lambda *x: [function(name)(*x)], *arrays, **options)[0]


@lru_cache(1)
def samples(name):
    everywhere = np.arange(0, 2**32, 20_011, dtype="uint32").view("float32")
    dense = [np.linspace(*ends, 100_000) for ends in ((-1, 2), (-10, 10), (-152, 130))]
    # Where most digits cancel: the float nearest to each multiple of a right angle.
    right_angles = np.arange(170_000 * (name in ("sin", "cos", "tan"))) * (np.pi / 2)
    given = operands(name, np.concatenate([everywhere, *dense, right_angles], dtype="float32"))
    return given, exact(name, *given)


@pytest.mark.parametrize("target", ["numba", "numba -mcpu=generic"], ids=["fused", "unfused"])
@pytest.mark.parametrize("name", APPROXIMATIONS)
def test_the_error_is_within_the_bound_over_the_whole_range(name, target):
    given, expected = samples(name)
    found = approximate(name, *given, lanes=16, target=target)
    errors = ulp_errors(found, expected)
    assert errors.max() <= BOUND <= ALLOWANCES[name], [x[errors.argmax()] for x in given]


@pytest.mark.parametrize("name", ["exp", "expm1", "cosh", "tanh", "erf", "sin", "cos"])
def test_results_stay_within_the_range_of_the_function(name):
    low, high = {"exp": (0, np.inf), "expm1": (-1, np.inf), "cosh": (1, np.inf)}.get(name, (-1, 1))
    result = approximate(name, np.linspace(-12, 12, 1_000_000, dtype="float32"), lanes=16)
    assert not ((result < low) | (result > high)).any()


def assert_special(found, expected, *given):
    """NaN, the infinities, the zeros with their signs and the subnormals are exact."""
    rounded = expected.astype("float32")
    is_special = ~np.isfinite(rounded) | (np.abs(rounded) < 1e-40)
    assert_same(found[is_special], rounded[is_special], *(x[is_special] for x in given))
    assert ulp_errors(found, expected).max() <= BOUND


@pytest.mark.parametrize("options", [{}, {"lanes": 8}, {"lanes": 8, "unjitted": True}], ids=str)
def test_special_values_are_exact(options):
    x = np.concatenate([SPECIAL, -SPECIAL])
    results = elementwise(lambda x: [function(name)(x) for name in UNARY], x, **options)
    for name, found in zip(UNARY, results, strict=True):
        assert_special(found, exact(name, x), x)
        is_limit = np.isin(np.abs(x), (0, np.inf)) | (np.abs(exact(name, x)) == 1)
        assert_same(found[is_limit], exact(name, x[is_limit]).astype("float32"), what=name)
    pairs = [side.ravel() for side in np.meshgrid(*[x[x.view("uint32") << 1 != 0xFF00_03FE]] * 2)]
    for name in APPROXIMATIONS.keys() - UNARY:
        assert_special(approximate(name, *pairs, **options), exact(name, *pairs), *pairs)


def test_results_that_are_whole_numbers_are_exact():
    base, power = (side.ravel() for side in np.meshgrid(np.arange(-10, 11), np.arange(8)))
    found = approximate("pow", base.astype("f"), power.astype("f"), lanes=8)
    assert found.tolist() == (base**power).tolist()
    n = np.arange(11, dtype="float32")
    assert approximate("log10", np.float32([10**k for k in range(11)])).tolist() == n.tolist()
    assert approximate("log2", approximate("exp2", n)).tolist() == n.tolist()


def test_only_strict_code_calls_the_c_library_for_every_element():
    x = te.placeholder((16,))
    y = te.exp(x) + te.sin(x)
    for strict in (False, True):
        source = rc.build(te.create_schedule(y.op), [x, y], strict=strict).get_source()
        assert ("exp(" in source) == ("sin(" in source) == strict
