"""Numbers and lists as they stand in a sentence. `page/dom.js` writes numbers the same way."""

from collections.abc import Iterable, Sequence

from refcomp.ir.printer import Names


def identifier(name: str) -> str:
    """A name as the loop IR prints it."""
    return Names().fresh(name)


def plural(count: object, noun: str) -> str:
    number = f"{count:,}" if isinstance(count, int) else count
    return f"{number} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[str]) -> str:
    """Such as "a, b and c"."""
    *others, last = [*items] or ["nothing"]
    return f"{', '.join(others)} and {last}" if others else last


def digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.1 else f"{share:.0%}"


def size_text(size: float) -> str:
    return _scaled(size, 1024, ["B", "KiB", "MiB", "GiB", "TiB"])


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e9, 1000, ["ns", "µs", "ms", "s"])


def _scaled(value: float, step: int, units: Sequence[str]) -> str:
    power = sum(value >= step**n for n in range(1, len(units)))
    return f"{digits(value / step**power)} {units[power]}"
