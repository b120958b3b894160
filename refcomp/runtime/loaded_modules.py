"""Exported functions back in Python: `load_module`, and the functions that the process holds."""

import ctypes
import math
import shutil
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from refcomp.errors import ArgumentError, FormatError
from refcomp.ir.nodes import Var
from refcomp.runtime import system, toolchain
from refcomp.runtime.aligned_arrays import pack
from refcomp.runtime.arguments import Bound
from refcomp.runtime.callbacks import array_at
from refcomp.runtime.formats import object_files
from refcomp.runtime.formats.archives import FilePath, is_archive, opening, read_archive
from refcomp.runtime.formats.checksums import verify_seal
from refcomp.runtime.formats.descriptions import Description, descriptions_in, entry_parameters
from refcomp.runtime.formats.plan_text import from_text
from refcomp.runtime.graph_executor import GraphExecutor
from refcomp.runtime.kernel import OUT_OF_MEMORY, raise_failure
from refcomp.runtime.module import Module
from refcomp.runtime.object_loader import Addresses, resident, target_machine

_FLOAT_TYPES = {"float32": ctypes.c_float, "float64": ctypes.c_double}
_files_opened: dict[Path, list[tuple[int, int]]] = {}  # the files that each path has stood for
_linked_here: dict[str, Module] = {}  # what LLVM's loader holds, unknown to the system's


class LoadedModule:
    """The functions of a library. `m["name"]` is one of them, and `m(...)` calls the entry.

    The entry is the function named "main", or else the first.
    """

    def __init__(self, descriptions: Sequence[Description], address: Addresses, file: Path) -> None:
        self._model = next((d for d in descriptions if d.graph), None)
        self.graph = self._model.graph if self._model else ""  # a model's JSON
        self._address, self._file = address, file
        self._functions = {
            d.function.name: cache(partial(_bound, d, address)) for d in descriptions
        }
        self.entry_name = "main" if "main" in self else next(iter(self))

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __getitem__(self, name: str) -> Module:
        if name not in self._functions:
            raise ArgumentError(f"this library has no function {name!r}, only {', '.join(self)}")
        return self._functions[name]()

    def __call__(self, *arguments: Any) -> None:
        self[self.entry_name](*arguments)

    def __repr__(self) -> str:
        return f"<LoadedModule of {', '.join(self)}>"

    def executor(self, params: Any = None) -> GraphExecutor:
        """As `Package.executor`, for a library that a model was compiled to."""
        if not self._model:
            raise ArgumentError(f"this library holds no model, only {', '.join(self)}")
        plan = from_text(self._model.version, self.graph)
        start = self._address(f"{self._model.function.name}_weights")
        offsets, _ = pack(entry.size for entry in plan.params)
        weights = {
            entry.name: array_at(start + at, entry.dtype, math.prod(entry.shape))
            for entry, at in zip(plan.params, offsets, strict=True)
        }
        executor = GraphExecutor(plan, self._address, weights, self._file)
        executor.load_params(params)
        return executor

    def time_evaluator(self, func_name: str | None = None, *args: Any, **options: Any) -> Any:
        """As `Module.time_evaluator`, for the function of that name or the entry."""
        return self[func_name or self.entry_name].time_evaluator(None, *args, **options)


def load_module(path: FilePath, fmt: str = "", *, copy: bool = False) -> LoadedModule:
    """Load what `save`, `export_library` or `create_shared` wrote. This runs the file's code.

    `fmt` stands in for the suffix. Only ".s" needs a C compiler, to assemble it. The system maps a
    shared library, so its file must not be written into while it is in use; `copy` loads a copy.
    """
    with opening(path):
        file = Path(path).absolute()
        form = fmt or file.suffix[1:].lower()
        if form == "tar" or is_archive(file):
            members = read_archive(file, "library").members
            objects = [bytes(data) for name, data in members.items() if name.endswith(".o")]
        elif form in ("ll", "bc"):
            objects = [_compiled(file.read_bytes(), form)]
        elif form in ("s", "asm"):
            objects = [_assembled(file)]
        else:
            with open(file, "rb") as opened:
                verify_seal(image := system.mapped(opened))
            descriptions = _runnable([image], file)
            if object_files.is_shared_library(image):
                copy = copy or not system.LOADS_REPLACED_LIBRARIES
                library = _open_copy(file) if copy else _open_shared(file)
                return LoadedModule(descriptions, _addresses(library), file)
            objects = [bytes(image)]
        return _link(objects, _runnable(objects, file), file)


class SystemLibrary:
    """The exported functions in this process, however they came to be linked or loaded."""

    def __getitem__(self, name: str) -> Module:
        symbol = f"{name}_description"
        for library in system.loaded_libraries():
            if hasattr(library, symbol):
                address = _addresses(library)
                description = Description.from_bytes(ctypes.string_at(address(symbol)))
                description.requirements.check(name)
                return _bound(description, address)
        if name not in _linked_here:
            raise ArgumentError(f"no exported function {name!r} is linked into this process")
        return _linked_here[name]

    def __contains__(self, name: str) -> bool:
        symbol = f"{name}_description"
        return name in _linked_here or any(
            hasattr(found, symbol) for found in system.loaded_libraries()
        )


def system_lib() -> SystemLibrary:
    """The functions that are in this process already, as `system_lib()["name"]`.

    Those are the ones from `load_module`, from `ctypes.CDLL`, and in the program itself.
    """
    return SystemLibrary()


def _runnable(images: Sequence[bytes], file: Path) -> list[Description]:
    descriptions = [found for image in images for found in descriptions_in(image)]
    if not descriptions:
        raise FormatError("it holds no function that refcomp exported")
    for description in descriptions:
        description.requirements.check(str(file))
    return descriptions


def _open_shared(file: Path) -> ctypes.CDLL:
    """The system's loader goes by name, so each new file at a path needs a new spelling of it."""
    status, earlier = file.stat(), _files_opened.setdefault(file, [])
    if (identity := (status.st_dev, status.st_ino)) not in earlier:
        earlier.append(identity)
    try:
        return ctypes.CDLL(f"{file.parent}/{'./' * (1 + earlier.index(identity))}{file.name}")
    except OSError as error:
        raise FormatError(f"the system cannot load it: {error}") from error


def _open_copy(file: Path) -> ctypes.CDLL:
    with toolchain.workspace() as folder:
        return _open_shared(Path(shutil.copy(file, folder)))


def _addresses(library: ctypes.CDLL) -> Addresses:
    return lambda symbol: ctypes.cast(library[symbol], ctypes.c_void_p).value or 0


def _link(
    objects: Sequence[bytes], descriptions: Sequence[Description], file: Path
) -> LoadedModule:
    symbols = tuple(f"{d.function.name}_{end}" for d in descriptions for end in ("run", "error"))
    loaded = LoadedModule(descriptions, resident(tuple(objects), symbols).address, file)
    _linked_here.update({name: loaded[name] for name in loaded})
    return loaded


def _compiled(data: bytes, form: str) -> bytes:
    """Each function in the IR names its own CPU, so a generic machine compiles it."""
    try:
        with llvm.create_context() as context:
            source = data if form == "bc" else data.decode("utf-8-sig")
            parse = llvm.parse_bitcode if form == "bc" else llvm.parse_assembly
            with parse(source, context) as module:
                module.verify()
                return bytes(target_machine(module.triple).emit_object(module))
    except (RuntimeError, ValueError) as error:
        raise FormatError(f"this is not LLVM IR that can be compiled: {error!s:.300}") from error


def _assembled(file: Path) -> bytes:
    with toolchain.workspace() as folder:
        toolchain.run_compiler(["-c", "-x", "assembler", file, "-o", folder / "assembled.o"])
        return (folder / "assembled.o").read_bytes()


def _bound(description: Description, address: Addresses) -> Module:
    """A module that calls a function's plain C entry."""
    function = description.function
    if description.has_open_shapes:
        raise ArgumentError(
            f"the model {function.name} has open shapes, so it makes its own outputs; "
            "run it with load_module(path).executor(), or with refcomp.run"
        )
    types = [
        _FLOAT_TYPES.get(p.dtype, ctypes.c_int64) if isinstance(p, Var) else ctypes.c_void_p
        for p in entry_parameters(function)
    ]
    entry = ctypes.CFUNCTYPE(ctypes.c_int32, *types)(address(f"{function.name}_run"))
    explain = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_int32)(address(f"{function.name}_error"))
    scalars = [position for position, p in enumerate(function.params) if isinstance(p, Var)]

    def run(bound: Bound) -> None:
        values, words, sizes = bound
        for position in scalars:
            words[position] = values[position]
        status = entry(*words, *sizes.values())
        if status == OUT_OF_MEMORY:
            raise_failure(status, ())
        if status:
            raise ArgumentError(explain(status).decode())

    return Module(function, run, {"signature": function.__str__})
