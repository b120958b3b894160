"""`compile`: a model to a package, a shared library, a C project or Core ML."""

import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from refcomp.driver.model import Model, load
from refcomp.errors import ArgumentError, UnsupportedError
from refcomp.export import c_projects, coreml, machine_code
from refcomp.export.machine_code import ExportRequest
from refcomp.export.publication import publish
from refcomp.export.standalone_plan import refuse_regions
from refcomp.graph.onnx_import import ModelSource
from refcomp.kernels.scheduling.records import RecordFiles, Records
from refcomp.lowering.codegen.exports.routines import check_name
from refcomp.lowering.target import Target
from refcomp.runtime.formats.archives import FilePath
from refcomp.runtime.formats.suffixes import LIBRARY_SUFFIXES, suffix_of, warn_if_misnamed
from refcomp.runtime.overwrites import protect_inputs
from refcomp.runtime.package import Package
from refcomp.runtime.toolchain import Options, workspace


class OutputFormat(NamedTuple):
    """What a model can be compiled to. `params` are the ways in which it can hold the weights."""

    write: Callable[[ExportRequest], None]
    suffix: str
    params: tuple[str, ...]


FORMATS = {
    "tar": OutputFormat(machine_code.write_package, ".tar", ("embedded", "separate", "omitted")),
    "so": OutputFormat(machine_code.write_library, ".so", ("embedded",)),
    "c": OutputFormat(c_projects.write_project, "", ("embedded", "separate")),
    "coreml": OutputFormat(coreml.write_model, ".mlmodel", ("embedded",)),
}


def compile(
    model: Model | ModelSource,
    target: str | Target = "numba",
    tuning_records: RecordFiles | None = None,
    package_path: FilePath | None = None,
    *,
    output_format: str | None = None,
    params: str = "embedded",
    module_name: str = "model",
    cross: FilePath | None = None,
    cross_options: Options = None,
    dump_code: str | Sequence[str] = (),
    strict: bool = False,
    upper_bounds: Mapping[str, int] | None = None,
    check_inputs: Mapping[str, Any] | None = None,
) -> Any:
    """Compile a model, for all its sizes. The result is a Package, or the path of another format.

    `output_format` is "tar" for a package, "so" for a shared library, "c" for a folder of C, or
    "coreml". By default it follows the suffix of `package_path`. Without a path, a package lasts as
    long as the Package does. `params` puts the weights in the result ("embedded") or in a file
    beside it ("separate"), or leaves them to be supplied under the model's own names ("omitted").
    `module_name` starts the C symbols. `cross` and `cross_options` are the C compiler and its
    options. `dump_code` lists the forms to write beside the result: ir, py, ll, asm, c and cl.

    A C project never allocates, so it takes `upper_bounds` for the open sizes, by name. It checks
    itself on `check_inputs`, and on random values for the inputs that those leave out.

    No input is replaced, nor is a file beside the result that refcomp did not write. If anything
    fails, every file stays as it was.
    """
    chosen = _format(output_format, package_path)
    if params not in chosen.params:
        raise ArgumentError(f"params is {params!r}, but this format has {', '.join(chosen.params)}")
    check_name(module_name)
    for option, value in {"upper_bounds": upper_bounds, "check_inputs": check_inputs}.items():
        if not isinstance(value, Mapping | None):
            raise ArgumentError(f"{option} is a dict, by name, and not a {type(value).__name__}")
        if value and chosen is not FORMATS["c"]:
            raise ArgumentError(f"{option} is only for a C project, whose output format is c")
    forms = machine_code.dump_forms(dump_code)
    if package_path is None and (chosen is not FORMATS["tar"] or forms or params == "separate"):
        raise ArgumentError("say where the result goes, with package_path")
    target, model = Target.parse(target), load(model)
    if target.traits.is_gpu and chosen is not FORMATS["tar"]:
        raise UnsupportedError(f"this format holds only code for a CPU, not for {target.kind}")
    if model.state and chosen is not FORMATS["tar"]:
        raise UnsupportedError(
            "only a package keeps state; for this format, load the model with state={} "
            "and pass those outputs back yourself"
        )
    if model.backends and chosen is not FORMATS["coreml"]:
        refuse_regions(model.network, model.backends)
    records = model.tuning_records if tuning_records is None else Records(tuning_records)
    folder = None if package_path else tempfile.TemporaryDirectory(prefix="refcomp-")
    path = Path(folder.name, "module.tar") if folder else Path(package_path or "")
    path = path.resolve() if path.name in ("", "..") else path  # "." has no name to work under
    inputs = [*model.files, *(records.files if records else ())]
    _check_destination(path, is_folder=chosen is FORMATS["c"])
    protect_inputs(path, inputs)
    options = (
        params,
        module_name,
        cross,
        cross_options,
        forms,
        upper_bounds or {},
        check_inputs or {},
        model.state,
    )
    with workspace() as scratch:
        chosen.write(
            ExportRequest(model.network, target, strict, records, scratch / path.name, *options)
        )
        publish(scratch, path, inputs)
    result = Package(path) if chosen is FORMATS["tar"] else path
    if folder:
        weakref.finalize(result, folder.cleanup)
    return result


def _check_destination(path: Path, is_folder: bool) -> None:
    if not path.absolute().parent.is_dir():
        raise ArgumentError(f"cannot write {path}: there is no folder {path.parent}")
    if path.is_dir() and not is_folder:
        raise ArgumentError(f"cannot write {path}: it is a folder, which only the format c fills")
    if is_folder and path.exists() and not path.is_dir():
        raise ArgumentError(f"cannot write {path}: it is a file, and a C project is a folder")


def _format(name: str | None, path: FilePath | None) -> OutputFormat:
    suffix = suffix_of(path or "")
    if suffix in LIBRARY_SUFFIXES and name in (None, "so"):
        return FORMATS["so"]
    if name is None or (name, suffix) == ("so", ".tar"):  # tvmc says "so" for a package
        for chosen in FORMATS.values():
            if chosen.suffix == (suffix or ".tar"):
                return chosen
        raise ArgumentError(
            f"a model is not compiled to a {suffix} file; name the output .tar, .so or .mlmodel, "
            "or choose the output format c for a folder of C"
        )
    if name not in FORMATS:
        raise ArgumentError(f"unknown output format {name!r}; the formats are {', '.join(FORMATS)}")
    if name != "c":
        warn_if_misnamed(path or "", f"the format {name}", FORMATS[name].suffix)
    return FORMATS[name]
