"""The arithmetic of enclosures: it follows every legal evaluation of a definition at once.

A value that is known exactly stays a plain array, so integer work costs what it does in `evaluate`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refcomp.ir import dtypes
from refcomp.ir.operations import PREDICATES, UNARY_MATH
from refcomp.oracle import integer_ranges, scalars
from refcomp.oracle.arithmetic import Arithmetic, Subtotal, Value
from refcomp.oracle.enclosure import (
    NOWHERE,
    Enclosure,
    anywhere,
    chosen,
    enclose,
    format_of,
    hull,
    rounded,
    ulp,
    unknown,
    within_ulps,
)
from refcomp.oracle.float_ranges import RANGES, unrounded
from refcomp.oracle.reduction_ranges import Factors, IntegerSum, Sum
from refcomp.oracle.scalars import Array
from refcomp.oracle.tree_reduction import PartialReduction, fold
from refcomp.te.external import ExternOp

# NumPy's own float64 functions are trusted to this many ULP.
_REFERENCE_ULPS = {op: 4.0 for op in (*UNARY_MATH, "pow", "atan2", "hypot") if op != "sqrt"}


def _is_exact(*values: Value) -> bool:
    return not any(isinstance(value, Enclosure) for value in values)


def _settled(x: Enclosure, dtype: str) -> Value:
    """`x` as a plain array, if that loses nothing."""
    if x.nan.any() or not x.single.all() or (x.value != x.low).any() or x.jumps.any():
        return x
    array = scalars.convert(np.asarray(x.low), dtype)
    return array if array.shape == x.shape else np.broadcast_to(array, x.shape)


@dataclass(frozen=True)
class Bounding(Arithmetic):
    """`reordered` is the number of terms that a step of a custom reducer covers, or 0."""

    allowances: Mapping[str, float]
    strict: bool
    reordered: int = 0

    def nominal(self, value: Value) -> Array:
        return value if _is_exact(value) else np.broadcast_to(value.value, value.shape)

    def move(self, value: Value, movement: Callable[[Array], Array]) -> Value:
        return movement(value) if _is_exact(value) else value.moved(movement)

    def gathered(self, value: Value, dtype: str, indices: Sequence[Value]) -> Value:
        doubt = anywhere(index.jumps for index in indices if not _is_exact(index))
        if not doubt.any():
            return value
        found = unknown(enclose(value, dtype), doubt, dtype)
        return found._replace(jumps=found.jumps | doubt)

    def allocate(self, shape: tuple[int, ...], dtype: str) -> Value:
        sample = enclose(np.zeros((), dtypes.to_numpy(dtype)), dtype)
        return Enclosure(*(np.zeros(shape, field.dtype) for field in sample))

    def store(self, memory: Value, region: tuple[slice | Array, ...], value: Value) -> None:
        found = enclose(value, value.dtype.name) if _is_exact(value) else value
        for field, part in zip(memory, found, strict=True):
            field[region] = part

    def stored(self, memory: Value, dtype: str) -> Value:
        return _settled(memory, dtype)

    def call(self, op: str, dtype: str, *operands: Value) -> Value:
        on_floats = dtypes.is_float(dtype) and op not in PREDICATES
        if not on_floats and _is_exact(*operands):
            return super().call(op, dtype, *operands)
        ranges = {id(x): enclose(x, dtype) for x in operands}  # x * x must see one x
        enclosed = [ranges[id(x)] for x in operands]
        if op in PREDICATES:
            return _settled(integer_ranges.predicate(op, *enclosed), "bool")
        if not on_floats:
            return _settled(integer_ranges.operation(op, dtype, *enclosed), dtype)
        if op == "fma":
            product = self._on_floats("mul", dtype, enclosed[:2], fused=True)
            return self._on_floats("add", dtype, [product, enclosed[2]], fused=True)
        return self._on_floats(
            op, dtype, enclosed, not self.strict and dtype not in dtypes.NARROW_FLOATS
        )

    def _on_floats(self, op: str, dtype: str, operands: list[Enclosure], fused: bool) -> Enclosure:
        """If operations may be `fused`, a product may reach an addition without being rounded."""
        result, carrier = RANGES[op](*operands), dtypes.accumulator(dtype)
        if op not in self.allowances:  # it never rounds
            return result if dtype == carrier else rounded(result, dtype)
        if fused and op in ("add", "sub", "mul"):
            result = unrounded(op, dtype, result, operands)
        result = within_ulps(result, _REFERENCE_ULPS.get(op, 0), "float64")
        result = within_ulps(result, self.allowances[op], carrier)
        if self.reordered:
            sizes = [x.magnitude for x in (operands if op in ("add", "sub") else [result])]
            size = np.nan_to_num(sum(sizes), posinf=0)
            error = self.reordered * 2 * format_of(carrier).unit * size
            result = result._replace(low=result.low - error, high=result.high + error)
        narrowed = self._narrowed(rounded(result, carrier), dtype)
        return hull(narrowed, result) if fused and (op == "mul" or dtype != carrier) else narrowed

    def _narrowed(self, x: Enclosure, dtype: str) -> Enclosure:
        if dtype not in dtypes.NARROW_FLOATS:
            return x
        if not self.allowances["narrow"]:
            return rounded(x, dtype)
        loose = within_ulps(x, self.allowances["narrow"], dtype)
        return hull(rounded(loose, dtype), loose)

    def cast(self, value: Value, source: str, target: str) -> Value:
        if source == target:
            return value
        if _is_exact(value) and not (target in dtypes.NARROW_FLOATS and self.allowances["narrow"]):
            return super().cast(value, source, target)
        x = enclose(value, source)
        if target == "bool":
            return self.call("ne", source, x, np.zeros((), x.low.dtype))
        if not dtypes.is_float(target):
            return _settled(integer_ranges.converted(x, source, target), target)
        if not dtypes.is_float(source):
            first = np.float32 if target == "float32" else np.float64
            value, low, high = (field.astype(first).astype(np.float64) for field in x[:3])
            x = Enclosure(value, low, high, NOWHERE, x.jumps)
        return rounded(x, target) if target == "float32" else self._narrowed(x, target)

    def reinterpret(self, value: Value, source: str, target: str) -> Value:
        if _is_exact(value):
            return super().reinterpret(value, source, target)
        held = rounded(value, source) if dtypes.is_float(source) else value
        bits = scalars.convert(np.asarray(held.low), source).view(dtypes.to_numpy(target))
        doubt = ~held.single | held.nan
        found = unknown(enclose(bits, target), doubt, target)
        return found._replace(jumps=found.jumps | doubt)

    def select(self, dtype: str, condition: Value, if_true: Value, if_false: Value) -> Value:
        if _is_exact(condition, if_true, if_false):
            return super().select(dtype, condition, if_true, if_false)
        a, b = enclose(if_true, dtype), enclose(if_false, dtype)
        result = chosen(self.nominal(condition), a, b)
        if _is_exact(condition):
            return result
        either = hull(a, b)._replace(value=result.value)
        return chosen(condition.jumps, either._replace(jumps=either.jumps | ~either.single), result)

    def extern(self, op: ExternOp, run: Callable[..., list[Array]], *inputs: Value) -> list[Value]:
        """Nothing is known of an extern's method, nor of how it responds to a change of input."""
        arrays, doubt, jumps = [], NOWHERE, NOWHERE
        for value, tensor in zip(inputs, op.input_tensors, strict=True):
            if not _is_exact(value):
                held = rounded(value, tensor.dtype) if dtypes.is_float(tensor.dtype) else value
                doubt, jumps = doubt | ~held.single.all(), jumps | held.jumps.any()
                value = scalars.convert(np.where(held.single, held.low, held.value), tensor.dtype)
            arrays.append(value)
        results = []
        for array, tensor in zip(run(*arrays), op.outputs, strict=True):
            x, dtype = enclose(array, tensor.dtype), tensor.dtype
            moved = not dtypes.is_float(dtype) or any(
                given.dtype == array.dtype and np.isin(x.value, given.astype(np.float64)).all()
                for given in arrays
            )
            if not moved:
                largest = np.abs(x.value).max(initial=0, where=np.isfinite(x.value))
                error = self.allowances["extern"] * ulp(largest, dtypes.accumulator(dtype))
                x = rounded(x._replace(low=x.low - error, high=x.high + error), dtype)
            results.append(_settled(unknown(x._replace(jumps=jumps), doubt, dtype), dtype))
        return results

    def folding(self, terms: int) -> Arithmetic:
        return replace(self, reordered=terms)

    def _tree(self, op: str, dtype: str, terms: Value, axes: tuple[int, ...]) -> Value:
        if not axes:
            return terms
        kept, length = terms.shape[: axes[0]], math.prod(terms.shape[axes[0] :])
        row = PartialReduction([self.move(terms, lambda x: x.reshape(*kept, length))], None, 1)
        found = fold(lambda a, b, _: [self.call(op, dtype, *a, *b)], self, [dtype], row, length)
        return self.move(found.values[0], lambda x: x.reshape(kept + (1,) * len(axes)))

    def subtotal(self, op: str, dtype: str, terms: Value, axes: tuple[int, ...]) -> Subtotal:
        if op == "add":
            return (Sum if dtypes.is_float(dtype) else IntegerSum).of(enclose(terms, dtype), axes)
        if op == "mul" and dtypes.is_float(dtype):
            x = enclose(terms, dtype)
            return self._tree(op, "float64", x, axes), Factors.of(x, axes)
        return self._tree(op, dtype, terms, axes)

    def products(
        self, dtype: str, a: Value, b: Value, shape: tuple[int, ...], kept: int
    ) -> Subtotal | None:
        if not dtypes.is_float(dtype):
            exact = _is_exact(a, b)
            return IntegerSum(super().products(dtype, a, b, shape, kept)) if exact else None
        if a is b:
            return None
        factors = enclose(a, dtype), enclose(b, dtype)
        return Sum.of_products(*factors, shape, kept, dtype, self.allowances["mul"])

    def running(self, op: str, dtype: str, terms: Value, axis: int) -> Value | None:
        """Rounding keeps order, so the running sums of the ends enclose every other."""
        if not dtypes.is_float(dtype):
            return super().running(op, dtype, terms, axis) if _is_exact(terms) else None
        if op != "add" or self.allowances[op] or dtype in dtypes.NARROW_FLOATS:
            return None
        x = enclose(terms, dtype).moved(lambda field: field)
        ends = []
        for end, outward in ((x.low, -np.inf), (x.high, np.inf)):
            near = end.astype(dtype)  # a product may reach the addition without being rounded
            held = np.where(
                np.sign(end - near) == np.sign(outward), np.nextafter(near, outward), near
            )
            ends.append(held.cumsum(axis, dtype).astype(np.float64))
        if x.nan.any() or not np.isfinite(ends).all():
            return None
        jumps = np.logical_or.accumulate(x.jumps, axis)
        return Enclosure(x.value.cumsum(axis), ends[0], ends[1], jumps=jumps)

    def join(self, op: str, dtype: str, left: Subtotal, right: Subtotal) -> Subtotal:
        if op == "add":
            return _added(left, right)
        if op == "mul" and dtypes.is_float(dtype):
            return self.call(op, "float64", left[0], right[0]), _added(left[1], right[1])
        return self.call(op, dtype, left, right)

    def total(self, op: str, dtype: str, subtotal: Subtotal) -> Value:
        if isinstance(subtotal, IntegerSum):
            return _settled(subtotal.enclosure(dtype), dtype)
        if isinstance(subtotal, Sum):
            return subtotal.enclosure(dtype, self.allowances["sum"])
        if op == "mul" and dtypes.is_float(dtype):
            return subtotal[1].enclosure(subtotal[0], dtype, self.allowances["mul"])
        return subtotal


def _added(left: Any, right: Any) -> Any:
    return type(left)(*map(operator.add, left, right))
