"""Object code into this process, with no linker and no file: by LLVM's loader, or `coff_loader`."""

import ctypes
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from refcomp.errors import ArgumentError, FormatError, UnsupportedError
from refcomp.runtime import coff_loader, host, system
from refcomp.runtime.formats import coff
from refcomp.runtime.formats.documents import reading

# Every call into LLVM holds this lock. A fork waits for it, or the child could inherit it held.
_llvm_lock = llvm.ffi.lib._lock._lock
system.at_fork(
    before=_llvm_lock.acquire, after_in_parent=_llvm_lock.release, after_in_child=_llvm_lock.release
)

Addresses = Callable[[str], int]  # finds a symbol in loaded code, and keeps that code alive


@contextmanager
def undisturbed() -> Iterator[None]:
    """Keeps other threads out of LLVM, and holds Ctrl-C back until the block ends.

    Interrupted between two of its own steps, llvmlite may free an object twice.
    """
    handler = signal.getsignal(signal.SIGINT)
    deferring = callable(handler) and threading.current_thread() is threading.main_thread()
    received: list[int] = []
    if deferring:
        signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        with _llvm_lock:
            yield
    finally:
        if deferring:
            signal.signal(signal.SIGINT, handler)
        if received:
            signal.raise_signal(signal.SIGINT)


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

    @undisturbed()
    def __init__(self, objects: Iterable[bytes], symbols: Iterable[str]) -> None:
        codes = list(objects)
        if any(map(coff.recognises, codes)):
            with reading("the object code"):
                self._owner, found = coff_loader.link(codes)
                self._loaded = {symbol: found[symbol] for symbol in symbols}
        else:
            self._owner, self._loaded = _link(codes, list(symbols))

    def address(self, symbol: str) -> int:
        """Where a function starts."""
        return int(self._loaded[symbol])

    def function(self, symbol: str, result: Any, *parameters: Any) -> Any:
        """A function that Python can call while this library lives. It releases the GIL."""
        return ctypes.CFUNCTYPE(result, *parameters)(self.address(symbol))


def _link(objects: list[bytes], symbols: list[str]) -> tuple[Any, Any]:
    """JITLink, unlike LLVM's older loader, places code and data within reach of each other."""
    if not objects and not symbols:
        return None, {}
    try:
        linker = llvm.create_lljit_compiler(target_machine(host.triple()), use_jit_link=True)
    except RuntimeError as error:  # it needs a function that came with macOS 14
        raise UnsupportedError(f"this system is too old for LLVM's loader: {error}") from error
    builder = llvm.JITLibraryBuilder().add_current_process()
    for code in objects:
        builder.add_object_img(code)
    for symbol in symbols:
        builder.export_symbol(symbol)
    try:
        return linker, builder.link(linker, "library")
    except RuntimeError as error:
        raise FormatError(f"the object code cannot be linked: {error}") from error


@cache
def resident(objects: tuple[bytes, ...], symbols: tuple[str, ...]) -> Library:
    """Objects with a thread pool among them, loaded once and for good."""
    loaded = Library(objects, symbols)
    # Workers run this code until the process ends, so not even shutdown may free it.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(loaded))
    return loaded
