"""Running a graph: trace it for the inputs at hand, compile what was traced, and keep the result.

What is kept is a tree of steps. A step runs, and gives a key that selects the step after it:
the shapes of the inputs, the value of a tensor that decides a shape, or the shapes that a loop
produced. A model with fixed shapes has one path, with one compiled program on it. Only the paths
of the latest runs are kept alive.
"""

from __future__ import annotations

import hashlib
import itertools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from refcomp import te
from refcomp.errors import FormatError, RefcompError, UnsupportedError
from refcomp.graph import tracing
from refcomp.graph.control_flow import REPETITIONS
from refcomp.graph.ir import Function, Graph, ValueType
from refcomp.graph.support import place_of
from refcomp.graph.tracing import DRAW, Frame, Point
from refcomp.graph.values import Value, map_tensors, signature, tensors_in, traced_type
from refcomp.te.tensor import ConstantOp, PlaceholderOp, Tensor

KEPT_PATHS = 16

Arrays = dict[Tensor, NDArray[Any]]
# Makes a `Program` of the graph compiler, from its placeholders and the tensors to compute.
Compile = Callable[[list[Tensor], list[Tensor]], Any]
# Runs a program on arrays. A caller passes its own to watch, check or time each program.
Launch = Callable[[Any, list[NDArray[Any]]], Sequence[NDArray[Any]]]


def launch_plainly(program: Any, arrays: list[NDArray[Any]]) -> Sequence[NDArray[Any]]:
    return program(arrays)


def placeholders_for(value: Value, name: str) -> Value:
    """A traced value that stands for any value with the signature of this one."""
    return map_tensors(lambda array: te.placeholder(array.shape, array.dtype, name), value)


def start(entry: Frame, inputs: Mapping[str, Value]) -> Point:
    """The point from which the graph of `entry` is traced for inputs like these."""
    traced = {name: placeholders_for(value, name) for name, value in inputs.items()}
    frame = replace(entry, values=entry.values | traced)
    return Point((frame,), tuple(tensors_in(traced.values())))


@dataclass(eq=False)
class _Step:
    """Does what `stop` needs, on the arrays of `point.inputs`."""

    point: Point
    stop: tracing.Stop
    program: Any = None
    computed: list[Tensor] = field(default_factory=list)
    body: Executor | None = None
    following: WeakValueDictionary[Hashable, _Step] = field(default_factory=WeakValueDictionary)

    def compute(self, arrays: Arrays, launch: Launch) -> Arrays:
        """`arrays`, and what the program makes of them."""
        if self.program is None:
            return arrays
        results = launch(self.program, [arrays[tensor] for tensor in self.point.inputs])
        return arrays | dict(zip(self.computed, results, strict=True))


class Executor:
    """Runs one graph, from any number of threads. `constants` are the traced values it captures."""

    def __init__(
        self,
        graph: Graph,
        functions: Mapping[str, Function],
        compile_program: Compile,
        constants: Mapping[str, Value] | None = None,
        path: str = "",
    ) -> None:
        self.graph, self._functions, self._compile = graph, functions, compile_program
        self.entry = Frame.entering(graph, constants or {}, path)
        self._first: WeakValueDictionary[Hashable, _Step] = WeakValueDictionary()
        self._paths: OrderedDict[_Step, list[_Step]] = OrderedDict()
        self._lock = threading.RLock()

    def trace(self, point: Point) -> tracing.Stop:
        """Trace without compiling."""
        return tracing.trace(point, self._functions)

    def prepare(self, inputs: Mapping[str, Value]) -> None:
        """Compile as much as can be compiled from the inputs' signatures alone."""
        self._keep([self._first_step(inputs)])

    def run(self, inputs: Mapping[str, Value], launch: Launch, fresh: bool = False) -> list[Value]:
        """The outputs. Unless they must be `fresh`, one that is only passed on is not copied."""
        step = self._first_step(inputs)
        arrays = dict(zip(step.point.inputs, tensors_in(inputs.values()), strict=True))
        path = [step]
        while not isinstance(step.stop, tracing.Finish):
            step, arrays = self._advance(step, step.compute(arrays, launch), launch)
            path.append(step)
        self._keep(path)
        arrays, unshared = step.compute(arrays, launch), set(step.computed)

        def output(tensor: Tensor) -> NDArray[Any]:
            shared = tensor not in unshared
            unshared.discard(tensor)
            array = _arrays_of(tensor, arrays)
            return array.copy() if fresh and shared else array

        return map_tensors(output, step.stop.outputs)

    def _keep(self, path: list[_Step]) -> None:
        with self._lock:
            self._paths[path[-1]] = path
            self._paths.move_to_end(path[-1])
            if len(self._paths) > KEPT_PATHS:
                self._paths.popitem(last=False)

    def _first_step(self, inputs: Mapping[str, Value]) -> _Step:
        key = (tuple(inputs), signature(list(inputs.values())))
        return self._step(self._first, key, lambda: start(self.entry, inputs))

    def _step(
        self, steps: WeakValueDictionary[Hashable, _Step], key: Hashable, point: Callable[[], Point]
    ) -> _Step:
        if (step := steps.get(key)) is None:
            with self._lock:
                step = steps[key] = steps.get(key) or self._compiled(point())
        return step

    def _compiled(self, point: Point) -> _Step:
        step = _Step(point, self.trace(point))
        match step.stop:
            case tracing.Finish(needed) | tracing.Cut(needed):
                wanted = list(tensors_in(needed))
            case tracing.Question(tensor):
                wanted = [tensor]
            case tracing.Repetition():
                frame, varying = point.frames[-1], set(point.inputs)
                wanted, body = list(tensors_in(frame.operands())), frame.node.attributes["body"]
                constants = {}
                for name in body.captures:
                    if varying.isdisjoint(tensors := list(tensors_in([frame.values[name]]))):
                        constants[name] = frame.values[name]
                    else:
                        wanted += tensors
                path = f"{frame.label} > "
                step.body = Executor(body, self._functions, self._compile, constants, path)
        step.computed = [t for t in dict.fromkeys(wanted) if not isinstance(t.op, PlaceholderOp)]
        if step.computed:
            step.program = self._compile(list(point.inputs), step.computed)
        return step

    def _advance(self, step: _Step, arrays: Arrays, launch: Launch) -> tuple[_Step, Arrays]:
        """The step after one that has run its program, and the arrays that it starts from."""
        point = step.point
        match step.stop:
            case tracing.Cut(computed, standins, rest):
                arrays = arrays | {
                    new: arrays[t] for new, t in zip(standins, computed, strict=True)
                }
                step = self._step(step.following, None, lambda: rest)
            case tracing.Question(tensor):
                answer = arrays[tensor].copy()
                if isinstance(tensor.op, PlaceholderOp):
                    point = replace(point, known={**point.known, tensor: answer})
                else:
                    point = replace(point, answers=(*point.answers, answer))
                step = self._step(step.following, answer.tobytes(), lambda: point)
            case _:
                results = _repeat(step, arrays, launch)
                step = self._step(
                    step.following, signature(results), lambda: _after(point, results)
                )
                made = step.point.inputs[len(point.inputs) :]
                arrays = arrays | dict(zip(made, tensors_in(results), strict=True))
        return step, {tensor: arrays[tensor] for tensor in step.point.inputs}


def _arrays_of(value: Value, arrays: Arrays) -> Value:
    return map_tensors(lambda t: t.op.value if isinstance(t.op, ConstantOp) else arrays[t], value)


def _after(point: Point, results: list[Value]) -> Point:
    """The point after a loop that gave results like these."""
    frame, traced = point.frames[-1].live(), placeholders_for(results, "result")
    frame.advance(traced)
    return Point((*point.frames[:-1], frame), (*point.inputs, *tensors_in(traced)), point.known)


def _repeat(step: _Step, arrays: Arrays, launch: Launch) -> list[Value]:
    frame, executor = step.point.frames[-1], step.body
    assert executor is not None
    varying = [name for name in executor.graph.captures if name not in executor.entry.values]
    captured = {name: _arrays_of(frame.values[name], arrays) for name in varying}
    body = _Body(executor, captured, launch, _draws(step.point, arrays))
    with tracing.blaming(frame.label):
        return REPETITIONS[frame.node.op_type](
            frame.node, _arrays_of(frame.operands(), arrays), body
        )


def _draws(point: Point, arrays: Arrays) -> Iterator[NDArray[Any]]:
    """A number for each turn of the loop at `point`, from its place and any outer turn."""
    outer = _arrays_of(point.frames[0].values.get(DRAW), arrays)
    place = place_of([frame.node for frame in point.frames]) + str(outer).encode()
    first = int.from_bytes(hashlib.sha256(place).digest()[:7], "little")
    return (np.array(draw, np.int64) for draw in itertools.count(first))


@dataclass(frozen=True)
class _Body:
    """The subgraph of a loop, with the arrays that it captures in this run."""

    executor: Executor
    captured: dict[str, Value]
    launch: Launch
    draws: Iterator[NDArray[Any]]

    def _named(self, inputs: list[Value]) -> dict[str, Value]:
        graph = self.executor.graph
        if not len(graph.required_inputs) <= len(inputs) <= len(graph.inputs):
            raise FormatError(f"its body has {len(graph.inputs)} inputs, but gets {len(inputs)}")
        named = {port.name: value for port, value in zip(graph.inputs, inputs, strict=False)}
        return {**self.captured, **named, DRAW: next(self.draws)}

    def __call__(self, inputs: list[Value]) -> list[Value]:
        return self.executor.run(self._named(inputs), self.launch)

    def empty_stack(self, inputs: list[Value], output: int) -> NDArray[Any]:
        port = self.executor.graph.outputs[output]
        row = port.type or ValueType()
        # A body that never runs need not be valid for these inputs; then its declaration serves.
        with suppress(RefcompError):
            stop = self.executor.trace(start(self.executor.entry, self._named(inputs)))
            if isinstance(stop, tracing.Finish):
                row = traced_type(stop.outputs[output]) or row
        if row.dtype is None:
            raise UnsupportedError(f"it ran no iteration, and {port.name!r} has no declared dtype")
        return np.zeros((0, *(n if isinstance(n, int) else 0 for n in row.shape or ())), row.dtype)
