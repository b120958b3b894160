"""The memory of one run of a Plan: its blocks, and the registers that say where they are."""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp.runtime.bytecode import Bytecode
from refcomp.runtime.plans import Home, Plan, Reserve
from refcomp.runtime.storage import Pointer, Storage

_ALWAYS_KEPT = 16 << 20  # bytes of a block
_RECENT_RUNS = 16


def register_numbers(numbers: Iterable[int]) -> NDArray[np.intp]:
    """An index, by which many registers are read or written in one step."""
    return np.fromiter(numbers, np.intp)


class Blocks:
    """`registers` are the machine's, and `cells` the same, for taking single numbers faster."""

    def __init__(self, plan: Plan, bytecode: Bytecode, storage: Storage) -> None:
        self.registers = np.array(bytecode.registers, np.int64)
        self.cells = self.registers.data
        self.storage, self.pointers = storage, dict[Home, Pointer]()
        self._blocks = bytecode.blocks
        self._demands: dict[Home, deque[int]] = {}  # of the latest runs, on each large block
        kept = {*plan.params, *(slot.entry for slot in plan.state)}
        sources = {source for _, source in plan.outputs} - {slot.entry for slot in plan.state}
        self._handed_out: dict[Home, list[Any]] = {source: [] for source in sources}
        self._passing: list[Home] = [*{*plan.inputs, *sources} - kept]
        self._capacities = register_numbers(self._blocks[e].capacity for e in self._passing)

    @property
    def has_large_blocks(self) -> bool:
        return bool(self._demands)

    def give(self, home: Home, pointer: Pointer) -> None:
        self.pointers[home] = pointer
        self.cells[self._blocks[home].address] = self.storage.address(pointer)

    def lend(
        self, homes: Sequence[Home], places: NDArray[np.intp], arrays: Sequence[NDArray[Any]]
    ) -> None:
        """The same for a caller's arrays, whose addresses go to the registers `places`."""
        pointers = [*map(self.storage.holding, arrays)]
        self.pointers.update(zip(homes, pointers, strict=True))
        self.registers[places] = [*map(self.storage.address, pointers)]

    def for_caller(self, home: Home, size: int) -> Pointer:
        """Bytes for an output."""
        return self.storage.for_caller(size, self._handed_out[home])

    def reserve(self, step: Reserve) -> None:
        cells, storage = self.cells, self.storage
        for home, _ in step.blocks:
            address, capacity, needed = self._blocks[home]
            held, size = cells[capacity], cells[needed]
            if held >= size:
                continue
            old = self.pointers.get(home) if step.grows else None
            if old:
                size = max(size, 2 * held)
            else:
                self.pointers.pop(home, None)  # so that the two are not held at once
                cells[capacity] = -1
            try:
                earlier = self._handed_out.get(home)
                new = (
                    storage.allocate(size) if earlier is None else storage.for_caller(size, earlier)
                )
            except (MemoryError, OverflowError, ValueError):
                raise MemoryError(f"these sizes need {size:,} bytes for the tensors") from None
            if old:
                storage.copy(new, old, held)
            self.pointers[home], cells[address], cells[capacity] = new, storage.address(new), size
            if size > _ALWAYS_KEPT:
                self._demands.setdefault(home, deque(maxlen=_RECENT_RUNS))

    def release(self) -> None:
        """Let go of inputs and outputs, and of a large block unless such runs are usual."""
        for home in self._passing:
            self.pointers.pop(home, None)
        self.registers[self._capacities] = -1
        for home, demands in self._demands.items():
            _, capacity, needed = self._blocks[home]
            demands.append(self.cells[needed])
            self.cells[needed] = 0
            if self.cells[capacity] > max(_ALWAYS_KEPT, 3 * sorted([0, *demands])[-2]):
                self.pointers.pop(home, None)
                self.cells[capacity] = -1
