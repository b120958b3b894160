"""State: the inputs of a Plan that each run replaces with outputs, and that stay where they are.

The plan's own steps write the new values. One that grows has spare rows along that axis, so a run
writes only its new rows. Here a cache of 2 heads and 3 rows has a capacity of 5:

    head 0    row row row  -   -
    head 1    row row row  -   -

A run borrows the blocks, and the shapes change only when it has succeeded.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp.ir.dtypes import to_numpy
from refcomp.runtime.aligned_arrays import aligned_empty
from refcomp.runtime.blocks import Blocks, register_numbers
from refcomp.runtime.bytecode import Bytecode
from refcomp.runtime.plans import Home, Plan, StateSlot
from refcomp.runtime.storage import Pointer, Storage

Array = NDArray[Any]

_FEWEST_SPARE_ROWS = 32
_ADDRESS, _BYTES, _CAPACITY, _SHAPE = range(4)  # the words of one slot, the shape's coming last


class State:
    """The values of a plan's `state`, which start as copies of `arrays`."""

    def __init__(
        self, plan: Plan, bytecode: Bytecode, storage: Storage, arrays: Sequence[Array]
    ) -> None:
        self._storage, self._pointers = storage, dict[Home, Pointer]()
        self._spans: dict[StateSlot, slice] = {}
        self._replaced: list[tuple[StateSlot, int, Array]] = []  # the rows that a run wrote over
        before, after = list[int](), list[int]()
        for slot in plan.state:
            address, size, _ = bytecode.blocks[slot.entry]
            place = address, size, bytecode.capacities[slot]
            start = len(before)
            before += [*place, *bytecode.dimensions[plan.inputs.index(slot.entry)]]
            after += [*place, *bytecode.shapes[slot.output]]
            self._spans[slot] = slice(start, len(before))
        self._before, self._after = register_numbers(before), register_numbers(after)
        self._words = np.zeros(len(before), np.int64)  # the values of those registers
        for slot, array in zip(plan.state, arrays, strict=True):
            self._store(slot, array)

    def array(self, slot: StateSlot) -> Array:
        """A copy of one value."""
        return self._view(slot).copy()

    def enter(self, blocks: Blocks) -> None:
        blocks.registers[self._before] = self._words
        blocks.pointers.update(self._pointers)

    def make_room(self, blocks: Blocks, slot: StateSlot, start: int, end: int) -> None:
        """Let the run write the rows from `start` to `end`."""
        span, value = self._spans[slot], self._view(slot)
        if start < value.shape[slot.axis or 0]:
            self._replaced.append((slot, start, value[_rows(slot, start, None)].copy()))
        if end > self._words[span][_CAPACITY]:
            self._store(slot, value, end)
            blocks.registers[self._before[span]] = self._words[span]
            blocks.pointers[slot.entry] = self._pointers[slot.entry]

    def leave(self, blocks: Blocks, is_advanced: bool) -> None:
        """Take back the blocks, with the run's new values or else with the old ones."""
        self._pointers = {home: blocks.pointers.pop(home) for home in self._pointers}
        self._words = np.maximum(blocks.registers[self._after if is_advanced else self._before], 0)
        for slot, start, rows in () if is_advanced else self._replaced:
            value = self._view(slot)
            value[_rows(slot, start, None)] = rows
            self._store(slot, value)
        self._replaced = []

    def _view(self, slot: StateSlot) -> Array:
        words = self._words[self._spans[slot]].tolist()
        shape, pointer = words[_SHAPE:], self._pointers[slot.entry]
        if slot.axis is None:
            return self._storage.fetch(pointer, shape, to_numpy(slot.entry.dtype))
        rows, shape[slot.axis] = shape[slot.axis], words[_CAPACITY]
        return self._storage.fetch(pointer, shape, to_numpy(slot.entry.dtype))[_rows(slot, 0, rows)]

    def _store(self, slot: StateSlot, value: Array, rows: int = 0) -> None:
        """Growing by half each time, a cache is copied about twice in all, however long it gets."""
        shape, capacity = [*value.shape], 0
        if slot.axis is not None:
            rows = max(rows, shape[slot.axis])
            shape[slot.axis] = capacity = rows + max(rows // 2, _FEWEST_SPARE_ROWS)
        block = aligned_empty(shape, value.dtype)
        block[tuple(slice(size) for size in value.shape)] = value
        self._pointers[slot.entry] = pointer = self._storage.holding(block)
        place = self._storage.address(pointer), block.nbytes, capacity
        self._words[self._spans[slot]] = (*place, *value.shape)


def _rows(slot: StateSlot, start: int, end: int | None) -> tuple[slice, ...]:
    return (*[slice(None)] * (slot.axis or 0), slice(start, end))
