"""Whole Plans in the cache, so that a later process neither traces nor compiles.

A front end gives a digest of all that decides its traces, which has the bytes of the weights in it
and never a file's name or date. What comes back can be run, but has no definitions left to check.
"""

import json
from collections.abc import Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from refcomp.compiler.dispatch import KEPT_PLANS
from refcomp.compiler.kernel_builder import Keep, linked, source_digest
from refcomp.errors import FormatError
from refcomp.ir.dtypes import to_numpy
from refcomp.lowering.codegen.kernel_compiler import cache_key
from refcomp.lowering.target import Target
from refcomp.runtime import large_cache
from refcomp.runtime.executor import Array, Executor
from refcomp.runtime.formats.plan_json import from_document, to_document
from refcomp.runtime.host import thread_count
from refcomp.runtime.kernel import Kernel
from refcomp.runtime.plans import Plan

_held: WeakValueDictionary[str, Array] = WeakValueDictionary()  # plans that share a weight


def names_of(arrays: list[Array]) -> list[str]:
    """The name that each would have in the cache. Hashing lets other threads run."""
    with ThreadPoolExecutor(thread_count()) as threads:
        return list(threads.map(large_cache.name_of_array, arrays))


class PlanCache:
    """The Plans of one subject. `own` has its weights by their names here: they are not stored."""

    def __init__(self, digest: str, own: Mapping[str, Array], target: Target, strict: bool) -> None:
        sources = source_digest("compiler", "graph", "kernels.operators", "oracle", "runtime")
        self._target, self._own = target, own
        self._settings = f"{digest} {sources} {np.__version__} {thread_count()} {strict}"

    def load(self, signature: Hashable) -> list[Executor]:
        """None at all, if any part is missing or damaged."""
        with suppress(OSError, FormatError):
            return [self._executor(json.loads(_text(name))) for name in self._names(signature)]
        return []

    def save(self, signature: Hashable, plan: Plan) -> Keep:
        """Store the weights. What this returns stores the rest, once there are kernels."""
        arrays = [*plan.weights.values()]
        if sum(array.nbytes for array in arrays) <= large_cache.MOST_BYTES // 2:
            with suppress(OSError):
                weights = dict(zip(plan.weights, names_of(arrays), strict=True))
                for name, array in zip(weights.values(), arrays, strict=True):
                    if name not in self._own:
                        large_cache.put(large_cache.bytes_of(array), name)
                return partial(self._save_code, signature, weights)
        return lambda *_: self._trim()

    def _save_code(
        self,
        signature: Hashable,
        weights: dict[str, str],
        plan: Plan,
        kernels: Mapping[str, Kernel],
    ) -> None:
        earlier: list[str] = []
        with suppress(OSError, FormatError):
            earlier = [name for name in self._names(signature) if _text(name)]
        with suppress(OSError):
            code = [large_cache.put(kernel.to_bytes()) for kernel in kernels.values()]
            document = {"plan": to_document(plan), "weights": weights, "kernels": code}
            names = [*dict.fromkeys([large_cache.put(json.dumps(document).encode()), *earlier])]
            large_cache.link(
                self._key(signature), large_cache.put(json.dumps(names[:KEPT_PLANS]).encode())
            )
        self._trim()

    def _trim(self) -> None:
        with suppress(OSError):
            large_cache.trim(large_cache.MOST_BYTES)

    def _key(self, signature: Hashable) -> str:
        return cache_key(self._target, self._settings, ascii(signature))

    def _names(self, signature: Hashable) -> list[str]:
        return json.loads(large_cache.follow(self._key(signature)).tobytes())  # type: ignore[no-any-return]

    def _executor(self, document: dict[str, Any]) -> Executor:
        plan, names = from_document(document["plan"]), document["weights"]
        with ThreadPoolExecutor(thread_count()) as threads:
            blobs = dict(zip(names, threads.map(self._bytes, names.values()), strict=True))
        weights = {
            e.name: np.ndarray(e.shape, to_numpy(e.dtype), blobs[e.name]) for e in plan.params
        }
        kernels = [Kernel.from_bytes(_text(name)) for name in document["kernels"]]
        by_symbol = {kernel.symbol: kernel for kernel in kernels}
        return linked(replace(plan, weights=weights), by_symbol, self._target)

    def _bytes(self, name: str) -> Any:
        if name in self._own:
            return large_cache.bytes_of(self._own[name])
        if (found := _held.get(name)) is None:
            found = _held[name] = large_cache.get(name)
        return found


def _text(name: str) -> bytes:
    return large_cache.get(name).tobytes()
