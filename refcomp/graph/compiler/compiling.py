"""From a blueprint's workloads to loop functions and to native kernels."""

import hashlib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path

from refcomp.graph.compiler.blueprint import Blueprint
from refcomp.graph.compiler.workloads import Workload
from refcomp.ir.statements import Function
from refcomp.kernels.scheduling import Choices, auto_schedule
from refcomp.lowering import pipeline
from refcomp.lowering.codegen.compiling import Progress, cache_key, compile_functions
from refcomp.lowering.target import Target
from refcomp.runtime import cache as kernel_cache
from refcomp.runtime.host import thread_count
from refcomp.runtime.kernel import Kernel

Picks = Mapping[str, Mapping[str, int]]  # for a workload's key, what a tuner chose


def lower_workload(
    workload: Workload, target: Target, strict: bool, picks: Mapping[str, int] | None = None
) -> Function:
    """Its parameters are the inputs and then the outputs."""
    inputs, outputs = workload.definition
    schedule = auto_schedule(outputs, target, strict, Choices(picks))
    return pipeline.lower(schedule, [*inputs, *outputs], "kernel", strict)


def lower_steps(blueprint: Blueprint, picks: Picks | None = None) -> list[Function]:
    """A function for each step. Equal workloads get the same object."""
    distinct = {step.workload.key: step.workload for step in blueprint.steps}
    functions = {
        key: lower_workload(workload, blueprint.target, blueprint.strict, (picks or {}).get(key))
        for key, workload in distinct.items()
    }
    return [functions[step.workload.key] for step in blueprint.steps]


def compile_steps(
    blueprint: Blueprint, picks: Picks | None = None, progress: Progress | None = None
) -> list[Kernel]:
    """A kernel for each step. One that the cache knows by its workload is not even lowered."""
    target, strict, picks = blueprint.target, blueprint.strict, picks or {}
    distinct = {step.workload.key: step.workload for step in blueprint.steps}
    settings = f"{_fingerprint()} {thread_count()} {strict}"
    entries = {
        key: cache_key(target, settings, key, str(sorted(picks.get(key, {}).items())))
        for key in distinct
    }
    kernels = {key: kernel for key in distinct if (kernel := kernel_cache.get(entries[key]))}
    missing = [key for key in distinct if key not in kernels]
    functions = [lower_workload(distinct[key], target, strict, picks.get(key)) for key in missing]
    compiled = compile_functions(functions, target, strict, progress)
    for key, kernel in zip(missing, compiled, strict=True):
        kernels[key] = kernel
        kernel_cache.put(entries[key], kernel)
    return [kernels[step.workload.key] for step in blueprint.steps]


@cache
def _fingerprint() -> str:
    """A digest of all the source that stands between a workload and its kernel."""
    digest = hashlib.sha256()
    for package in ("ir", "te", "lowering", "kernels.scheduling"):
        for path in sorted(Path(str(files(f"refcomp.{package}"))).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()
