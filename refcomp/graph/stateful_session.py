"""A session that keeps a model's state from each call to the next."""

import threading
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from refcomp.errors import ArgumentError
from refcomp.graph.declarations import contradictions, warn_of
from refcomp.graph.input_checks import checked_feeds, named_inputs
from refcomp.graph.network_trace import nested, request_for
from refcomp.graph.session import Runner, Session
from refcomp.graph.state import without_state
from refcomp.graph.values import Value
from refcomp.runtime.executor import Array, BrokenGuard, Executor
from refcomp.runtime.state import State


class _InPlan(NamedTuple):
    """The state in the memory of the plan that served last, for other inputs of `signature`."""

    executor: Executor
    state: State
    signature: Hashable


class StatefulSession:
    """Its calls take turns. Where no one plan runs the model, the state is plain arrays."""

    def __init__(self, session: Session, arrays: Mapping[str, Array] | None = None) -> None:
        self._session, self._pairs, self._lock = session, session.state, threading.Lock()
        self.graph, self._warned = without_state(session.graph, self._pairs), set[str]()
        self._held: _InPlan | dict[str, Array] = dict(arrays or {})
        self._numbers = {port.name: n for n, port in enumerate(session.graph.outputs)}

    def arrays(self) -> dict[str, Array]:
        """A copy of the state, by the names of its inputs."""
        with self._lock:
            return self._copies()

    def fork(self) -> "StatefulSession":
        return StatefulSession(self._session, self.arrays())

    def run(self, inputs: Any) -> list[Value]:
        """The outputs that are not state. An input that is state replaces what is held."""
        named = named_inputs(inputs, self.graph, self._session.graph)
        with self._lock:
            if isinstance(self._held, _InPlan) and self._pairs.keys().isdisjoint(named):
                feeds = checked_feeds(self.graph, named)
                if (outputs := self._advance(self._held, feeds)) is not None:
                    return self._passed_on(feeds, outputs)
            given = {**self._copies(but=named), **named}
            if missing := [name for name in self._pairs if name not in given]:
                raise ArgumentError(
                    f"the state {missing[0]!r} has no value yet. Feed all the state in the first "
                    "call; a cache may have 0 rows"
                )
            feeds = checked_feeds(self._session.graph, given)
            return self._passed_on(feeds, self._start(feeds))

    def _advance(self, held: _InPlan, feeds: Mapping[str, Value]) -> list[Value] | None:
        """None if the plan that has the state does not serve this call."""
        request = request_for(feeds)
        if request.signature != held.signature:
            return None
        try:
            outputs = held.executor.advance(held.state, request.arrays)
        except BrokenGuard:
            return None
        return nested(held.executor.plan.nesting, outputs)

    def _start(self, feeds: Mapping[str, Value]) -> list[Value]:
        runner = self._session.runner
        if isinstance(runner, Runner):
            executor, state, outputs = runner.start(feeds)
            others = {name: value for name, value in feeds.items() if name not in self._pairs}
            self._held = _InPlan(executor, state, request_for(others).signature)
        else:
            outputs = runner.run(feeds)
            self._held = {name: outputs[self._numbers[out]] for name, out in self._pairs.items()}
        return outputs  # type: ignore[no-any-return]

    def _passed_on(self, feeds: Mapping[str, Value], outputs: list[Value]) -> list[Value]:
        outputs = [outputs[self._numbers[port.name]] for port in self.graph.outputs]
        warn_of(contradictions(self.graph, feeds, outputs), self._warned)
        return outputs

    def _copies(self, but: Mapping[str, Any] | tuple[()] = ()) -> dict[str, Array]:
        if isinstance(self._held, dict):
            return {name: array.copy() for name, array in self._held.items() if name not in but}
        executor, state, _ = self._held
        slots = (slot for slot in executor.plan.state if slot.entry.name not in but)
        return {slot.entry.name: state.array(slot) for slot in slots}
