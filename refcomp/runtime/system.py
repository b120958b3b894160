"""The calls that differ by operating system. Those of native code are in the folder `systems`.

Only Linux has them all. Elsewhere a worker has no limit on its memory, and on Windows the
processes that it started outlive it.
"""

import ctypes
import mmap
import os
import re
import shlex
import signal
import subprocess
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

# The finest clock that `clock_gettime` offers. The first is macOS's. Windows has only one.
CLOCK: int = getattr(time, "CLOCK_UPTIME_RAW", getattr(time, "CLOCK_MONOTONIC", 0))
# macOS's loader may answer a path with the library that an earlier file there held.
LOADS_REPLACED_LIBRARIES = sys.platform != "darwin"

_HWCAP, _HWCAP2 = 16, 26
_ARM_FEATURES = {  # LLVM's name, and the bit with which Linux reports it
    "neon": (_HWCAP, 1),
    "dotprod": (_HWCAP, 20),
    "sve": (_HWCAP, 22),
    "sve2": (_HWCAP2, 1),
    "i8mm": (_HWCAP2, 13),
}
_WINDOWS_CRASHES = {
    0xC0000005: "an access violation",
    0xC000001D: "an illegal instruction",
    0xC0000094: "a division by zero",
    0xC00000FD: "a stack overflow",
    0xC0000409: "an abort",
}


def usable_cpus() -> int:
    """How many CPUs this process may use."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:  # A container may see every CPU and still be given the time of only a few.
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_bytes().split())
    except (OSError, ValueError):
        return count or 1
    return min(count or 1, -(-quota // period))


def arm_features() -> dict[str, bool]:
    """Whether this aarch64 CPU has each feature that kernels use, where the system tells."""
    if sys.platform != "linux":
        return {}
    word = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return {name: bool(word(which) >> bit & 1) for name, (which, bit) in _ARM_FEATURES.items()}


def at_fork(**handlers: Callable[[], object]) -> None:
    """`os.register_at_fork`, where there are forks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**handlers)


def apart(lifeline: int) -> dict[str, Any]:
    """Options of `Popen` for a group of processes that the terminal's Ctrl-C does not reach."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"process_group": 0, "pass_fds": (lifeline,)}


def kill_group(leader: int) -> None:
    """End a process that was started `apart`, and all that it started."""
    with suppress(OSError):
        if hasattr(os, "killpg") and hasattr(signal, "SIGKILL"):
            os.killpg(leader, signal.SIGKILL)
        else:
            os.kill(leader, signal.SIGTERM)  # which is TerminateProcess on Windows


def cause_of_death(status: int) -> str:
    """What ended a process with this return code, or "" if it exited by itself."""
    if status >= 0:
        return _WINDOWS_CRASHES.get(status, "")
    return {number.value: number.name for number in signal.Signals}.get(-status, str(-status))


def confine(lifeline: int, memory: int) -> None:
    """Let this process allocate `memory` bytes, or any if that is 0, and end with its parent.

    The parent holds the other end of the pipe `lifeline`. When that closes, the kernel sends this
    whole group a fatal SIGIO, even while native code holds the GIL and no thread could act.
    """
    try:
        import fcntl
        import resource
    except ImportError:
        return
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform != "linux":
        return
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if memory:
        ceiling = resource.getrlimit(resource.RLIMIT_DATA)[1]
        limit = memory if ceiling == resource.RLIM_INFINITY else min(memory, ceiling)
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))


def split_command(text: str) -> list[str]:
    """The words of a command line. On Windows a backslash is part of a path, and no escape."""
    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if sys.platform == "win32":
        words.escape = ""
    return list(words)


def mapped(file: BinaryIO) -> Any:
    """A file's bytes, read only. Windows cannot replace a mapped file, so there they are a copy."""
    if not (size := os.fstat(file.fileno()).st_size):
        return b""
    if sys.platform == "win32":
        file.seek(0)
        file.readinto(copy := mmap.mmap(-1, size))
        return copy
    return mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)


def forget_pages(array: Any) -> None:
    """If an array lies in a mapped file, take that file's pages out of this process's memory.

    Nothing is lost, since they are read again when they are next used. It takes all of them,
    because the system maps megabytes around each byte that is read.
    """
    owner = array
    while not isinstance(owner, mmap.mmap | None):
        owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
    # The pages of a mapping that can be written may be the only copy.
    if owner is not None and hasattr(mmap, "MADV_DONTNEED") and memoryview(owner).readonly:
        with suppress(OSError):  # they may be locked
            owner.madvise(mmap.MADV_DONTNEED)


def forget_library(name: str) -> None:
    """The same for the code and the constants of a library whose work is done for now."""
    with suppress(OSError):  # only Linux has this file
        regions = re.split(rb"(?m)^(?=[0-9a-f]+-)", Path("/proc/self/smaps").read_bytes())
        for text in regions:
            found = re.match(rb"(\w+)-(\w+) r-.p .*/%b[^/\n]*\n" % name.encode(), text)
            is_as_in_file = len(re.findall(rb"(?m)^(?:Anonymous|Swap): +0 kB", text)) == 2
            if found and is_as_in_file:
                start, end = int(found[1], 16), int(found[2], 16)
                span = ctypes.c_void_p(start), ctypes.c_size_t(end - start)
                ctypes.CDLL(None).madvise(*span, mmap.MADV_DONTNEED)


def trim_heap() -> None:
    """Give the system back the memory that has been freed, which the GNU C library would keep."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))


def loaded_libraries() -> Iterator[ctypes.CDLL]:
    """The program, and the libraries that the system's loader holds, the latest first."""
    if sys.platform == "win32":
        kernel32, handles = ctypes.WinDLL("kernel32"), (ctypes.c_void_p * 4096)()
        this_process, needed = ctypes.c_void_p(-1), ctypes.byref(ctypes.c_uint32())
        kernel32.K32EnumProcessModules(this_process, handles, ctypes.sizeof(handles), needed)
        yield from (ctypes.CDLL("", handle=handle) for handle in reversed(handles) if handle)
        return
    for name in reversed(_library_names()):
        with suppress(OSError):
            yield ctypes.CDLL(os.fsdecode(name) or None, os.RTLD_NOLOAD)


def _library_names() -> list[bytes]:
    if sys.platform == "darwin":
        loader = ctypes.CDLL(None)
        loader._dyld_get_image_name.restype = ctypes.c_char_p
        return [loader._dyld_get_image_name(n) or b"" for n in range(loader._dyld_image_count())]
    names: list[bytes] = []

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_char_p), ctypes.c_size_t, ctypes.c_int)
    def note(record: Any, size: int, unused: int) -> int:
        names.append(record[1])  # a `dl_phdr_info` starts with an address and a name
        return 0

    # With the GIL held, the callback cannot wait on a thread that waits on the loader's lock.
    ctypes.pythonapi.dl_iterate_phdr(note, None)
    return names


def windows_function(name: str) -> int:
    """The address of a function of Windows or of its C library, or 0 if there is none."""
    # MinGW has a name of its own for the probe of a large stack frame.
    name = {"___chkstk_ms": "__chkstk", "hypotf": "_hypotf"}.get(name, name)
    for library in ("ucrtbase", "kernel32", "ntdll"):
        with suppress(AttributeError):
            return ctypes.cast(ctypes.CDLL(library)[name], ctypes.c_void_p).value or 0
    return 0


def windows_pages(size: int) -> memoryview:
    """Zeros that start on a page, and may be given to `make_executable`."""
    kernel32, reserved_and_committed, writable, release = ctypes.CDLL("kernel32"), 0x3000, 4, 0x8000
    kernel32.VirtualAlloc.restype = ctypes.c_void_p
    address = kernel32.VirtualAlloc(None, ctypes.c_size_t(size), reserved_and_committed, writable)
    if not address:
        raise MemoryError
    pages = (ctypes.c_ubyte * size).from_address(address)
    freeing = weakref.finalize(pages, kernel32.VirtualFree, ctypes.c_void_p(address), None, release)
    freeing.atexit = False  # the pool's threads are still in there
    return memoryview(pages).cast("B")


def make_executable(address: int, size: int) -> None:
    """Let whole pages be run and read, and no longer written."""
    kernel32, span = ctypes.CDLL("kernel32"), (ctypes.c_void_p(address), ctypes.c_size_t(size))
    execute_and_read, before = 0x20, ctypes.c_uint32()
    if size and not kernel32.VirtualProtect(*span, execute_and_read, ctypes.byref(before)):
        raise OSError("Windows does not let this process run code that it has made")
