"""The graph executor: memory for one compiled model, and the calls of its kernels."""

import operator
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from refcomp.errors import ArgumentError
from refcomp.ir.dtypes import is_float, to_numpy
from refcomp.runtime.aligned_arrays import aligned_empty
from refcomp.runtime.dlpack import as_array
from refcomp.runtime.executor import BrokenGuard, Code, Executor, Run, Stopwatch, Watch
from refcomp.runtime.formats import params as params_files
from refcomp.runtime.formats.archives import FilePath, opening
from refcomp.runtime.overwrites import protect_inputs
from refcomp.runtime.params_identity import ParamsIdentity, is_stamp
from refcomp.runtime.plans import Entry, KernelCall, Plan
from refcomp.runtime.state import State
from refcomp.runtime.timing import Timing, measure

Array = NDArray[Any]


class KernelTime(NamedTuple):
    """How long one call of a kernel took. `nodes` are those of the model that it computes."""

    name: str
    nodes: str
    seconds: float


class GraphExecutor:
    """Runs a compiled model. Get one from `Package.executor`, and give each thread its own.

    It owns its inputs, outputs and intermediate tensors. Params are never written to, so any
    number of executors hold one copy of them. If the model has state, set those inputs before the
    first run. Each run then replaces them, and setting one again starts it anew.
    """

    def __init__(
        self,
        plan: Plan,
        code: Code,
        params: Mapping[str, Array],
        file: Path,
        identity: ParamsIdentity | None = None,
    ) -> None:
        self.plan, self._code = plan, code
        self.files = {file}  # that it was loaded from, which nothing that it saves may replace
        self._own_params, self._identity = params, identity or ParamsIdentity()
        self._arrays: dict[Entry, Array] = {}
        self._outputs: list[Array] | None = None
        self._executor: Executor | None = None
        self._slots = {slot.entry: slot for slot in plan.state}
        self._passing = [entry for entry in plan.inputs if entry not in self._slots]
        self._state: State | None = None  # while there is one, `_arrays` has no part of it
        self._hold({entry: params[entry.name] for entry in plan.params if entry.name in params})

    def set_input(self, key: Any = None, value: Any = None, /, **named: Any) -> None:
        """Copy in an input, given by name or position, or several as keywords or in a dict."""
        given = {} if key is None else key if isinstance(key, Mapping) else {key: value}
        entries = (*self.plan.inputs, *self.plan.params)
        given = {**given, **named}
        if any(map(is_stamp, given)):  # a whole params file, as classic scripts pass it
            self._identity.check(given, self._own_params, stored=False)
        for name, array in given.items():
            if is_stamp(name):
                continue
            entry = entries[_position(name, entries, "input", self.plan.inputs)]
            self._hold({entry: private_copy(_checked(entry, array, "input"))})

    def get_input(self, key: str | int) -> Array:
        """A copy of an input that has been set. One that is state is as the last run left it."""
        return self._input(self.plan.inputs[_position(key, self.plan.inputs, "input")])

    def load_params(self, params: Any) -> None:
        """Take params from a dict, from the bytes of a params file, or from its path.

        Other executors keep theirs. If any tensor does not fit, none is taken. Another package's
        separate params are refused, and a name that the package does not take gets a warning.
        """
        if params is None:
            return
        if isinstance(params, str | os.PathLike):
            with opening(path := params):
                params = params_files.load_param_dict_from_file(path)
                self._identity.check(params, self._own_params, stored=True)
            self.files.add(Path(path).absolute())
        else:
            stored = not isinstance(params, Mapping)
            params = params_files.view_params(params, "the data") if stored else params
            self._identity.check(params, self._own_params, stored)
        wanted = {e: params[e.name] for e in self.plan.params if e.name in params}
        if not wanted and not all(map(is_stamp, params)):
            raise ArgumentError(
                f"none of these params, such as {next(iter(params))!r}, is one of this package's "
                f"({_listed(self.plan.params)}). Compiling folds and renames a model's weights; "
                'to supply them under their own names, compile with params="omitted"'
            )
        self._hold({e: private_copy(_checked(e, array, "param")) for e, array in wanted.items()})
        self._identity.warn_of_unused(params, {entry.name for entry in self.plan.params})

    def share_params(self, other: "GraphExecutor") -> None:
        """Use the params that `other` holds now, with no copy."""
        theirs = {e.name: other._arrays[e] for e in other.plan.params if e in other._arrays}
        shapes = [[(e.name, str(e)) for e in each.plan.params] for each in (self, other)]
        digests = {self._identity.separate, other._identity.separate} - {""}
        if shapes[0] != shapes[1] or len(digests) > 1:
            raise ArgumentError("params can be shared only between executors of one compiled model")
        self._hold({e: theirs[e.name] for e in self.plan.params if e.name in theirs})

    def run(self, /, **inputs: Any) -> None:
        """Set any `inputs`, and run the model. Other Python threads go on meanwhile."""
        self.set_input(inputs)
        self._run()

    def get_num_inputs(self) -> int:
        """How many inputs the model takes, params aside."""
        return len(self.plan.inputs)

    def get_num_outputs(self) -> int:
        """How many outputs the model gives."""
        return len(self.plan.outputs)

    def get_output(self, key: str | int, out: Any = None) -> Any:
        """A copy of an output of the last run, by name or position: a new array, or `out`."""
        entries = [output.entry for output in self.plan.outputs]
        position = _position(key, entries, "output")
        if self._outputs is None:
            raise ArgumentError("there is no output until a run has succeeded")
        source = self.plan.outputs[position].source
        array = self._input(source) if source in self._slots else self._outputs[position]
        entry = replace(entries[position], shape=array.shape)
        if out is None:
            return array if source in self._slots else array.copy()
        _checked(entry, as_array(out, "out", written=True), "output")[...] = array
        return out

    def get_outputs(self) -> dict[str, Array]:
        """A copy of every output, under the model's names."""
        return {entry.name: self.get_output(n) for n, (entry, _) in enumerate(self.plan.outputs)}

    def benchmark(
        self,
        dev: object = None,
        *,
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float = 0,
        end_to_end: bool = False,
    ) -> Timing:
        """Time runs on the inputs that are set. `dev` is accepted for classic scripts.

        `end_to_end` includes copying the inputs in and the outputs out. Any state stays as it is.
        """
        (trial := self._trial())(None)
        inputs = {entry.name: self._input(entry) for entry in self._passing}

        def whole() -> None:
            self.set_input(inputs)
            for output in trial(None):
                np.copy(output)

        timed = whole if end_to_end else partial(trial, None)
        return measure(timed, number, repeat, min_repeat_ms or 0)

    def profile(self, repeat: int = 5) -> list[KernelTime]:
        """The median time of each call that is made, over all its turns, in running order."""
        watches, trial = [Stopwatch() for _ in range(max(repeat, 1))], self._trial()
        for watch in watches:
            trial(watch)
        medians = {c: float(np.median([w.seconds[c] for w in watches])) for c in watches[0].seconds}
        return [KernelTime(call.name, call.label, seconds) for call, seconds in medians.items()]

    def debug_run(self, path: FilePath | None = None) -> dict[str, Array]:
        """Run, and return the inputs, what each kernel last wrote, and the outputs.

        With `path` they also go to a params file, or to the .npz or .safetensors file that it
        names, even if a kernel fails on the way.
        """
        from refcomp.runtime.formats.tensor_files import save_tensors

        protect_inputs(path, self.files)
        self._ready()
        tensors = {entry.name: self._input(entry) for entry in self.plan.inputs}

        def watch(call: KernelCall, run: Run, launch: Callable[[], None]) -> None:
            launch()
            tensors.update({entry.name: run.array(entry).copy() for entry in call.outputs})

        try:
            self._run(watch)
            tensors |= self.get_outputs()
        finally:
            if path is not None:
                save_tensors(tensors, Path(path), usual=".params")
        return tensors

    def _hold(self, arrays: Mapping[Entry, Array]) -> None:
        if self._state and not arrays.keys() <= {*self._passing}:
            self._arrays |= {e: self._input(e) for e in self._slots if e not in arrays}
            self._state = None
        self._arrays |= arrays
        if not arrays.keys() <= {*self.plan.inputs}:
            self._executor = None

    def _input(self, entry: Entry) -> Array:
        if self._state and entry in self._slots:
            return self._state.array(self._slots[entry])
        self._require([entry], "input")
        return self._arrays[entry].copy()

    def _require(self, entries: Sequence[Entry], role: str) -> None:
        if missing := [entry for entry in entries if entry not in self._arrays]:
            remedy = "; supply params with load_params or --params" if role == "param" else ""
            raise ArgumentError(f"the model also needs the {role} {_listed(missing)}{remedy}")

    def _ready(self) -> Executor:
        if self._executor is None:
            self._require(self.plan.params, "param")
            weights = {entry.name: self._arrays[entry] for entry in self.plan.params}
            self._executor = Executor(self.plan, self._code, weights)
        self._require(self._passing if self._state else self.plan.inputs, "input")
        return self._executor

    def _run(self, watch: Watch | None = None) -> list[Any]:
        self._outputs = None
        executor = self._ready()
        if self._slots and not self._state:
            self._state = executor.state_of([self._arrays[entry] for entry in self._slots])
            self._arrays = {e: array for e, array in self._arrays.items() if e not in self._slots}
        self._outputs = self._outputs_of(self._state, watch)
        return self._outputs

    def _trial(self) -> Callable[[Watch | None], list[Any]]:
        """What makes a run to be timed. With state, each starts from a copy's same rows."""
        if not self._slots:
            return self._run
        state = self._ready().state_of([*map(self._input, self._slots)])
        return partial(self._outputs_of, state, is_trial=True)

    def _outputs_of(
        self, state: State | None, watch: Watch | None, is_trial: bool = False
    ) -> list[Any]:
        executor, arrays = self._ready(), [self._arrays[entry] for entry in self._passing]
        try:
            return (
                executor.advance(state, arrays, watch, is_trial)
                if state
                else executor(arrays, watch)
            )
        except BrokenGuard as error:  # here no other plan can serve
            raise ArgumentError(str(error)) from None


def private_copy(array: Array) -> Array:
    """A copy that starts on a cache line, in this machine's byte order."""
    copy = aligned_empty(array.shape, array.dtype.newbyteorder("="))
    copy[...] = array
    return copy


def _listed(entries: Collection[Entry], most: int = 8) -> str:
    shown = [f"{entry.name!r} ({entry})" for entry in list(entries)[:most]]
    return ", ".join(shown) + f" and {len(entries) - most} more" * (len(entries) > most) or "none"


def _position(
    key: Any, entries: Sequence[Entry], role: str, numbered: Sequence[Entry] | None = None
) -> int:
    """`numbered` are those of the first `entries` that a position may stand for."""
    numbered = entries if numbered is None else numbered
    if hasattr(key, "__index__") and 0 <= operator.index(key) < len(numbered):
        return operator.index(key)
    for position, entry in enumerate(entries):
        if entry.name == key:
            return position
    raise ArgumentError(f"the model has no {role} {key!r}; it has {_listed(numbered)}")


def _checked(entry: Entry, value: Any, role: str) -> Array:
    what, dtype = f"the {role} {entry.name!r}", to_numpy(entry.dtype)
    if isinstance(value, list | tuple | int | float):
        array = _from_python(value, entry.dtype, what)
    else:
        array = as_array(value, what)
    if array.dtype != dtype and array.dtype.newbyteorder() != dtype:
        raise ArgumentError(
            f"{what} must be {dtype}, but is {array.dtype}; "
            f"convert it with .astype({entry.dtype!r})"
        )
    pairs = zip(entry.shape, array.shape, strict=False)
    if array.ndim != len(entry.shape) or any(isinstance(n, int) and n != m for n, m in pairs):
        raise ArgumentError(f"{what} must have the shape {entry.shape}, but has {array.shape}")
    return array


def _from_python(value: Any, dtype: str, what: str) -> Array:
    """Python's numbers have no width, so they take the model's if they fit it."""
    try:
        array = np.asarray(value)
        converted = array.astype(dtype, casting="unsafe" if array.dtype.kind in "biuf" else "no")
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{what} is not an array of numbers: {error}") from error
    return converted if is_float(dtype) or (converted == array).all() else array
