"""From a blueprint's workloads to loop functions and to native kernels."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from pathlib import Path

from refcomp.compiler.pipeline import Blueprint
from refcomp.compiler.rewrite import operations
from refcomp.compiler.workloads import Workload
from refcomp.ir.statements import Function
from refcomp.kernels.scheduling import Choices, schedule_with
from refcomp.kernels.scheduling.records import Picks, Records
from refcomp.kernels.scheduling.scheduler import tuned_picks
from refcomp.lowering import pipeline
from refcomp.lowering.codegen.compile_queue import workers_ahead
from refcomp.lowering.codegen.kernel_compiler import Progress, cache_key, compile_functions
from refcomp.lowering.target import Target
from refcomp.runtime import cache as kernel_cache
from refcomp.runtime.collector import collecting_seldom
from refcomp.runtime.host import thread_count
from refcomp.runtime.kernel import Kernel
from refcomp.te import Tensor

_OPERATIONS_FOR_A_WORKER = 64


@contextmanager
def compiling(outputs: Sequence[Tensor], target: Target) -> Iterator[None]:
    """Stands around a whole compile, so that workers start while the graph passes run."""
    worth = len(operations(outputs)) // _OPERATIONS_FOR_A_WORKER if target.kind == "numba" else 0
    with workers_ahead(worth), collecting_seldom():
        yield


def lower_workload(
    workload: Workload, target: Target, strict: bool, picks: Picks | None = None
) -> Function:
    """Its parameters are the inputs and then the outputs."""
    inputs, outputs = workload.definition
    schedule = schedule_with(Choices(picks), outputs, target, strict)
    return pipeline.lower(schedule, [*inputs, *outputs], "kernel", strict)


def _picks(blueprint: Blueprint, records: Records | None) -> dict[str, Picks]:
    """What the tuner chose, by the key of each workload."""
    if records is None:
        return {}
    target, strict = blueprint.target, blueprint.strict
    return {
        key: tuned_picks(key, workload.definition[1], target, strict, records)
        for key, workload in blueprint.workloads.items()
    }


def lower_steps(blueprint: Blueprint, records: Records | None = None) -> list[Function]:
    """A function for each step. Equal workloads get the same object."""
    picks = _picks(blueprint, records)
    functions = {
        key: lower_workload(workload, blueprint.target, blueprint.strict, picks.get(key))
        for key, workload in blueprint.workloads.items()
    }
    return [functions[step.workload.key] for step in blueprint.steps]


def compile_steps(
    blueprint: Blueprint, records: Records | None = None, progress: Progress | None = None
) -> list[Kernel]:
    """A kernel for each step. One that the cache knows by its workload is not even lowered."""
    target, strict, picks = blueprint.target, blueprint.strict, _picks(blueprint, records)
    distinct = blueprint.workloads
    settings = f"{source_digest()} {thread_count()} {strict}"
    entries = {
        key: cache_key(target, settings, key, str(sorted(picks.get(key, {}).items())))
        for key in distinct
    }
    kernels = {key: kernel for key in distinct if (kernel := kernel_cache.get(entries[key]))}
    missing = [key for key in distinct if key not in kernels]
    functions = (lower_workload(distinct[key], target, strict, picks.get(key)) for key in missing)
    report = progress and (lambda done: progress(done, len(missing)))
    compiled = compile_functions(functions, target, strict, report)
    for key, kernel in zip(missing, compiled, strict=True):
        kernels[key] = kernel
        kernel_cache.put(entries[key], kernel)
    return [kernels[step.workload.key] for step in blueprint.steps]


@cache
def source_digest(*others: str) -> str:
    """Of all the source that stands between a workload and its kernel, and of other packages."""
    digest = hashlib.sha256()
    for package in ("ir", "te", "lowering", "kernels.scheduling", *others):
        for path in sorted(Path(str(files(f"refcomp.{package}"))).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()
