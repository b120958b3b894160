"""The table of the kinds of target: what each can do, and how it is built.

Code elsewhere asks a target's `traits`, never its name. Functions are given as "module:name",
so that a back end is imported only when it is used.
"""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any


@dataclass(frozen=True)
class Traits:
    """One kind of target."""

    build: str  # from a function, the target, `strict` and the tensors (or None) to a module
    # To a `Source`: from a prepared function and the original, or on a GPU from one and `strict`.
    write: str = ""
    compiler: str = ""  # for a CPU: the module whose `compile_all` makes object code of sources
    uses_llvm: bool = False  # we make its vectors and its machine code, so we can tune and explain
    device: str = ""  # for a GPU: the function that opens it, or says why there is none
    is_packaged: bool = False  # for a GPU: a package can hold its kernels
    has_own_limits: bool = False  # its devices differ, so schedules are held to the one at hand
    runs_definitions: bool = False  # it has no schedule and no loops

    @property
    def is_native(self) -> bool:
        """Whether its kernels are object code for a CPU, which can be cached and exported."""
        return bool(self.compiler)

    @property
    def is_gpu(self) -> bool:
        """Whether its loops are bound to threads, and its kernels are source for a device."""
        return bool(self.device)


KINDS = {
    "numba": Traits(
        "builders:build_native", "codegen.source:generate", "codegen.compile_queue", uses_llvm=True
    ),
    "interp": Traits("builders:build_interpreted"),
    "numpy": Traits("builders:build_oracle", runs_definitions=True),
    "c": Traits("builders:build_c", "codegen.c.source:generate", "codegen.c.object_code"),
    "cuda": Traits(
        "codegen.cuda.module:build_cuda",
        "codegen.cuda.source:generate",
        device="codegen.cuda.module:open_device",
    ),
    "opencl": Traits(
        "codegen.opencl.module:build_opencl",
        "codegen.opencl.source:generate",
        device="codegen.opencl.module:open_device",
        is_packaged=True,
        has_own_limits=True,
    ),
}


def resolved(name: str) -> Any:
    """The function or the module that a field of `Traits` names."""
    return resolve_name(f"{__package__}.{name}")
