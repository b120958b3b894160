"""The process's one thread pool. The pool itself is native code: see `pool.ll`."""

import ctypes
import os
import re
from collections.abc import Callable
from functools import cache, lru_cache
from importlib.resources import files

import llvmlite.binding as llvm

from refcomp.errors import UnsupportedError
from refcomp.runtime import callbacks, host, system
from refcomp.runtime.object_loader import Library, resident, target_machine

STANDALONE_ENTRY = "refcomp_run_v1"
_SYMBOLS = ("refcomp_runtime", "refcomp_after_fork", "refcomp_run_steps", "refcomp_execute")
_RELAX = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.isb(i32 15)",
}


def check_standalone(triple: str) -> None:
    """Refuse a system that the standalone pool was not written for."""
    if host.architecture(triple) not in _RELAX or not host.system_of(triple):
        raise UnsupportedError(
            f"machine code is exported for Linux, macOS and Windows on {' and '.join(_RELAX)}, "
            f"not for {triple}; C source serves any system"
        )


def assembly(triple: str, standalone: bool = False) -> str:
    """The pool as LLVM IR. A standalone one shows only `STANDALONE_ENTRY`, and needs no Python."""
    relax, name = _RELAX.get(host.architecture(triple), ""), host.system_of(triple)
    text = _read("pool.ll") + _read("systems", "windows.ll" if name == "windows" else "posix.ll")
    text += f"define internal void @relax() nounwind {{\n  {relax}\n  ret void\n}}\n"
    if not standalone:
        return text + _read("executor.ll")
    additions = _read("standalone.ll") + _read("systems", f"standalone_{name}.ll")
    return _as("internal", text) + with_mergeable_weak_functions(additions, triple)


def with_mergeable_weak_functions(text: str, triple: str) -> str:
    """LLVM IR whose weak functions several objects may define. On Windows that takes a comdat."""
    if host.system_of(triple) != "windows":
        return text
    header = re.compile(r"^define weak (\S+ @(\S+?)\([^{]*)\{", re.MULTILINE)
    return header.sub(r"$\2 = comdat any\ndefine weak_odr \1 comdat {", text)


def machine_assembly() -> str:
    """`refcomp_execute` as LLVM IR, for a model's library, which shows it to nothing outside."""
    return _as("hidden", _read("executor.ll"))


def _read(*path: str) -> str:
    return files(__package__).joinpath(*path).read_text("utf-8")


def _as(linkage: str, text: str) -> str:
    return re.sub(r"^define (?!internal)", f"define {linkage} ", text, flags=re.MULTILINE)


def object_code(triple: str, standalone: bool = False) -> bytes:
    """The pool as an object file that any CPU of an architecture can run."""
    machine, text = target_machine(triple), assembly(triple, standalone)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = triple, str(machine.target_data)
        return bytes(machine.emit_object(module))


@cache
def library() -> Library:
    """The pool, loaded."""
    loaded = resident((object_code(host.triple()),), _SYMBOLS)
    system.at_fork(after_in_child=loaded.function("refcomp_after_fork", None))
    system.at_fork(after_in_child=_configured.cache_clear)
    return loaded


def runtime() -> int:
    """The address that kernels take as `runtime`. This also applies REFCOMP_NUM_THREADS."""
    return _configured(os.environ.get("REFCOMP_NUM_THREADS"))


@lru_cache(maxsize=1)  # counting the CPUs takes longer than a small kernel
def _configured(setting: str | None) -> int:
    pointer = ctypes.c_void_p
    configure = library().function("refcomp_runtime", pointer, ctypes.c_int64, pointer)
    return int(configure(host.thread_count(), ctypes.cast(callbacks.call_python, pointer)))


@cache
def machine() -> Callable[..., int]:
    """`refcomp_execute`, which runs the bytecode of a Plan."""
    return library().function("refcomp_execute", ctypes.c_int32, *[ctypes.c_void_p] * 3)


def step_runner() -> Callable[..., int]:
    """`refcomp_run_steps` of the process's pool."""
    pointer, int32, int64 = ctypes.c_void_p, ctypes.c_int32, ctypes.c_int64
    parameters = pointer, int64, pointer, pointer, int32
    runtime()
    return library().function("refcomp_run_steps", int32, *parameters)
