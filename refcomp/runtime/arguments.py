"""Checking the arguments of a call against a function's parameters, for every target.

All that depends only on dtypes, shapes and flags is decided once and remembered, so that a
repeated call pays for little more than finding its addresses.
"""

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from refcomp.errors import ArgumentError
from refcomp.ir import dtypes, traversal
from refcomp.ir.constants import fits, fold
from refcomp.ir.nodes import Const, Node, Var
from refcomp.ir.statements import Buffer, Function
from refcomp.runtime.aligned_arrays import address_of
from refcomp.runtime.dlpack import as_array

_MOST_REMEMBERED = 256


class Bound(NamedTuple):
    """Checked arguments, in the order of the parameters, and the sizes that they imply."""

    values: list[Any]  # arrays and Python numbers
    addresses: list[int]  # 0 for a scalar
    sizes: dict[Var, int]


class Signature:
    """The parameters of a function, as a test of arguments."""

    def __init__(self, function: Function) -> None:
        self.name, self.params = function.name, function.params
        self._sizes = function.sizes
        self._buffers = [n for n, p in enumerate(self.params) if isinstance(p, Buffer)]
        self._scalars = [(n, p) for n, p in enumerate(self.params) if isinstance(p, Var)]
        self._given_sizes = [n for n, p in self._scalars if p in self._sizes]
        self._outputs = [n for n in self._buffers if self.params[n] in function.outputs]
        self._in_place, self._updated = set(function.in_place), set(function.updated)
        self._accepted: dict[tuple[Any, ...], tuple[dict[Var, int], list[int]]] = {}

    def bind(self, arguments: Sequence[Any]) -> Bound:
        """Check `arguments`. An input that is also an output is copied, unless it is updated."""
        if len(arguments) != len(self.params):
            names = ", ".join(param.name for param in self.params)
            raise ArgumentError(
                f"{self.name} takes {len(self.params)} arguments ({names}), outputs included, "
                f"but was given {len(arguments)}"
            )
        values, addresses = list(arguments), [0] * len(arguments)
        layout: list[Any] = []
        for position in self._buffers:
            array = values[position]
            if type(array) is np.ndarray:
                addresses[position] = address_of(array)
            else:
                array = values[position] = self.adopt(array, position)
                addresses[position] = array.ctypes.data
            layout += array.dtype, array.shape, array.flags.num
        if self._scalars:
            for position, var in self._scalars:
                values[position] = self._scalar(position, var, values[position])
            layout += [values[position] for position in self._given_sizes]
        sizes, lengths = self._accepted.get(tuple(layout)) or self._accept(tuple(layout), values)
        for output in self._outputs:
            start = addresses[output]
            end = start + lengths[output]
            for other in self._buffers:
                if start - lengths[other] < addresses[other] < end and other != output:
                    self._separate(other, output, values, addresses)
        return Bound(values, addresses, sizes)

    def adopt(self, value: Any, position: int) -> Any:
        """An array over the memory of an argument that is not a NumPy array."""
        return as_array(value, self._describe(position), written=position in self._outputs)

    def _describe(self, position: int) -> str:
        return f"argument {position + 1} of {self.name} ({self.params[position].name})"

    def _scalar(self, position: int, var: Var, value: Any) -> Any:
        dtype = var.declared
        if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
            value = value.item()
        if dtypes.is_float(dtype) and isinstance(value, numbers.Real):
            try:
                with np.errstate(over="ignore"):
                    return float(dtypes.to_numpy(dtype).type(float(value)))
            except OverflowError:
                pass
        elif isinstance(value, numbers.Integral) and fits(int(value), dtype):
            return bool(value) if dtype == "bool" else int(value)
        given = repr(value) if isinstance(value, float | bool) else f"this {type(value).__name__}"
        raise ArgumentError(
            f"{self._describe(position)} must be a number that fits {dtype}; {given} does not"
        )

    def _accept(
        self, layout: tuple[Any, ...], values: list[Any]
    ) -> tuple[dict[Var, int], list[int]]:
        buffers = [(n, p) for n, p in enumerate(self.params) if isinstance(p, Buffer)]
        known = {var: values[n] for n, var in self._scalars if n in self._given_sizes}
        for position, buffer in buffers:
            self._check_layout(position, buffer, values[position])
            for extent, length in zip(buffer.extents, values[position].shape, strict=True):
                if isinstance(extent, Var):
                    known.setdefault(extent, length)
        for size in self._sizes:
            if size not in known:
                raise ArgumentError(
                    f"no dimension of an argument of {self.name} is exactly {size.name}, so its "
                    "value is unknown; add it to the arguments given to build"
                )
            if not 0 <= known[size] <= dtypes.MAX_SIZE:
                raise ArgumentError(
                    f"the size {size.name} of {self.name} is {known[size]}; "
                    f"it must be from 0 to {dtypes.MAX_SIZE}"
                )
        for position, buffer in buffers:
            expected = tuple(_evaluate(extent, known) for extent in buffer.extents)
            if values[position].shape != expected:
                used = [v for v in self._sizes if any(v in e.vars for e in buffer.extents)]
                where = ", ".join(f"{var.name} = {known[var]}" for var in used)
                raise ArgumentError(
                    f"{self._describe(position)} has shape {values[position].shape}, but must "
                    f"have {expected}"
                    + (f": that is {buffer.extents} with {where}" if used else "")
                )
        if len(self._accepted) >= _MOST_REMEMBERED:
            self._accepted.clear()
        sizes = {size: known[size] for size in self._sizes if size not in self.params}
        accepted = self._accepted[layout] = sizes, [getattr(v, "nbytes", 0) for v in values]
        return accepted

    def _check_layout(self, position: int, buffer: Buffer, array: Any) -> None:
        dtype = dtypes.to_numpy(buffer.dtype)
        if array.dtype != dtype:
            fault = f"has dtype {array.dtype}, but must have {dtype}; convert it with astype"
        elif array.ndim != len(buffer.extents):
            fault = f"has shape {array.shape}, but must have the rank of {buffer.extents}"
        elif not array.flags.c_contiguous:
            fault = "is not contiguous in row-major order; copy it with np.ascontiguousarray"
        elif not array.flags.aligned:
            fault = "is not aligned for its dtype; pass a copy"
        elif position in self._outputs and not array.flags.writeable:
            fault = "is an output, but is read-only; pass a writable array"
        else:
            return
        raise ArgumentError(f"{self._describe(position)} {fault}")

    def _separate(self, other: int, output: int, values: list[Any], addresses: list[int]) -> None:
        a, b = values[other], values[output]
        if not (a.size and b.size):
            return
        same = addresses[other] == addresses[output] and (a.shape, a.dtype) == (b.shape, b.dtype)
        pair = self.params[other], self.params[output]
        if same and pair in self._updated:
            return
        if not (same and pair in self._in_place):
            raise ArgumentError(
                f"{self._describe(output)} is an output, and overlaps "
                f"{self.params[other].name} in memory; give it an array of its own"
            )
        values[other] = a.copy()
        addresses[other] = values[other].ctypes.data


def _evaluate(extent: Node, sizes: dict[Var, int]) -> int:
    """The value of an extent. One that comes out negative is an empty dimension."""

    def rule(node: Node) -> Node:
        return Const(sizes[node], node.dtype) if isinstance(node, Var) else fold(node)

    value = traversal.rewrite(extent, rule)
    if not isinstance(value, Const):
        raise ArgumentError(
            f"the extent {extent} of an argument must be integer arithmetic on sizes"
        )
    return max(int(value.value), 0)
