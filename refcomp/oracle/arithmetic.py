"""The arithmetic in which definitions are evaluated. This one gives each element one value.

The walk over definitions touches values only through these methods, so that a subclass can give
each element a range of values instead.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refcomp.ir import dtypes
from refcomp.oracle import scalars
from refcomp.oracle.contraction import contract
from refcomp.oracle.scalars import Array
from refcomp.te.reduction import Combiner

Value = Any  # an array, or whatever a subclass puts in its place


class Arithmetic:
    """Values are NumPy arrays. Sums of floats are carried in float64 and rounded once."""

    def nominal(self, value: Value) -> Array:
        """The one array that stands for `value` where a decision has to be made."""
        return value

    def move(self, value: Value, movement: Callable[[Array], Array]) -> Value:
        """`value` rearranged by a function that only moves elements."""
        return movement(value)

    def gathered(self, value: Value, dtype: str, indices: Sequence[Value]) -> Value:
        """`value`, which was read at the nominal values of `indices`."""
        return value

    def allocate(self, shape: tuple[int, ...], dtype: str) -> Value:
        """Memory for a tensor."""
        return np.zeros(shape, dtypes.to_numpy(dtype))

    def store(self, memory: Value, region: tuple[slice, ...], value: Value) -> None:
        """Write `value` to a region of memory."""
        memory[region] = value

    def stored(self, memory: Value, dtype: str) -> Value:
        """The value of a tensor that has been written in full."""
        return memory

    def call(self, op: str, dtype: str, *operands: Value) -> Value:
        """A scalar operation on operands of `dtype`."""
        return scalars.apply(op, dtype, *operands)

    def cast(self, value: Value, source: str, target: str) -> Value:
        """The meaning of `Cast`."""
        return scalars.convert(value, target)

    def reinterpret(self, value: Value, source: str, target: str) -> Value:
        """The meaning of `Reinterpret`."""
        return value.view(dtypes.to_numpy(target))

    def select(self, dtype: str, condition: Value, if_true: Value, if_false: Value) -> Value:
        """The meaning of `Select`."""
        return np.where(condition, if_true, if_false)

    def extern(
        self, run: Callable[..., list[Array]], inputs: Sequence[Value], name: str
    ) -> list[Value]:
        """The results of the NumPy function that defines an extern."""
        return run(*inputs)

    def extremum(self, op: str, dtype: str, terms: Value, axes: tuple[int, ...]) -> Value:
        """The "min" or "max" of `terms` along `axes`, which are kept with length 1."""
        found = scalars.FUNCTIONS[op].reduce(scalars.carried(terms, dtype), axes, keepdims=True)
        return scalars.convert(np.asarray(found), dtype)

    def folding(self, combiner: Combiner, terms: int) -> "Arithmetic":
        """The arithmetic for one step of a custom reducer, whose result covers `terms` terms."""
        return self

    def subtotal(self, dtype: str, terms: Value, axes: tuple[int, ...]) -> Any:
        """Part of a sum, in a form that adds to other parts with `+`."""
        wide = np.float64 if dtypes.is_float(dtype) else np.uint64
        return np.add.reduce(scalars.carried(terms, dtype), axes, wide, keepdims=True)

    def products(self, dtype: str, a: Value, b: Value, shape: tuple[int, ...], kept: int) -> Any:
        """The subtotal of `a * b` past `kept` dimensions, or None if it must go term by term."""
        if dtypes.is_float(dtype):
            return contract(a, b, shape, kept, np.float64)
        a, b = scalars.carried(a, dtype), scalars.carried(b, dtype)
        largest = [max(abs(int(x.min())), abs(int(x.max()))) for x in (a, b)]
        if largest[0] * largest[1] * int(np.prod(shape[kept:])) < 2**53:  # exact, and far faster
            return contract(a, b, shape, kept, np.float64).astype(np.int64).view(np.uint64)
        return contract(a, b, shape, kept, np.uint64)

    def total(self, dtype: str, subtotal: Any) -> Value:
        """The sum whose parts have been added up to `subtotal`."""
        return scalars.convert(np.asarray(subtotal), dtype)
