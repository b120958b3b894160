"""One example of a Hypothesis strategy from a seed, and the simplest one that still fails.

Hypothesis's own search depends on what it drew before, and on which modules are imported. Its
interface for fuzzers turns bytes into an example and nothing else, so any case of a campaign can
be drawn again by itself, on any machine.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from random import Random
from typing import Any, TypeVar

from hypothesis import HealthCheck, Phase, Verbosity, given, settings
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir, storage_directory
from hypothesis.database import InMemoryExampleDatabase
from hypothesis.errors import Flaky

from refcomp.runtime import cache

Example = TypeVar("Example")

_BYTES = 8192
_SETTINGS = settings(
    settings.get_profile("default"),
    database=None,
    derandomize=False,
    deadline=None,
    phases=(Phase.reuse, Phase.shrink),
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
    verbosity=Verbosity.quiet,
)


class _StillFails(Exception):
    """Tells Hypothesis that an example is worth shrinking."""


class Enough(BaseException):
    """Ends `simplify`. Hypothesis would take an ordinary exception for a failing example."""


@contextmanager
def _stored_in_the_cache() -> Iterator[None]:
    """Hypothesis keeps notes of its own, by default in a folder .hypothesis where it is run."""
    usual: Any = storage_directory(intent_to_write=False)
    set_hypothesis_home_dir(cache.directory() / "hypothesis")
    try:
        yield
    finally:
        set_hypothesis_home_dir(getattr(usual, "path", usual))  # a Path in older versions


def _feed(test: Any, seed: str) -> None:
    random = Random(seed)
    while test.hypothesis.fuzz_one_input(random.randbytes(_BYTES)) is None:  # it was rejected
        pass


@_stored_in_the_cache()
def draw(strategy: st.SearchStrategy[Example], seed: str) -> Example:
    """The example that `seed` stands for."""
    drawn: list[Example] = []

    @_SETTINGS
    @given(strategy)
    def record(example: Example) -> None:
        drawn.append(example)

    _feed(record, seed)
    return drawn[-1]


@_stored_in_the_cache()
def simplify(
    strategy: st.SearchStrategy[Example],
    seed: str,
    fails: Callable[[Example], bool],
    seconds: float,
) -> None:
    """Call `fails` on the example of `seed`, and then on ever simpler ones while some fail."""
    deadline = time.monotonic() + seconds

    @settings(_SETTINGS, database=InMemoryExampleDatabase())
    @given(strategy)
    def test(example: Example) -> None:
        if time.monotonic() >= deadline:
            raise Enough
        if fails(example):
            raise _StillFails

    with suppress(Enough, _StillFails, Flaky):
        try:
            _feed(test, seed)
        except _StillFails:
            test()
