"""One LLVM module for an export: its entries, its description, the thread pool, and its kernel."""

import re

import llvmlite.binding as llvm
from llvmlite import ir as ll

from refcomp.lowering.codegen.exports import entries, tvm_ffi
from refcomp.lowering.codegen.exports.routines import Routine
from refcomp.lowering.codegen.exports.status_checks import constant_data
from refcomp.lowering.codegen.native import written_as
from refcomp.lowering.target import Target
from refcomp.runtime import host, pool
from refcomp.runtime.formats.descriptions import Description
from refcomp.runtime.formats.object_files import SECTIONS
from refcomp.runtime.object_loader import target_machine


def assemble_function(routine: Routine, target: Target, form: str = "o", kernel: str = "") -> bytes:
    """The module as "o", "asm", "ll" or "bc". Without its LLVM IR, `kernel` is left to a linker."""
    description = Description(routine.function, target.requirements)
    if not kernel:
        return _linked(description, routine, target, form)
    # Kept in the IR, the CPU lets whoever compiles a saved ".ll" make the same code of it.
    cpu = f'"target-cpu"="{target.cpu}" "target-features"="{",".join(target.features)}"'
    kernel = re.sub(r"^(attributes #\d+ = \{)", rf"\1 {cpu}", kernel, flags=re.MULTILINE)
    return _linked(description, routine, target, form, kernel, internal=routine.symbol)


def assemble_model(description: Description, routine: Routine | None, target: Target) -> bytes:
    """The object file, with the machine of bytecode. Without `routine` it has no entries."""
    return _linked(description, routine, target, "o", pool.machine_assembly())


def _linked(
    description: Description,
    routine: Routine | None,
    target: Target,
    form: str,
    *others: str,
    internal: str = "",
) -> bytes:
    triple, machine = target.triple, target_machine(target.triple)
    with llvm.create_context() as context, llvm.parse_assembly("", context) as module:
        module.name, module.triple = description.function.name, triple
        module.data_layout = str(machine.target_data)
        for part in (_entries(description, routine), pool.assembly(triple, True), *others):
            piece = llvm.parse_assembly(part, context)
            piece.triple, piece.data_layout = triple, module.data_layout
            module.link_in(piece)
        if internal:
            module.get_function(internal).linkage = "internal"
        module.verify()
        return written_as(form, module, machine)


def _entries(description: Description, routine: Routine | None) -> str:
    name, module = description.function.name, ll.Module()
    module.triple = triple = description.requirements.triple
    about = constant_data(module, f"{name}_description", description.to_bytes())
    about.linkage, about.section, about.align = "", SECTIONS[host.system_of(triple)], 1
    if routine:
        messages: list[str] = []
        entry = entries.define_entry(module, routine, messages)
        unpack = tvm_ffi.define_unpacking(module, routine.function, entry, messages)
        tvm_ffi.define_safe_call(module, name, unpack, entries.define_error(module, name, messages))
    return pool.with_mergeable_weak_functions(str(module), triple)
