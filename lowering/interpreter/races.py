"""Finds races while running concurrent loops one iteration after another.

A clock ticks as each concurrent iteration begins. An earlier access could have happened at the same
time as the present one if, for some loop that is still running, it came after the loop began and
before the present iteration did. So three times for each element are all the history needed.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

Item = TypeVar("Item")


@dataclass(slots=True)
class _Level:
    rival: str  # what to call an earlier iteration
    loop_began: int
    iteration_began: int


@dataclass(slots=True)
class AccessHistory:
    """When an element was used. Time 0 is before every loop."""

    stored: int = 0  # the last store
    used: int = 0  # a load of the present value, or an earlier store of it
    outdated: int = 0  # a load or store of a value that has since been replaced


class Clock:
    """The concurrent loops that are running, outermost first, and the time."""

    def __init__(self) -> None:
        self.levels: list[_Level] = []
        self._now = 0

    def concurrently(self, items: Iterable[Item], rival: str) -> Iterator[Item]:
        """Each of `items`. What is done with one is concurrent with what is done with another."""
        level = _Level(rival, self._now + 1, self._now + 1)
        self.levels.append(level)
        for item in items:
            self._now = level.iteration_began = self._now + 1
            yield item
        self.levels.pop()

    def _rival(self, time: int) -> str:
        for level in self.levels:
            if level.loop_began <= time < level.iteration_began:
                return level.rival
        return ""

    def load(self, history: AccessHistory) -> str:
        """Record a load, and name what it races with, if anything."""
        # A concurrent use is kept: whatever races with this load also races with that.
        if not self._rival(history.used):
            history.used = self._now
        return self._rival(history.stored)

    def store(self, history: AccessHistory, changes: bool) -> str:
        """Record a store, which `changes` the bits or not, and name what it races with."""
        rival = self._rival(history.outdated)
        if changes:
            rival = rival or self._rival(history.stored) or self._rival(history.used)
            history.outdated = max(history.outdated, history.stored, history.used)
        elif self._rival(history.stored) and not self._rival(history.used):
            history.used = history.stored
        history.stored = self._now
        return rival
