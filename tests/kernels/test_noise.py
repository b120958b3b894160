"""RandomNormal and RandomNormalLike."""

import numpy as np

from tests.graph.text import run
from tests.onnx_cases.single_node import run_node


def test_noise_has_the_moments_of_its_normal_distribution():
    [y] = run_node("RandomNormal", [], shape=[200, 200], mean=3.0, scale=2.0)
    z = (y.ravel().astype("float64") - 3) / 2
    # Each limit is five standard errors of its estimate.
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
