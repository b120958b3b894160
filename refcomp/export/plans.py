"""From a network to the plan of a model that can leave the process: fixed shapes, one path."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from refcomp.compiler.pipeline import Blueprint, plan_program, shape_of
from refcomp.errors import UnsupportedError
from refcomp.graph import tracing
from refcomp.graph.declarations import contradictions, warn_of
from refcomp.graph.execution import placeholders_for
from refcomp.graph.feeds import blank_inputs
from refcomp.graph.ir import Graph, Network
from refcomp.graph.offloading.backends import Backend
from refcomp.graph.offloading.partitioning import partition
from refcomp.graph.support import check_support
from refcomp.lowering.target import Target
from refcomp.runtime.plans import Entry, KernelCall, Output, Plan, output_names
from refcomp.te import Tensor

_STILL_RUNS = "such a model runs in process, through refcomp.backend, but cannot be exported"
_NEVER_WEIGHTS = ("int64", "bool")  # these are shapes, indices and masks


@dataclass(frozen=True, eq=False)
class FixedModel:
    """A blueprint with the model's names. It takes `inputs`, and then the `omitted` weights."""

    blueprint: Blueprint
    inputs: tuple[str, ...]
    omitted: tuple[str, ...]
    outputs: tuple[str, ...]

    def plan(
        self, symbols: Sequence[str], messages: Sequence[tuple[str, ...]]
    ) -> tuple[Plan, dict[str, NDArray[Any]]]:
        """The plan and its params, given the symbol and the messages of each step's kernel."""
        blueprint, names = self.blueprint, (*self.inputs, *self.omitted)
        taken = {*names, *self.outputs}

        def entry(tensor: Tensor, name: str) -> Entry:
            return Entry(name, tensor.dtype, shape_of(tensor), blueprint.offsets.get(tensor))

        def unused(name: str) -> str:
            return unused(f"{name}_") if name in taken else name

        entries = {t: entry(t, name) for t, name in zip(blueprint.inputs, names, strict=True)}
        entries |= {t: entry(t, unused(f"p{n}")) for n, t in enumerate(blueprint.constants)}
        given, calls = tuple(entries.values()), []
        for number, step in enumerate(blueprint.steps):
            name = unused(f"{number}_{step.name}")
            made = tuple(map(entry, step.outputs, output_names(name, len(step.outputs))))
            entries.update(zip(step.outputs, made, strict=True))
            read = tuple(entries[tensor] for tensor in step.inputs)
            calls.append(
                KernelCall(name, symbols[number], read, made, step.label, messages[number])
            )
        outputs = tuple(
            Output(Entry(name, tensor.dtype, shape), entries[tensor])
            for name, tensor, shape in zip(
                self.outputs, blueprint.results, blueprint.shapes, strict=True
            )
        )
        fed = len(self.inputs)
        params = {entries[t].name: t.op.value for t in blueprint.constants}  # type: ignore[attr-defined]
        return Plan(given[:fed], given[fed:], tuple(calls), outputs), params


def fix_model(
    network: Network, target: Target, strict: bool, omit_weights: bool = False
) -> FixedModel:
    """Trace and plan `network`, or raise UnsupportedError naming what cannot be fixed now."""
    check_support(network)
    graph = network.graph
    blanks = fixed_inputs(graph)
    weights = {
        name: array
        for name, array in graph.initializers.items()
        if omit_weights and array.dtype.name not in _NEVER_WEIGHTS and name in graph.last_use
    }
    while True:
        traced = {name: placeholders_for(x, name) for name, x in (blanks | weights).items()}
        point = tracing.Point((tracing.Frame.entering(graph, traced),), tuple(traced.values()))
        stop = tracing.trace(point, network.functions)
        if isinstance(stop, tracing.Finish):
            break
        frames = (stop.rest if isinstance(stop, tracing.Cut) else point).frames
        # What decides a shape, such as the scales of a Resize, is not a weight after all.
        if not (needed := _constants_behind(graph, frames[0].node.reads) & weights.keys()):
            raise UnsupportedError(
                f"{frames[-1].label} loops, branches or makes a shape at run time; {_STILL_RUNS}"
            )
        weights = {name: array for name, array in weights.items() if name not in needed}
    for port, value in zip(graph.outputs, stop.outputs, strict=True):
        if not isinstance(value, Tensor):
            maker = next((n.label for n in graph.nodes if port.name in n.outputs), "the model")
            raise UnsupportedError(f"{maker} gives an output that is not a tensor; {_STILL_RUNS}")
    warn_of(contradictions(graph, blanks, stop.outputs), set())
    blueprint = plan_program(point.inputs, stop.outputs, target, strict)
    outputs = tuple(port.name for port in graph.outputs)
    return FixedModel(blueprint, tuple(blanks), tuple(weights), outputs)


def calling_python(label: str) -> UnsupportedError:
    return UnsupportedError(f"{label} calls Python or another runtime; {_STILL_RUNS}")


def refuse_regions(network: Network, backends: Sequence[Backend]) -> None:
    """What another back end runs cannot leave the process."""
    for region in partition(network, fixed_inputs(network.graph), backends).regions:
        raise calling_python(region.nodes[0].label)


def fixed_inputs(graph: Graph) -> dict[str, NDArray[Any]]:
    """A blank for each input, or an error that names one whose shape is open."""
    blanks: dict[str, NDArray[Any]] = {}
    for port in graph.required_inputs:
        if (blank := blank_inputs(replace(graph, inputs=(port,)))) is None:
            is_tensor = port.type and port.type.kind == "tensor" and port.type.dtype
            remedy = "fix it with shape_dict or --input-shapes" if is_tensor else _STILL_RUNS
            readers = (
                f", which {node.label} reads," for node in graph.nodes if port.name in node.reads
            )
            raise UnsupportedError(
                f"the input {port.name!r} ({port.type or 'any type'}){next(readers, '')} "
                f"has no fixed shape; {remedy}"
            )
        blanks |= blank
    return blanks


def _constants_behind(graph: Graph, names: Sequence[str]) -> set[str]:
    """The initializers behind those of `names` that depend on no input."""
    behind = {name: frozenset([name]) for name in graph.initializers}
    for node in graph.nodes:
        if all(name in behind for name in node.reads):
            sources = frozenset().union(*(behind[name] for name in node.reads))
            behind |= dict.fromkeys(node.outputs, sources)
    return set().union(*(behind.get(name, ()) for name in names))
