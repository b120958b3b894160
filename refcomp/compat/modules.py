"""`tvm.lower`, `tvm.build` and `load_module`, and the modules that they give."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from refcomp.compat.arrays import plain
from refcomp.compat.device_modules import DeviceSource, has_device, on_the_cpu
from refcomp.compat.import_hook import Partial, not_covered
from refcomp.compat.targets import resolve
from refcomp.errors import ArgumentError, UnsupportedError
from refcomp.ir.statements import Function
from refcomp.lowering import entry_points
from refcomp.runtime import loaded_modules, module
from refcomp.runtime.formats.archives import FilePath, kind_of, opening
from refcomp.runtime.timing import Timing
from refcomp.te import Schedule

VERSION = "0.19.0"  # the last with these schedules
_ENTRY = "__tvm_main__"


@dataclass(frozen=True, repr=False)
class Lowered(Partial):
    """What `tvm.lower` gives. It prints as refcomp's loop IR."""

    function: Function

    def __getitem__(self, name: str) -> Function:
        return {self.function.name: self.function}[name]

    def __repr__(self) -> str:
        return str(self.function)

    script = astext = __repr__

    def show(self) -> None:
        print(self)


def lower(
    inp: Schedule,
    args: Any = None,
    name: str = "main",
    binds: Mapping[Any, Any] | None = None,
    simple_mode: bool = False,
) -> Lowered:
    """`binds` gives some tensors a buffer, which may then stand for the tensor in `args`."""
    tensors = {id(buffer): tensor for tensor, buffer in (binds or {}).items()}
    return Lowered(entry_points.lower(inp, [tensors.get(id(arg), arg) for arg in args or ()], name))


class Module(Partial):
    """Built or loaded functions. The first is the entry. `hosts` gives those that are saved."""

    entry_name = _ENTRY

    def __init__(
        self,
        functions: Sequence[module.Module],
        imported: Sequence[Any] = (),
        hosts: Callable[[], Sequence[module.Module]] | None = None,
    ) -> None:
        self._functions, self.imported_modules = list(functions), list(imported)
        self._hosts = hosts or (lambda: functions)

    def _named(self, name: str) -> module.Module:
        known = {_ENTRY: self._functions[0], **{f.entry_name: f for f in self._functions}}
        if name not in known:
            raise ArgumentError(f"this module has no function {name!r}, only {', '.join(known)}")
        return known[name]

    def __call__(self, *arguments: Any) -> None:
        self._functions[0](*map(plain, arguments))

    def get_function(self, name: str, query_imports: bool = False) -> Callable[..., Any]:
        return Module([self._named(name)])

    def __getitem__(self, name: str) -> Callable[..., Any]:
        return self.get_function(name)

    def __repr__(self) -> str:
        return f"Module({', '.join(function.entry_name for function in self._functions)})"

    def get_source(self, fmt: str = "") -> str:
        """LLVM IR by default, where there is any."""
        is_native = isinstance(self._functions[0], module.NativeModule)
        return self._functions[0].get_source(fmt or ("ll" if is_native else ""))

    def time_evaluator(
        self,
        func_name: str,
        dev: object = None,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
        **unused: Any,
    ) -> Callable[..., Timing]:
        timer = self._named(func_name).time_evaluator(None, dev, number, repeat, min_repeat_ms)
        return lambda *arguments: timer(*map(plain, arguments))

    def import_module(self, other: Any) -> None:
        self.imported_modules.append(other)
        if isinstance(other, DeviceSource):
            self._functions = other.linked(self._functions)
        elif isinstance(other, Module):
            self._functions += other._functions
            own, theirs = self._hosts, other._hosts
            self._hosts = lambda: [*own(), *theirs()]

    def save(self, file_name: FilePath, fmt: str = "") -> None:
        self._hosts()[0].save(file_name, fmt)

    def export_library(
        self, file_name: FilePath, fcompile: Any = None, addons: Any = None, **options: Any
    ) -> None:
        if addons:
            raise UnsupportedError(not_covered("export_library(addons=...)"))
        entry, *others = self._hosts()
        entry.imported_modules = others
        entry.export_library(file_name, fcompile, **options)


def build(
    inputs: Any,
    args: Any = None,
    target: Any = None,
    target_host: Any = None,
    runtime: Any = None,
    name: str = "default_function",
    binds: Mapping[Any, Any] | None = None,
) -> Module:
    """`inputs` is a schedule, what `lower` gave, or a list of those."""
    name = runtime if isinstance(runtime, str) else name  # the name came fifth before v0.9
    if isinstance(inputs, Schedule):
        if args is None:
            raise ArgumentError("build needs a schedule's arguments: tvm.build(s, [A, B, C])")
        functions = [lower(inputs, args, name, binds).function]
    else:
        given: Any = inputs if isinstance(inputs, list | tuple) else [inputs]
        functions = [getattr(item, "function", item) for item in given]
    machine = resolve(target)
    built = [entry_points.build(function, target=machine) for function in functions]
    if not machine.traits.is_gpu:
        return Module(built)
    hosts = cache(lambda: [on_the_cpu(function, inputs, args) for function in functions])
    device_code = [each.imported_modules[0] for each in built]
    return Module(built if has_device(machine) else hosts(), device_code, hosts)


def load_module(path: FilePath, fmt: str = "") -> Any:
    """A module of functions, or of a model, whose "default" makes its executor."""
    if (form := fmt or Path(path).suffix[1:]) in ("cl", "ptx"):
        with opening(path):
            return DeviceSource(Path(path).read_text(encoding="utf-8-sig"), form)
    if kind_of(path) != "package" and not (loaded := loaded_modules.load_module(path, fmt)).graph:
        return Module([loaded[name] for name in dict.fromkeys([loaded.entry_name, *loaded])])
    from refcomp.compat.relay import Factory

    return Factory(path)


def PassContext(
    opt_level: int = 2, config: Mapping[str, Any] | None = None, **unused: Any
) -> nullcontext[None]:
    """TVM's settings select among its own passes, so none has a meaning here."""
    if (config or {}).get("tir.add_lower_pass") or unused.get("add_lower_pass"):
        raise UnsupportedError(f"{not_covered('add_lower_pass')}: use refcomp.build(passes=...)")
    return nullcontext()


build_config = PassContext
