"""Object code into this process, through LLVM's own loader: no linker and no file."""

import ctypes
import os
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from refcomp.errors import ArgumentError, FormatError
from refcomp.runtime import host

# Every call into LLVM holds this lock. A fork waits for it, or the child could inherit it held.
_llvm_lock = llvm.ffi.lib._lock._lock
os.register_at_fork(
    before=_llvm_lock.acquire, after_in_parent=_llvm_lock.release, after_in_child=_llvm_lock.release
)

Addresses = Callable[[str], int]  # finds a symbol in loaded code, and keeps that code alive


def target_machine(triple: str, cpu: str = "", features: str = "") -> Any:
    """LLVM's code generator for a CPU, set to make position-independent code."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        target = llvm.Target.from_triple(triple)
    except RuntimeError:
        raise ArgumentError(
            f"LLVM has no target {triple!r}; a triple looks like aarch64-linux-gnu"
        ) from None
    return target.create_target_machine(cpu, features, opt=2, reloc="pic", codemodel="small")


class Library:
    """Object files in executable memory, which is freed with this object.

    `symbols` are the functions that will be asked for.
    """

    def __init__(self, objects: Iterable[bytes], symbols: Iterable[str]) -> None:
        # JITLink, unlike LLVM's older loader, places code and data within reach of each other.
        self._linker = llvm.create_lljit_compiler(target_machine(host.triple()), use_jit_link=True)
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for symbol in symbols:
            builder.export_symbol(symbol)
        try:
            self._loaded = builder.link(self._linker, "library")
        except RuntimeError as error:
            raise FormatError(f"the object code cannot be linked: {error}") from error

    def address(self, symbol: str) -> int:
        """Where a function starts."""
        return int(self._loaded[symbol])

    def function(self, symbol: str, result: Any, *parameters: Any) -> Any:
        """A function that Python can call while this library lives. It releases the GIL."""
        return ctypes.CFUNCTYPE(result, *parameters)(self.address(symbol))


@cache
def resident(objects: tuple[bytes, ...], symbols: tuple[str, ...]) -> Library:
    """Objects with a thread pool among them, loaded once and for good."""
    loaded = Library(objects, symbols)
    # Workers run this code until the process ends, so not even shutdown may free it.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(loaded))
    return loaded
