"""Where the blocks of a running Plan lie: in the host's memory, or in that of a device."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from refcomp.runtime.aligned_arrays import ALIGNMENT, address_of


class Pointer(NamedTuple):
    """A place in some storage: so many bytes into one of its buffers."""

    buffer: Any
    offset: int = 0

    def after(self, count: int) -> "Pointer":
        return Pointer(self.buffer, self.offset + count)


_RECYCLED = range(64 << 10, 8 << 20)  # bytes; a smaller block is recycled by the C library
_BYTE = np.dtype(np.uint8)
_UNSHARED = (lambda old: sys.getrefcount(old.buffer))(Pointer(np.empty(0)))


class Storage(ABC):
    """Arrays that it is given must be contiguous."""

    @abstractmethod
    def allocate(self, size: int) -> Pointer:
        """Bytes that last as long as a pointer to them, or MemoryError."""

    def for_caller(self, size: int, earlier: list[Any]) -> Pointer:
        """Bytes for an output. `earlier` is the storage's own list for that output."""
        return self.allocate(size)

    @abstractmethod
    def holding(self, array: NDArray[Any]) -> Pointer:
        """Where the bytes of `array` are, once they are in this storage."""

    @abstractmethod
    def fetch(self, source: Pointer, shape: Sequence[int], dtype: Any) -> NDArray[Any]:
        """What lies at `source`, as an array of the host."""

    @abstractmethod
    def copy(self, target: Pointer, source: Pointer, size: int) -> None: ...

    def address(self, pointer: Pointer) -> int:
        """What native code knows it by. A device has no such numbers, so each block starts at 0."""
        return 0


class HostStorage(Storage):
    """Its buffers are NumPy arrays, so holding and fetching copy nothing."""

    def allocate(self, size: int) -> Pointer:
        array = np.empty(size + ALIGNMENT, np.uint8)
        return Pointer(array, -address_of(array) % ALIGNMENT)

    def for_caller(self, size: int, earlier: list[Any]) -> Pointer:
        """A buffer that the caller has let go of serves again: fresh pages cost a fault each.

        It has room to spare, since an output such as a decoder's cache grows from call to call.
        """
        earlier[:] = [old for old in earlier if size <= old.buffer.size - ALIGNMENT <= 2 * size]
        for old in earlier:
            if sys.getrefcount(old.buffer) == _UNSHARED:
                return old
        if size not in _RECYCLED:
            return self.allocate(size)
        earlier[:] = [*earlier[-2:], self.allocate(size + size // 4)]
        return earlier[-1]

    def holding(self, array: NDArray[Any]) -> Pointer:
        return Pointer(array)

    def fetch(self, source: Pointer, shape: Sequence[int], dtype: Any) -> NDArray[Any]:
        array, start = source
        if array.dtype == dtype and not start and array.shape == tuple(shape):
            return array
        return np.ndarray(shape, dtype, array if array.dtype == _BYTE else bytes_in(array), start)

    def copy(self, target: Pointer, source: Pointer, size: int) -> None:
        self.fetch(target, (size,), np.uint8)[:] = self.fetch(source, (size,), np.uint8)

    def address(self, pointer: Pointer) -> int:
        return address_of(pointer.buffer) + pointer.offset


def bytes_in(array: NDArray[Any]) -> NDArray[np.uint8]:
    """The same memory, whatever its dtype and shape."""
    return array.reshape(-1).view(np.uint8)
