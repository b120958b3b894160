"""The executor of a Plan: it starts the machine of `bytecode`, and serves it where it stops."""

import ctypes
import math
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from refcomp.errors import ArgumentError
from refcomp.ir.constants import value_at
from refcomp.ir.dtypes import to_numpy
from refcomp.ir.guards import Guard
from refcomp.ir.nodes import Node
from refcomp.runtime import pool
from refcomp.runtime.aligned_arrays import address_of, array_at
from refcomp.runtime.blocks import Blocks, register_numbers
from refcomp.runtime.bytecode import Bytecode
from refcomp.runtime.devices.programs import DeviceFunction
from refcomp.runtime.kernel import raise_failure
from refcomp.runtime.plans import (
    Append,
    Copy,
    Dimension,
    Entry,
    KernelCall,
    Plan,
    Read,
    Reserve,
    Size,
    as_node,
)
from refcomp.runtime.refusals import by_age, refusal
from refcomp.runtime.state import State
from refcomp.runtime.storage import HostStorage, Pointer, Storage

Array = NDArray[Any]
Shape = tuple[int, ...]
# Where a kernel's code starts, a `DeviceFunction`, or a Python function of its arrays and sizes.
Code = Callable[[str], int | Callable[..., object]]
# Stands around each kernel call of a run, and must make it by calling its last argument.
Watch = Callable[[KernelCall, "Run", Callable[[], None]], object]

_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)


class BrokenGuard(ArgumentError):
    """This plan does not serve these inputs. `observed` has the values that it read from data."""

    label = ""  # of the node that made the assumption
    observed: Mapping[str, int] = {}


class Layout(NamedTuple):
    """What follows from the shapes of a plan's inputs, worked out once for any number of runs."""

    inputs: list[Shape]
    outputs: list[Shape]
    settings: list[tuple[int, int]]  # registers, each with its value
    places: list[int]  # the register for the address of each input and output
    # An output that is an input, a param or another output too, must be copied. Each has its number
    # among `places`, the register with the address of its source, and its bytes.
    copies: list[tuple[int, int, int]]


class Stopwatch:
    """A `Watch` that adds up the seconds of each call, over all its turns."""

    def __init__(self) -> None:
        self.seconds: dict[KernelCall, float] = defaultdict(float)

    def __call__(self, call: KernelCall, run: "Run", launch: Callable[[], None]) -> None:
        start = time.perf_counter()
        launch()
        self.seconds[call] += time.perf_counter() - start


class Executor:
    """Runs a plan, from any number of threads. Each that is in it has memory of its own."""

    def __init__(self, plan: Plan, code: Code, weights: Mapping[str, Array] | None = None) -> None:
        self.plan, self._owner = plan, code
        self.code = {symbol: code(symbol) for symbol in dict.fromkeys(c.symbol for c in plan.calls)}
        devices = [each.device for each in self.code.values() if isinstance(each, DeviceFunction)]
        self.storage: Storage = devices[0] if devices else HostStorage()
        self.bytecode = Bytecode(plan, is_on_device=bool(devices))
        self.instructions = np.array(self.bytecode.instructions, np.int32)
        weights = plan.weights if weights is None else weights
        self.params = {e: np.require(weights[e.name], None, ["C", "A"]) for e in plan.params}
        self.held = {entry: self.storage.holding(array) for entry, array in self.params.items()}
        self.is_native = all(isinstance(each, int) for each in self.code.values())
        self._idle = [Run(self)]

    def __call__(self, arrays: Sequence[Array], watch: Watch | None = None) -> list[Array]:
        """The outputs, which share memory with nothing. Inputs must be contiguous."""
        if self.plan.state:
            state, outputs = self.start(arrays, watch)
            for slot in self.plan.state:
                outputs[slot.output] = state.array(slot)
            return outputs
        run = self._idle_run()
        try:
            return run.outputs_for(arrays, watch)
        finally:
            self._idle.append(run)

    def start(self, arrays: Sequence[Array], watch: Watch | None = None) -> tuple[State, list[Any]]:
        """A run on all the inputs. It gives the next state, and the outputs of `advance`."""
        given = dict(zip(self.plan.inputs, arrays, strict=True))
        state = self.state_of([given.pop(slot.entry) for slot in self.plan.state])
        return state, self.advance(state, [*given.values()], watch)

    def state_of(self, arrays: Sequence[Array]) -> State:
        return State(self.plan, self.bytecode, self.storage, arrays)

    def advance(
        self,
        state: State,
        arrays: Sequence[Array],
        watch: Watch | None = None,
        is_trial: bool = False,
    ) -> list[Any]:
        """A run on a state and the other inputs. Each output that goes to the state is None.

        If it fails, the state stays as it was. After a run that `is_trial`, its shapes do.
        """
        run = self._idle_run()
        try:
            return run.advance(state, arrays, watch, is_trial)
        finally:
            self._idle.append(run)

    def layout_for(self, shapes: Sequence[Shape]) -> Layout:
        """For inputs of these shapes, or BrokenGuard. No size of the plan may depend on data."""
        run = self._idle_run()
        try:
            return run.layout_for(shapes)
        finally:
            self._idle.append(run)

    def run_at(self, layout: Layout, addresses: Sequence[int]) -> None:
        """The short way, for a caller who keeps layouts and has memory for the outputs.

        `addresses` are those of the inputs and then the outputs, in the host's memory.
        """
        if not self.is_native:
            entries = [*self.plan.inputs, *(entry for entry, _ in self.plan.outputs)]
            shapes, dtypes = layout.inputs + layout.outputs, [to_numpy(e.dtype) for e in entries]
            arrays, count = [*map(array_at, addresses, shapes, dtypes)], len(layout.inputs)
            for array, output in zip(arrays[count:], self(arrays[:count]), strict=True):
                array[...] = output
            return
        run = self._idle_run()
        try:
            run.run_at(layout, addresses)
        finally:
            self._idle.append(run)

    def _idle_run(self) -> "Run":
        try:
            return self._idle.pop()
        except IndexError:
            return Run(self)


class _Ports:
    """The inputs and outputs that pass between a run and its caller, with their registers.

    A decoder has dozens of each, so a run takes all their registers in one step.
    """

    def __init__(self, plan: Plan, bytecode: Bytecode) -> None:
        kept = {slot.entry for slot in plan.state}
        given = zip(plan.inputs, bytecode.dimensions, strict=True)
        dimensions = {entry: registers for entry, registers in given if entry not in kept}
        self.inputs, self.dimensions = [*dimensions], register_numbers(chain(*dimensions.values()))
        self.addresses = register_numbers(bytecode.blocks[entry].address for entry in self.inputs)
        # For each output: its number, source and dtype, its span of `shapes`, and whether to copy.
        self.outputs: list[tuple[int, Entry, Any, slice, bool]] = []
        taken, shapes = {*plan.inputs, *plan.params}, list[int]()
        for number, (entry, source) in enumerate(plan.outputs):
            if source not in kept:
                span = slice(len(shapes), len(shapes) + len(entry.shape))
                self.outputs.append((number, source, to_numpy(entry.dtype), span, source in taken))
                shapes += bytecode.shapes[number]
                taken.add(source)
        self.shapes = register_numbers(shapes)


class Run:
    """The registers and the memory of one thread. They serve one call after another."""

    def __init__(self, executor: Executor) -> None:
        self._plan, self._bytecode, self._code = executor.plan, executor.bytecode, executor.code
        self._memory = Blocks(self._plan, self._bytecode, executor.storage)
        self._registers, self._cells = self._memory.registers, self._memory.cells
        self._places = executor.instructions.ctypes.data, self._registers.ctypes.data
        self._execute, self._storage = pool.machine(), executor.storage
        self._ports = _Ports(self._plan, self._bytecode)
        self._state: State | None = None  # that the run in progress advances
        for entry, pointer in executor.held.items():
            self._memory.give(entry, pointer)
        self._link(native=True)
        self._layout: Layout | None = None  # whose settings are in the registers
        self._shapes: list[Shape] | None = None  # of the last call's inputs
        is_straight = all(isinstance(s, KernelCall | Reserve | Guard) for s in self._plan.steps)
        self._has_layouts = is_straight and executor.is_native

    def layout_for(self, shapes: Sequence[Shape]) -> Layout:
        """The machine runs through the guards and the sizes, but calls and reserves nothing."""
        plan, bytecode, cells = self._plan, self._bytecode, self._cells
        self._forget_layout()
        settings = [*zip(chain(*bytecode.dimensions), chain(*shapes), strict=True)]
        for register, size in settings:
            cells[register] = size
        self._link(native=False)
        try:
            self._follow(is_dry=True)
        finally:
            self._link(native=True)
        places, copies = [bytecode.blocks[entry].address for entry in plan.inputs], []
        taken = {*plan.inputs, *plan.params}
        for entry, source in plan.outputs:
            block = bytecode.blocks[source]
            if source in taken:
                copies.append((len(places), block.address, max(self.value(entry.size), 0)))
            else:
                settings.append((block.capacity, sys.maxsize))
            places.append(0 if source in taken else block.address)  # a run resets register 0
            taken.add(source)
        outputs = [tuple(max(cells[size], 0) for size in shape) for shape in bytecode.shapes]
        return Layout([*shapes], outputs, settings, places, copies)

    def run_at(self, layout: Layout, addresses: Sequence[int]) -> None:
        cells = self._cells
        if self._layout is not layout:
            self._layout = None
            for register, value in layout.settings:
                cells[register] = value
            self._layout = layout
        for register, address in zip(layout.places, addresses):  # noqa: B905 (strict is slower)
            cells[register] = address
        self._follow()
        for number, source, size in layout.copies:
            ctypes.memmove(addresses[number], cells[source], size)
        if self._memory.has_large_blocks:
            self.release()

    def outputs_for(self, arrays: Sequence[Array], watch: Watch | None) -> list[Array]:
        """A call takes the short way if its shapes are those of the last, and decide all sizes."""
        last, self._shapes = self._shapes, (shapes := [array.shape for array in arrays])
        if self._has_layouts and shapes == last and not watch:
            kept = self._layout if self._layout and self._layout.inputs == shapes else None
            return self._repeat(kept or self.layout_for(shapes), arrays)
        self._forget_layout()
        try:
            return self._follow_on(arrays, watch)
        finally:
            self.release()

    def advance(
        self, state: State, arrays: Sequence[Array], watch: Watch | None, is_trial: bool
    ) -> list[Any]:
        self._forget_layout()
        self._state, is_advanced = state, False
        state.enter(self._memory)
        try:
            outputs, is_advanced = self._follow_on(arrays, watch), not is_trial
            return outputs
        finally:
            self._state = None
            state.leave(self._memory, is_advanced)
            self.release()

    def _repeat(self, layout: Layout, arrays: Sequence[Array]) -> list[Array]:
        addresses, outputs = [*map(address_of, arrays)], list[Array]()
        for (_, source, dtype, _, _), shape in zip(
            self._ports.outputs, layout.outputs, strict=True
        ):
            size = math.prod(shape) * dtype.itemsize
            outputs.append(np.ndarray(shape, dtype, *self._memory.for_caller(source, size)))
        self.run_at(layout, [*addresses, *map(address_of, outputs)])
        return outputs

    def _follow_on(self, arrays: Sequence[Array], watch: Watch | None) -> list[Any]:
        ports, memory, fetch = self._ports, self._memory, self._storage.fetch
        memory.lend(ports.inputs, ports.addresses, arrays)
        sizes = [size for array in arrays for size in array.shape]
        if len(sizes) != len(ports.dimensions):
            raise ArgumentError("the inputs do not have the ranks that the plan was made for")
        self._registers[ports.dimensions] = sizes
        if watch:
            self._link(native=False)
        try:
            self._follow(watch)
        finally:
            if watch:
                self._link(native=True)
        outputs: list[Any] = [None] * len(self._plan.outputs)
        sizes = self._registers[ports.shapes].tolist()
        for number, source, dtype, span, is_shared in ports.outputs:
            array = fetch(memory.pointers[source], sizes[span], dtype)
            outputs[number] = array.copy() if is_shared else array
        return outputs

    def value(self, size: Size) -> int:
        """What a size comes to at this point of the run."""
        node, registers = as_node(size), self._bytecode.variables
        return value_at(node, {var: self._cells[registers[var]] for var in node.vars})

    def array(self, entry: Entry) -> Array:
        """A tensor at this point of the run: where it lies, or a copy if that is on a device."""
        for slot in self._plan.state if self._state and entry.offset is None else ():
            if self._state and slot.entry is entry and slot.capacity:
                return self._state.array(slot)
        place = self._memory.pointers[entry.home].after(self.value(entry.offset or 0))
        shape = [max(self.value(size), 0) for size in entry.shape]
        return self._storage.fetch(place, shape, to_numpy(entry.dtype))

    def release(self) -> None:
        self._memory.release()
        self._layout = None

    def _forget_layout(self) -> None:
        if self._layout:
            self.release()

    def _link(self, native: bool) -> None:
        for symbol, register in self._bytecode.kernels.items():
            code = self._code[symbol]
            self._cells[register] = code if native and isinstance(code, int) else 0

    def _on_device(self, entry: Entry, register: int) -> Pointer:
        """The place in a tensor's block whose offset the machine has worked out."""
        return self._memory.pointers[entry.home].after(self._cells[register])

    def _follow(self, watch: Watch | None = None, is_dry: bool = False) -> None:
        cells, runtime = self._cells, pool.runtime()
        cells[0] = 0
        while True:
            status = self._execute(*self._places, runtime)
            match step := self._bytecode.stops[cells[0]]:
                case None:
                    return
                case Reserve() | KernelCall() if is_dry:
                    pass
                case Reserve():
                    self._memory.reserve(step)
                case Append(_, slot, start) if self._state:
                    self._state.make_room(self._memory, slot, *map(self.value, (start, step.end)))
                case KernelCall() if status:
                    raise_failure(status, step.failures, step.named)
                case KernelCall() if watch:
                    watch(step, self, partial(self._call, step, runtime, waits=True))
                case KernelCall():
                    self._call(step, runtime)
                case Read() | Copy():
                    self._access(step)
                case Guard() | Dimension():
                    raise self._refusal(step)
            cells[0] += 1

    def _access(self, step: Read | Copy) -> None:
        _, a, b, c = self._bytecode.instructions[self._cells[0]]
        if isinstance(step, Read):
            self._cells[a] = int(self._storage.fetch(self._on_device(step.entry, b), (), np.int64))
        else:
            places = self._on_device(step.target, a), self._on_device(step.source, b)
            self._storage.copy(*places, self._cells[c])

    def _call(self, call: KernelCall, runtime: int, waits: bool = False) -> None:
        code, entries = self._code[call.symbol], (*call.inputs, *call.outputs)
        first, status = self._bytecode.instructions[self._cells[0]][2], 0
        if isinstance(code, int):
            status = _KERNEL(code)(self._places[1] + 8 * first, runtime)
        elif isinstance(code, DeviceFunction):
            pointers = [self._on_device(entry, slot) for slot, entry in enumerate(entries, first)]
            status = code([*pointers, *self._cells[first + len(entries) :][: len(call.sizes)]])
            if waits:
                code.device.finish()
        else:
            code(*map(self.array, entries), *map(self.value, call.sizes))
        if status:
            raise_failure(status, call.failures, call.named)

    def _refusal(self, step: Guard | Dimension) -> BrokenGuard:
        asked = refusal(self._plan, step)
        if isinstance(step, Dimension):
            dimensions = self._bytecode.dimensions[self._plan.inputs.index(step.entry)]
            shape = f"its shape is {tuple(self._cells[register] for register in dimensions)}"
            return BrokenGuard(_but(asked, *self._values(as_node(step.size)), shape))
        error = BrokenGuard(_but(asked, *self._values(step.condition)))
        error.label, error.observed = step.label, {}
        for earlier in self._plan.steps:
            if isinstance(earlier, Read) and self._bytecode.reads[earlier] < self._cells[0]:
                error.observed[earlier.key] = self.value(earlier.var)
        return error

    def _values(self, node: Node) -> list[str]:
        return [f"{var.name} is {self.value(var)}" for var in by_age(node)]


def _but(asked: str, *facts: str) -> str:
    return f"{asked}, but {' and '.join(facts)}" if facts else asked
