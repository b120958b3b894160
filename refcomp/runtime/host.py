"""This machine: its CPU, its caches, and how many threads to use on it."""

import os
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from refcomp.errors import ArgumentError
from refcomp.runtime import system

MAX_THREADS = 256  # pool.ll has room for this many
_SYSTEMS = {"linux": ("linux",), "macos": ("darwin", "macos"), "windows": ("windows", "mingw")}


@cache
def triple() -> str:
    """LLVM's name for this architecture and operating system."""
    return str(llvm.get_process_triple())


def architecture(triple: str) -> str:
    """The first part of a triple, in one spelling."""
    name = triple.split("-")[0]
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(name, name)


def system_of(triple: str) -> str:
    """The operating system of a triple: "linux", "macos", "windows", or "" for any other."""
    return next((name for name, words in _SYSTEMS.items() if any(w in triple for w in words)), "")


def platform_of(triple: str) -> tuple[str, str]:
    """What two triples must share for the code of one to run on the other."""
    return architecture(triple), system_of(triple)


@cache
def cpu() -> str:
    """LLVM's name for this CPU."""
    return str(llvm.get_host_cpu_name())


@cache
def features() -> tuple[str, ...]:
    """What this CPU has and lacks, as "+avx2" and "-avx512f"."""
    found = dict(llvm.get_host_cpu_features())
    if architecture(triple()) == "aarch64":  # of which LLVM detects only some
        found |= system.arm_features()
    return tuple(("+" if found[name] else "-") + name for name in sorted(found))


@cache
def cache_bytes() -> dict[int, int]:
    """The size of the data cache at each level, where the system tells."""
    return {
        int((index / "level").read_bytes()): int(size.read_bytes().strip().rstrip(b"K")) << 10
        for size in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
        if ((index := size.parent) / "type").read_bytes().strip() != b"Instruction"
    }


def thread_count() -> int:
    """REFCOMP_NUM_THREADS, or else the number of CPUs that this process may use."""
    setting = os.environ.get("REFCOMP_NUM_THREADS", "").strip()
    if not setting:
        return min(system.usable_cpus(), MAX_THREADS)
    if not (setting.isdecimal() and 1 <= int(setting) <= MAX_THREADS):
        raise ArgumentError(
            f"REFCOMP_NUM_THREADS is {setting!r}; it must be a whole number from 1 to {MAX_THREADS}"
        )
    return int(setting)
