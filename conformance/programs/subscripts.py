"""Random subscripts: shifted, strided, reversed and reshaped, and then made to stay in range."""

from collections.abc import Sequence
from typing import NamedTuple

from refcomp.conformance.programs.script import Dice


class Size(NamedTuple):
    """An extent as the script spells it, and its value with the program's inputs."""

    text: str
    value: int

    def __str__(self) -> str:
        return self.text


class Index(NamedTuple):
    """An integer expression, and the numbers that it lies between. An axis has an `extent`."""

    text: str
    least: int
    greatest: int
    extent: Size | None = None

    def __str__(self) -> str:
        return self.text


def axis_over(name: str, extent: Size) -> Index:
    return Index(name, 0, max(extent.value - 1, 0), extent)


def random_index(dice: Dice, axes: Sequence[Index], size: Size, depth: int = 2) -> Index:
    """An expression in `axes`, of the kinds that subscript a dimension of `size`."""
    k = dice.between(1, 3)
    if not axes:
        return Index(str(k - 1), k - 1, k - 1)
    if not depth or not dice.between(0, 2):
        return dice.pick(axes)
    a, low, high, _ = random_index(dice, axes, size, depth - 1)
    b = dice.pick(axes)
    divisor = (b.extent if dice.one_in(2) else None) or Size(str(k + 1), k + 1)
    by = max(divisor.value, 1)
    corners = [x * y for x in (low, high) for y in (b.least, b.greatest)]
    return dice.pick(
        [
            Index(f"({a} + {k})", low + k, high + k),
            Index(f"({a} - {k})", low - k, high - k),
            *[Index(f"({a} + {b})", low + b.least, high + b.greatest)] * 2,
            Index(f"({a} - {b})", low - b.greatest, high - b.least),
            Index(f"({a} * {k + 1})", low * (k + 1), high * (k + 1)),
            Index(f"({size} - 1 - {a})", size.value - 1 - high, size.value - 1 - low),
            Index(f"({a} // {divisor})", min(low // by, 0), max(high // by, 0)),
            Index(f"({a} % {divisor})", 0, by - 1),
            Index(f"te.truncdiv({a}, {k + 1})", min(low, 0), max(high, 0)),
            Index(
                f"({a} * {divisor} + {b})",
                min(low * divisor.value, low * by) + b.least,
                max(high * divisor.value, high * by) + b.greatest,
            ),
            Index(f"({a} * {b})", min(corners), max(corners)),
            Index(
                f"te.if_then_else({b} < {k}, {a}, {b})", min(low, b.least), max(high, b.greatest)
            ),
        ]
    )


def confined(dice: Dice, index: Index, size: Size) -> tuple[str, list[str]]:
    """A subscript that is within `size`, if the conditions beside it hold."""
    tests = {f"{index} >= 0": index.least < 0, f"{index} < {size}": index.greatest >= size.value}
    needed = [test for test, can_fail in tests.items() if can_fail]
    if not needed:
        return index.text, []
    if not size.value or not dice.one_in(2):
        return index.text, needed
    return dice.pick([f"{index} % {size}", f"te.min(te.max({index}, 0), {size} - 1)"]), []
