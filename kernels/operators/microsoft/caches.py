"""A cache of keys or values, in which each sequence of a batch has a length of its own.

It has room for the longest. A sequence's new rows go straight after its earlier ones:

    sequence 0    past past past new
    sequence 1    past new  0    0

A sliding cache keeps its size. Once it is full, it drops its oldest rows a run at a time.
"""

from dataclasses import dataclass
from typing import Any

from refcomp import te
from refcomp.kernels.operators.axes import replaced
from refcomp.kernels.operators.operands import check_rank, check_shape
from refcomp.kernels.static import Size, as_size, is_certain, larger, require, shape_of
from refcomp.te import Expr, Tensor


@dataclass(frozen=True)
class CacheStep:
    """How one call changes a cache of `capacity` rows, which slides if it has a `window`.

    For each sequence, `first` is the position of its first new token and `last` that of its last.
    `longest` is the length of the longest.
    """

    capacity: Size
    window: int | None
    first: Tensor
    last: Tensor
    longest: Size

    def __post_init__(self) -> None:
        require(
            self.window is None or (self.window > 0 and self.capacity >= self.window),
            f"a sliding cache of {self.capacity} rows cannot hold a window of {self.window}",
        )

    def _dropped(self, tokens: Expr) -> Any:
        """How many of so many tokens have left the cache."""
        if self.window is None:
            return 0
        run = self.capacity - self.window + 1
        return (te.max(tokens - self.capacity, 0) + run - 1) // run * run

    def position(self, b: Expr, row: Expr) -> Any:
        """Of the token in a row of `extended`, within its sequence."""
        return row + self._dropped(self.first[b])

    def extended(self, past: Tensor | None, new: Tensor) -> Tensor:
        """All that the queries may see."""
        batch, heads, count, width = shape_of(new)
        if past is not None:
            check_rank(past, "the cache", 4)
            check_shape(past, "the cache", (batch, heads, self.capacity, width))

        def element(b: Expr, h: Expr, row: Expr, d: Expr) -> Expr:
            token, value = self.position(b, row) - self.first[b], te.const(0, new.dtype)
            if not is_certain(count == 0):
                value = te.if_then_else(token < count, new[b, h, token, d], value)
            held = self.first[b] - self._dropped(self.first[b]) if self.window else self.first[b]
            return value if past is None else te.if_then_else(row < held, past[b, h, row, d], value)

        room = self.capacity + count if self.window else larger(self.longest, self.capacity)
        return te.compute((batch, heads, as_size(room), width), element, "cache")

    def present(self, extended: Tensor) -> Tensor:
        """What the next call is given."""
        if self.window is None:
            return extended

        def element(b: Expr, h: Expr, row: Expr, d: Expr) -> Expr:
            position = row + self._dropped(self.last[b] + 1)
            kept = extended[b, h, position - self._dropped(self.first[b]), d]
            return te.if_then_else(position <= self.last[b], kept, 0)

        return te.compute(replaced(extended.shape, 2, self.capacity), element, "present")
