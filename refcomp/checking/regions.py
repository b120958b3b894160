"""Checks a region that another back end runs, and finds the composite that is wrong."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from refcomp.checking.outputs import check_outputs, oracle_outputs
from refcomp.errors import MismatchError
from refcomp.graph.ir import Network
from refcomp.graph.offloading.partitioned_run import RegionProgram
from refcomp.graph.offloading.regions import alone, graph_of
from refcomp.graph.values import Value


def check_region(program: RegionProgram, arrays: Sequence[NDArray[Any]]) -> float:
    """Another back end may order its arithmetic in any way, so a region is held to a norm."""
    region = program.region
    feeds = {operand.name: x for operand, x in zip(region.inputs, arrays, strict=True)}
    outputs = program(arrays)
    try:
        return max(check_outputs(Network(graph_of(region)), feeds, outputs).values())
    except MismatchError as error:
        raise MismatchError(
            f"the region {region.name} is wrong: {error}\n  {_culprit(program, feeds)}"
        ) from None


def _culprit(program: RegionProgram, feeds: Mapping[str, Value]) -> str:
    """The first composite that is wrong when it is compiled alone, and given the right inputs."""
    values = dict(feeds)
    for composite in program.region.composites:
        part = alone(composite, program.backend.name)
        network, given = Network(graph_of(part)), {x.name: values[x.name] for x in part.inputs}
        try:
            check_outputs(network, given, RegionProgram(part, program.backend)([*given.values()]))
        except MismatchError:
            labels = ", ".join(node.label for node in composite.nodes)
            return f"the first composite to go wrong is {composite.name}: {labels}"
        results = oracle_outputs(network, given)
        values.update(zip((x.name for x in part.outputs), results, strict=True))
    return "each of its composites is right when it is compiled alone"
