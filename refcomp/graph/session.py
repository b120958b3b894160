"""A network made ready to run on one target: inputs checked, plans compiled and kept."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

from refcomp.compiler.dispatch import Dispatcher, Request
from refcomp.compiler.kernel_builder import compile_trace
from refcomp.compiler.plan_cache import PlanCache, names_of
from refcomp.compiler.trace import Trace
from refcomp.graph import network_json
from refcomp.graph.declarations import contradictions, warn_of
from refcomp.graph.input_checks import blank_inputs, checked_feeds
from refcomp.graph.ir import Network
from refcomp.graph.network_trace import evaluate_network, nested, request_for, trace_network
from refcomp.graph.offloading.backends import OffloadBackend
from refcomp.graph.offloading.partitioned_run import MixedRunner
from refcomp.graph.operator_lookup import are_built_in, check_support, reachable_graphs
from refcomp.graph.state import StatePairs, with_state
from refcomp.graph.values import Value
from refcomp.kernels.scheduling.keys import digest
from refcomp.kernels.scheduling.records import Records
from refcomp.lowering.target import Target
from refcomp.runtime import large_cache
from refcomp.runtime.executor import Executor, Watch
from refcomp.runtime.state import State

FEWEST_CACHED_NODES = 24  # a smaller graph is planned about as soon as it is read back

Compile = Callable[[Trace], Executor]


class Runner:
    """Runs a network on inputs that are already checked. `compile_trace` makes each plan."""

    def __init__(
        self,
        network: Network,
        compile_trace: Callable[..., Executor],
        cache: PlanCache | None = None,
        state: StatePairs | None = None,
    ) -> None:
        def traced(request: Request) -> Trace:
            return with_state(trace_network(network, request), network.graph, state or {})

        def compiled(trace: Trace, signature: Hashable) -> Executor:
            if cache is None or trace.is_probe:
                return compile_trace(trace)
            return compile_trace(trace, keep=partial(cache.save, signature))

        stored = cache.load if cache else lambda signature: ()
        self._dispatch = Dispatcher(traced, compiled, stored)

    def prepare(self, blanks: Mapping[str, Value]) -> None:
        self._dispatch.prepare(request_for(blanks))

    def run(self, feeds: Mapping[str, Value], watch: Watch | None = None) -> list[Value]:
        executor, outputs = self._dispatch(request_for(feeds), watch)
        return nested(executor.plan.nesting, outputs)

    def start(self, feeds: Mapping[str, Value]) -> tuple[Executor, State, list[Value]]:
        """The same, but the outputs that are state stay with the executor that served."""
        request = request_for(feeds)
        executor, state, outputs = self._dispatch.serve(
            request, lambda executor: (executor, *executor.start(request.arrays))
        )
        return executor, state, nested(executor.plan.nesting, outputs)


class _OracleRunner:
    def __init__(self, network: Network) -> None:
        self._network = network

    def prepare(self, blanks: Mapping[str, Value]) -> None:
        """Nothing is compiled, but a model that does not fit its own shapes is refused now."""
        trace_network(self._network, request_for(blanks, are_blank=True))

    def run(self, feeds: Mapping[str, Value], watch: Watch | None = None) -> list[Value]:
        return evaluate_network(self._network, feeds)


class Session:
    """Runs a network. It compiles on first use, or `ahead` if the inputs' shapes are fixed.

    One that only ever runs its plans may `remember` them in the cache. One that wants to see
    inside them gives its own `compile_with`. With `state` its plans are those that a
    `StatefulSession` needs, though `run` still takes every input and gives every output.
    """

    def __init__(
        self,
        network: Network,
        target: str | Target = "numba",
        strict: bool = False,
        ahead: bool = True,
        records: Records | None = None,
        backends: Sequence[OffloadBackend] = (),
        remember: bool = False,
        compile_with: Compile | None = None,
        state: StatePairs | None = None,
    ) -> None:
        parsed = Target.parse(target)  # a wrong one should not wait for the first run
        check_support(network)
        compiler = compile_with or partial(
            compile_trace, target=parsed, strict=strict, records=records
        )
        is_kept = remember and parsed.traits.uses_llvm and not any(records or ())

        def runner(part: Network, pairs: StatePairs | None = None) -> Any:
            if parsed.traits.runs_definitions:
                return _OracleRunner(part)
            cache = _cache_for(part, parsed, strict, pairs) if is_kept else None
            return Runner(part, compiler, cache, pairs)

        self.graph, self.state, self._warned = network.graph, state or {}, set[str]()
        self.runner = MixedRunner(network, backends, runner) if backends else runner(network, state)
        if ahead and (blanks := blank_inputs(self.graph)) is not None:
            self.runner.prepare(blanks)

    def run(self, inputs: Any, watch: Watch | None = None) -> list[Value]:
        """The outputs, which share memory with nothing: not the inputs, the model or each other."""
        feeds = checked_feeds(self.graph, inputs)
        outputs: list[Value] = self.runner.run(feeds, watch)
        warn_of(contradictions(self.graph, feeds, outputs), self._warned)
        return outputs


def _cache_for(
    network: Network, target: Target, strict: bool, state: StatePairs | None
) -> PlanCache | None:
    """No key can describe a user's own definition of an operator."""
    nodes = [node for graph in reachable_graphs(network) for node in graph.nodes]
    if len(nodes) < FEWEST_CACHED_NODES or not are_built_in(nodes):
        return None
    text, arrays = network_json.encode(network)
    if sum(array.nbytes for array in arrays.values()) > large_cache.MOST_BYTES:
        return None  # its plans would not fit, so reading every weight for a key is not worth it
    names = names_of([*arrays.values()])
    own = dict(zip(names, arrays.values(), strict=True))
    return PlanCache(digest([text, names, state or {}]), own, target.for_host(), strict)
