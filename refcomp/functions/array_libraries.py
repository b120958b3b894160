"""What a call needs of the caller's library of arrays. This one serves NumPy and DLPack."""

import math
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from refcomp.errors import ArgumentError
from refcomp.ir.dtypes import to_numpy
from refcomp.runtime.aligned_arrays import address_of, aligned_empty
from refcomp.runtime.dlpack import as_array

if TYPE_CHECKING:
    from refcomp.functions.operators import Operator

_WORTH_ALIGNING = 1 << 13  # elements


class ArrayLibrary:
    """NumPy. `what` names an argument in errors."""

    priority = 0  # the highest among a call's arrays decides what it returns
    address = staticmethod(address_of)

    def call(self, operator: "Operator", arrays: list[Any], out: list[Any] | None) -> Any:
        return operator.run(self, arrays, out)

    def dense(self, value: Any, what: str) -> Any:
        """An array of this library with the same elements, in row-major order in CPU memory."""
        array = value if type(value) is np.ndarray else as_array(value, what)
        if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
            return array
        return np.array(array, array.dtype.newbyteorder("="), order="C")

    def writable(self, value: Any, what: str) -> Any:
        """An array of this library over the same memory, which is about to change."""
        array = as_array(value, what, written=True)
        if not array.flags.writeable:
            raise ArgumentError(f"{what} is read-only")
        return array

    def span(self, array: Any) -> tuple[int, int]:
        """The addresses at which its memory starts and ends."""
        if array.flags.c_contiguous:  # the general way takes longer than a small kernel
            return (start := address_of(array)), start + array.nbytes
        return np.lib.array_utils.byte_bounds(array)

    def dtype(self, name: str) -> Any:
        return to_numpy(name)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        return (np.empty if math.prod(shape) < _WORTH_ALIGNING else aligned_empty)(shape, dtype)

    def as_numpy(self, array: Any) -> Any:
        return array


class _DLPack(ArrayLibrary):
    """Any other library. Its arrays are viewed as NumPy's, and it imports the results."""

    priority = 1

    def call(self, operator: "Operator", arrays: list[Any], out: list[Any] | None) -> Any:
        results = operator.run(NUMPY, arrays, out)
        example = next(array for array in arrays if not isinstance(array, np.ndarray))
        if hasattr(example, "__array_namespace__"):
            home = example.__array_namespace__()
        else:
            home = sys.modules.get(type(example).__module__.partition(".")[0])
        if out or not hasattr(home, "from_dlpack"):
            return results
        if isinstance(results, tuple):
            return tuple(map(home.from_dlpack, results))
        return home.from_dlpack(results)


NUMPY, DLPACK = ArrayLibrary(), _DLPack()
