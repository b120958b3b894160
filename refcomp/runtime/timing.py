"""Timing a call, for functions and models alike."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

from refcomp.errors import ArgumentError


@dataclass(frozen=True)
class Timing:
    """Seconds for one call: the average within each repeat."""

    results: tuple[float, ...]

    mean = property(lambda self: statistics.fmean(self.results))
    median = property(lambda self: statistics.median(self.results))
    std = property(lambda self: statistics.pstdev(self.results))
    min = property(lambda self: min(self.results))
    max = property(lambda self: max(self.results))

    def __str__(self) -> str:
        names = ("mean", "median", "min", "max", "std")
        return ", ".join(f"{name} {1e3 * getattr(self, name):.4g} ms" for name in names)


def check_counts(number: int, repeat: int) -> None:
    if number < 1 or repeat < 1:
        raise ArgumentError(f"number and repeat must be at least 1, not {number} and {repeat}")


def measure(
    call: Callable[[], object], number: int, repeat: int, min_repeat_ms: float = 0
) -> Timing:
    """After one call to warm up, `repeat` averages of `number` calls, or of more if those take
    under `min_repeat_ms`."""
    check_counts(number, repeat)
    call()
    results: list[float] = []
    while len(results) < repeat:
        start = time.perf_counter()
        for _ in range(number):
            call()
        elapsed = time.perf_counter() - start
        if 1e3 * elapsed < min_repeat_ms:
            number *= 2
        else:
            results.append(elapsed / number)
    return Timing(tuple(results))
