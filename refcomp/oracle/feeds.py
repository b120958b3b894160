"""The caller's arrays and numbers: checked against their tensors, and the sizes found from them."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from refcomp.errors import ArgumentError
from refcomp.ir import dtypes
from refcomp.ir.constants import fits
from refcomp.ir.nodes import Node, Var
from refcomp.oracle import scalars
from refcomp.oracle.arithmetic import Arithmetic, Value
from refcomp.oracle.enclosure import Enclosure
from refcomp.oracle.expressions import Scope
from refcomp.oracle.grid import Progression
from refcomp.oracle.scalars import Array
from refcomp.te.expr import Variable
from refcomp.te.tensor import Tensor


def as_array(name: str, dtype: str, given: Any) -> Array:
    """An array must have `dtype` already. Python's numbers and lists take it if they fit."""
    try:
        foreign = hasattr(given, "__dlpack__") and not isinstance(given, np.ndarray)
        array = np.from_dlpack(given) if foreign else np.asarray(given)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"the value of {name} is not an array: {error}") from error
    wanted = dtypes.to_numpy(dtype)
    if array.dtype == wanted:
        return array
    if hasattr(given, "dtype") or array.dtype.kind not in "biuf":
        raise ArgumentError(f"{name} is {dtype}, but was given {array.dtype}; convert it: astype")
    if dtypes.is_float(dtype):
        return scalars.convert(array, dtype)
    exact = np.array(given, dtype=object)  # NumPy makes floats of a list that mixes 1 and 2**63
    if not all(isinstance(x, int | np.integer) and fits(int(x), dtype) for x in exact.flat):
        raise ArgumentError(f"{name} is {dtype}, which cannot hold every value that it was given")
    return exact.astype(np.uint64 if dtypes.is_unsigned(dtype) else np.int64).astype(wanted)


def _scalar(variable: Variable, given: Any) -> Value:
    symbol = variable.symbol
    if isinstance(given, np.generic | np.ndarray) and given.ndim == 0:
        given = given.item()
    array = as_array(variable.name, symbol.declared, given)
    if array.ndim:
        raise ArgumentError(f"{variable.name} is a number, but was given the shape {array.shape}")
    return Progression(int(array), {}) if symbol.dtype == dtypes.INDEX else array


def _solve(extent: Node, size: int, variables: dict[Var, Value]) -> bool:
    """Find the one unknown of an extent such as `n` or `2 * n + 1`. The caller checks the guess."""
    unknown = extent.vars - variables.keys()
    if len(unknown) != 1:
        return False
    (var,) = unknown
    if var is not extent:
        first, second, third = (
            Scope(Arithmetic(), {**variables, var: Progression(guess, {})}).number(extent)
            for guess in range(3)
        )
        if not 0 != second - first == third - second:
            return False
        size = max((size - first) // (second - first), 0)
    variables[var] = Progression(size, {})
    return True


def bind(feeds: Mapping[Any, Any], arithmetic: Arithmetic) -> Scope:
    """The scope in which `feeds` are known."""
    if not isinstance(feeds, Mapping):
        raise ArgumentError("the feeds must be a dict from tensors to arrays, such as {A: a}")
    variables: dict[Var, Value] = {}
    scope = Scope(arithmetic, variables)
    for key, given in feeds.items():
        if isinstance(key, Variable):
            variables[key.symbol] = _scalar(key, given)
        elif isinstance(key, Tensor):
            inexact = isinstance(given, Enclosure)
            scope.tensors[key] = given if inexact else as_array(key.name, key.dtype, given)
        else:
            raise ArgumentError(f"a key of the feeds must be a tensor or a te.var, not {key!r}")
    open_extents = [
        (extent, size)
        for tensor, array in scope.tensors.items()
        for extent, size in zip(tensor.extents, array.shape, strict=False)
        if extent.vars
    ]
    open_extents.sort(key=lambda pair: not isinstance(pair[0], Var))
    while [extent for extent, size in open_extents if _solve(extent, size, variables)]:
        pass
    for tensor, array in scope.tensors.items():
        _check_shape(tensor, array.shape, scope)
    return scope


def _check_shape(tensor: Tensor, shape: tuple[int, ...], scope: Scope) -> None:
    wanted: list[Any] = list(tensor.shape)
    for dimension, extent in enumerate(tensor.extents):
        with contextlib.suppress(ArgumentError):
            wanted[dimension] = max(scope.number(extent), 0)
    known = [(n, size) for n, size in zip(wanted, shape, strict=False) if isinstance(n, int)]
    if len(shape) != len(wanted) or any(n != size for n, size in known):
        here = f", here {tuple(wanted)}" if any(extent.vars for extent in tensor.extents) else ""
        raise ArgumentError(f"{tensor.name} has shape {tensor.shape}{here}, but was given {shape}")
