"""The steps of `refcomp deploy`, in order. A problem stops one model's row, and no other."""

import hashlib
import statistics
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from refcomp.compiler.kernel_builder import source_digest
from refcomp.deploy import build_folder, linking, validation
from refcomp.deploy.abis import Toolchain, toolchain_for
from refcomp.deploy.build_folder import digest, mirror, refresh
from refcomp.deploy.device_tuning import tune_on_device
from refcomp.deploy.devices import RunnerDevice, Unreachable
from refcomp.deploy.interfaces import obfuscated
from refcomp.deploy.model_code import ModelCode, c_text, file_stem
from refcomp.deploy.model_lists import ListedModel, ModelList
from refcomp.deploy.prepared_models import PreparedModel, prepare
from refcomp.deploy.problems import Problem, at_line
from refcomp.deploy.summary_table import SummaryRow
from refcomp.driver.model import Model
from refcomp.explorer import explain
from refcomp.export.standalone_plan import plan_model
from refcomp.export.upper_bounds import UpperBounds
from refcomp.kernels.scheduling.records import Records
from refcomp.oracle.scalars import Array
from refcomp.runtime import host
from refcomp.runtime.formats.tensor_files import save_tensors
from refcomp.runtime.plans import Plan

_ROUNDS, _ROUND_MILLISECONDS = 9, 20
_BOUNDS_ADVICE = "Give each among the model's keys, as in `upper_bounds: {{{name}: 100}}`"
_PACKAGES = ("deploy", "export", "explorer", "compiler", "graph", "kernels", "checking", "oracle")
_C_FILES = ("refcomp_model.h", "model_files.h", "on_cpu.h", "on_gpu.h", "runner.c")


@dataclass(frozen=True)
class Options:
    """`trials` is 0 for no tuning. `compilers` has the user's, by ABI."""

    device: RunnerDevice | None = None
    validate: bool = False
    benchmark: bool = False
    trials: int = 0
    compilers: Mapping[str, str] = field(default_factory=dict)
    say: Callable[[str], object] = lambda doing: None


@dataclass
class _Build:
    """One model for one ABI and runtime. A model's `check_tensors` are a build of their own."""

    row: SummaryRow
    model: PreparedModel
    code: ModelCode
    stamp: str = ""
    plan: Plan | None = None


def deploy(models: ModelList, output: Path, options: Options) -> list[SummaryRow]:
    root = output / file_stem(models.library)
    build_folder.claim(root)
    build_folder.write(root / "include" / f"{root.name}.h", linking.header(models.library).encode())
    rows, prepared, stems = [], [], set[str]()
    for name, listed in models.models.items():
        # Some file systems take two names that differ in case for one.
        stem = file_stem(name if name.lower() not in stems else f"{name} ")
        stems.add(name.lower())
        try:
            if isinstance(listed, Problem):
                raise listed
            prepared.append(_prepared(models, listed, stem, root, options))
        except Problem as problem:
            rows.append(SummaryRow(name, problem=problem))
    if not prepared:  # An earlier library then stays as it is.
        return rows
    mirror(root / "explain", (_page(root, own[0]) for own in prepared))
    abis, no_device = _abis_of_device(models, options.device)
    for abi in models.abis:
        own = options if abi in abis else replace(options, device=None)
        rows += _AbiDeployment(models, abi, root, own).deploy(prepared)
    if no_device:
        for row in rows:
            listed = models.models[row.model]
            row.problem = row.problem or Problem(no_device.line or listed.line, no_device.text)
    order = {name: number for number, name in enumerate(models.models)}
    return sorted(rows, key=lambda row: order[row.model])


def _prepared(
    models: ModelList, listed: ListedModel, stem: str, root: Path, options: Options
) -> list[PreparedModel]:
    options.say(f"{listed.name}: reading")
    for line, notice in listed.notices:
        warnings.warn(f"{models.path}, line {line}, model {listed.name}: {notice}", stacklevel=1)
    with at_line(listed.line):
        prepared = prepare(listed, models.path.parent, stem)
        page, model = _page(root, prepared[0]), Model(prepared[0].interface.network)
        stamp = digest(prepared[0].stamp, _own_digest())
        refresh(page.parent, stamp, lambda: explain(model, measure=False).save(page))
    return prepared


def _page(root: Path, model: PreparedModel) -> Path:
    return root / "work" / "explain" / model.stem / f"{model.stem}.html"


def _own_digest() -> str:
    """Of refcomp itself, and of the setting that guides its schedules."""
    return digest(source_digest(*_PACKAGES), [*map(c_text, _C_FILES)], host.thread_count())


def _abis_of_device(
    models: ModelList, device: RunnerDevice | None
) -> tuple[list[str], Problem | None]:
    """Those that it runs, or why there are none. The libraries are built all the same."""
    try:
        with at_line(0):
            abis = [abi for abi in models.abis if device and device.runs(abi)]
    except Problem as problem:
        return [], problem
    if device and not abis:
        text = f"{device.name} runs none of the ABIs {', '.join(models.abis)}"
        advice = "choose others with --target-abis, or use --device qemu"
        return [], Problem(models.lines.get("target_abis", 0), f"{text}; {advice}")
    return abis, None


class _AbiDeployment:
    """The library of one ABI. `options.device` is one that runs it, or None."""

    def __init__(self, models: ModelList, abi: str, root: Path, options: Options) -> None:
        self._models, self._abi, self._root, self._options = models, abi, root, options
        self._work, self._device = root / "work" / abi, options.device
        self._is_emulated = bool(self._device and self._device.emulates(abi))
        self._lost: Unreachable | None = None

    def deploy(self, prepared: Sequence[list[PreparedModel]]) -> list[SummaryRow]:
        builds, checks = [], []
        for model, *checked in prepared:
            for runtime in model.listed.runtimes:
                row = SummaryRow(model.listed.name, self._abi, runtime)
                builds.append(self._new(row, model, "library"))
                checks += [self._new(row, each, "checks") for each in checked]
        with self._step(builds, self._models.lines.get("target_abis")):
            has_gpu = any(build.row.runtime == "gpu" for build in builds)
            cc = self._options.compilers.get(self._abi)
            toolchain = toolchain_for(self._abi, cc, has_gpu, self._is_emulated)
            self._take_through(builds, toolchain, "library")
            if self._options.validate:
                self._take_through([c for c in checks if self._runs(c)], toolchain, "checks")
        return [build.row for build in builds]

    def _new(self, row: SummaryRow, model: PreparedModel, kind: str) -> _Build:
        models, ports = self._models, (model.interface.inputs, model.interface.outputs)
        folder = self._work / kind / f"{model.stem}.{row.runtime}"
        forms = models.graph_in_code, models.data_in_code
        code = ModelCode(models.library, row.model, row.runtime, *ports, folder, model.stem, *forms)
        return _Build(row, model, code)

    @contextmanager
    def _step(self, builds: Sequence[_Build], line: int | None = None) -> Iterator[None]:
        """An error within this fails these builds, at `line` or else at each model's own."""
        try:
            with at_line(line or 0):
                yield
        except Problem as problem:
            if isinstance(problem.__cause__, Unreachable):
                self._lost = problem.__cause__  # so that each model does not wait for it again
            for build in (build for build in builds if not build.row.problem):
                own = problem.line or build.model.listed.line
                build.row.problem = Problem(own, problem.text, problem.is_mismatch)

    def _runs(self, build: _Build) -> bool:
        is_absent = self._is_emulated and build.row.runtime == "gpu"
        return bool(self._device) and not build.row.problem and not is_absent

    def _take_through(self, builds: Sequence[_Build], toolchain: Toolchain, kind: str) -> None:
        """Tune, compile and link, and then copy and run."""
        is_library = kind == "library"
        for build in builds:
            with self._step([build]):
                if build.row.runtime == "gpu" and toolchain.is_static and self._runs(build):
                    advice = f"set ANDROID_NDK_HOME, or give --cc {self._abi}=COMMAND"
                    text = f"the GPU needs the device's own C library to load OpenCL; {advice}"
                    raise Problem(build.model.listed.lines["runtime"], text)
                if is_library and self._options.trials and self._runs(build):
                    self._tune(build, toolchain)
                is_new = self._compile(build, toolchain)
                build.row.build = "new" if is_new or build.row.build == "new" else "kept"
        if not (builds := [build for build in builds if not build.row.problem]):
            return
        public = self._root / self._abi if is_library else self._work / "checks ready"
        files = mirror(public, self._linked(builds, toolchain, self._work / f"{kind} linked"))
        if self._device:
            self._run_all(builds, self._device, files, is_library)

    def _run_all(
        self,
        builds: Sequence[_Build],
        device: RunnerDevice,
        files: Mapping[str, Path],
        is_library: bool,
    ) -> None:
        for build in builds:
            if not self._runs(build):
                build.row.result = "not run: QEMU has no GPU"
                if build.model.listed.runtimes == ("gpu",):
                    line = build.model.listed.lines["runtime"]
                    build.row.problem = Problem(line, "QEMU has no GPU to run it on")
        if builds := [build for build in builds if self._runs(build)]:
            with self._step(builds):
                self._check_connection()
                self._options.say(f"{self._abi}: copying to {device.name}")
                place = f"{self._root.name}/{self._abi}{'' if is_library else '.checks'}"
                needed = {k: path for k, path in files.items() if path.suffix not in (".a", ".so")}
                folder = device.install(place, needed)
                for build in builds:
                    with self._step([build]):
                        self._run(build, device, folder, is_library)

    def _check_connection(self) -> None:
        if self._lost:
            raise self._lost

    def _say(self, build: _Build, doing: str) -> None:
        self._options.say(f"{build.row.model}, {self._abi}, {build.row.runtime}: {doing}")

    def _plan(self, build: _Build, toolchain: Toolchain) -> Plan:
        if not build.plan:
            network = build.model.interface.network
            network = obfuscated(network) if build.model.listed.is_obfuscated else network
            build.plan = plan_model(network, toolchain.target_of(build.row.runtime), False)
        return build.plan

    def _records(self, build: _Build) -> Path | None:
        """The device's. With no device, the latest of any."""
        folder, name = self._root / "tuning" / self._abi, f"{build.code.folder.name}.records"
        if self._device:
            return folder / file_stem(self._device.name_for(self._abi)) / name
        found = [path / name for path in folder.glob("*") if (path / name).is_file()]
        return max(found, key=lambda path: path.stat().st_mtime_ns, default=None)

    def _tune(self, build: _Build, toolchain: Toolchain) -> None:
        device, path, trials = self._device, self._records(build), self._options.trials
        assert device and path
        self._check_connection()
        self._say(build, "tuning")
        path.parent.mkdir(parents=True, exist_ok=True)
        plan = self._plan(build, toolchain)
        tune_on_device(plan, build.row.runtime, device, self._abi, toolchain, path, trials)

    def _compile(self, build: _Build, toolchain: Toolchain) -> bool:
        code, path = build.code, self._records(build)
        records = Records(path) if path and path.is_file() else None
        winners = [record for record in records or () if record.outcome.confirmed]
        forms = code.library, code.graph_in_code, code.data_in_code
        build.stamp = digest(build.model.stamp, forms, toolchain.identity, winners, _own_digest())

        def make() -> None:
            self._say(build, "compiling")
            plan, listed = self._plan(build, toolchain), build.model.listed
            with at_line(listed.lines.get("upper_bounds", listed.line)):
                bounds = UpperBounds(plan, listed.upper_bounds, advice=_BOUNDS_ADVICE)
            code.build(bounds, toolchain, records)

        try:
            return refresh(code.folder, build.stamp, make)
        finally:
            build.plan = None  # which holds the packed weights

    def _linked(self, builds: Sequence[_Build], toolchain: Toolchain, folder: Path) -> list[Path]:
        """All the files of the library."""
        codes = [build.code for build in builds]
        stamp = digest([(build.stamp, build.row.runtime) for build in builds])
        refresh(folder, stamp, partial(linking.link, codes[0].library, codes, toolchain, folder))
        return [*folder.glob("lib*"), folder / linking.RUNNER, *(f for c in codes for f in c.files)]

    def _run(self, build: _Build, device: RunnerDevice, folder: str, is_library: bool) -> None:
        options, row, interface = self._options, build.row, build.model.interface
        self._check_connection()
        self._say(build, "running")
        inputs = validation.inputs_for(interface, self._models.path.parent)
        rounds = _ROUNDS * (options.benchmark and is_library)
        (outputs,), seconds = device.run(
            self._abi, folder, [build.code], inputs, rounds, _ROUND_MILLISECONDS
        )
        stem = self._root / "outputs" / self._abi / build.code.folder.name
        _save(f"{stem}.inputs", [tensor.name for tensor in interface.inputs], inputs)
        names = [tensor.name for tensor in interface.outputs]
        _save(f"{stem}.{'outputs' if is_library else 'checks'}", names, outputs)
        row.result = "ran"
        row.seconds = statistics.median(seconds[:, 0]) if rounds else row.seconds
        if options.validate:
            row.error = max(row.error or 0, self._error(build, inputs, outputs))
            threshold = build.model.listed.thresholds[row.runtime]
            validation.compare_with_stored(interface, outputs, self._models.path.parent, threshold)
            row.result = "passed"

    def _error(self, build: _Build, inputs: Sequence[Array], outputs: Sequence[Array]) -> float:
        """The oracle is slow, so it is not asked again about the very same outputs."""
        folder = build.code.folder.with_name(f"{build.code.folder.name} verdict")
        arrays = [hashlib.sha256(array.tobytes()).digest() for array in (*inputs, *outputs)]

        def judge() -> None:
            self._say(build, "validating")
            with at_line(0, f"for {self._abi} on the {build.row.runtime.upper()}, "):
                error = validation.error_against_oracle(build.model.interface, inputs, outputs)
            (folder / "error").write_text(repr(error), encoding="ascii")

        refresh(folder, digest(build.model.stamp, arrays, _own_digest()), judge)
        return float((folder / "error").read_bytes())


def _save(stem: str, names: Sequence[str], arrays: Sequence[Array]) -> None:
    """As an .npz file, or as .params if a dtype is not NumPy's own."""
    is_plain = all(array.dtype.type.__module__ == "numpy" for array in arrays)
    path = Path(stem + (".npz" if is_plain else ".params"))
    path.parent.mkdir(parents=True, exist_ok=True)
    save_tensors(dict(zip(names, arrays, strict=True)), path)
