"""A model's kernels: what to call each, its time, and the variants of its loops."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from refcomp.compiler.pipeline import Layer
from refcomp.explorer.graphs import Describer, Row, Vertex, constants_in, type_of
from refcomp.explorer.listings import Listing, clipped
from refcomp.ir.algebra import Facts, simplify
from refcomp.ir.nodes import TRUE, Const, Node, Var
from refcomp.ir.statements import Assert, Body, Function, If
from refcomp.ir.traversal import substitute
from refcomp.kernels.scheduling.accesses import likely
from refcomp.lowering.trip_counts import facts_at
from refcomp.runtime.executor import Run, Stopwatch, Watch
from refcomp.runtime.plans import KernelCall, Size, as_node
from refcomp.te import Operation
from refcomp.te.expr import ScalarVar
from refcomp.te.flops import count_flops

_FEWEST_RUNS, _MOST_RUNS = 9, 60
_ENOUGH_SECONDS, _MOST_SECONDS = 1.0, 30.0
_MOST_OPERATORS = 4  # in a kernel's name
_VIEWS = ("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Expand", "Slice", "Identity", "Cast")


@dataclass(frozen=True)
class Variant:
    """The loops that run when `condition` holds of the sizes. The last has none."""

    condition: str
    listing: Listing


@dataclass(frozen=True)
class KernelFigures:
    """The figures of one call in one run of the model, with all its `turns` if it is in a loop.

    `code` is a number in the list of distinct kernels, and `variant` the one of it that these
    sizes choose. `seconds` are the best, the median and the worst of the runs.
    """

    flops: int
    bytes: int
    turns: int
    seconds: list[float] | None
    code: int
    variant: int
    arguments: list[str]


@dataclass
class Timings:
    """What some runs of a model showed: the sizes, and each call's turns and times."""

    sizes: dict[Var, int] = field(default_factory=dict)
    turns: Counter[KernelCall] = field(default_factory=Counter)
    runs: list[Stopwatch] = field(default_factory=list)

    def spread(self, call: KernelCall) -> list[float] | None:
        seconds = [run.seconds.get(call, 0.0) for run in self.runs]
        return np.quantile(seconds, [0, 0.5, 1]).tolist() if seconds else None


def time_kernels(run_model: Callable[[Watch], object]) -> Timings:
    """The first run compiles and warms the caches, so it is not timed."""
    timings = Timings()

    def note(call: KernelCall, run: Run, launch: Callable[[], None]) -> None:
        timings.sizes.update({size: run.value(size) for size in call.sizes})
        timings.turns[call] += 1
        launch()

    run_model(note)
    start = time.perf_counter()
    while len(timings.runs) < _MOST_RUNS:
        timings.runs.append(Stopwatch())
        run_model(timings.runs[-1])
        allowed = _MOST_SECONDS if len(timings.runs) < _FEWEST_RUNS else _ENOUGH_SECONDS
        if time.perf_counter() - start > allowed:
            break
    return timings


def kernel_rows(calls: Sequence[KernelCall], describer: Describer, first: int) -> list[Vertex]:
    """Each is named for its operators, and placed at the node that gives it most work."""
    layers: list[Layer] = [call.source for call in calls]
    makers = {t: n for n, layer in enumerate(layers, first) for t in layer.outputs}
    heaviest = {layer: max(reversed(layer.workload.ops), key=_flops) for layer in layers}
    by_owner = defaultdict(list)
    for layer in layers:
        by_owner[describer.owner(heaviest[layer])].append(layer)

    def part(layer: Layer, owner: int | None) -> str:
        if owner is None or len(parts := by_owner[owner]) == 1:
            return ""
        is_main = layer is max(reversed(parts), key=lambda other: _flops(heaviest[other]))
        job = "the main one" if is_main else heaviest[layer].name.replace("_", " ")
        return f"part {parts.index(layer) + 1} of {len(parts)}: {job}"

    found = []
    for layer in layers:
        nodes, owner = describer.nodes(layer.nodes), describer.owner(heaviest[layer])
        row = Row(
            _operators(layer, nodes, describer) or layer.name,
            describer.place(heaviest[layer]),
            ", ".join(map(type_of, layer.outputs)),
            nodes,
            layout=describer.layout(layer.outputs[0].op),
            weights=constants_in(layer.inputs),
            part=part(layer, owner),
        )
        found.append(Vertex(row, [makers[tensor] for tensor in layer.inputs if tensor in makers]))
    return found


def _operators(layer: Layer, nodes: Sequence[int], describer: Describer) -> str:
    """Such as "Conv + Add + Relu": those that reduce come first, and mere views last."""
    owners = {describer.owner(op) for op in layer.workload.ops if getattr(op, "reduction", None)}
    types = {node: describer.by_row[node].op_type for node in nodes}
    ordered = sorted(nodes, key=lambda node: (node not in owners, types[node] in _VIEWS))
    names = [*dict.fromkeys(types[node] for node in ordered)]
    if len(names) > _MOST_OPERATORS:
        names[_MOST_OPERATORS - 1 :] = [f"{len(names) - _MOST_OPERATORS + 1} more"]
    return " + ".join(names)


def _flops(op: Operation) -> int:
    used = {var for node in (*op.expressions, *op.output(0).extents) for var in node.vars}
    return count_flops(op, facts_at({v: likely(v) for v in used if isinstance(v, ScalarVar)}))


def likely_bytes(size: Size | None) -> int:
    return likely(as_node(size or 0))


class KernelListings:
    """`variants` has those of each distinct kernel. Layers with equal definitions share one."""

    def __init__(self) -> None:
        self.variants: list[list[Variant]] = []
        self._numbers: dict[str, int] = {}

    def figures(
        self, call: KernelCall, function: Function, timings: Timings, names: Mapping[object, str]
    ) -> KernelFigures:
        """`names` has that of each tensor that another kernel made."""
        workload, branches = call.source.workload, [*_branches(function)]
        if (code := self._numbers.setdefault(workload.key, len(self.variants))) == len(
            self.variants
        ):
            self.variants.append(
                [
                    Variant("" if c is TRUE else str(c), Listing(clipped(str(f))))
                    for c, f in branches
                ]
            )
        own = [param for param in function.params if isinstance(param, Var)]
        values = dict(zip(own, map(likely, workload.sizes), strict=True))
        known = {size: Const(value) for size, value in values.items()}
        holds = [simplify(substitute(test, known), Facts()) is TRUE for test, _ in branches]
        turns = timings.turns[call] if timings.runs else 1
        read = enumerate(zip(call.inputs, call.source.inputs, strict=True))
        arguments = [f"input{n}: {names.get(entry, tensor.name)}" for n, (entry, tensor) in read]
        return KernelFigures(
            turns * sum(map(_flops, workload.ops)),
            turns * sum(likely_bytes(entry.size) for entry in (*call.inputs, *call.outputs)),
            turns,
            timings.spread(call),
            code,
            holds.index(True),
            [*arguments, *(f"{size} = {value}" for size, value in values.items())],
        )


def _branches(function: Function) -> Iterator[tuple[Node, Function]]:
    """The bodies that tests on sizes choose among. The first whose test holds is the one."""
    checks = tuple(s for s in function.body if isinstance(s, Assert))
    body: Body = tuple(s for s in function.body if not isinstance(s, Assert))
    while len(body) == 1 and isinstance(test := body[0], If) and test.orelse:
        if test.condition.reads:
            break
        yield test.condition, replace(function, body=(*checks, *test.body))
        body = test.orelse
    yield TRUE, replace(function, body=(*checks, *body))
