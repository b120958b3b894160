"""From a graph and some back ends to a list of stages: their regions, and refcomp's share."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from refcomp.graph.ir import Graph, Network, Node, Port
from refcomp.graph.offloading.backends import OffloadBackend
from refcomp.graph.offloading.merging import merged
from refcomp.graph.offloading.patterns import Match, MatchContext, Operand, matches
from refcomp.graph.offloading.regions import Region, region_of
from refcomp.graph.offloading.specialization import specialize
from refcomp.graph.values import Value


@dataclass(frozen=True, eq=False)
class Partition:
    """`graph` as specialised, divided into `stages`. `reasons` says why refcomp keeps a node."""

    graph: Graph
    operands: Mapping[str, Operand]
    stages: tuple[Region | Graph, ...]
    reasons: Mapping[Node, str]

    @property
    def regions(self) -> list[Region]:
        return [stage for stage in self.stages if isinstance(stage, Region)]


def partition(
    network: Network, inputs: Mapping[str, Value], backends: Sequence[OffloadBackend]
) -> Partition:
    """The partition for inputs of this signature. An earlier back end has the first choice."""
    graph, operands = specialize(network, inputs)
    readers: dict[str, set[Node | None]] = defaultdict(set)  # None is the caller
    for node in graph.nodes:
        for name in node.reads:
            readers[name].add(node)
    for port in graph.outputs:
        readers[port.name].add(None)

    reasons = {node: list(_obstacles(node, operands, network)) for node in graph.nodes}
    free = {
        name: node for node in graph.nodes if not reasons[node] for name in node.outputs if name
    }
    claims: dict[Node, tuple[str, Match]] = {}
    for backend in backends:
        for node in reversed(graph.nodes):  # a pattern is found from its last node
            if any(name in free for name in node.outputs):
                search = MatchContext(operands, free)
                if match := _first_match(backend, search, node, readers):
                    claims |= dict.fromkeys(match.nodes, (backend.name, match))
                    for name in (name for taken in match.nodes for name in taken.outputs):
                        free.pop(name, None)
                else:
                    why = next(iter(search.refusals), f"no pattern matches its {node.operator}")
                    reasons[node].append(f"{backend.name}: {why}")
    left = {node: "; ".join(found) for node, found in reasons.items() if node not in claims}
    return Partition(graph, operands, tuple(_stages(graph, claims, readers)), left)


def _obstacles(node: Node, operands: Mapping[str, Operand], network: Network) -> Iterator[str]:
    if node.subgraphs or node.operator in network.functions:
        yield "control flow and the model's own functions are never offloaded"
    elif unknown := [
        name for name in (*node.inputs, *node.outputs) if name and name not in operands
    ]:
        yield f"{unknown[0]!r} is not a tensor whose shape is known before the model runs"


def _first_match(
    backend: OffloadBackend,
    search: MatchContext,
    node: Node,
    readers: Mapping[str, set[Node | None]],
) -> Match | None:
    for name, pattern in backend.patterns.items():
        for match in matches(pattern, search, node):
            inner = (output for member in match.nodes[:-1] for output in member.outputs)
            if escaping := [x for x in inner if not readers[x] <= set(match.nodes)]:
                search.refusals.append(f"{escaping[0]!r} is also read outside the pattern {name}")
            else:
                return replace(match, name=name)
    return None


def _stages(
    graph: Graph, claims: Mapping[Node, tuple[str, Match]], readers: Mapping[str, set[Node | None]]
) -> Iterator[Region | Graph]:
    # A unit is a composite, which stands where its last node does, or one node of refcomp's.
    lasts = [node for node in graph.nodes if node not in claims or claims[node][1].node is node]
    units = [claims[node][1].nodes if node in claims else (node,) for node in lasts]
    owners = [claims[node][0] if node in claims else None for node in lasts]
    makers = {name: unit for unit, node in enumerate(lasts) for name in node.outputs}
    producers = [{makers[x] for n in nodes for x in n.reads if x in makers} for nodes in units]

    def needed(members: Sequence[int]) -> list[str]:
        nodes = {node for unit in members for node in units[unit]}
        return [x for unit in members for x in lasts[unit].outputs if not readers[x] <= nodes]

    counts: Counter[str] = Counter()
    for owner, groups in groupby(merged(owners, producers), key=lambda group: owners[group[0]]):
        if owner is None:
            own = [unit for (unit,) in groups]
            yield _subgraph(graph, [lasts[unit] for unit in own], needed(own))
            continue
        for group in groups:
            composites = [claims[lasts[unit]][1] for unit in group]
            yield region_of(f"{owner}_{counts[owner]}", owner, composites, set(needed(group)))
            counts[owner] += 1


def _subgraph(graph: Graph, nodes: Sequence[Node], outputs: Sequence[str]) -> Graph:
    part = Graph((), tuple(map(Port, outputs)), tuple(nodes))
    constants = {x: graph.initializers[x] for x in part.captures if x in graph.initializers}
    inputs = tuple(Port(name) for name in part.captures if name not in constants)
    return replace(part, inputs=inputs, initializers=constants)
