"""What `build` returns: a function that checks its arguments and then runs on some target."""

import ctypes
import struct
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np

from refcomp.errors import ArgumentError, UnsupportedError
from refcomp.ir.dtypes import is_float, to_numpy
from refcomp.ir.nodes import Var
from refcomp.ir.statements import Function
from refcomp.runtime import module_files, pool
from refcomp.runtime.arguments import Bound, Signature
from refcomp.runtime.formats.archives import FilePath
from refcomp.runtime.kernel import Kernel, raise_failure
from refcomp.runtime.object_loader import Library
from refcomp.runtime.timing import Timing, check_counts, measure

Sources = Mapping[str, Callable[[], str]]


class Module:
    """A built function. Call it with an array or a number for each argument, outputs included.

    `run` takes the checked arguments. `sources` makes each form of source, the default first.
    """

    def __init__(self, function: Function, run: Callable[[Bound], None], sources: Sources) -> None:
        self.function, self.entry_name = function, function.name
        self._bind, self._run, self._sources = Signature(function).bind, run, sources
        self.exportable: module_files.Exportable | None = None
        self.imported_modules: list[Module] = []

    def __call__(self, *arguments: Any) -> None:
        self._run(self._bind(arguments))

    def __getitem__(self, name: str) -> Self:
        if name != self.entry_name:
            raise ArgumentError(f"this module has no function {name!r}, only {self.entry_name!r}")
        return self

    def __repr__(self) -> str:
        return f"<Module {self.entry_name}({', '.join(p.name for p in self.function.params)})>"

    def get_source(self, fmt: str = "") -> str:
        """The code that runs. A native module has "py", its default, and "ll" and "asm"."""
        form = {"s": "asm"}.get(fmt, fmt) or next(iter(self._sources))
        if form not in self._sources:
            raise ArgumentError(
                f"this module has no {fmt!r} source, only {', '.join(self._sources)}"
            )
        return self._sources[form]()

    def save(self, file_name: FilePath, fmt: str = "") -> None:
        """Write the code as ".o", ".ll", ".bc" or ".s", or its C header as ".h".

        A module of the `c` target saves as ".c" and ".h". `fmt` stands in for the suffix.
        """
        module_files.save(self._exportable(), file_name, fmt)

    def import_module(self, module: "Module") -> None:
        """Have `export_library` put another module's function in the library too."""
        self.imported_modules.append(module)

    def export_library(
        self, file_name: FilePath, fcompile: Callable[..., Any] | None = None, **options: Any
    ) -> None:
        """Write a shared library with its header beside it, or a ".tar" that needs no linker.

        `fcompile(file_name, objects, **options)` links it. That is `create_shared` by default,
        whose options are `cc` and `options`.
        """
        modules = [self]
        for module in modules:
            modules += [other for other in module.imported_modules if other not in modules]
        if len({module.entry_name for module in modules}) < len(modules):
            raise ArgumentError("each function of a library needs its own name: build(name=...)")
        module_files.export_library(
            [m._exportable() for m in modules], file_name, fcompile, options
        )

    def _exportable(self) -> module_files.Exportable:
        if self.exportable is None:
            raise UnsupportedError(
                f"{self.entry_name} has no code to write; build it for the target numba or c"
            )
        return self.exportable

    def time_evaluator(
        self,
        func_name: str | None = None,
        dev: object = None,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
    ) -> Callable[..., Timing]:
        """A function of this module's arguments that times it, after one call to warm up.

        Each of `repeat` results averages `number` calls, or more if those take under
        `min_repeat_ms`. Arguments are checked once. `dev` is accepted for classic scripts.
        """
        run = self[func_name or self.entry_name]._run
        check_counts(number, repeat)
        return lambda *arguments: measure(
            partial(run, self._bind(arguments)), number, repeat, min_repeat_ms
        )


class NativeModule(Module):
    """A module that runs machine code. `python` makes the same kernel as a Python function."""

    def __init__(
        self, function: Function, kernel: Kernel, sources: Sources, python: Callable[[], Any]
    ) -> None:
        self.kernel, self._python = kernel, python
        self._launcher = Launcher(function, kernel)
        super().__init__(function, self._launcher.run, sources)

    def unjitted(self, *arguments: Any) -> None:
        """Run the generated Python source as it is: slowly, and where a debugger can follow."""
        values = self._launcher.python_arguments(self._bind(arguments))
        with np.errstate(all="ignore"):
            status = self._python()(None, *values)
        if status:
            raise_failure(status, self.kernel.messages)


class Launcher:
    """Fills a kernel's slots from checked arguments."""

    def __init__(self, function: Function, kernel: Kernel) -> None:
        self.kernel, self.runtime = kernel, pool.runtime()
        self.library = Library([kernel.code], [kernel.symbol])
        parameters = ctypes.c_char_p, ctypes.c_void_p
        self.entry = self.library.function(kernel.symbol, ctypes.c_int32, *parameters)
        self.pack = struct.Struct(f"{len(kernel.signature)}Q").pack
        self.scalars = [(n, p) for n, p in enumerate(function.params) if isinstance(p, Var)]
        self.constants = [
            np.require(array, to_numpy(buffer.dtype), ["C", "A"])
            for buffer, array in function.constants
        ]
        self.constant_addresses = [array.ctypes.data for array in self.constants]

    def run(self, bound: Bound) -> None:
        values, words, sizes = bound
        for position, var in self.scalars:
            data = self._stored(position, var, values[position]).tobytes()
            words[position] = int.from_bytes(data, "little")
        status = self.entry(
            self.pack(*words, *self.constant_addresses, *sizes.values()), self.runtime
        )
        if status:
            raise_failure(status, self.kernel.messages)

    def python_arguments(self, bound: Bound) -> list[Any]:
        values: list[Any] = [*bound.values, *self.constants, *bound.sizes.values()]
        for position, var in self.scalars:
            values[position] = self._stored(position, var, values[position])
        return [
            value.reshape(-1).view(to_numpy(slot[:-1])) if slot.endswith("*") else value
            for value, slot in zip(values, self.kernel.signature, strict=True)
        ]

    def _stored(self, position: int, var: Var, value: Any) -> Any:
        """A scalar as the kernel takes it: a narrow type may travel as its bits."""
        slot = self.kernel.signature[position]
        if is_float(slot):
            return to_numpy(slot).type(value)
        return np.array(value, to_numpy(var.dtype)).view(to_numpy(slot))[()]
