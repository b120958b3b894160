"""`tvm.driver.tvmc`: the life cycle of a model, under tvmc's names."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import refcomp as rc
from refcomp.compat.arrays import plain, wrapped
from refcomp.compat.import_hook import Partial, not_covered
from refcomp.compat.relay import ImportedModel
from refcomp.compat.targets import resolve
from refcomp.errors import UnsupportedError
from refcomp.runtime.formats.archives import FilePath

TVMCResult = rc.Result


class TVMCModel(Partial):
    def __init__(
        self,
        mod: ImportedModel | None = None,
        params: Mapping[str, Any] | None = None,
        model_path: FilePath | None = None,
    ) -> None:
        self.mod = mod or ImportedModel(rc.load(model_path or ""))
        self.params = params or wrapped(self.mod.model.params)
        self.tuning_records: FilePath | None = None

    @property
    def model(self) -> rc.Model:
        return self.mod.with_params(self.params)

    def save(self, model_path: FilePath) -> None:
        self.model.save(model_path, self.tuning_records)

    def summary(self, file: Any = None) -> None:
        print(self.mod, file=file)


class TVMCPackage(Partial):
    def __init__(self, package_path: FilePath | rc.Package) -> None:
        package = package_path if isinstance(package_path, rc.Package) else rc.Package(package_path)
        self.package, self.package_path = package, str(package.path)


def load(
    path: FilePath, model_format: str | None = None, shape_dict: Any = None, **unused: Any
) -> TVMCModel:
    if model_format not in (None, "onnx"):
        raise UnsupportedError(not_covered(f"the {model_format} frontend"))
    return TVMCModel(ImportedModel(rc.load(path, shape_dict)))


def _refuse_rpc(options: Mapping[str, Any]) -> None:
    if options.get("hostname") or options.get("rpc_key"):
        raise UnsupportedError(not_covered("tvm.rpc"))


def tune(
    tvmc_model: TVMCModel,
    target: Any,
    tuning_records: FilePath | None = None,
    prior_records: FilePath | None = None,
    enable_autoscheduler: bool = False,
    tuner: str = "xgb",
    **options: Any,
) -> str:
    """Options that choose among TVM's own tuners and cost models have no effect."""
    _refuse_rpc(options)
    known = ("trials", "min_repeat_ms", "early_stopping", "timeout", "repeat", "number", "parallel")
    path = tvmc_model.tuning_records = rc.tune(
        tvmc_model.model,
        str(resolve(target)),
        tuning_records,
        prior_records or (),
        tuner=tuner if tuner in ("random", "gridsearch") else "guided",
        **{name: options[name] for name in known if options.get(name) is not None},
    )
    return str(path)


def compile(
    tvmc_model: TVMCModel,
    target: Any,
    opt_level: int = 3,
    executor: Any = None,
    runtime: Any = None,
    tuning_records: FilePath | None = None,
    package_path: FilePath | None = None,
    cross: str | None = None,
    cross_options: str | None = None,
    output_format: str = "so",
    dump_code: Any = None,
    **unused: Any,
) -> TVMCPackage:
    """refcomp chooses its own passes and layouts, so the options for those have no effect."""
    if output_format not in ("so", "tar"):
        raise UnsupportedError(not_covered(f"the output format {output_format}"))
    records = tuning_records or tvmc_model.tuning_records
    options = {"cross": cross, "cross_options": cross_options, "dump_code": dump_code or ()}
    return TVMCPackage(
        rc.compile(
            tvmc_model.model,
            resolve(target),
            records,
            package_path,
            output_format="tar",
            **options,  # type: ignore[arg-type]
        )
    )


def run(
    tvmc_package: TVMCPackage,
    device: str = "cpu",
    *,
    inputs: Mapping[str, Any] | None = None,
    fill_mode: str = "random",
    **options: Any,
) -> rc.Result:
    """The outputs are named "output_0", "output_1" and so on."""
    _refuse_rpc(options)
    known = ("benchmark", "repeat", "number", "profile", "end_to_end")
    options = {name: options[name] for name in known if name in options}
    result = rc.run(tvmc_package.package, plain(inputs), fill_mode=fill_mode, **options)
    if result.profile:
        print(result.format_profile())
    return replace(result, outputs=result.numbered_outputs)
