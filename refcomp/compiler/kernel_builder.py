"""From a plan's workloads to loop functions and to native kernels."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from refcomp.compiler.planner import PassWatch, plan_trace
from refcomp.compiler.rewrite import operations
from refcomp.compiler.trace import Trace
from refcomp.compiler.workloads import Workload
from refcomp.ir.statements import Function
from refcomp.kernels.scheduling import Choices, schedule_with
from refcomp.kernels.scheduling.records import Picks, Records
from refcomp.kernels.scheduling.scheduler import tuned_picks
from refcomp.lowering import pipeline
from refcomp.lowering.builders import build_function
from refcomp.lowering.codegen.compile_queue import workers_ahead
from refcomp.lowering.codegen.kernel_compiler import cache_key, compile_functions
from refcomp.lowering.target import Target
from refcomp.runtime import cache as kernel_cache
from refcomp.runtime.devices.programs import functions_of
from refcomp.runtime.executor import Executor
from refcomp.runtime.garbage_collector import collecting_seldom
from refcomp.runtime.host import thread_count
from refcomp.runtime.kernel import Kernel
from refcomp.runtime.object_loader import Library
from refcomp.runtime.plans import Plan
from refcomp.runtime.progress import Report, progress_bar, silent
from refcomp.te import Tensor

_OPERATIONS_FOR_A_WORKER = 64

Keep = Callable[[Plan, Mapping[str, Kernel]], object]


@contextmanager
def compiling(outputs: Sequence[Tensor], target: Target) -> Iterator[None]:
    """Stands around a whole compile, so that workers start while the graph passes run."""
    worth = len(operations(outputs)) // _OPERATIONS_FOR_A_WORKER if target.traits.uses_llvm else 0
    with workers_ahead(worth), collecting_seldom():
        yield


def lower_workload(
    workload: Workload, target: Target, strict: bool, picks: Picks | None = None
) -> Function:
    """Its parameters are the inputs, the outputs, and then the open sizes."""
    outputs = workload.definition[1]
    schedule = workload.schedule or schedule_with(Choices(picks), outputs, target, strict)
    return pipeline.lower(schedule, workload.arguments, "kernel", strict)


def workloads_of(plan: Plan) -> dict[str, Workload]:
    """One for each key."""
    return {call.source.workload.key: call.source.workload for call in plan.calls}


def _picks(plan: Plan, target: Target, strict: bool, records: Records | None) -> dict[str, Picks]:
    """What the tuner chose, by the key of each workload."""
    return {
        key: tuned_picks(key, workload.definition[1], target, strict, records) if records else {}
        for key, workload in workloads_of(plan).items()
    }


def lower_plan(
    plan: Plan, target: Target, strict: bool, records: Records | None = None
) -> dict[str, Function]:
    """A function for the key of each workload."""
    picks = _picks(plan, target, strict, records)
    return {k: lower_workload(w, target, strict, picks[k]) for k, w in workloads_of(plan).items()}


def compile_plan(
    plan: Plan,
    target: Target,
    strict: bool,
    records: Records | None = None,
    report: Report = silent,
) -> tuple[Plan, dict[str, Kernel]]:
    """The plan with its real symbols, and their kernels. One in the cache is not even lowered."""
    picks, distinct = _picks(plan, target, strict, records), workloads_of(plan)
    settings = f"{source_digest()} {thread_count()} {strict}"
    automatic = [key for key, workload in distinct.items() if not workload.schedule]
    entries = {k: cache_key(target, settings, k, str(sorted(picks[k].items()))) for k in automatic}
    kernels = {key: kernel for key in entries if (kernel := kernel_cache.get(entries[key]))}
    missing = [key for key in distinct if key not in kernels]
    functions = (lower_workload(distinct[key], target, strict, picks[key]) for key in missing)
    report("Compiling kernels", 0, len(missing))
    compiled = compile_functions(
        functions, target, strict, lambda done: report("Compiling kernels", done, len(missing))
    )
    for key, kernel in zip(missing, compiled, strict=True):
        kernels[key] = kernel
        if key in entries:
            kernel_cache.put(entries[key], kernel)
    return with_symbols(plan, kernels), {kernel.symbol: kernel for kernel in kernels.values()}


def with_symbols(plan: Plan, kernels: Mapping[str, Any]) -> Plan:
    """`kernels` has, by the key of each workload, what has its `symbol` and its `messages`."""
    return plan.with_calls(
        lambda c: replace(c, symbol=kernels[c.symbol].symbol, messages=kernels[c.symbol].messages)
    )


def compile_trace(
    trace: Trace,
    target: str | Target = "numba",
    strict: bool = False,
    records: Records | None = None,
    watch: PassWatch | None = None,
    keep: Callable[[Plan], Keep] | None = None,
) -> Executor:
    """The whole way, for this process.

    `keep` stores the plan's weights while its kernels compile, and gives what stores the rest.
    Like one that is read back, such a plan can only be run: its definitions are let go of.
    """
    target = Target.parse(target)
    is_native = target.traits.is_native
    target = target.for_host() if is_native else target
    with compiling(trace.outputs, target), progress_bar() as report:
        plan = plan_trace(trace, target, strict, watch, report)
        if not (is_native or target.device):
            workloads = workloads_of(plan)
            modules = {
                key: build_function(function, target, strict, workloads[key].arguments)
                for key, function in lower_plan(plan, target, strict, records).items()
            }
            return Executor(plan, modules.__getitem__)
        with ThreadPoolExecutor(1) as aside:
            keeping = aside.submit(keep, plan) if keep else None
            plan, kernels = compile_plan(plan, target, strict, records, report)
        if keeping:
            keeping.result()(plan, kernels)
            plan = plan.with_calls(lambda call: replace(call, source=None))
        return linked(plan, kernels, target)


def linked(plan: Plan, kernels: Mapping[str, Kernel], target: Target) -> Executor:
    if target.traits.is_gpu:
        texts = {symbol: kernel.code.decode() for symbol, kernel in kernels.items()}
        return Executor(plan, functions_of(plan, texts, target.open_device()).__getitem__)
    return Executor(plan, Library([kernel.code for kernel in kernels.values()], kernels).address)


@cache
def source_digest(*others: str) -> str:
    """Of all the source that stands between a workload and its kernel, and of other packages."""
    digest = hashlib.sha256()
    for package in ("ir", "te", "lowering", "kernels.scheduling", *others):
        for path in sorted(Path(str(files(f"refcomp.{package}"))).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()
