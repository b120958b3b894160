"""Arguments that are on the device already, and are used where they lie."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from refcomp.runtime.devices.device import Device
from refcomp.runtime.storage import Pointer


@dataclass(frozen=True)
class DeviceArray:
    """It has those attributes of a NumPy array that a `Signature` checks.

    `address` serves only to find overlaps. `strides` are in bytes, or None for row-major order.
    """

    device: Device
    pointer: Pointer
    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: Sequence[int] | None = None
    writeable: bool = True

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def ctypes(self) -> SimpleNamespace:
        return SimpleNamespace(data=self.address)

    @property
    def flags(self) -> SimpleNamespace:
        is_dense = not (self.strides and self.size) or all(
            length == 1 or stride == self.dtype.itemsize * math.prod(self.shape[n + 1 :])
            for n, (length, stride) in enumerate(zip(self.shape, self.strides, strict=True))
        )
        is_aligned = self.address % self.dtype.itemsize == 0
        flags = {"c_contiguous": is_dense, "aligned": is_aligned, "writeable": self.writeable}
        return SimpleNamespace(num=tuple(flags.values()), **flags)

    def copy(self) -> "DeviceArray":
        self.device.copy(pointer := self.device.allocate(self.nbytes), self.pointer, self.nbytes)
        return replace(self, pointer=pointer, address=-self.nbytes)
