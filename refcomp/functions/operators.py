"""An operator is a function whose constants are settled, so that it takes nothing but arrays.

The first call with some shapes asks the dispatcher for a Plan, and notes all that follows from the
shapes. A later one only allocates its results and hands over addresses.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

from refcomp import te
from refcomp.compiler.dispatch import Dispatcher, Request
from refcomp.compiler.kernel_builder import compile_trace
from refcomp.compiler.plan_cache import PlanCache
from refcomp.compiler.trace import Trace
from refcomp.errors import ArgumentError, ExprError, ScheduleError
from refcomp.functions.array_libraries import ArrayLibrary
from refcomp.functions.function_trace import (
    ArrayType,
    FunctionDefinition,
    trace_function,
    trace_key,
    updated_inputs,
)
from refcomp.ir.dtypes import canonical
from refcomp.lowering.target import Target
from refcomp.runtime.executor import Executor, Layout
from refcomp.runtime.garbage_collector import collecting_seldom

ARRAY = ...  # stands in for an array among the arguments
_MOST_PREPARED = 1024

# Each JitFunction by its `token`, since `torch.compile` can carry only plain values.
jit_functions: WeakValueDictionary[str, Any] = WeakValueDictionary()


@dataclass(frozen=True)
class JitOptions:
    """Those of `jit`."""

    target: Target
    strict: bool = False
    schedule: Callable[[Any], te.Schedule] | None = None


class PreparedCall(NamedTuple):
    """How to call on arrays of some shapes and dtypes. `results` has those of the results."""

    executor: Executor
    layout: Layout
    results: list[tuple[tuple[int, ...], Any]]
    trace: Trace
    updated: dict[int, int]  # as from `updated_inputs`


class Operator:
    """`derived` has what others have made of it, such as the operators of its gradients."""

    def __init__(self, definition: FunctionDefinition, options: JitOptions) -> None:
        self.definition, self.options = definition, options
        self.derived: dict[Hashable, Any] = {}
        self._labels = [f"{name} in {definition.name}" for name in definition.inputs]
        self._dispatcher = Dispatcher(self.trace, self._compile)
        self._traces: WeakKeyDictionary[Executor, Trace] = WeakKeyDictionary()
        self._prepared: dict[Hashable, PreparedCall] = {}

    def run(self, library: ArrayLibrary, given: Sequence[Any], out: list[Any] | None = None) -> Any:
        """The results, in new arrays of `library`, or else written to `out`."""
        arrays, call = self.prepare(library, given)
        if out is None:
            results = [library.empty(shape, dtype) for shape, dtype in call.results]
            call.executor.run_at(call.layout, [*map(library.address, arrays + results)])
        else:
            self._write(library, call, arrays, results := out)
        return results[0] if call.trace.nesting is None else tuple(results)

    def prepare(
        self, library: ArrayLibrary, given: Sequence[Any]
    ) -> tuple[list[Any], PreparedCall]:
        """The arrays as a kernel takes them, and how to call on them."""
        arrays = [*map(library.dense, given, self._labels)]
        key = library, *[(array.shape, array.dtype) for array in arrays]
        if (call := self._prepared.get(key)) is None:
            if len(self._prepared) >= _MOST_PREPARED:
                self._prepared.clear()
            call = self._prepared[key] = self._new_call(library, arrays)
        return arrays, call

    def operands(self, shapes: Sequence[Any], dtypes: Sequence[Any]) -> list[ArrayType]:
        """From the shapes and dtypes of any library."""
        found = []
        for label, shape, dtype in zip(self._labels, shapes, dtypes, strict=True):
            try:
                found.append(ArrayType(tuple(shape), canonical(dtype)))
            except ExprError:
                raise ArgumentError(f"{label} has the dtype {dtype}, which refcomp lacks") from None
        return found

    def trace(self, request: Request) -> Trace:
        with collecting_seldom():
            trace = trace_function(self.definition, request)
        if self.options.target.traits.runs_definitions:
            return replace(trace, schedule=te.create_schedule(trace.results))
        if not self.options.schedule:
            return trace
        results = trace.results[0] if trace.nesting is None else tuple(trace.results)
        if not isinstance(schedule := self.options.schedule(results), te.Schedule):
            raise ScheduleError(
                f"the schedule= of {self.definition.name} must return a schedule, such as "
                f"te.create_schedule gives, not {schedule!r}"
            )
        return replace(trace, schedule=schedule)

    def _new_call(self, library: ArrayLibrary, arrays: Sequence[Any]) -> PreparedCall:
        operands = self.operands([x.shape for x in arrays], [x.dtype for x in arrays])
        shapes = [operand.shape for operand in operands]
        request = Request(tuple((len(shape), dtype) for shape, dtype in operands), operands)
        executor, layout = self._dispatcher.serve(request, lambda e: (e, e.layout_for(shapes)))
        trace = self._traces[executor]
        dtypes = [library.dtype(tensor.dtype) for tensor in trace.results]
        results = [*zip(layout.outputs, dtypes, strict=True)]
        return PreparedCall(executor, layout, results, trace, updated_inputs(trace))

    def _compile(self, trace: Trace, signature: Hashable) -> Executor:
        target, strict = self.options.target, self.options.strict
        if target.traits.uses_llvm and (key := trace_key(trace)):
            cache = PlanCache(key, {}, target.for_host(), strict)
            stored, keep = cache.load(()), partial(cache.save, ())
            executor = stored[0] if stored else compile_trace(trace, target, strict, keep=keep)
        else:
            executor = compile_trace(trace, target, strict)
        self._traces[executor] = trace
        return executor

    def _write(
        self, library: ArrayLibrary, call: PreparedCall, arrays: list[Any], out: list[Any]
    ) -> None:
        """Kernels write straight to an array of `out`, unless that could disturb what they read."""
        name, what = self.definition.name, f"out in {self.definition.name}"
        if len(out) != len(call.results):
            raise ArgumentError(
                f"{name} has {len(call.results)} results, but out has {len(out)} arrays. "
                "Put None for a result that needs none"
            )
        targets = [None if value is None else library.writable(value, what) for value in out]
        spans = [None if array is None else library.span(array) for array in arrays + targets]
        results = []
        for number, (target, wanted) in enumerate(zip(targets, call.results, strict=True)):
            if target is not None and (found := (tuple(target.shape), target.dtype)) != wanted:
                raise ArgumentError(
                    f"{what} has the shape {found[0]} and the dtype {found[1]}, "
                    f"but the result has {wanted[0]} and {wanted[1]}"
                )
            is_direct = target is not None and library.dense(target, what) is target
            if is_direct and _is_apart(spans, len(arrays) + number, call.updated.get(number)):
                results.append(target)
            else:
                results.append(library.empty(*wanted))
        call.executor.run_at(call.layout, [*map(library.address, arrays + results)])
        for number, (target, result) in enumerate(zip(targets, results, strict=True)):
            if target is None:
                out[number] = result
            elif target is not result:
                target[...] = result


def _is_apart(spans: Sequence[Any], own: int, base: int | None) -> bool:
    """Whether one span of memory meets none of the others, except for being just that of `base`."""
    start, end = spans[own]
    others = (s for n, s in enumerate(spans) if s and n != own and (n, s) != (base, spans[own]))
    return not any(low < end and start < high for low, high in others)
