"""The table of back ends: for each kind of target, from a lowered function to a module."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from refcomp.errors import UnsupportedError
from refcomp.ir.statements import Function
from refcomp.lowering.codegen.cuda.module import build_cuda
from refcomp.lowering.codegen.exports.functions import c_exportable, native_exportable
from refcomp.lowering.codegen.kernel_compiler import compile_functions, source_of
from refcomp.lowering.target import Target
from refcomp.runtime.arguments import Bound
from refcomp.runtime.module import Launcher, Module, NativeModule


def build_function(function: Function, target: Target, strict: bool, args: Any = None) -> Module:
    """`args` are the tensors that the function was lowered from, which only the oracle needs."""
    if target.kind not in _BUILDERS:
        raise UnsupportedError(f"there is no {target.kind} back end; use {', '.join(_BUILDERS)}")
    return _BUILDERS[target.kind](function, target, strict, args)


def _build_native(function: Function, wanted: Target, strict: bool, args: object) -> Module:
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


def _build_c(function: Function, target: Target, strict: bool, args: object) -> Module:
    target = target.for_host()
    (kernel,) = compile_functions([function], target, strict)
    text = cache(lambda: source_of(function, target, strict).text)
    module = Module(function, Launcher(function, kernel).run, {"c": text})
    module.exportable = c_exportable(function, kernel, target, text)
    return module


def _build_interpreted(function: Function, target: Target, strict: bool, args: object) -> Module:
    from refcomp.lowering.interpreter import interpret

    def run(bound: Bound) -> None:
        values: dict[Any, Any] = dict(zip(function.params, bound.values, strict=True))
        interpret(function, values | bound.sizes)

    return Module(function, run, {"ir": function.__str__})


def _build_oracle(function: Function, target: Target, strict: bool, args: Any) -> Module:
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


# A back end takes the function, the target, `strict`, and the tensors if there was a schedule.
_BUILDERS: dict[str, Callable[[Function, Target, bool, Any], Module]] = {
    "numba": _build_native,
    "c": _build_c,
    "cuda": build_cuda,
    "interp": _build_interpreted,
    "numpy": _build_oracle,
}
