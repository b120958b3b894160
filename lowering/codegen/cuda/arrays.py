"""Arguments of a function on a GPU. A host array is copied; a device array is used where it is."""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from refcomp.runtime.arguments import Signature


class DeviceArray:
    """An array on the device, with those attributes of a NumPy array that a `Signature` checks."""

    def __init__(self, owner: Any) -> None:
        # The simulator's arrays are in host memory, and describe themselves in the same terms.
        interface = getattr(owner, "__cuda_array_interface__", None) or owner.__array_interface__
        self._owner, self._interface = owner, interface
        dtype = getattr(owner, "dtype", None)  # which can name more dtypes than the interface
        self.dtype = dtype if isinstance(dtype, np.dtype) else np.dtype(interface["typestr"])
        self.shape = tuple(interface["shape"])
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.nbytes = self.size * self.dtype.itemsize
        address, read_only = interface["data"]
        flags = {
            "c_contiguous": self._is_dense(interface.get("strides")),
            "aligned": address % self.dtype.itemsize == 0,
            "writeable": not read_only,
        }
        self.flags = SimpleNamespace(num=tuple(flags.values()), **flags)
        self.ctypes = SimpleNamespace(data=address)

    def _is_dense(self, strides: tuple[int, ...] | None) -> bool:
        return not (strides and self.size) or all(
            length == 1 or stride == self.dtype.itemsize * math.prod(self.shape[n + 1 :])
            for n, (length, stride) in enumerate(zip(self.shape, strides, strict=True))
        )

    def flat(self, dtype: Any) -> Any:
        """The same memory as a Numba array of one dimension."""
        from refcomp.lowering.codegen.cuda.device import SIMULATED, cuda

        if SIMULATED:
            return self._owner.reshape(-1).view(dtype)
        layout = {"shape": (self.size,), "strides": None, "typestr": np.dtype(dtype).str}
        return cuda.from_cuda_array_interface(self._interface | layout, owner=self._owner)

    def copy(self) -> "DeviceArray":
        from refcomp.lowering.codegen.cuda.device import cuda

        words = self.flat(f"u{self.dtype.itemsize}")
        duplicate = cuda.device_array_like(words)
        duplicate.copy_to_device(words)
        return DeviceArray(duplicate)


class DeviceSignature(Signature):
    """Takes whatever has the CUDA array interface, besides the arrays of the host."""

    def adopt(self, value: Any, position: int) -> Any:
        if hasattr(value, "__cuda_array_interface__") or hasattr(value, "__cuda_ndarray__"):
            return DeviceArray(value)
        return super().adopt(value, position)
