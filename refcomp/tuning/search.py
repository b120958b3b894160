"""Which picks to try next. The space is found on the way, since one pick can bring up others.

The guided search climbs from the fastest points so far, one pick at a time. It chooses the step by
a linear model of the logarithm of the time, whose weights it draws from their posterior
(Thompson sampling): an option that did well elsewhere goes first, but any may.
"""

import math
from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np

STRATEGIES = ("guided", "random", "gridsearch")

Point = tuple[tuple[str, int], ...]  # the picks other than 0, sorted
_CLIMBERS = 3
_WORST = 1.0  # the cost of a failure; a slower candidate teaches no more than that
_DRAWS = 20


class Search:
    """Call `visit` on the default point, `()`, and on each point that `propose` gives."""

    def __init__(self, strategy: str, seed: int) -> None:
        self._strategy, self._random = strategy, np.random.default_rng(seed)
        self._visited: set[Point] = set()
        self._open: dict[Point, Mapping[str, int]] = {}  # those that may have new neighbours
        self._options: dict[str, int] = {}
        self._costs: dict[Point, float] = {}

    def visit(self, picks: Mapping[str, int], space: Mapping[str, int]) -> Point:
        """Note the choices that came up under `picks`. The result has only the picks that did."""
        point = _point({name: picks.get(name, 0) % count for name, count in space.items()})
        if point not in self._visited:
            self._open[point] = space
        self._visited |= {_point(picks), point}
        self._options |= space
        return point

    def observe(self, point: Point, ratio: float) -> None:
        """Learn a point's time, as a share of the default's."""
        self._costs[point] = min(math.log(ratio), _WORST)

    def propose(self) -> Point | None:
        """A new point, unless there is none left."""
        if self._strategy == "random":
            for _ in range(_DRAWS):
                picks = {name: int(self._random.integers(n)) for name, n in self._options.items()}
                if _point(picks) not in self._visited:
                    return _point(picks)
        if self._strategy != "guided":
            return next(
                (step for steps in self._frontier(list(self._open)) for step in steps), None
            )
        fastest = sorted(self._open, key=lambda point: self._costs.get(point, _WORST))
        steps = {
            step: origin
            for steps in reversed(list(islice(self._frontier(fastest), _CLIMBERS)))
            for step, origin in steps.items()
        }
        return self._most_promising(steps) if steps else None

    def _frontier(self, origins: list[Point]) -> Iterator[dict[Point, Point]]:
        """For each origin that has any, its new neighbours, each mapped to the origin."""
        for origin in origins:
            neighbours = (
                _point(dict(origin) | {name: pick})
                for name, count in self._open[origin].items()
                for pick in range(count)
            )
            if steps := {point: origin for point in neighbours if point not in self._visited}:
                yield steps
            else:
                del self._open[origin]

    def _most_promising(self, steps: Mapping[Point, Point]) -> Point:
        points = [*self._costs, *steps, *steps.values()]
        features = dict.fromkeys(feature for point in points for feature in _features(point))
        columns = {feature: column for column, feature in enumerate(features)}
        design = np.zeros((len(self._costs), len(columns)))
        for row, point in enumerate(self._costs):
            design[row, [columns[feature] for feature in _features(point)]] = 1
        costs = np.array(list(self._costs.values()))

        # A draw from the prior, corrected by the data, is a draw from the posterior.
        spread = max(float(costs.std()), 0.05) / 2
        weights = self._random.normal(spread / 2, spread, len(columns))  # most changes hurt
        noisy = costs + self._random.normal(0, spread / 2, len(costs))
        gram = design @ design.T + np.eye(len(costs)) / 4
        weights += design.T @ np.linalg.solve(gram, noisy - design @ weights)

        def modelled(point: Point) -> float:
            return sum(weights[columns[feature]] for feature in _features(point))

        residuals = {o: self._costs.get(o, _WORST) - modelled(o) for o in set(steps.values())}
        return min(steps, key=lambda step: modelled(step) + residuals[steps[step]])


def _point(picks: Mapping[str, int]) -> Point:
    return tuple(sorted((name, pick) for name, pick in picks.items() if pick))


def _features(point: Point) -> list[object]:
    """Each pick, and the mere fact that its choice has left the default."""
    return [*point, *(name for name, _ in point)]
