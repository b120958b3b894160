"""What each kind of device offers: memory, a compiler, launches, and limits on those."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from refcomp.runtime.storage import Pointer, Storage
from refcomp.te.schedule.threads import BLOCK_TAGS, THREAD_TAGS

TAGS = (*BLOCK_TAGS, *THREAD_TAGS)  # the order of a launch's six extents
# What a device may lack. Without the last two it still computes, but less exactly.
FLOAT64, INT64 = "float64", "64-bit integers"
SUBNORMALS, EXACT_DIVISION = "float32 subnormals", "correctly rounded float32 division and roots"

Count = TypeVar("Count")


@dataclass(frozen=True)
class Limits:
    """The most that a launch may have. The defaults hold on every CUDA device since 2012."""

    owner: str = "a GPU"
    threads: int = 1024  # in a block
    extents: tuple[int, ...] = (2**31 - 1, 65535, 65535, 1024, 1024, 64)
    shared_bytes: int = 48 << 10
    argument_bytes: int = 4096
    pointer_bytes: int = 56  # of those, for each buffer: Numba passes seven words

    def on_counts(
        self, extents: Sequence[Count], threads: Count
    ) -> Iterator[tuple[Count, int, str]]:
        """Each count of a launch, its limit, and what to say if it is larger."""
        names = (*(f"on {tag}" for tag in TAGS), "threads in a block")
        limits = zip((*extents, threads), (*self.extents, self.threads), names, strict=True)
        for count, limit, what in limits:
            problem = f"the launch has {count} {what}, and {self.owner} allows {limit}"
            yield count, limit, f"{problem}; split the loop further"

    def on_shared_memory(self, sizes: Mapping[str, int]) -> str:
        """What is wrong with shared buffers of so many bytes, if anything."""
        if (total := sum(sizes.values())) <= self.shared_bytes:
            return ""
        return (
            f"{', '.join(sizes)} would take {total} bytes of shared memory, and a block of "
            f"{self.owner} has {self.shared_bytes}; compute them at an inner loop"
        )


class CompiledKernel(NamedTuple):
    """`launch` queues it, on six extents and a `Pointer` or a NumPy scalar for each parameter.

    One that needs many registers allows fewer threads in a block than its device does.
    """

    launch: Callable[[Sequence[int], Sequence[Any]], None]
    most_threads: int


class Device(Storage):
    """It does what is queued in order."""

    name: str
    limits: Limits
    lacks: frozenset[str] = frozenset()

    @abstractmethod
    def upload(self, target: Pointer, array: NDArray[Any]) -> None: ...

    @abstractmethod
    def download(self, array: NDArray[Any], source: Pointer) -> None:
        """Fill `array`, once all that is queued has been done."""

    @abstractmethod
    def finish(self) -> None:
        """Wait for all that is queued."""

    @abstractmethod
    def compile(self, text: str, kernels: Mapping[str, Sequence[str]]) -> dict[str, CompiledKernel]:
        """`kernels` has the types of each one's parameters, such as "int8*"."""

    @abstractmethod
    def adopt(self, value: Any) -> Any:
        """A `DeviceArray` over `value` if that is an array on this kind of device, or else None."""

    def holding(self, array: NDArray[Any]) -> Pointer:
        self.upload(pointer := self.allocate(array.nbytes), array)
        return pointer

    def fetch(self, source: Pointer, shape: Sequence[int], dtype: Any) -> NDArray[Any]:
        self.download(array := np.empty(shape, dtype), source)
        return array
