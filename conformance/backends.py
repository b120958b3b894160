"""From the name of a back end to its adapter: the source of a function `prepare(model)`.

`prepare` gives a function from the inputs by name to the outputs, which may be called many times.
A worker runs that source, and a reproducer embeds it. So a reproducer does exactly what was
tested, and a Dask worker needs nothing from this process but text.
"""

import ast
import inspect
import os
import shutil
from dataclasses import dataclass
from importlib import metadata, resources
from itertools import takewhile
from pathlib import Path
from typing import Any

from refcomp.errors import ArgumentError
from refcomp.lowering.target import Target
from refcomp.lowering.target_kinds import KINDS
from refcomp.runtime.system import split_command

ENTRY_POINTS = "refcomp.backends"
_ADAPTERS = "refcomp.conformance.adapters"
_PEERS = {
    "onnxruntime": "onnx_runtime",
    "openvino": "open_vino",
    "tvm": "apache_tvm",
    "tract": "sonos_tract",
    "tinygrad": "tiny_grad",
    "mnn": "alibaba_mnn",
    "iree": "iree_cpu",
    "onnx.reference": "onnx_reference",
    "onnxslim": "onnx_slim",
    "onnxscript": "onnx_script",
}
_PROGRAM = "exec:"


@dataclass(frozen=True)
class Adapter:
    """The files of `adapters/` that a back end needs, and the lines that bind them to it."""

    name: str
    modules: tuple[str, ...]
    binding: str = ""
    paths: tuple[str, ...] = ()  # the local folders and files that `binding` quotes
    module: str = ""  # which it imports from such a folder

    def source(self, *more_modules: str) -> str:
        """One script, with its imports first. It holds the other files that these import."""
        imports: dict[str, None] = {}
        bodies: dict[str, str] = {}

        def embed(module: str) -> None:
            if module in bodies:
                return
            text = resources.files(_ADAPTERS).joinpath(f"{module}.py").read_text("utf-8")
            head = list(takewhile(_is_import, ast.parse(text).body))
            for statement in head:
                package, _, sibling = getattr(statement, "module", "").rpartition(".")
                if package == _ADAPTERS:
                    embed(sibling)
                else:
                    imports[ast.unparse(statement)] = None
            bodies[module] = "\n".join(text.splitlines()[head[-1].end_lineno :]).strip()

        for module in ("calls", *self.modules, *more_modules):
            embed(module)
        parts = ["\n".join(imports), *bodies.values(), self.binding]
        return "\n\n\n".join(filter(None, parts)) + "\n"


def _is_import(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Import | ast.ImportFrom)


def adapter_for(backend: Any) -> Adapter:
    """The adapter of a name, or of a module, a class or a function."""
    if not isinstance(backend, str):
        return _standard(*address_of(backend))
    if backend in _PEERS:
        return Adapter(backend, (_PEERS[backend],))
    if backend.startswith(_PROGRAM):
        return _program(backend)
    if backend == "refcomp" or backend.partition(" ")[0] in (*KINDS, "llvm"):
        target = "numba" if backend == "refcomp" else backend
        Target.parse(target)
        binding = (
            "from refcomp import __version__ as VERSION, backend\n\n"
            f"prepare = lambda model: prepare_backend(backend, model, target={target!r})"
        )
        return Adapter(backend, ("standard",), binding)
    for entry in metadata.entry_points(group=ENTRY_POINTS, name=backend):
        return _standard(f"{entry.module}:{entry.attr or ''}", None, backend)
    module, colon, attribute = backend.partition(":")
    if module.endswith(".py"):
        if not (path := Path(module).resolve()).is_file():
            raise ArgumentError(f"there is no file {module}")
        return _standard(f"{path.stem}{colon}{attribute}", str(path.parent), backend)
    return _standard(backend, os.getcwd())


def known_names() -> list[str]:
    """The built-in back ends, and those that installed packages declare."""
    return [*_PEERS, *KINDS, *sorted(metadata.entry_points(group=ENTRY_POINTS).names)]


def _standard(address: str, folder: str | None, name: str = "") -> Adapter:
    search = [f"sys.path.insert(0, {folder!r})"] if folder else []
    module, _, attribute = address.partition(":")
    lines = [
        "import importlib, sys\n",
        *search,
        f"backend = importlib.import_module({module!r})",
        *(f"backend = getattr(backend, {part!r})" for part in attribute.split(".") if part),
        'VERSION = getattr(backend, "__version__", "")',
        "prepare = preparer(backend)",
    ]
    return Adapter(
        name or address.rstrip(":"),
        ("functions",),
        "\n".join(lines),
        (folder,) if folder else (),
        module,
    )


def _program(name: str) -> Adapter:
    try:
        words = split_command(name.removeprefix(_PROGRAM))
    except ValueError as error:
        raise ArgumentError(f"the command in {name!r} is malformed: {error}") from error
    if not words or not shutil.which(words[0]):
        raise ArgumentError(f"{name!r} does not name a program that can be run")
    # A reproducer is run from another folder. A bare word may be an option, so it must look a file.
    command = [os.path.abspath(w) if os.path.isfile(w) and {*w} & {*"./"} else w for w in words]
    binding = f"prepare = lambda model: lambda inputs: run_program({command!r}, model, inputs)"
    return Adapter(
        name,
        ("outside",),
        binding,
        tuple(w for w in command if os.path.isabs(w) and os.path.isfile(w)),
    )


def address_of(target: Any) -> tuple[str, str]:
    """How another process can import an object: `module:attribute`, and the folder to search."""
    module = inspect.getmodule(target if hasattr(target, "__name__") else type(target))
    file = getattr(module, "__file__", None)
    names = [name for name, value in vars(module).items() if value is target] if module else []
    if module is None or file is None or not (names or module is target):
        raise ArgumentError(
            f"{target!r} runs in another process, so it must be a module, or be defined at the top "
            "level of a file"
        )
    path, dotted = Path(file).resolve().with_suffix(""), module.__name__.split(".")
    path = path.parent if path.name == "__init__" else path
    if list(path.parts[-len(dotted) :]) != dotted:  # a main script, or a test that pytest renamed
        dotted = [path.name]
    return f"{'.'.join(dotted)}:{''.join(names[:1])}", str(path.parents[len(dotted) - 1])
