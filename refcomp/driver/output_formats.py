"""`compile`: a model to a package, a shared library, a C project or Core ML."""

import tempfile
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from refcomp.driver.model import Model, load
from refcomp.errors import ArgumentError
from refcomp.export import c_projects, coreml, machine_code
from refcomp.export.machine_code import Request
from refcomp.export.plans import refuse_regions
from refcomp.graph.importing import ModelSource
from refcomp.kernels.scheduling.records import RecordFiles, Records
from refcomp.lowering.codegen.exports.routines import check_name
from refcomp.lowering.target import Target
from refcomp.runtime.formats.archives import FilePath
from refcomp.runtime.toolchain import Options


class Format(NamedTuple):
    """What a model can be compiled to. `params` are the ways in which it can hold the weights."""

    write: Callable[[Request], Any]
    suffix: str
    params: tuple[str, ...]


FORMATS = {
    "tar": Format(machine_code.write_package, ".tar", ("embedded", "separate", "omitted")),
    "so": Format(machine_code.write_library, ".so", ("embedded",)),
    "c": Format(c_projects.write_project, "", ("embedded", "separate")),
    "coreml": Format(coreml.write_model, ".mlmodel", ("embedded",)),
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
) -> Any:
    """Compile a model with fixed shapes. The result is a Package, or the path of another format.

    `output_format` is "tar" for a package, "so" for a shared library, "c" for a folder of C, or
    "coreml". By default it follows the suffix of `package_path`. Without a path, a package lasts as
    long as the Package does. `params` puts the weights in the result ("embedded") or in a file
    beside it ("separate"), or leaves them to be supplied under the model's own names ("omitted").
    `module_name` starts the C symbols. `cross` and `cross_options` are the C compiler and its
    options. `dump_code` lists the forms to write beside the result: ir, py, ll, asm and c.
    """
    chosen = _format(output_format, package_path)
    if params not in chosen.params:
        raise ArgumentError(f"params is {params!r}, but this format has {', '.join(chosen.params)}")
    check_name(module_name)
    forms = machine_code.dump_forms(dump_code)
    if package_path is None and (chosen is not FORMATS["tar"] or forms or params == "separate"):
        raise ArgumentError("say where the result goes, with package_path")
    target, model = Target.parse(target), load(model)
    if model.backends and chosen is not FORMATS["coreml"]:
        refuse_regions(model.network, model.backends)
    records = model.tuning_records if tuning_records is None else Records(tuning_records)
    folder = None if package_path else tempfile.TemporaryDirectory(prefix="refcomp-")
    path = Path(folder.name, "module.tar") if folder else Path(package_path or "")
    if not path.absolute().parent.is_dir():
        raise ArgumentError(f"cannot write {path}: there is no folder {path.parent}")
    options = params, module_name, cross, cross_options, forms
    result = chosen.write(Request(model.network, target, strict, records, path, *options))
    if folder:
        weakref.finalize(result, folder.cleanup)
    return result


def _format(name: str | None, path: FilePath | None) -> Format:
    suffix = Path(path or "").suffix
    if name is None or (name, suffix) == ("so", ".tar"):  # tvmc says "so" for a package
        return next((f for f in FORMATS.values() if suffix and f.suffix == suffix), FORMATS["tar"])
    if name not in FORMATS:
        raise ArgumentError(f"unknown output format {name!r}; the formats are {', '.join(FORMATS)}")
    return FORMATS[name]
