"""Kernel calls on raw addresses, each timed in native code: what the tuner measures with."""

import ctypes
from collections.abc import Sequence

import numpy as np

from refcomp.errors import ArgumentError
from refcomp.runtime import pool, system
from refcomp.runtime.kernel import Kernel, raise_failure
from refcomp.runtime.object_loader import Library


class Steps:
    """Kernels, each with the contents of its slots. `names` label the steps in errors.

    Nothing is checked: the owner keeps the memory alive, lets no output overlap another buffer of
    its step, and runs one `Steps` in one thread at a time.
    """

    def __init__(
        self,
        steps: Sequence[tuple[Kernel, Sequence[int]]],
        names: Sequence[str] = (),
    ) -> None:
        self.kernels = [kernel for kernel, _ in steps]
        self.names = list(names) or [f"step {number}" for number in range(len(steps))]
        self.failed: int | None = None  # the step at which the last run stopped
        self._run_steps = pool.step_runner()
        objects = {kernel.symbol: kernel.code for kernel in self.kernels}
        self._address = Library(objects.values(), objects).address
        self._slots = [np.array(slots, np.int64) for _, slots in steps]
        rows = []
        for kernel, slots in zip(self.kernels, self._slots, strict=True):
            if len(slots) != len(kernel.signature):
                raise ArgumentError(f"{kernel} was given {len(slots)} slots")
            rows += [self._address(kernel.symbol), slots.ctypes.data]
        self._table = (ctypes.c_void_p * len(rows))(*rows)

    def point(self, step: int, slot: int, value: int) -> None:
        """Put another address, or another size, in one slot."""
        self._slots[step][slot] = value

    def run(self) -> None:
        """Run every step, without the GIL."""
        self._run(None)

    def profile(self) -> list[float]:
        """Run every step, and return the seconds that each took."""
        readings = np.zeros((len(self.kernels) + 1, 2), np.int64)
        self._run(readings.ctypes.data)
        return [seconds + 1e-9 * nanos for seconds, nanos in np.diff(readings, axis=0).tolist()]

    def _run(self, times: int | None) -> None:
        reached, clock = ctypes.c_int64(), system.CLOCK
        status = self._run_steps(
            self._table, len(self.kernels), ctypes.byref(reached), times, clock
        )
        self.failed = reached.value if status else None
        if self.failed is not None:
            name, kernel = self.names[self.failed], self.kernels[self.failed]
            raise_failure(status, [f"{name}: {message}" for message in kernel.messages])
