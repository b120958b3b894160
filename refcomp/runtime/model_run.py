"""`run`: a compiled model on some inputs, and the Result that it gives."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from refcomp.errors import ArgumentError
from refcomp.runtime import coreml
from refcomp.runtime.fill_modes import FILL_MODES, sample_shapes
from refcomp.runtime.formats.archives import FilePath, opening
from refcomp.runtime.formats.object_files import system_of
from refcomp.runtime.formats.suffixes import suffix_of
from refcomp.runtime.graph_executor import Array, GraphExecutor, KernelTime
from refcomp.runtime.overwrites import protect_inputs
from refcomp.runtime.package import Package
from refcomp.runtime.timing import Timing, measure


@dataclass(frozen=True, eq=False)
class Result:
    """What a run gave, under the model's own names, and what it was given.

    `times` is that of the one run, unless a benchmark was asked for. `profile` has the time of each
    kernel, if that was asked for.
    """

    outputs: dict[str, Array]
    inputs: dict[str, Array]
    times: Timing
    profile: list[KernelTime]
    _files: tuple[Path, ...] = field(default=(), repr=False)  # that the run read

    def get_output(self, key: str | int) -> Array:
        """An output by its name, by its position, or as tvmc names it: "output_0"."""
        by_position = dict(enumerate(self.outputs.values()))
        known: dict[Any, Array] = {**by_position, **self.numbered_outputs, **self.outputs}
        if key not in known:
            raise ArgumentError(f"there is no output {key!r}, only {', '.join(self.outputs)}")
        return known[key]

    @property
    def numbered_outputs(self) -> dict[str, Array]:
        """The outputs as tvmc names them: "output_0", "output_1" and so on."""
        return {f"output_{number}": array for number, array in enumerate(self.outputs.values())}

    def format_times(self) -> str:
        """The statistics of `times`, in a line."""
        return f"time: {self.times}"

    def format_profile(self) -> str:
        """A table of the kernels, the slowest first."""
        total = sum(kernel.seconds for kernel in self.profile)
        width = max((len(kernel.name) for kernel in self.profile), default=0)
        rows = [
            f"{1e3 * seconds:9.3f} {seconds / (total or 1):6.1%}  {name:{width}}  {nodes}"
            for name, nodes, seconds in sorted(self.profile, key=lambda kernel: -kernel.seconds)
        ]
        heading = f"{'ms':>9} {'share':>6}  {'kernel':{width}}  nodes"
        return "\n".join([heading, *rows, f"{1e3 * total:9.3f} in all"])

    def format_top(self, count: int) -> str:
        """The largest elements of the first output, each with its flat index."""
        name, values = next((name, array.reshape(-1)) for name, array in self.outputs.items())
        order = (-values.astype(float)).argsort(kind="stable")[:count]
        return "\n".join(
            [f"top {len(order)} of {name}:", *(f"{n:8}  {values[n]!s}" for n in order)]
        )

    def save(self, path: FilePath, numbered: bool = False) -> None:
        """Write the outputs, under the model's names or `numbered` as by tvmc.

        The file is an .npz, unless its name ends in .params or .safetensors.
        """
        from refcomp.runtime.formats.tensor_files import save_tensors

        protect_inputs(path, self._files)
        save_tensors(self.numbered_outputs if numbered else self.outputs, Path(path), usual=".npz")


def run(
    package: Package | FilePath,
    inputs: Mapping[str, Any] | None = None,
    *,
    fill_mode: str | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    params: Any = None,
    benchmark: bool = False,
    repeat: int = 10,
    number: int = 10,
    profile: bool = False,
    end_to_end: bool = False,
) -> Result:
    """Run a package, or the package, model library or Core ML model at a path.

    `fill_mode` makes up the inputs that are not given: "zeros", "ones" or "random". Without it, a
    missing input is an error, unless `inputs` is left out altogether: then all are random.
    `input_shapes` gives those their shapes, where the model leaves sizes open.
    `params` are as for `GraphExecutor.load_params`, and the other options as for its `benchmark`.
    """
    if not isinstance(inputs, Mapping | None):
        raise ArgumentError(f"inputs maps names to arrays, and is not a {type(inputs).__name__}")
    fill_mode = "random" if inputs is None and fill_mode is None else fill_mode
    if input_shapes and not fill_mode:
        raise ArgumentError("input shapes are for the inputs that are made up; choose a fill mode")
    if fill_mode is not None and fill_mode not in FILL_MODES:
        raise ArgumentError(f"the fill modes are {', '.join(FILL_MODES)}, not {fill_mode!r}")
    if isinstance(package, str | os.PathLike) and suffix_of(package) == coreml.SUFFIX:
        return _predict(package, inputs or {}, fill_mode, (number, repeat) if benchmark else (1, 1))
    executor = _executor_of(package, params)
    executor.set_input(inputs)
    if fill_mode:
        _fill(executor, inputs or {}, fill_mode, input_shapes or {})
    state = {slot.entry.name: executor.get_input(slot.entry.name) for slot in executor.plan.state}
    start = time.perf_counter()
    executor.run()
    times, outputs = Timing((time.perf_counter() - start,)), executor.get_outputs()
    executor.set_input(state)  # as it was given
    if benchmark:
        times = executor.benchmark(repeat=repeat, number=number, end_to_end=end_to_end)
    kernels = executor.profile(repeat) if profile else []
    fed = {entry.name: executor.get_input(entry.name) for entry in executor.plan.inputs}
    return Result(outputs, fed, times, kernels, tuple(executor.files))


def _fill(
    executor: GraphExecutor,
    inputs: Mapping[Any, Any],
    fill_mode: str,
    shapes: Mapping[str, Sequence[int]],
) -> None:
    """Make up the inputs that are not among `inputs`."""
    entries = executor.plan.inputs
    missing = {entry.name for entry in entries if entry.name not in inputs}
    for name, shape in shapes.items():
        if name not in missing:
            raise ArgumentError(
                f"a shape is given for {name!r}, but the inputs that are made up are "
                f"{', '.join(map(repr, sorted(missing))) or 'none'}"
            )
        is_listed = isinstance(shape, list | tuple)
        if not is_listed or not all(hasattr(n, "__index__") and n >= 0 for n in shape):
            raise ArgumentError(f"the shape of {name!r} must be a list of sizes, not {shape!r}")
    known = {e.name: executor.get_input(e.name).shape for e in entries if e.name not in missing}
    chosen = sample_shapes(executor.plan, {**known, **shapes})
    for seed, entry in enumerate(entries):
        if entry.name in missing:
            try:
                array = FILL_MODES[fill_mode](chosen[entry.name], entry.dtype, seed)
            except (MemoryError, ValueError) as error:
                shape = chosen[entry.name]
                raise ArgumentError(f"cannot make {entry.name!r} of the shape {shape}") from error
            executor.set_input(entry.name, array)


def _predict(
    path: FilePath, given: Mapping[str, Any], fill_mode: str | None, counts: tuple[int, int]
) -> Result:
    """The same for a Core ML model, whose inputs and outputs have Core ML's names."""
    with opening(path):
        specification = coreml.load_specification(path)
    ports, inputs = specification.description, dict(given)
    for seed, port in enumerate(ports.input if fill_mode else ()):
        shape = tuple(port.type.multiArrayType.shape)
        inputs.setdefault(port.name, FILL_MODES[fill_mode or ""](shape, "float32", seed))
    if inputs.keys() != set(names := [port.name for port in ports.input]):
        raise ArgumentError(f"the model's inputs are {', '.join(names)}, not {', '.join(inputs)}")
    call = partial(coreml.predictor(specification), *(inputs[name] for name in names))
    outputs = {port.name: x for port, x in zip(ports.output, call(), strict=True)}
    return Result(outputs, inputs, measure(call, *counts), [], (Path(path).absolute(),))


def _executor_of(package: Package | FilePath, params: Any) -> GraphExecutor:
    if isinstance(package, Package):
        return package.executor(params)
    with opening(package), open(package, "rb") as file:
        is_library = bool(system_of(file.read(16)))
    if is_library:
        from refcomp.runtime.loaded_modules import load_module

        return load_module(package).executor(params)
    return Package(package).executor(params)
