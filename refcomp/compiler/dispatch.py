"""Finds the Plan that serves a call, and has another compiled if none does.

A size is open from the start if the model says so, and otherwise from the first call that changes
it. One Plan then serves all its values, unless a call breaks a guard. The next trace is told what
that call saw, so it assumes otherwise.
"""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from refcomp.compiler.trace import Trace
from refcomp.errors import ArgumentError
from refcomp.runtime.executor import Array, BrokenGuard, Executor, Watch
from refcomp.runtime.garbage_collector import give_back_memory

KEPT_PLANS = 16
_MANY_CALLS = 128  # of a plan that leaves enough behind to be worth collecting
_MOST_TRACES = 1000  # for one call; each ends at a later guard than the last

Dimension = tuple[int, int]  # the number of an input, and an axis
Result = TypeVar("Result")


@dataclass(frozen=True)
class Request:
    """What a trace must serve. `arrays` are the inputs of a call, and `signature` all else of it.

    `changing` has each dimension that has had several sizes, with its extent in each earlier Plan.
    `observed` has values that data gave, by the keys of their reads, and `doubted` the label of
    each guard that has failed.
    """

    signature: Hashable
    arrays: Sequence[Any]
    are_blank: bool = False  # then only their shapes mean anything
    changing: Mapping[Dimension, Hashable] = field(default_factory=dict)
    observed: dict[str, int] = field(default_factory=dict)
    doubted: frozenset[str] = frozenset()


class Dispatcher:
    """Any number of threads may call it. One that needs no new Plan never waits for a compile.

    `stored` gives the executors that an earlier process left for a signature.
    """

    def __init__(
        self,
        trace: Callable[[Request], Trace],
        compile_trace: Callable[[Trace, Hashable], Executor],
        stored: Callable[[Hashable], Sequence[Executor]] = lambda signature: (),
    ) -> None:
        self._trace, self._compile, self._stored = trace, compile_trace, stored
        self._executors: dict[Hashable, tuple[Executor, ...]] = {}  # the latest used come first
        self._locks: dict[int, Any] = defaultdict(threading.RLock)  # a fork's child takes its own

    def prepare(self, request: Request) -> None:
        """Compile for inputs of these shapes, if that needs none of their values."""
        signature = request.signature
        with self._locks[os.getpid()]:
            if not self._known(signature):
                self._compiled(replace(request, are_blank=True))

    def __call__(
        self, request: Request, watch: Watch | None = None
    ) -> tuple[Executor, list[Array]]:
        """The executor that served, and its outputs."""
        return self.serve(request, lambda executor: (executor, executor(request.arrays, watch)))

    def serve(self, request: Request, attempt: Callable[[Executor], Result]) -> Result:
        """What `attempt` gives for the first executor for which it raises no BrokenGuard."""
        signature, arrays = request.signature, request.arrays
        failures: dict[Executor, BrokenGuard] = {}
        for _ in range(_MOST_TRACES):
            executor = self._untried(signature, failures) or self._new(signature, arrays, failures)
            try:
                result = attempt(executor)
            except BrokenGuard as failure:
                failures[executor] = failure.with_traceback(None)
                continue
            if failures:
                self._keep(signature, executor)
            return result
        raise ArgumentError(f"no plan serves these inputs: {failures[executor]}")

    def _untried(self, signature: Hashable, failed: dict[Executor, BrokenGuard]) -> Executor | None:
        return next((e for e in self._executors.get(signature, ()) if e not in failed), None)

    def _known(self, signature: Hashable) -> tuple[Executor, ...]:
        if signature not in self._executors:
            self._executors[signature] = tuple(self._stored(signature))
            _tidy_after(self._executors[signature])
        return self._executors[signature]

    def _keep(self, signature: Hashable, executor: Executor) -> None:
        others = (other for other in self._executors.get(signature, ()) if other is not executor)
        self._executors[signature] = (executor, *others)[:KEPT_PLANS]

    def _new(
        self, signature: Hashable, arrays: Sequence[Array], failures: dict[Executor, BrokenGuard]
    ) -> Executor:
        with self._locks[os.getpid()]:
            known = self._known(signature)
            if found := self._untried(signature, failures):  # another thread has made it
                return found
            request = Request(signature, arrays, changing=_changing(known, arrays))
            for failure in failures.values():
                observed = {**request.observed, **failure.observed}
                request = replace(
                    request, observed=observed, doubted=request.doubted | {failure.label}
                )
            executor = self._compiled(request)
            assert executor is not None
            return executor

    def _compiled(self, request: Request) -> Executor | None:
        """A probe is not kept, and without values to read it is not even compiled."""
        trace = self._trace(request)
        if trace.is_probe:
            return None if request.are_blank else self._compile(trace, request.signature)
        self._keep(request.signature, executor := self._compile(trace, request.signature))
        del trace
        _tidy_after([executor])
        return executor


def _tidy_after(executors: Sequence[Executor]) -> None:
    if any(len(executor.plan.calls) >= _MANY_CALLS for executor in executors):
        give_back_memory()


def _changing(executors: Sequence[Executor], arrays: Sequence[Array]) -> dict[Dimension, Hashable]:
    found: dict[Dimension, Hashable] = {}
    for number, array in enumerate(arrays):
        for axis, size in enumerate(array.shape):
            earlier = tuple(executor.plan.inputs[number].shape[axis] for executor in executors)
            if any(extent != size for extent in earlier):
                found[number, axis] = earlier
    return found
