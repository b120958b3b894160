"""Source to machine code: Numba's LLVM IR, one run of LLVM's optimiser, and an object file."""

import re
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from refcomp.ir.operations import LIBRARY_MATH
from refcomp.lowering.codegen.dead_lanes import hide_dead_lanes
from refcomp.lowering.codegen.numba_to_llvm import to_llvm
from refcomp.lowering.codegen.source import PythonSource
from refcomp.lowering.target import Target
from refcomp.runtime import host
from refcomp.runtime.object_loader import target_machine, undisturbed

_MATH = (*LIBRARY_MATH, "floor", "ceil", "trunc", "rint")
# All that object code may need from outside. LLVM calls the last few where it sees fit.
EXTERNAL_SYMBOLS = frozenset(
    (*_MATH, *(f"{name}f" for name in _MATH), "malloc", "free", "memset", "memcpy", "memmove")
)


@undisturbed()  # Numba cannot be shared by two threads either
def emit(
    source: PythonSource, symbol: str, target: Target, form: str = "o", with_lines: bool = False
) -> bytes:
    """Position-independent code for `source`, as "o", "asm", "ll" or "bc"."""
    machine = _machine(target)
    text = to_llvm(source, symbol, target, with_lines)
    # Some CPUs have 512-bit registers that LLVM avoids unless it is asked.
    width = f'"prefer-vector-width"="{8 * target.vector_bytes}"'
    text = text.replace("noinline nounwind", f"noinline nounwind {width}")
    if host.system_of(target.triple) == "windows":  # whose headers, not its library, have hypotf
        text = text.replace('@"hypotf"', '@"_hypotf"')
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.name, module.triple = "kernel", target.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        _optimise(module, machine, has_vectors=bool(re.search(r"<\d+ x ", text)))
        if target.triple.startswith("x86_64") and target.vector_bytes < 64 and "masked" in text:
            with llvm.parse_assembly(hide_dead_lanes(str(module)), context) as mended:
                mended.name = module.name
                return written_as(form, mended, machine)
        return written_as(form, module, machine)


@cache
def _machine(target: Target) -> Any:
    """It is kept, since it builds its tables of instructions on first use."""
    target.check()
    return target_machine(target.triple, target.cpu, ",".join(target.features))


def written_as(form: str, module: Any, machine: Any) -> bytes:
    """An LLVM module as "o", "asm", "ll" or "bc"."""
    match form:
        case "ll":
            return str(module).encode()
        case "bc":
            return bytes(module.as_bitcode())
        case "asm":
            return str(machine.emit_assembly(module)).encode()
    return bytes(machine.emit_object(module))


def _optimise(module: Any, machine: Any, has_vectors: bool) -> None:
    """The schedule has said what to unroll. If it has vectors, it has said where those go too."""
    with llvm.create_pipeline_tuning_options(speed_level=2) as options:
        options.loop_unrolling = options.loop_interleaving = options.slp_vectorization = False
        options.loop_vectorization = not has_vectors
        with llvm.create_pass_builder(machine, options) as passes:
            manager = passes.getModulePassManager()
            manager.run(module, passes)
            # Its own `close` frees nothing: a base class's empty `_dispose` hides the real one.
            llvm.NewPassManager._dispose(manager)
            manager.detach()
