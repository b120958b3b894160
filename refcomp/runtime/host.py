"""This machine: its CPU, its caches, and how many threads to use on it."""

import os
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from refcomp.errors import ArgumentError

MAX_THREADS = 256  # pool.ll has room for this many


@cache
def triple() -> str:
    """LLVM's name for this architecture and operating system."""
    return str(llvm.get_process_triple())


def architecture(triple: str) -> str:
    """The first part of a triple, in one spelling."""
    name = triple.split("-")[0]
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(name, name)


@cache
def cpu() -> str:
    """LLVM's name for this CPU."""
    return str(llvm.get_host_cpu_name())


@cache
def features() -> tuple[str, ...]:
    """What this CPU has and lacks, as "+avx2" and "-avx512f"."""
    found = llvm.get_host_cpu_features()
    return tuple(("+" if found[name] else "-") + name for name in sorted(found))


@cache
def cache_bytes() -> dict[int, int]:
    """The size of the data cache at each level, where the system tells."""
    return {
        int((index / "level").read_text()): int(size.read_text().strip().rstrip("K")) << 10
        for size in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
        if ((index := size.parent) / "type").read_text().strip() != "Instruction"
    }


def thread_count() -> int:
    """REFCOMP_NUM_THREADS, or else the number of CPUs that this process may use."""
    setting = os.environ.get("REFCOMP_NUM_THREADS", "").strip()
    if not setting:
        return min(_usable_cpus(), MAX_THREADS)
    if not (setting.isdecimal() and 1 <= int(setting) <= MAX_THREADS):
        raise ArgumentError(
            f"REFCOMP_NUM_THREADS is {setting!r}; it must be a whole number from 1 to {MAX_THREADS}"
        )
    return int(setting)


def _usable_cpus() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:  # A container may see every CPU and still be given the time of only a few.
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except (OSError, ValueError):
        return count or 1
    return min(count or 1, -(-quota // period))
