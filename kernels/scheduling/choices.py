"""The places where the scheduler could have decided otherwise, which is what a tuner searches."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

Option = TypeVar("Option")


class Choices:
    """`picks` gives the number of an option for some of the choices; the rest take the first.

    After scheduling, `space` has the number of options of each choice that came up.
    """

    def __init__(self, picks: Mapping[str, int] | None = None) -> None:
        self.picks = dict(picks or {})
        self.space: dict[str, int] = {}

    def choose(self, name: str, options: Sequence[Option]) -> Option:
        """One of `options`, of which the first is the scheduler's own best guess."""
        distinct = list(dict.fromkeys(options))
        if len(distinct) > 1:
            self.space[name] = len(distinct)
        return distinct[self.picks.get(name, 0) % len(distinct)]
