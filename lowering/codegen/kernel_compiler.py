"""Loop functions to kernels: prepare, generate source, and compile what the cache lacks.

Numba is imported only when something must be compiled.
"""

import hashlib
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import llvmlite
import ml_dtypes
import numpy as np

from refcomp.ir.statements import Function
from refcomp.lowering.codegen import workers
from refcomp.lowering.codegen.c import object_code
from refcomp.lowering.codegen.c import source as c_source
from refcomp.lowering.codegen.source import Source, generate
from refcomp.lowering.target import Target
from refcomp.runtime import cache as kernel_cache
from refcomp.runtime import host, toolchain
from refcomp.runtime.kernel import Kernel

Progress = Callable[[int, int], object]


def source_of(function: Function, target: Target, strict: bool = False) -> Source:
    """The Python source, or for the `c` target the C source, of a lowered function."""
    from refcomp.lowering.pipeline import prepare

    write = c_source.generate if target.kind == "c" else generate
    return write(prepare(function, target, strict), function)


def compile_functions(
    functions: Sequence[Function],
    target: Target,
    strict: bool = False,
    progress: Progress | None = None,
) -> list[Kernel]:
    """A kernel for each function. `progress(done, total)` counts those that must be compiled."""
    nameless = [replace(function, name="kernel") for function in functions]
    return compile_sources([source_of(f, target, strict) for f in nameless], target, progress)


def compile_sources(
    sources: Sequence[Source], target: Target, progress: Progress | None = None
) -> list[Kernel]:
    """A kernel for each source. Equal sources share one."""
    keys = [cache_key(target, source.text) for source in sources]
    distinct = dict(zip(keys, sources, strict=True))
    kernels = {key: kernel for key in distinct if (kernel := kernel_cache.get(key))}
    misses = {f"refcomp_{key[:24]}": key for key in distinct if key not in kernels}
    jobs = {symbol: distinct[key] for symbol, key in misses.items()}
    compiler = object_code if target.kind == "c" else workers
    for done, (symbol, code) in enumerate(compiler.compile_all(jobs, target), 1):
        source, key = jobs[symbol], misses[symbol]
        kernels[key] = Kernel(code, symbol, source.signature, source.messages, source.calls_python)
        kernel_cache.put(key, kernels[key])
        if progress:
            progress(done, len(jobs))
    return [kernels[key] for key in keys]


def cache_key(target: Target, *parts: str) -> str:
    """A key for `refcomp.runtime.cache`: `parts`, the CPU, and the compiler as it is today."""
    if target.kind == "c":
        settings = toolchain.compiler_identity()
    else:
        settings = ascii(sorted((k, os.environ[k]) for k in os.environ if k.startswith("NUMBA_")))
    machine = target.kind, target.triple, target.cpu, target.features
    return hashlib.sha256(ascii((_fingerprint(), settings, machine, parts)).encode()).hexdigest()


@cache
def _fingerprint() -> str:
    """Of the libraries, and of all our own source that stands between a text and its entry."""
    numba, own = find_spec("numba"), Path(host.__file__).parents[1]
    paths = [Path(numba.origin).with_name("_version.py")] if numba and numba.origin else []
    paths += [*(here := Path(__file__).parent).glob("*.py"), *here.glob("c/*.py")]
    paths += [here.with_name("target.py"), *own.glob("ir/*.py"), *own.glob("runtime/*.py")]
    versions = sys.version, llvmlite.__version__, np.__version__, ml_dtypes.__version__
    digest = hashlib.sha256(ascii(versions).encode())
    for path in sorted(paths):
        digest.update(path.read_bytes())
    return digest.hexdigest()
