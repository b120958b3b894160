"""Checks a run in its real memory: what each kernel was given, and what it made of that.

An error bound is useless after a few dense layers, so it is applied to one kernel at a time, on
the values that the kernels before it really wrote.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from refcomp import oracle
from refcomp.checking.graph_passes import check_passes, same
from refcomp.checking.observation import ObservedCall, ObservedPlan, Sizes, Values, place_of
from refcomp.compiler.trace import AppendRows, Carried
from refcomp.errors import MismatchError
from refcomp.ir.constants import value_at
from refcomp.oracle.evaluation import inputs_of
from refcomp.oracle.scalars import Array
from refcomp.runtime.executor import Run
from refcomp.runtime.plans import Branch, KernelCall, Loop, Steps
from refcomp.te.tensor import ConstantOp, PlaceholderOp, Tensor, dependency_order


class RunCheck:
    """The `Watch` for one run of a plan."""

    def __init__(self, plan: ObservedPlan, strict: bool) -> None:
        self.plan, self._strict, self.kernels = plan, strict, 0
        self._values: Values = {}  # the latest of each tensor that a kernel has read or written
        self._turns = Counter[KernelCall]()
        self._closing = _closing_calls(plan.executor.plan.steps)
        self._fresh: set[Tensor] = set()  # written since the passes were last checked
        self._run: Run | None = None

    def __call__(self, call: KernelCall, run: Run, launch: Callable[[], None]) -> None:
        if self._run is None:
            inputs = zip(self.plan.trace.inputs, self.plan.executor.plan.inputs, strict=True)
            self._values, self._run = {t: run.array(entry).copy() for t, entry in inputs}, run
        seen = self.plan.observe(call, run, launch)
        self._turns[call] += 1
        self.kernels += 1
        # What control flow hands on is written by no kernel. The outputs show a fault in it.
        self._values |= {t: x for t, x in seen.read.items() if self._is_handed_on(t)}
        _check_operands(seen, self._values)
        self._values |= seen.written
        if self._turns[call].bit_count() == 1:  # in a loop, at turns 1, 2, 4, 8 and so on
            self._fresh.update(seen.written)
            if call in self._closing:
                self._check_passes(self._fresh.__contains__, seen.sizes)
        _check_results(seen, self._strict)

    def finish(self, arrays: Sequence[Array], outputs: Sequence[Array]) -> None:
        """Check the passes on the way to the results, and that an ordinary run returns those."""
        self._values |= dict(zip(self.plan.trace.inputs, arrays, strict=True))
        sizes = self.plan.sizes(self._run) if self._run else {}
        results = [
            self.plan.results[self.plan.trace.outputs.index(t)] for t in self.plan.trace.results
        ]
        self._check_passes({*results, *self._fresh}.__contains__, sizes)
        for tensor, result, found in zip(self.plan.trace.results, results, outputs, strict=True):
            is_known = self._can_evaluate(result, sizes, is_current=True)
            if is_known and not same(found, oracle.evaluate(result, self._feeds(result, sizes))):
                raise MismatchError(
                    f"each kernel is right, but a whole run does not return what they wrote "
                    f"for {place_of(tensor.op)}"
                )
        for carried in self.plan.trace.state:
            if carried.axis is not None:
                self._check_growth(carried, outputs[carried.result], sizes)

    def _check_growth(self, carried: Carried, found: Array, sizes: Sizes) -> None:
        """A state that grows is its earlier rows and the new ones, wherever it is read."""
        trace, (before, after), axis = self.plan.trace, carried.views, carried.axis
        (event,) = (
            e for e in trace.events if isinstance(e, AppendRows) and e.target is carried.given
        )
        rows = self.plan.results[trace.outputs.index(event.source)]
        start = value_at(event.start, {var: sizes[var.handle] for var in event.start.vars})  # type: ignore[attr-defined]
        given = self._values[carried.given]
        new = oracle.evaluate(rows, self._feeds(rows, sizes))
        wanted = np.concatenate([given.take(range(start), axis), new], axis)
        pairs = [
            (self._values[x], y) for x, y in ((before, given), (after, wanted)) if x in self._values
        ]
        are_read_right = all(same(x[(*map(slice, y.shape),)], y) for x, y in pairs)
        if not (are_read_right and same(found, wanted)):
            raise MismatchError(
                f"each kernel is right, but the state {carried.given.name!r} does not hold its "
                f"earlier rows and then those of {place_of(rows.op)}"
            )

    def _is_handed_on(self, tensor: Tensor) -> bool:
        return type(tensor.op) is PlaceholderOp and tensor not in set(self.plan.trace.inputs)

    def _feeds(self, result: Tensor, sizes: Sizes) -> dict[Any, Any]:
        known = (tensor for tensor in (result, *result.op.input_tensors) if tensor in self._values)
        return {**sizes, **{tensor: self._values[tensor] for tensor in known}}

    def _can_evaluate(self, tensor: Tensor, sizes: Sizes, is_current: bool = False) -> bool:
        """Whether the run has shown all that lies behind a tensor."""
        near = (tensor, *tensor.op.input_tensors)
        if is_current and any(map(self._is_handed_on, near)):
            return False
        return all(
            (type(op) is not PlaceholderOp or op.output(0) in self._values)
            and all(var.handle in sizes for var in op.variables)  # type: ignore[attr-defined]
            for op in dependency_order([tensor.op], inputs_of)
        )

    def _check_passes(self, is_due: Callable[[Tensor], bool], sizes: Sizes) -> None:
        due = [
            n for n, t in enumerate(self.plan.results) if is_due(t) and self._can_evaluate(t, sizes)
        ]
        rewrites = [replace(r, outputs=[r.outputs[n] for n in due]) for r in self.plan.rewrites]
        given = {t: x for t, x in self._values.items() if type(t.op) is PlaceholderOp}
        self._fresh = set()
        check_passes(rewrites, given, sizes)


def _closing_calls(steps: Steps, is_outermost: bool = True) -> set[KernelCall]:
    """The calls after which control flow may change what the tensors so far were made from."""
    found: set[KernelCall | None] = set()
    last = None
    for step in steps:
        if isinstance(step, KernelCall):
            last = step
        elif isinstance(step, Branch | Loop):
            for body in (step.body, getattr(step, "orelse", ())):
                found |= _closing_calls(body, is_outermost=False)
            found.add(last)
    return {call for call in (*found, None if is_outermost else last) if call}


def _named(call: ObservedCall) -> tuple[str, str]:
    first, *others = call.nodes or [place_of(next(iter(call.written)).op)]
    return first, "".join(f"\n  the same kernel computes {label}" for label in others)


def _check_operands(call: ObservedCall, written: Values) -> None:
    for tensor, found in call.read.items():
        wanted = tensor.op.value if isinstance(tensor.op, ConstantOp) else written.get(tensor)
        if wanted is None or not same(found, wanted):
            first, fused = _named(call)
            raise MismatchError(
                f"the plan for memory is wrong: the kernel of {first} did not get the values of "
                f"{tensor.name}, from {place_of(tensor.op)}{fused}"
            )


def _check_results(call: ObservedCall, strict: bool) -> None:
    """The definitions are the graph's, and not the copy of them that the kernel was built from."""
    outputs, feeds = list(call.written), {**call.sizes, **call.read}
    expectations = oracle.tightened(outputs, feeds, oracle.expect(outputs, feeds, strict))
    for (output, result), expectation in zip(call.written.items(), expectations, strict=True):
        if not (comparison := oracle.compare(result, expectation, output.name)).ok:
            first, fused = _named(call)
            raise MismatchError(
                f"the first kernel to go wrong is that of {first}: {comparison}{fused}"
            )
