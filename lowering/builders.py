"""From a lowered function to a module, by the builder that `target_kinds` names."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from refcomp.errors import UnsupportedError
from refcomp.ir.statements import Function
from refcomp.lowering.codegen.exporter import c_exportable, native_exportable
from refcomp.lowering.codegen.kernel_compiler import compile_functions, source_of
from refcomp.lowering.target import Target
from refcomp.lowering.target_kinds import resolved
from refcomp.runtime.arguments import Bound
from refcomp.runtime.module import Launcher, Module, NativeModule


def build_function(function: Function, target: Target, strict: bool, args: Any = None) -> Module:
    """`args` are the tensors that the function was lowered from, which only the oracle needs."""
    return resolved(target.traits.build)(function, target, strict, args)


def build_native(function: Function, wanted: Target, strict: bool, args: object) -> Module:
    target = wanted.for_host()
    (kernel,) = compile_functions([function], target, strict)
    source = cache(lambda: source_of(function, target, strict))

    def listing(form: str) -> str:
        from refcomp.lowering.codegen.native import emit

        return emit(source(), kernel.symbol, target, form).decode()

    sources: dict[str, Callable[[], str]] = {"py": lambda: source().text}
    sources |= {form: partial(listing, form) for form in ("ll", "asm")}
    module = NativeModule(function, kernel, sources, cache(lambda: source().entry()))
    module.exportable = native_exportable(function, kernel, wanted, strict)
    return module


def build_c(function: Function, target: Target, strict: bool, args: object) -> Module:
    target = target.for_host()
    (kernel,) = compile_functions([function], target, strict)
    text = cache(lambda: source_of(function, target, strict).text)
    module = Module(function, Launcher(function, kernel).run, {"c": text})
    module.exportable = c_exportable(function, kernel, target, text)
    return module


def build_interpreted(function: Function, target: Target, strict: bool, args: object) -> Module:
    from refcomp.lowering.interpreter import interpret

    def run(bound: Bound) -> None:
        values: dict[Any, Any] = dict(zip(function.params, bound.values, strict=True))
        interpret(function, values | bound.sizes)

    return Module(function, run, {"ir": function.__str__})


def build_oracle(function: Function, target: Target, strict: bool, args: Any) -> Module:
    from refcomp.oracle import evaluate

    if args is None:
        raise UnsupportedError('the target "numpy" needs definitions; run loops on "interp"')
    outputs = [n for n, param in enumerate(function.params) if param in function.outputs]

    def run(bound: Bound) -> None:
        given = {args[n]: value for n, value in enumerate(bound.values) if n not in outputs}
        given |= {size.handle: value for size, value in bound.sizes.items()}  # type: ignore
        results = evaluate([args[n] for n in outputs], given)
        for position, result in zip(outputs, results, strict=True):
            bound.values[position][...] = result

    return Module(function, run, {"ir": function.__str__})
