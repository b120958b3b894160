"""Turns statements into closures, and runs a function."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from refcomp.errors import ArgumentError
from refcomp.ir import dtypes
from refcomp.ir.nodes import Node, Var
from refcomp.ir.statements import (
    Allocate,
    Assert,
    Barrier,
    Body,
    Buffer,
    CallPacked,
    For,
    Function,
    If,
    Let,
    Prefetch,
    Store,
    While,
    expressions,
)
from refcomp.lowering.interpreter.encoding import decode
from refcomp.lowering.interpreter.expressions import Expressions
from refcomp.lowering.interpreter.launch import is_gpu_loop, launch
from refcomp.lowering.interpreter.machine import MachineState, Memory, Observer, StatementSite
from refcomp.lowering.interpreter.scalars import fitting
from refcomp.runtime.global_functions import get_global_func


class _Step(NamedTuple):
    """A statement, ready to run. If it `waits` at barriers, `run` gives a generator of them."""

    run: Callable[[], Any]
    waits: bool = False


_Steps = list[_Step]
# A compound statement: it gives the bodies to run, in order, binding its variable as it goes.
_Control = Callable[[], Iterable[_Steps]]


def interpret(
    function: Function,
    values: Mapping[Any, Any],
    observer: Observer | None = None,
    eager: bool = False,
) -> None:
    """Run `function`, given an array for each buffer and a number for each variable and size.

    Outputs are written in place. Raises Trap for an access out of range, a read of an element that
    nothing wrote, a store to an input, a race or a missed barrier. `observer` sees every access.
    If `eager`, loads must be in range in both arms of a conditional, as native code needs them.
    """
    machine = MachineState(observer, eager)
    for thing in (*function.params, *function.sizes):
        if thing not in values:
            raise ArgumentError(f"{function.name} needs a value for {thing.name}")
        if isinstance(thing, Var):
            number = float if dtypes.is_float(thing.dtype) else int
            machine.bindings[thing] = fitting(thing.dtype)(number(values[thing]))
    arrays = [(p, values[p]) for p in function.params if isinstance(p, Buffer)]
    for buffer, array in (*arrays, *function.constants):
        machine.bindings[buffer] = _bound(machine, buffer, array, buffer in function.outputs)
    for source, output in function.in_place:
        if source is output:
            machine.bindings[output].cells[:] = decode(values[output], output.dtype)
        elif np.may_share_memory(values[source], values[output]) and source.dtype == output.dtype:
            read, written = machine.bindings[source], machine.bindings[output]
            if read.array.ctypes.data == written.array.ctypes.data:
                written.cells[:] = read.cells
                read.cells, read.history, read.depth = written.cells, written.history, 0
    for step in _steps(machine, function.body, (), launched=False):
        step.run()
    for output in function.outputs:
        machine.bindings[output].to_array()


def _bound(machine: MachineState, buffer: Buffer, array: Any, is_output: bool) -> Memory:
    extents = Expressions(machine, StatementSite(Allocate(buffer), ()), buffer.extents)
    shape = tuple(extent() for extent in extents.thunks)
    if array.size != math.prod(shape) or array.itemsize != dtypes.itemsize(buffer.dtype):
        raise ArgumentError(
            f"{buffer.name} is {buffer.dtype} of shape {shape}, "
            f"but was given {array.dtype} of shape {array.shape}"
        )
    if is_output:
        return Memory(buffer, shape, [None] * array.size, 0, True, array)
    return Memory(buffer, shape, decode(array, buffer.dtype), math.inf, False, array)


def _steps(machine: MachineState, body: Body, loops: tuple[Var, ...], launched: bool) -> _Steps:
    return [_step(machine, StatementSite(statement, loops), launched) for statement in body]


def _step(machine: MachineState, site: StatementSite, launched: bool) -> _Step:
    statement, loops = site
    code = Expressions(machine, site, expressions(statement))

    def holds() -> bool:
        code.forget()
        return code.thunks[0]()

    match statement:
        case Store():
            return _Step(_store(machine, site, statement, code))
        case For(var):
            on_gpu = is_gpu_loop(statement)
            body = _steps(machine, statement.body, (*loops, var), launched or on_gpu)
            step = _compound(_loop(machine, statement, code, body), body)
            if on_gpu and not launched:
                return _Step(partial(launch, machine, site, partial(_as_thread, step)))
            return step
        case If():
            body = _steps(machine, statement.body, loops, launched)
            orelse = _steps(machine, statement.orelse, loops, launched)
            return _compound(lambda: (body if holds() else orelse,), body + orelse)
        case While():
            body = _steps(machine, statement.body, loops, launched)
            return _compound(lambda: (body for _ in iter(holds, False)), body)
        case Let(var):
            return _Step(partial(_let, machine, var, code))
        case Allocate(buffer):
            return _Step(partial(_allocate, machine, buffer, code))
        case Assert(_, message):
            return _Step(partial(_require, holds, message))
        case CallPacked():
            return _Step(partial(_call, machine, site, statement, code))
        case Barrier() if launched:
            return _Step(lambda: iter((site,)), waits=True)
        case Barrier() | Prefetch():
            return _Step(lambda: None)


def _as_thread(step: _Step) -> Iterator[StatementSite]:
    """Runs `step` when the launch gives this thread its turn, and not before."""
    yield from step.run() or ()


def _compound(control: _Control, inside: _Steps) -> _Step:
    def run() -> None:
        for body in control():
            for step, _ in body:
                step()

    def run_between_barriers() -> Iterator[StatementSite]:
        for body in control():
            for step, _ in body:
                yield from step() or ()

    waits = any(step.waits for step in inside)
    return _Step(run_between_barriers if waits else run, waits)


def _loop(machine: MachineState, loop: For, code: Expressions, body: _Steps) -> _Control:
    bindings, var, (start, stop) = machine.bindings, loop.var, code.thunks
    on_gpu = is_gpu_loop(loop)
    # A barrier puts the iterations of a virtual thread in order.
    ordered = loop.kind in ("serial", "unrolled") or any(step.waits for step in body)
    rival = f"another iteration of the {loop.thread or loop.kind} loop over {var.name}"

    def control() -> Iterator[_Steps]:
        code.forget()
        indices: Iterable[int] = range(start(), stop())
        if on_gpu:
            index = machine.thread[loop.thread]
            indices = (index,) if index in indices else ()
        elif not ordered:
            indices = machine.clock.concurrently(indices, rival)
        for bindings[var] in indices:
            yield body

    return control


def _store(
    machine: MachineState, site: StatementSite, store: Store, code: Expressions
) -> Callable[[], None]:
    *indices, value, mask = code.thunks
    buffer, lanes = store.buffer, max(node.lanes for node in expressions(store))

    def store_scalar() -> None:
        code.forget()
        if mask():
            memory = machine.bindings[buffer]
            position = machine.position(memory, [index() for index in indices], site)
            machine.store(memory, position, value(), site)

    def store_vector() -> None:
        code.forget()
        memory, writes = machine.bindings[buffer], []
        for lane in range(lanes):  # every lane reads before any writes
            code.enter_lane(lane)
            if mask():
                position = machine.position(memory, [index() for index in indices], site)
                writes.append((position, value()))
        for position, result in writes:
            machine.store(memory, position, result, site)

    return store_scalar if lanes == 1 else store_vector


def _let(machine: MachineState, var: Var, code: Expressions) -> None:
    code.forget()
    lanes = []
    for lane in range(var.lanes):
        code.enter_lane(lane)
        lanes.append(code.thunks[0]())
    machine.bindings[var] = lanes if var.lanes > 1 else lanes[0]


def _allocate(machine: MachineState, buffer: Buffer, code: Expressions) -> None:
    code.forget()
    shape = tuple([extent() for extent in code.thunks])
    if buffer.scope == "shared" and machine.thread:
        # As on a GPU, this is the same memory each time that the block comes to it.
        if (buffer, shape) not in machine.shared:
            machine.shared[buffer, shape] = Memory.unwritten(buffer, shape, 0)
        machine.bindings[buffer] = machine.shared[buffer, shape]
    else:
        machine.bindings[buffer] = Memory.unwritten(buffer, shape, len(machine.clock.levels))


def _require(holds: Callable[[], bool], message: str) -> None:
    if not holds():
        raise ArgumentError(message)


def _call(machine: MachineState, site: StatementSite, call: CallPacked, code: Expressions) -> None:
    code.forget()
    memories = {arg: machine.bindings[arg] for arg in call.args if isinstance(arg, Buffer)}
    arrays = {
        buffer: memory.to_array().reshape(memory.shape) for buffer, memory in memories.items()
    }
    numbers = iter(code.thunks)
    get_global_func(call.name)(
        *[next(numbers)() if isinstance(arg, Node) else arrays[arg] for arg in call.args]
    )
    for buffer, memory in memories.items():
        machine.absorb(memory, arrays[buffer], site)
