"""A random program is written as a script, and each line is run as it is written.

So the script that a failing test prints is exactly what was tested.
"""

from collections.abc import Sequence
from random import Random
from typing import Any, TypeVar

import ml_dtypes  # noqa: F401
import numpy as np

import refcomp
from refcomp import te
from refcomp.lowering.parameters import is_output

T = TypeVar("T")

_IMPORTS = """\
import ml_dtypes  # it teaches NumPy the names of the narrow types
import numpy as np
from numpy import inf, nan

import refcomp as rc
from refcomp import te
"""


class Program:
    """Tensor definitions, a schedule and inputs. Its repr is a script that checks them."""

    def __init__(self, basis: "Program | None" = None) -> None:
        self.lines: list[str] = list(basis.lines) if basis else []
        start = {"np": np, "inf": np.inf, "nan": np.nan, "rc": refcomp, "te": te}
        self.names: dict[str, Any] = dict(basis.names) if basis else start
        self.primitives: list[str] = []  # those that the schedule calls, in order

    @property
    def schedule(self) -> te.Schedule:
        """The schedule, for `rc.lower` or `rc.build`."""
        return self.names["s"]

    @property
    def args(self) -> list[Any]:
        """The tensors and variables that the function takes."""
        return self.names["args"]

    @property
    def outputs(self) -> list[te.Tensor]:
        """Those of `args` that the function writes."""
        return [arg for arg in self.args if isinstance(arg, te.Tensor) and is_output(arg)]

    @property
    def inputs(self) -> dict[Any, Any]:
        """An array for each placeholder and a number for each variable, as `rc.evaluate` takes."""
        return self.names["inputs"]

    def rescheduled(self, function: str) -> "Program":
        """A copy whose schedule is made afresh by `function`, such as "rc.auto_schedule"."""
        copy = Program(self)
        while not (creation := copy.lines.pop()).startswith("s = "):
            pass
        copy.run(f"s = {function}({creation.partition('(')[2]}")
        return copy

    def run(self, code: str) -> None:
        """Execute `code`, and add it to the script unless it raises."""
        exec(code, self.names)
        self.lines.append(code)

    def define(self, prefix: str, value: str, count: int = 1) -> list[str]:
        """Assign `value` to `count` new names. In it, `NAME` stands for the first, quoted."""
        names = [f"{prefix}{len(self.lines)}{'abc'[n] if count > 1 else ''}" for n in range(count)]
        self.run(f"{', '.join(names)} = {value.replace('NAME', repr(names[0]))}")
        return names

    def __repr__(self) -> str:
        return "\n".join(["", _IMPORTS, *self.lines, "rc.check(s, args, inputs=inputs)", ""])


class Dice:
    """Choices that Hypothesis can shrink: toward the first option, the least number, and no."""

    def __init__(self, random: Random) -> None:
        self._random = random

    def between(self, least: int, greatest: int) -> int:
        return self._random.randint(least, greatest)

    def one_in(self, count: int) -> bool:
        return self.between(1, count) == count

    def pick(self, options: Sequence[T]) -> T:
        return options[self.between(0, len(options) - 1)]

    def shuffled(self, options: Sequence[T]) -> list[T]:
        left = list(options)
        return [left.pop(self.between(0, len(left) - 1)) for _ in options]


def parenthesised(parts: Sequence[object]) -> str:
    """The text of a tuple."""
    return f"({', '.join(map(str, parts))}{',' if len(parts) == 1 else ''})"
