"""The arithmetic in which definitions are evaluated. This one gives each element one value.

The walk over definitions touches values only through these methods, so that a subclass can give
each element a range of values instead.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refcomp.ir import dtypes
from refcomp.oracle import scalars
from refcomp.oracle.contraction import contract
from refcomp.oracle.scalars import Array
from refcomp.te.external import ExternOp

Value = Any  # an array, or whatever a subclass puts in its place
Subtotal = Any  # likewise, for a reduction that is under way


class Arithmetic:
    """Values are NumPy arrays. Float reductions are carried in float64 and rounded once."""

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

    def store(self, memory: Value, region: tuple[slice | Array, ...], value: Value) -> None:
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

    def extern(self, op: ExternOp, run: Callable[..., list[Array]], *inputs: Value) -> list[Value]:
        """The results of an extern, whose reference `run` takes arrays."""
        return run(*inputs)

    def folding(self, terms: int) -> "Arithmetic":
        """The arithmetic for one step of a custom reducer, whose result covers `terms` terms."""
        return self

    def subtotal(self, op: str, dtype: str, terms: Value, axes: tuple[int, ...]) -> Subtotal:
        """Part of a reduction by "add", "mul", "min" or "max". `axes` are kept, with length 1."""
        wide = np.float64 if dtypes.is_float(dtype) else np.uint64
        terms = scalars.carried(terms, dtype)
        carrier = wide if op in ("add", "mul") else terms.dtype
        ufunc: Any = scalars.FUNCTIONS[op]
        return ufunc.reduce(terms, axes, carrier, keepdims=True)

    def products(
        self, dtype: str, a: Value, b: Value, shape: tuple[int, ...], kept: int
    ) -> Subtotal | None:
        """The subtotal of `a * b` past `kept` dimensions, or None if it must go term by term."""
        if dtypes.is_float(dtype):
            return contract(a, b, shape, kept, np.float64)
        a, b = scalars.carried(a, dtype), scalars.carried(b, dtype)
        largest = [max(abs(int(x.min())), abs(int(x.max()))) for x in (a, b)]
        if math.prod((*largest, *shape[kept:])) < 2**53:  # exact in float64, and far faster
            return contract(a, b, shape, kept, np.float64).astype(np.int64).view(np.uint64)
        return contract(a, b, shape, kept, np.uint64)

    def running(self, op: str, dtype: str, terms: Value, axis: int) -> Value | None:
        """Each term combined with all before it, or None if that must go step by step."""
        if dtypes.bits(dtype) < 32:
            return None
        ufunc: Any = scalars.FUNCTIONS[op]
        return ufunc.accumulate(terms, axis, terms.dtype)

    def join(self, op: str, dtype: str, left: Subtotal, right: Subtotal) -> Subtotal:
        """Two subtotals as one."""
        return scalars.FUNCTIONS[op](left, right)

    def total(self, op: str, dtype: str, subtotal: Subtotal) -> Value:
        """The result of a reduction, once `subtotal` covers all its terms."""
        return scalars.convert(np.asarray(subtotal), dtype)
