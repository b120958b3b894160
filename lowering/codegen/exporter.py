"""How a built function is exported. Nothing is compiled until a file is asked for."""

from collections.abc import Callable
from functools import partial

from refcomp.ir.statements import Function
from refcomp.lowering.codegen.c.headers import header
from refcomp.lowering.codegen.exports.routines import Routine, check_exportable
from refcomp.lowering.codegen.kernel_compiler import source_of
from refcomp.lowering.target import Target
from refcomp.runtime.kernel import Kernel
from refcomp.runtime.module_files import Exportable
from refcomp.runtime.pool import check_standalone


def native_exportable(
    function: Function, kernel: Kernel, target: Target, strict: bool
) -> Exportable:
    """`target` need not be the one that `kernel` was compiled for: this is how to cross-compile."""

    def make(form: str) -> bytes:
        from refcomp.lowering.codegen.exports.llvm_module import assemble_function
        from refcomp.lowering.codegen.native import emit

        check_exportable(function, kernel)
        check_standalone(target.triple)
        source = source_of(function, target, strict)
        routine = Routine(function, kernel.symbol, source.messages)
        code = emit(source, kernel.symbol, target, "ll").decode()
        return assemble_function(routine, target, form, code)

    forms = {"o": "o", "ll": "ll", "bc": "bc", "s": "asm"}
    makers = {suffix: partial(make, form) for suffix, form in forms.items()}
    return Exportable({**makers, "h": partial(_header, function, kernel)}, lambda: [make("o")])


def c_exportable(
    function: Function, kernel: Kernel, target: Target, source: Callable[[], str]
) -> Exportable:
    """The kernel is the object that the C compiler made for this machine."""

    def objects() -> list[bytes]:
        from refcomp.lowering.codegen.exports.llvm_module import assemble_function

        check_exportable(function, kernel)
        check_standalone(target.triple)
        routine = Routine(function, kernel.symbol, kernel.messages)
        return [assemble_function(routine, target), kernel.code]

    forms = {"c": lambda: source().encode(), "h": lambda: _header(function, kernel)}
    return Exportable(forms, objects)


def _header(function: Function, kernel: Kernel) -> bytes:
    check_exportable(function, kernel)
    return header(function).encode()
