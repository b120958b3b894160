"""Calling and timing a candidate on a GPU. Copies to and from the device are not timed."""

import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from numpy.typing import NDArray

from refcomp.lowering.target import Target
from refcomp.runtime.devices.programs import DeviceFunction
from refcomp.runtime.kernel import Kernel, raise_failure

Array = NDArray[Any]


@lru_cache(maxsize=4)
def _compiled(kernel: Kernel, target: Target) -> DeviceFunction:
    return DeviceFunction(kernel.code.decode(), target.open_device())


def load(kernel: Kernel, target: Target) -> None:
    """Let the driver compile it now, outside a trial's time limit."""
    _compiled(kernel, target)


class DeviceLane:
    """One kernel, with a copy of its arguments on the device."""

    def __init__(self, kernel: Kernel, target: Target, arguments: Sequence[Array | int]) -> None:
        self._function, self._calls = _compiled(kernel, target), 1
        holding = self._function.device.holding
        self._arguments: list[Any] = [x if isinstance(x, int) else holding(x) for x in arguments]

    def warmed_up(self, count_for: Callable[[float], int]) -> "DeviceLane":
        """`count_for` gives the calls in a lap, from the seconds of one."""
        self._calls = count_for(min(self.lap(), self.lap()))
        return self

    def lap(self) -> float:
        """The seconds of one call, on average."""
        start = time.perf_counter()
        for _ in range(self._calls):
            if failure := self._function(self._arguments):
                raise_failure(failure, self._function.program.messages)
        self._function.device.finish()
        return (time.perf_counter() - start) / self._calls

    def run_into(self, arrays: Sequence[Array]) -> None:
        """Call it, and copy its first arguments back to those of `arrays` that are writable."""
        self.lap()
        for array, pointer in zip(arrays, self._arguments, strict=False):
            if array.flags.writeable:
                self._function.device.download(array, pointer)
