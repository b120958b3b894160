"""Writing a model's machine code: as a package, as a shared library, and as listings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from refcomp.compiler.kernel_builder import compile_plan, lower_plan
from refcomp.errors import ArgumentError, UnsupportedError
from refcomp.export.standalone_plan import calling_python, plan_model
from refcomp.graph.ir import Network
from refcomp.graph.state import StatePairs
from refcomp.ir.statements import Function
from refcomp.kernels.scheduling.records import Records
from refcomp.lowering.codegen.c import library
from refcomp.lowering.codegen.c.headers import model_header
from refcomp.lowering.codegen.exports.routines import Routine, joined, signature
from refcomp.lowering.codegen.kernel_compiler import source_of
from refcomp.lowering.target import Target
from refcomp.runtime import host, module_files, package, pool
from refcomp.runtime.aligned_arrays import ALIGNMENT
from refcomp.runtime.devices.packaged import PackagedPrograms
from refcomp.runtime.files import atomic_write
from refcomp.runtime.formats.archives import FilePath
from refcomp.runtime.formats.descriptions import Description
from refcomp.runtime.formats.params import save_param_dict_to_file
from refcomp.runtime.formats.plan_text import to_text
from refcomp.runtime.graph_executor import Array
from refcomp.runtime.overwrites import MARK
from refcomp.runtime.params_identity import ParamsIdentity, digest_of, stamped
from refcomp.runtime.plans import Plan
from refcomp.runtime.progress import progress_bar
from refcomp.runtime.toolchain import Options, workspace

# Each form of listing, and how it writes a comment. "tir" is tvmc's word for the loop IR.
_DUMP_FORMS = {"ir": "#", "tir": "#", "py": "#", "ll": ";", "asm": "//", "c": "//", "cl": "//"}
# Code reaches its data by offsets of 32 bits.
_MOST_WEIGHT_BYTES = 2**31 - 2**26


@dataclass(frozen=True, eq=False)
class ExportRequest:
    """The checked arguments of `refcomp.compile`. `path` is in a scratch folder: see `publish`."""

    network: Network
    target: Target
    strict: bool
    records: Records | None
    path: Path
    params: str
    module_name: str
    cross: FilePath | None
    cross_options: Options
    dump_code: tuple[str, ...]
    upper_bounds: Mapping[str, int]
    check_inputs: Mapping[str, Array]
    state: StatePairs = field(default_factory=dict)

    def planned(self) -> Plan:
        """The model as planned. This also writes the listings that were asked for."""
        if not (self.target.traits.is_native or self.target.traits.is_packaged):
            raise UnsupportedError(
                f"the target {self.target.kind} runs only in process; use numba, c or opencl"
            )
        omits_weights = self.params == "omitted"
        plan = plan_model(self.network, self.target, self.strict, omits_weights, self.state)
        for form in self.dump_code:
            _dump(plan, self, form, Path(f"{self.path}.{form}"))
        return plan


def dump_forms(wanted: str | Sequence[str] | None) -> tuple[str, ...]:
    """The forms in a list, or in a string with commas."""
    words = wanted.split(",") if isinstance(wanted, str) else wanted or ()
    forms = tuple(filter(None, map(str.strip, words)))
    if unknown := [form for form in forms if form not in _DUMP_FORMS]:
        raise ArgumentError(f"cannot dump {unknown[0]!r}; the forms are {', '.join(_DUMP_FORMS)}")
    return forms


def write_package(request: ExportRequest) -> None:
    plan, params, kernels = _compiled(request)
    identity = ParamsIdentity()
    if request.params == "separate":
        beside = request.path.with_suffix(".params")
        if beside == request.path:
            raise ArgumentError(f"{beside.name} is where the params go; name the package .tar")
        identity = ParamsIdentity(separate=digest_of(params))
        save_param_dict_to_file(stamped(params, identity.separate), beside)
        params = {}
    elif request.params == "omitted":
        weights = request.network.graph.initializers
        kept = sorted(weights.keys() - {entry.name for entry in plan.params})
        identity = ParamsIdentity(compiled_in={k: digest_of({k: weights[k]}) for k in kept})
    target = request.target
    code = (
        PackagedPrograms.compiled(plan, kernels, target.device) if target.traits.is_gpu else kernels
    )
    package.write_package(request.path, plan, code, params, target.requirements, identity)


def write_library(request: ExportRequest) -> None:
    from refcomp.lowering.codegen.exports.llvm_module import assemble_model

    target, name = request.target, request.module_name
    if not request.cross and host.platform_of(target.triple) != host.platform_of(host.triple()):
        raise ArgumentError(
            f"a library for {target.triple} needs its linker: give cross or --cross-compiler"
        )
    plan, params, kernels = _compiled(request)
    if sum(entry.size for entry in plan.params) > _MOST_WEIGHT_BYTES:
        raise UnsupportedError("a shared library holds under 2 GB of weights; make a package")
    text, messages = library.source(plan, name)
    version, graph = to_text(plan)
    function, routine = Function(name, (), (), ()), None
    if plan.has_fixed_shapes:
        routine = Routine(function := signature(plan, name), f"{name}_plan", messages)
    description = Description(function, target.requirements, graph, version)
    files = {"entry.o": assemble_model(description, routine, target), "plan.c": text.encode()}
    files |= {f"{symbol}.o": code for symbol, code in kernels.items()}
    with workspace() as folder:
        (folder / "weights").write_bytes(joined(params.values()))
        files["weights.s"] = _including(
            f"{name}_weights", folder / "weights", host.system_of(target.triple)
        )
        options = {"cc": request.cross, "options": request.cross_options}
        module_files.link_library(
            request.path, files, model_header(plan, name).encode(), None, options
        )


def _including(symbol: str, path: Path, system: str) -> bytes:
    """Assembly that gives a file's bytes a name. No other way in is as quick."""
    spelt = "".join(f"\\{byte:03o}" for byte in bytes(path))
    section = {"macos": ".const", "windows": '.section .rdata,"dr"'}.get(system, ".section .rodata")
    symbol = "_" * (system == "macos") + symbol
    lines = section, f".balign {ALIGNMENT}", f".globl {symbol}", f"{symbol}:"
    return "\n".join([*lines, f'.incbin "{spelt}"', ".byte 0", ""]).encode()


def _compiled(request: ExportRequest) -> tuple[Plan, dict[str, Array], dict[str, bytes]]:
    """The plan, its params, and the object code of each kernel."""
    pool.check_standalone(request.target.triple)
    with progress_bar() as report:
        settings = request.target, request.strict, request.records, report
        plan, kernels = compile_plan(request.planned(), *settings)
    for call in plan.calls:
        if kernels[call.symbol].calls_python:
            raise calling_python(call.label)
    return plan, dict(plan.weights), {symbol: kernel.code for symbol, kernel in kernels.items()}


def _dump(plan: Plan, request: ExportRequest, form: str, path: Path) -> None:
    """A listing of each distinct kernel, under the name of its first call."""
    functions = lower_plan(plan, request.target, request.strict, request.records)
    firsts: dict[str, Function] = {}
    for call in plan.calls:
        firsts.setdefault(call.symbol, replace(functions[call.symbol], name=f"step{call.name}"))
    with atomic_write(path) as file:
        file.write(f"{_DUMP_FORMS[form]} {MARK}\n".encode())
        for function in firsts.values():
            file.write(_listing(function, form, request.target, request.strict) + b"\n")


def _listing(function: Function, form: str, target: Target, strict: bool) -> bytes:
    if form in ("ir", "tir"):
        return f"{function}\n".encode()
    target = replace(target, kind={"c": "c", "cl": "opencl"}.get(form, "numba"))
    source = source_of(function, target, strict)
    if form in ("py", "c", "cl"):
        return source.text.encode()
    from refcomp.lowering.codegen.native import emit

    return emit(source, function.name, target, form)
