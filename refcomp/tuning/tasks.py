"""The tasks of a model, of a template, or of tensors: one for each distinct kernel."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx

from refcomp.compiler.kernel_builder import compile_trace
from refcomp.compiler.pipeline import Layer
from refcomp.compiler.planner import plan_trace
from refcomp.compiler.trace import Trace
from refcomp.driver.model import Model, load
from refcomp.driver.scripts import Scheduled
from refcomp.errors import ArgumentError
from refcomp.graph.example_inputs import example_inputs
from refcomp.graph.ir import Network
from refcomp.graph.session import Session
from refcomp.ir.nodes import Const
from refcomp.kernels.scheduling import Choices, schedule_with
from refcomp.kernels.scheduling.keys import definition_key
from refcomp.lowering.target import Target
from refcomp.runtime.executor import Executor, Run
from refcomp.runtime.plans import KernelCall, Plan
from refcomp.te import PlaceholderOp, Schedule, Tensor, create_schedule
from refcomp.te.tensor import ConstantOp, dependency_order
from refcomp.tuning.knobs import Template, instantiate, template_key


@dataclass(frozen=True, eq=False)
class Task:
    """A kernel that a model `calls` some times in a run, and its `program` for any choices.

    `weights` are the positions of the arguments that are a model's constants. The model reads
    `footprint` bytes of those between two uses of one. `inputs` fixes arguments for the checks.
    `sizes` has the value at which it is timed for each open size, in the order of the arguments.
    """

    name: str
    key: str
    program: Callable[[Choices], Scheduled]
    calls: int = 1
    weights: tuple[int, ...] = ()
    footprint: int = 0
    inputs: Mapping[Any, Any] = field(default_factory=dict)
    sizes: Mapping[Any, int] = field(default_factory=dict)


def tasks_of(subject: Any, target: Target, strict: bool, inputs: Mapping[Any, Any]) -> list[Task]:
    """`subject` is any that `tune` takes."""
    match subject:
        case Model() | onnx.ModelProto() | str() | os.PathLike():
            return _model_tasks(load(subject).network, target, strict, inputs)
        case Tensor():
            return tasks_of([subject], target, strict, inputs)
        case (Schedule() as schedule, [*args]):
            program = _automatic(schedule.outputs, _fixed(args), target, strict)
            name = "_".join(op.name for op in schedule.outputs)
            return [Task(name, definition_key(schedule.outputs), program, inputs=inputs)]
        case [*outputs] if outputs and all(isinstance(output, Tensor) for output in outputs):
            schedule = create_schedule(outputs)
            args = [op.output(0) for op in dependency_order(schedule.outputs) if _is_input(op)]
            args += [tensor for op in schedule.outputs for tensor in op.outputs]
            return tasks_of((schedule, args), target, strict, inputs)
    if not callable(subject):
        raise ArgumentError(
            f"tune takes a model, output tensors or a template, not {type(subject).__name__}"
        )
    default = instantiate(subject, choices := Choices())
    if choices.space:
        return [template_task(subject, inputs)]
    return tasks_of(default, target, strict, inputs)


def template_task(template: Template, inputs: Mapping[Any, Any]) -> Task:
    def program(choices: Choices) -> Scheduled:
        schedule, args = instantiate(template, choices)
        return Scheduled(schedule, _fixed(args))

    name = getattr(getattr(template, "func", template), "__name__", "template")
    return Task(name, template_key(template), program, inputs=inputs)


def _is_input(op: object) -> bool:
    return isinstance(op, PlaceholderOp) and not isinstance(op, ConstantOp)


def _fixed(args: Sequence[Any]) -> Sequence[Tensor]:
    for arg in args:
        if not (isinstance(arg, Tensor) and all(isinstance(n, Const) for n in arg.extents)):
            raise ArgumentError(
                "the best schedule depends on the sizes, so each argument of a kernel that is "
                f"tuned must be a tensor of a fixed shape; {arg!r} is not"
            )
    return args


def _automatic(
    outputs: Any, args: Sequence[Tensor], target: Target, strict: bool
) -> Callable[[Choices], Scheduled]:
    return lambda choices: Scheduled(schedule_with(choices, outputs, target, strict), args)


def _model_tasks(
    network: Network, target: Target, strict: bool, inputs: Mapping[str, Any]
) -> list[Task]:
    """Data can decide which kernels a run calls, so the model is really run."""
    plans: list[Plan] = []
    counts: Counter[str] = Counter()  # by the names of the calls
    seen: dict[Any, int] = {}

    def compile_here(trace: Trace) -> Executor:
        executor = compile_trace(trace, target if target.runs_here else "numba", strict)
        plans.append(executor.plan if target.runs_here else plan_trace(trace, target, strict))
        return executor

    def count(call: KernelCall, run: Run, launch: Callable[[], None]) -> None:
        counts[call.name] += 1
        seen.update({size: run.value(size) for size in call.sizes})
        launch()

    feeds = example_inputs(network.graph, inputs, seed=0)
    Session(network, ahead=False, compile_with=compile_here).run(feeds, count)
    return plan_tasks(plans[-1], target, strict, counts if target.runs_here else None, seen)


def plan_tasks(
    plan: Plan,
    target: Target,
    strict: bool,
    counts: Mapping[str, int] | None = None,
    seen: Mapping[Any, int] | None = None,
) -> list[Task]:
    """A run made each call `counts` times, or else once, and has `seen` those open sizes."""
    footprint, seen = sum(entry.size for entry in plan.params), seen or {}
    calls: Counter[str] = Counter()
    layers: dict[str, Layer] = {}
    for call in plan.calls:
        calls[call.source.workload.key] += 1 if counts is None else counts[call.name]
        layers.setdefault(call.source.workload.key, call.source)
    tasks = []
    for key, layer in ((key, layer) for key, layer in layers.items() if calls[key]):
        workload = layer.workload
        program = _automatic(workload.definition[1], workload.arguments, target, strict)
        weights = tuple(n for n, t in enumerate(layer.inputs) if isinstance(t.op, ConstantOp))
        sizes = {v.handle: seen.get(v, v.likely) for v in workload.sizes}  # type: ignore[attr-defined]
        name = layer.nodes[0] if layer.nodes else layer.name
        tasks.append(Task(name, key, program, calls[key], weights, footprint, sizes=sizes))
    return tasks
