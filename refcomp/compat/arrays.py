"""`tvm.nd`, and the functions that take or give its arrays: params and registered functions."""

import copy
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from refcomp.compat.import_hook import Partial
from refcomp.compat.targets import Device
from refcomp.errors import ArgumentError
from refcomp.ir import dtypes
from refcomp.runtime import global_functions
from refcomp.runtime.aligned_arrays import aligned_empty
from refcomp.runtime.dlpack import as_array
from refcomp.runtime.formats import params
from refcomp.runtime.formats.archives import FilePath
from refcomp.te import Expr


class NDArray(Partial):
    """A handle on the NumPy array `data`."""

    def __init__(self, data: Array[Any], device: Device | None = None) -> None:
        self.data = data
        self.device = self.ctx = self.context = device or Device()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def dtype(self) -> str:
        return self.data.dtype.name

    def numpy(self) -> Array[Any]:
        """A copy."""
        return self.data.copy()

    asnumpy = numpy

    def copyfrom(self, source_array: Any) -> "NDArray":
        source = np.asarray(source_array)
        if source.shape != self.shape:
            raise ArgumentError(f"cannot copy the shape {source.shape} into {self.shape}")
        self.data[...] = source
        return self

    def copyto(self, target: "NDArray | Device") -> "NDArray":
        return array(self, target) if isinstance(target, Device) else target.copyfrom(self)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.data[key] = np.asarray(value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array[Any]:
        return np.array(self.data, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.data.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.data.__dlpack_device__()

    def __repr__(self) -> str:
        return f"<tvm.nd.NDArray shape={self.shape}, {self.device}>\n{self.data!r}"

    def __str__(self) -> str:
        return str(self.data)


def empty(
    shape: Any,
    dtype: Any = "float32",
    device: Device | None = None,
    mem_scope: str | None = None,
    ctx: Device | None = None,
) -> NDArray:
    sizes = [operator.index(size) for size in (shape if isinstance(shape, Iterable) else [shape])]
    return NDArray(aligned_empty(sizes, dtypes.to_numpy(dtypes.canonical(dtype))), device or ctx)


def array(
    arr: Any, device: Device | None = None, mem_scope: str | None = None, ctx: Device | None = None
) -> NDArray:
    """A copy, with the dtype that NumPy gives."""
    source = np.asarray(arr)
    return empty(source.shape, source.dtype, device or ctx).copyfrom(source)


def from_dlpack(tensor: Any) -> NDArray:
    return NDArray(as_array(tensor, "the tensor"))


def plain(value: Any) -> Any:
    """An argument as refcomp takes it."""
    if isinstance(value, Mapping):
        return _each(plain, value)
    if isinstance(value, Expr):
        return value.value
    return value.data if isinstance(value, NDArray) else value


def wrapped(value: Any) -> Any:
    """A result as a script takes it, over the same memory."""
    if isinstance(value, Mapping):
        return _each(wrapped, value)
    return NDArray(value) if isinstance(value, np.ndarray) else value


def _each(convert: Callable[[Any], Any], values: Mapping[Any, Any]) -> dict[Any, Any]:
    """Loaded params stay of their class, which remembers how the file spelt each dtype."""
    result = copy.copy(values) if isinstance(values, dict) else {}
    result.update({name: convert(value) for name, value in values.items()})
    return result


def save_param_dict(values: Mapping[str, Any]) -> bytearray:
    return bytearray(params.save_param_dict(plain(values)))


def save_param_dict_to_file(values: Mapping[str, Any], path: FilePath) -> None:
    params.save_param_dict_to_file(plain(values), path)


def load_param_dict(param_bytes: Any) -> dict[str, NDArray]:
    return wrapped(params.load_param_dict(param_bytes))


def load_param_dict_from_file(path: FilePath) -> dict[str, NDArray]:
    return wrapped(params.load_param_dict_from_file(path))


def register_func(
    func_name: Any, f: Callable[..., Any] | None = None, override: bool = False
) -> Any:
    """As `refcomp.register_func`, for a function that expects TVM's arrays."""
    if callable(func_name):
        func_name, f = func_name.__name__, func_name
    if (function := f) is None:
        return lambda function: register_func(func_name, function, override)

    @wraps(function)
    def adapted(*arguments: Any) -> Any:
        return function(*map(wrapped, arguments))

    return global_functions.register_func(func_name, adapted, override)


def get_global_func(name: str, allow_missing: bool = False) -> Any:
    return global_functions.get_global_func(name, allow_missing)


@register_func("tvm.contrib.cblas.matmul", override=True)
def _matmul(a: NDArray, b: NDArray, c: NDArray, transa: int = 0, transb: int = 0) -> None:
    """The one function that scripts expect to find registered."""
    np.matmul(a.data.T if transa else a.data, b.data.T if transb else b.data, out=c.data)
