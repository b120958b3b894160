"""A CUDA device, or Numba's simulator of one. A buffer is a Numba array of bytes."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp.errors import UnsupportedError
from refcomp.ir.dtypes import to_numpy
from refcomp.lowering.codegen.cuda.names import SIMULATED, cuda
from refcomp.lowering.codegen.cuda.ptx import kernels_in, numba_type
from refcomp.runtime.devices.arrays import DeviceArray
from refcomp.runtime.devices.device import CompiledKernel, Device, Limits
from refcomp.runtime.storage import Pointer, bytes_in


class Cuda(Device):
    limits = Limits()

    def __init__(self) -> None:
        if not cuda.is_available():
            raise UnsupportedError(
                'there is no GPU to run on. Build for the target "interp", or start Python with '
                "NUMBA_ENABLE_CUDASIM=1 for the simulator"
            )
        name = "the simulator" if SIMULATED else cuda.get_current_device().name
        self.name = name.decode() if isinstance(name, bytes) else name

    def allocate(self, size: int) -> Pointer:
        return Pointer(cuda.device_array(size + 8, np.uint8))  # so that no view of it is empty

    def upload(self, target: Pointer, array: NDArray[Any]) -> None:
        if array.size:
            _part(target, array.nbytes).copy_to_device(bytes_in(array))

    def download(self, array: NDArray[Any], source: Pointer) -> None:
        if array.size:
            _part(source, array.nbytes).copy_to_host(bytes_in(array))

    def copy(self, target: Pointer, source: Pointer, size: int) -> None:
        if size:
            _part(target, size).copy_to_device(_part(source, size))

    def finish(self) -> None:
        cuda.synchronize()

    def compile(self, text: str, kernels: Mapping[str, Sequence[str]]) -> dict[str, CompiledKernel]:
        functions = kernels_in(text)
        return {name: _compiled(functions[name], types) for name, types in kernels.items()}

    def adopt(self, value: Any) -> DeviceArray | None:
        if not (hasattr(value, "__cuda_array_interface__") or hasattr(value, "__cuda_ndarray__")):
            return None
        # The simulator's arrays are in host memory, and describe themselves in the same terms.
        interface = getattr(value, "__cuda_array_interface__", None) or value.__array_interface__
        dtype = getattr(value, "dtype", None)  # which can name more dtypes than the interface
        dtype = dtype if isinstance(dtype, np.dtype) else np.dtype(interface["typestr"])
        shape, (address, read_only) = tuple(interface["shape"]), interface["data"]
        if not (size := math.prod(shape) * dtype.itemsize):
            pointer = self.allocate(0)
        elif SIMULATED:
            pointer = Pointer(value.ravel().view(np.uint8))
        else:
            layout = {"shape": (size,), "strides": None, "typestr": "|u1"}
            pointer = Pointer(cuda.from_cuda_array_interface(interface | layout, owner=value))
        strides = interface.get("strides")
        return DeviceArray(self, pointer, address, dtype, shape, strides, not read_only)


def _compiled(function: Any, types: Sequence[str]) -> CompiledKernel:
    dtypes = [to_numpy(name.removesuffix("*")) for name in types]

    def launch(extents: Sequence[int], arguments: Sequence[Any]) -> None:
        pairs = zip(arguments, dtypes, strict=True)
        values = [_elements(x, dtype) if isinstance(x, Pointer) else x for x, dtype in pairs]
        with warnings.catch_warnings():
            # The simulator's NumPy warns of overflows, and Numba of launches that are small.
            warnings.simplefilter("ignore")
            function[tuple(extents[:3]), tuple(extents[3:])](*values)

    if SIMULATED:
        return CompiledKernel(launch, Limits.threads)
    function.compile(tuple(map(numba_type, types)))
    return CompiledKernel(launch, min(function.get_max_threads_per_block().values()))


def _part(pointer: Pointer, size: int) -> Any:
    return pointer.buffer[pointer.offset : pointer.offset + size]


def _elements(pointer: Pointer, dtype: np.dtype[Any]) -> Any:
    """An array from `pointer` to the end of its buffer."""
    rest = pointer.buffer.size - pointer.offset
    return _part(pointer, rest - rest % dtype.itemsize).view(dtype)
