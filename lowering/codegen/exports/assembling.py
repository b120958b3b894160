"""One LLVM module for an export: its entries, its description, the thread pool, and its kernel."""

import re

import llvmlite.binding as llvm
from llvmlite import ir as ll

from refcomp.lowering.codegen.exports import entries, tvm_ffi
from refcomp.lowering.codegen.exports.checks import constant_data
from refcomp.lowering.codegen.exports.routines import Routine
from refcomp.lowering.codegen.native import written_as
from refcomp.lowering.codegen.primitives import I8, POINTER
from refcomp.lowering.target import Target
from refcomp.runtime import pool
from refcomp.runtime.formats.descriptions import SECTION, Description
from refcomp.runtime.loading import target_machine
from refcomp.runtime.memory import ALIGNMENT


def assemble(
    routine: Routine,
    target: Target,
    form: str = "o",
    *,
    weights: bytes | None = None,
    kernel: str = "",
    graph: str = "",
) -> bytes:
    """The module as "o", "asm", "ll" or "bc". `kernel` is the LLVM IR of the one kernel.

    Without `kernel` the kernels are left to the linker, and without `weights` so is NAME_weights.
    """
    name, triple = routine.function.name, target.triple
    machine = target_machine(triple)
    description = Description(routine.function, target.requirements, graph)
    parts = [_entries(routine, weights, description), pool.assembly(triple, standalone=True)]
    if kernel:
        # Kept in the IR, the CPU lets whoever compiles a saved ".ll" make the same code of it.
        cpu = f'"target-cpu"="{target.cpu}" "target-features"="{",".join(target.features)}"'
        parts.append(re.sub(r"^(attributes #\d+ = \{)", rf"\1 {cpu}", kernel, flags=re.MULTILINE))
    with llvm.create_context() as context, llvm.parse_assembly("", context) as module:
        module.name, module.triple = name, triple
        module.data_layout = str(machine.target_data)
        for part in parts:
            piece = llvm.parse_assembly(part, context)
            piece.triple, piece.data_layout = triple, module.data_layout
            module.link_in(piece)
        if kernel:
            module.get_function(routine.launches[0].symbol).linkage = "internal"
        module.verify()
        return written_as(form, module, machine)


def _entries(routine: Routine, weights: bytes | None, description: Description) -> str:
    function, module = routine.function, ll.Module()
    name = function.name
    if weights is None:
        data = ll.GlobalVariable(module, I8, f"{name}_weights")
        data.type = POINTER
    else:
        data = constant_data(module, "weights", weights)
    data.align = ALIGNMENT
    about = constant_data(module, f"{name}_description", description.to_bytes())
    about.linkage, about.section, about.align = "", SECTION, 1

    messages: list[str] = []
    entry = entries.define_entry(module, routine, data, messages)
    unpack = tvm_ffi.define_unpacking(module, function, entry, messages)
    tvm_ffi.define_safe_call(module, name, unpack, entries.define_error(module, name, messages))
    return str(module)
