"""Loop functions to kernels: prepare, generate source, and compile what the cache lacks.

Numba is imported only when something must be compiled.
"""

import hashlib
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import llvmlite
import ml_dtypes
import numpy as np

from refcomp.ir.statements import Function
from refcomp.lowering.codegen.compile_queue import CompileJob
from refcomp.lowering.codegen.source import PythonSource
from refcomp.lowering.target import Target
from refcomp.lowering.target_kinds import resolved
from refcomp.runtime import cache as kernel_cache
from refcomp.runtime import host
from refcomp.runtime.garbage_collector import collecting_seldom
from refcomp.runtime.kernel import Kernel

Progress = Callable[[int, int], object]


def source_of(function: Function, target: Target, strict: bool = False) -> PythonSource:
    """The source of a lowered function, in the language of the target."""
    from refcomp.lowering.pipeline import prepare

    if target.traits.is_gpu:
        return resolved(target.traits.write)(function, strict)
    return resolved(target.traits.write)(prepare(function, target, strict), function)


@collecting_seldom()
def compile_functions(
    functions: Iterable[Function],
    target: Target,
    strict: bool = False,
    progress: Callable[[int], object] | None = None,
) -> list[Kernel]:
    """A kernel for each function. Workers compile the first while the later ones are being made."""
    nameless = (replace(function, name="kernel") for function in functions)
    return compile_sources((source_of(f, target, strict) for f in nameless), target, progress)


def compile_sources(
    sources: Iterable[PythonSource], target: Target, progress: Callable[[int], object] | None = None
) -> list[Kernel]:
    """A kernel for each source. Equal sources share one. `progress` is told how many are ready."""
    symbols: list[str] = []
    keys: dict[str, str] = {}
    kernels: dict[str, Kernel] = {}

    def misses() -> Iterator[CompileJob]:
        for source in sources:
            key = cache_key(target, source.text)
            symbols.append(symbol := f"refcomp_{key[:24]}")
            if symbol not in keys:
                keys[symbol] = key
                if kernel := kernel_cache.get(key):
                    kernels[symbol] = kernel
                else:
                    yield CompileJob(source, symbol, target)

    def deliver(job: CompileJob, code: bytes) -> None:
        source, symbol, _ = job
        kernel = Kernel(code, symbol, source.signature, source.messages, source.calls_python)
        kernels[symbol] = kernel
        kernel_cache.put(keys[symbol], kernel)
        if progress:
            progress(len(symbols) - len(keys) + len(kernels))

    if target.traits.is_gpu:  # its code is its source, which the driver compiles on loading
        for job in misses():
            deliver(job, job.source.text.encode())
    else:
        resolved(target.traits.compiler).compile_all(misses(), deliver)
    return [kernels[symbol] for symbol in symbols]


def cache_key(target: Target, *parts: str) -> str:
    """A key for `refcomp.runtime.cache`: `parts`, the CPU, and the compiler as it is today."""
    traits = target.traits
    settings = resolved(traits.compiler).settings() if traits.is_native else target.limits
    machine = target.kind, target.triple, target.cpu, target.features
    return hashlib.sha256(ascii((_fingerprint(), settings, machine, parts)).encode()).hexdigest()


@cache
def _fingerprint() -> str:
    """A digest of what turns source into machine code: the libraries, and refcomp's own files."""
    numba, own = find_spec("numba"), Path(host.__file__).parents[1]
    paths = [Path(numba.origin).with_name("_version.py")] if numba and numba.origin else []
    paths += [*(here := Path(__file__).parent).glob("*.py"), *here.glob("c/*.py")]
    paths += [here.with_name("target.py"), *own.glob("ir/*.py"), *own.glob("runtime/*.py")]
    versions = sys.version, llvmlite.__version__, np.__version__, ml_dtypes.__version__
    digest = hashlib.sha256(ascii(versions).encode())
    for path in sorted(paths):
        digest.update(path.read_bytes())
    return digest.hexdigest()
