"""The random operators. Each limit is five standard errors of its estimate."""

import numpy as np
import pytest

from tests.graph.text import run
from tests.onnx_cases.single_node import run_node


def test_noise_has_the_moments_of_its_normal_distribution():
    [y] = run_node("RandomNormal", [], shape=[200, 200], mean=3.0, scale=2.0)
    z = (y.ravel().astype("float64") - 3) / 2
    limit = 5 / np.sqrt(z.size)
    assert abs(z.mean()) < limit
    assert abs(np.mean(z**2) - 1) < limit * np.sqrt(2)
    assert abs(np.mean(z**4) - 3) < limit * np.sqrt(96)
    assert abs(np.mean(z[1:] * z[:-1])) < limit


def test_only_nodes_with_one_seed_draw_the_same_noise_and_on_every_target():
    text = """g (float[9] x) => (a, b, c, d) {
        a = RandomNormalLike <seed = 1.5> (x)
        b = RandomNormalLike <seed = 1.5> (x)
        c = RandomNormalLike(x)
        d = RandomNormalLike(x)
    }"""
    a, b, c, d = draws = run(text, [0] * 9)
    assert a == b != c != d
    np.testing.assert_allclose(run(text, [0] * 9, target="numba"), draws, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_uniform_noise_fills_its_range_evenly_and_stays_below_its_end(dtype):
    [y] = run_node("RandomUniformLike", [np.zeros((200, 200), dtype)])
    assert y.dtype == dtype and y.min() >= 0 and y.max() < 1
    [y] = run_node("RandomUniform", [], shape=[200, 200], low=-1.0, high=3.0)
    counts = np.histogram(y, 4, (-1, 3))[0]
    assert counts.sum() == y.size and abs(counts - 10_000).max() < 5 * np.sqrt(7500)


@pytest.mark.parametrize("target", ["numpy", "numba"])
def test_bernoulli_gives_one_with_the_probability_of_its_input(target):
    p = np.tile(np.float32([0, 0.2, 1]), (10_000, 1))
    [y] = run_node("Bernoulli", [p], dtype=6, target=target)
    never, sometimes, always = y.mean(axis=0)
    assert y.dtype == "int32" and (never, always) == (0, 1) and abs(sometimes - 0.2) < 0.02


@pytest.mark.parametrize("target", ["numpy", "numba"])
def test_multinomial_draws_by_unnormalized_log_probabilities(target):
    shares = np.array([[0, 0.1, 0.9, 0], [0.5, 0, 0.25, 0.25]])
    with np.errstate(divide="ignore"):
        logits = (np.log(shares) + 1000).astype("float32")
    [y] = run_node("Multinomial", [logits], sample_size=10_000, target=target)
    found = np.array([np.bincount(row, minlength=4) for row in y]) / 10_000
    assert (abs(found - shares) <= 5 * np.sqrt(shares * (1 - shares) / 10_000)).all()


def test_dropout_in_training_drops_its_ratio_and_scales_the_rest():
    x = np.full(10_000, 3, "float32")
    y, mask = run_node("Dropout", [x, np.float32(0.25), np.array(True)], outputs=2)
    assert abs(mask.mean() - 0.75) < 0.022 and (y == 4 * mask).all()


_NOISE = """
    <domain: "local", opset_import: ["" : 21]>
    Noise (x) => (y) { y = RandomNormalLike(x) }"""


def test_each_call_of_a_function_draws_anew():
    text = "g (float[2000] x) => (y) { a = local.Noise(x) b = local.Noise(x) y = Sub(a, b) }"
    assert np.std(run(text + _NOISE, [0] * 2000)) == pytest.approx(np.sqrt(2), rel=0.08)


@pytest.mark.parametrize("target", ["numpy", "numba"])
@pytest.mark.parametrize("noise", ["RandomNormalLike <seed = 1.0> (p)", "local.Noise(p)"])
def test_each_turn_of_nested_loops_draws_anew(target, noise):
    text = f"""g (int64 n, float[2000] x) => (y) {{
        y = Loop <body = outer (i, c, o) => (c, r) {{
            r = Loop <body = inner (j, d, p) => (d, q) {{ e = {noise} q = Add(p, e) }}> (n, , o)
        }}> (n, , x)
    }}"""
    # A walk of 100 independent steps has a spread of 10.
    assert np.std(run(text + _NOISE, 10, [0] * 2000, target=target)) == pytest.approx(10, rel=0.08)
