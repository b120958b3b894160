"""`check` and `explain` for one call of a jitted function, on the trace that serves that call."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from refcomp import oracle
from refcomp.checking.kernel_calls import RunCheck
from refcomp.checking.models import ModelReport, median_seconds
from refcomp.checking.observation import ObservedPlan
from refcomp.checking.outputs import named_differences
from refcomp.compiler.planner import plan_trace
from refcomp.compiler.trace import Trace
from refcomp.explorer import Explanation, explain
from refcomp.functions.array_libraries import ArrayLibrary
from refcomp.functions.operators import Operator
from refcomp.kernels.scheduling import auto_schedule
from refcomp.oracle.estimation import perturbed
from refcomp.te import PlaceholderOp, Tensor


def _traced(
    operator: Operator, library: ArrayLibrary, given: list[Any]
) -> tuple[Trace, dict[Any, Any]]:
    arrays, call = operator.prepare(library, given)
    return call.trace, dict(zip(call.trace.inputs, map(library.as_numpy, arrays), strict=True))


def check_call(operator: Operator, library: ArrayLibrary, given: list[Any]) -> ModelReport:
    """As for a model: each graph pass, each kernel in its real memory, and then the results."""
    trace, feeds = _traced(operator, library, given)
    strict, arrays = operator.options.strict, [*feeds.values()]
    observed = ObservedPlan(trace, operator.options.target, strict)
    observed.executor(arrays, check := RunCheck(observed, strict))
    check.finish(arrays, observed.executor(arrays))
    results = operator.run(library, given)
    outputs = [*map(library.as_numpy, [results] if trace.nesting is None else results)]
    names = [f"result {number}" for number in range(len(outputs))]
    expected, noisy = (
        oracle.evaluate(trace.results, feeds),
        partial(perturbed, trace.results, feeds),
    )
    found = named_differences(names, outputs, expected, noisy)  # type: ignore[arg-type]
    return ModelReport(
        {tensor.name: array.shape for tensor, array in feeds.items()},
        check.kernels,
        {difference.name: difference.error for difference in found},
        median_seconds(lambda: operator.run(library, given)),
        regions={},
        passes=tuple(dict.fromkeys(rewrite.name for rewrite in observed.rewrites)),
        undecided=tuple(difference.name for difference in found if not difference.is_decided),
    )


def explain_call(operator: Operator, library: ArrayLibrary, given: list[Any]) -> Explanation:
    """What the graph passes leave is shown as one program, though it may run as several kernels."""
    trace, feeds = _traced(operator, library, given)
    target, strict = operator.options.target, operator.options.strict
    passed: list[Sequence[Tensor]] = [trace.outputs]
    plan = plan_trace(trace, target, strict, lambda name, outputs: passed.append(outputs))
    outputs = [t for t in dict.fromkeys(passed[-1]) if not isinstance(t.op, PlaceholderOp)]
    schedule = trace.schedule or auto_schedule(outputs, target, strict)
    found = explain(schedule, [*trace.inputs, *outputs], target, inputs=feeds, strict=strict)
    remark = f"A real call runs this work as {len(plan.calls)} kernels, and not as one."
    return found.with_remark(remark) if len(plan.calls) > 1 else found
