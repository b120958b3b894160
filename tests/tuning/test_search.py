import itertools
import math
import statistics

import numpy as np
import pytest

from refcomp.kernels.scheduling import Choices
from refcomp.tuning.search import STRATEGIES, Search


def explore(strategy, ratio, seed=0):
    """Each distinct point that a search tries, with what `ratio` makes of its choices."""
    search, picks, seen = Search(strategy, seed), (), set()
    while picks is not None:
        choices = Choices(dict(picks))
        value = ratio(choices)
        point = search.visit(dict(picks), choices.space)
        search.observe(point, value)
        if point not in seen:
            seen.add(point)
            yield point, value
        picks = search.propose()


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_search_ends_after_every_point_even_those_behind_a_pick_or_a_failure(strategy):
    def ratio(choices):
        first = choices.choose("first", range(3))
        if first == 2:
            choices.choose("hidden", range(4))
        return math.inf if choices.choose("last", range(2)) else 1.0

    assert len(list(explore(strategy, ratio))) == (2 + 4) * 2


def test_measurements_guide_the_search_to_better_points_than_chance_finds():
    effects = np.random.default_rng(0).normal(0.05, 0.1, (6, 6))
    effects[:, 0] = 0

    def ratio(choices):
        return math.exp(sum(row[choices.choose(str(n), range(6))] for n, row in enumerate(effects)))

    def best(strategy):
        runs = (itertools.islice(explore(strategy, ratio, seed), 40) for seed in range(7))
        return statistics.median(min(value for _, value in run) for run in runs)

    assert best("guided") < min(best("random"), best("gridsearch"))
    assert best("guided") < 1.1 * math.exp(effects.min(axis=1).sum())
