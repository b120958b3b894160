"""What runs a model's tensor expressions: the oracle, or the steps of a blueprint."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp import oracle
from refcomp.compiler.kernels import compile_steps, compiling, lower_steps
from refcomp.compiler.pipeline import Blueprint, Step, plan_program, shape_of
from refcomp.ir.dtypes import to_numpy
from refcomp.kernels.scheduling.records import Records
from refcomp.lowering.backends import build_function
from refcomp.lowering.codegen.kernel_compiler import Progress
from refcomp.lowering.target import Target
from refcomp.runtime.kernel import Kernel
from refcomp.runtime.memory import aligned_empty
from refcomp.runtime.steps import Steps
from refcomp.te import Tensor

Array = NDArray[Any]
Arrays = dict[Tensor, Array]


@dataclass(frozen=True)
class Record:
    """What one step found in memory for its inputs, and then left there for its outputs."""

    step: Step
    operands: list[Array]
    results: list[Array]


class OracleProgram:
    """The definitions as they were traced, with no pass applied and so no kernel to check."""

    def __init__(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self._inputs, self._outputs = inputs, outputs

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        return oracle.evaluate(self._outputs, dict(zip(self._inputs, arrays, strict=True)))

    def trace(self, arrays: Sequence[Array]) -> Iterator[Record]:
        return iter(())


class Program:
    """Calls a module for each step. Any number of threads may run one program."""

    def __init__(self, blueprint: Blueprint, calls: Sequence[Callable[..., object]]) -> None:
        self.blueprint, self._calls = blueprint, calls
        self._constants: Arrays = {t: t.op.value for t in blueprint.constants}  # type: ignore[attr-defined]

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        """The outputs, which share memory with nothing."""
        values = self._given(arrays)
        for _ in self._stepwise(values):
            pass
        return self._outputs(values)

    def trace(self, arrays: Sequence[Array]) -> Iterator[Record]:
        """Run one step at a time, and show each."""
        values = self._given(arrays)
        for step in self._stepwise(values):
            yield Record(step, [values[t] for t in step.inputs], [values[t] for t in step.outputs])

    def _given(self, arrays: Sequence[Array]) -> Arrays:
        inputs = zip(self.blueprint.inputs, arrays, strict=True)
        return self._constants | {
            t: np.require(a, to_numpy(t.dtype), ["C", "A"]) for t, a in inputs
        }

    def _stepwise(self, values: Arrays) -> Iterator[Step]:
        steps = self.blueprint.steps
        uses = Counter([*self.blueprint.results, *(t for step in steps for t in step.inputs)])
        for step, call in zip(steps, self._calls, strict=True):
            values.update({tensor: _new(tensor) for tensor in step.outputs})
            call(*(values[tensor] for tensor in (*step.inputs, *step.outputs)))
            yield step
            uses.subtract(step.inputs)
            for tensor in (t for t in (*step.inputs, *step.outputs) if not uses[t]):
                del values[tensor]

    def _outputs(self, values: Arrays) -> list[Array]:
        taken, outputs = {*self.blueprint.inputs, *self._constants}, []
        for tensor, shape in zip(self.blueprint.results, self.blueprint.shapes, strict=True):
            array = values[tensor].reshape(shape)
            outputs.append(array.copy() if tensor in taken else array)
            taken.add(tensor)
        return outputs


class NativeProgram(Program):
    """Runs all the steps in one native call. Each thread that is in it has an arena of its own."""

    def __init__(self, blueprint: Blueprint, kernels: Sequence[Kernel]) -> None:
        pairs = zip(blueprint.steps, kernels, strict=True)
        super().__init__(blueprint, [_alone(kernel, step) for step, kernel in pairs])
        self.kernels = kernels
        self._constants = {t: np.require(a, None, ["C", "A"]) for t, a in self._constants.items()}
        given = {*blueprint.inputs, *self._constants}
        self._made = [tensor for tensor in dict.fromkeys(blueprint.results) if tensor not in given]
        changing = {*blueprint.inputs, *self._made}
        self._moving = [
            (number, slot, tensor)
            for number, step in enumerate(blueprint.steps)
            for slot, tensor in enumerate((*step.inputs, *step.outputs))
            if tensor in changing
        ]
        self._idle = [self._bound()]

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        return self._launch(arrays, Steps.run)[0]

    def profile(self, arrays: Sequence[Array]) -> list[float]:
        """The seconds that each step takes in one run."""
        return self._launch(arrays, Steps.profile)[1]

    def trace(self, arrays: Sequence[Array]) -> Iterator[Record]:
        """The run that `__call__` makes, in an arena like any other, with a pause at each step."""
        values = self._given(arrays) | {tensor: _new(tensor) for tensor in self._made}
        steps, arena = self._bound()
        for number, slot, tensor in self._moving:
            steps.point(number, slot, values[tensor].ctypes.data)
        for tensor, offset in self.blueprint.offsets.items():
            values[tensor] = np.ndarray(shape_of(tensor), to_numpy(tensor.dtype), arena, offset)
        for number, step in enumerate(self.blueprint.steps):
            operands = [
                values[t] if t in self._constants else values[t].copy() for t in step.inputs
            ]
            steps.run_step(number)
            yield Record(step, operands, [values[tensor].copy() for tensor in step.outputs])

    def _launch(
        self, arrays: Sequence[Array], how: Callable[[Steps], Any]
    ) -> tuple[list[Array], Any]:
        values = self._given(arrays) | {tensor: _new(tensor) for tensor in self._made}
        try:
            steps, arena = self._idle.pop()
        except IndexError:
            steps, arena = self._bound()
        try:
            for number, slot, tensor in self._moving:
                steps.point(number, slot, values[tensor].ctypes.data)
            answer = how(steps)
        finally:
            self._idle.append((steps, arena))
        return self._outputs(values), answer

    def _bound(self) -> tuple[Steps, Array]:
        blueprint = self.blueprint
        arena = aligned_empty((blueprint.arena_bytes,), np.uint8)
        places = {tensor: arena.ctypes.data + at for tensor, at in blueprint.offsets.items()}
        places |= {tensor: array.ctypes.data for tensor, array in self._constants.items()}
        slots = [[places.get(t, 0) for t in (*s.inputs, *s.outputs)] for s in blueprint.steps]
        labels = [step.label for step in blueprint.steps]
        return Steps(list(zip(self.kernels, slots, strict=True)), labels), arena


def _new(tensor: Tensor) -> Array:
    return aligned_empty(shape_of(tensor), to_numpy(tensor.dtype))


def _alone(kernel: Kernel, step: Step) -> Callable[..., None]:
    return lambda *arrays: Steps([(kernel, [a.ctypes.data for a in arrays])], [step.label]).run()


def compile_program(
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    target: str | Target = "numba",
    strict: bool = False,
    progress: Progress | None = None,
    records: Records | None = None,
    watch: Callable[[str, Sequence[Tensor]], object] | None = None,
) -> Program | OracleProgram:
    """A function from arrays for the placeholders `inputs` to new arrays for `outputs`."""
    target = Target.parse(target)
    if target.kind == "numpy":
        return OracleProgram(inputs, outputs)
    if target.kind in ("numba", "c"):
        with compiling(outputs, target):
            blueprint = plan_program(inputs, outputs, target.for_host(), strict, watch)
            return NativeProgram(blueprint, compile_steps(blueprint, records, progress))
    blueprint = plan_program(inputs, outputs, target, strict, watch)
    functions = lower_steps(blueprint, records)
    distinct = {id(function): function for function in functions}
    modules = {key: build_function(f, target, strict) for key, f in distinct.items()}
    return Program(blueprint, [modules[id(function)] for function in functions])
