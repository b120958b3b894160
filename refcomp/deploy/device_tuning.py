"""Tuning on a device. The tuner searches here; each candidate is checked and timed there.

A trial is a small library of two models, the candidate and the default, each of one kernel.
"""

import math
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from refcomp.deploy.abis import Toolchain
from refcomp.deploy.devices import Results, RunnerDevice, Unreachable
from refcomp.deploy.interfaces import EdgeTensor
from refcomp.deploy.linking import RUNNER, link
from refcomp.deploy.model_code import ModelCode
from refcomp.driver.executors import Cluster
from refcomp.errors import RefcompError
from refcomp.ir.dtypes import to_numpy
from refcomp.kernels.scheduling.records import Measurement, Records, append_lines
from refcomp.oracle.scalars import Array
from refcomp.runtime.plans import Entry, KernelCall, Output, Plan
from refcomp.runtime.toolchain import workspace
from refcomp.tuning import paired_timing
from refcomp.tuning.measurement import Code, TrialBaseline, TrialJob, failure
from refcomp.tuning.tasks import plan_tasks
from refcomp.tuning.trials import Bench, Trials, TuneOptions
from refcomp.tuning.tuner import run_tasks


def tune_on_device(
    plan: Plan,
    runtime: str,
    device: RunnerDevice,
    abi: str,
    toolchain: Toolchain,
    path: Path,
    trials: int,
) -> None:
    """Add to the records at `path`, until they hold so many trials of this plan's kernels."""
    target = toolchain.target_of(runtime)
    tasks = [task for task in plan_tasks(plan, target, False) if not task.sizes]
    append_lines(path, [])
    history = Records(path)
    searches = (Trials(task, target, target.cpu, TuneOptions(), history) for task in tasks)
    if (left := trials - sum(len(search.earlier) for search in searches)) <= 0:
        return
    with workspace() as folder, ThreadPoolExecutor(1) as thread:
        own = _DeviceBench(plan, runtime, device, abi, toolchain, folder)
        bench = Bench(Cluster(thread, 1), target.cpu, own.time_default, own.measure)
        options, start = TuneOptions(trials=left), time.monotonic()
        with closing(run_tasks(tasks, target, options, history, start, bench=bench)) as records:
            for record in records:
                append_lines(path, [record.to_document()])


class _DeviceBench:
    def __init__(
        self,
        plan: Plan,
        runtime: str,
        device: RunnerDevice,
        abi: str,
        toolchain: Toolchain,
        folder: Path,
    ) -> None:
        self._input_counts = {call.source.workload.key: len(call.inputs) for call in plan.calls}
        self._runtime, self._device, self._abi = runtime, device, abi
        self._toolchain, self._folder = toolchain, folder
        self._defaults: dict[str, ModelCode] = {}
        self._installed = ""

    def time_default(self, baseline: TrialBaseline) -> tuple[str, float]:
        """On zeros, which are in range wherever they serve as indices."""
        with workspace() as folder:
            self._install([default := self._default(baseline)], folder)
            zeros = [np.zeros(tensor.shape, to_numpy(tensor.dtype)) for tensor in default.inputs]
            return baseline.key, float(np.median(self._run(baseline, [default], zeros, 3).seconds))

    def measure(self, job: TrialJob) -> tuple[str, Measurement]:
        baseline, count = job.baseline, self._input_counts[job.baseline.key]
        *_, last = job.examples.values()

        def call(*arrays: Array) -> None:
            results = self._run(baseline, models[:1], arrays[:count], 0)
            for array, result in zip(arrays[count:], results.outputs[0], strict=True):
                array[...] = result

        def rounds(number: int, _: float = math.inf) -> list[tuple[float, float]]:
            seconds = self._run(baseline, models, last[:count], number).seconds  # type: ignore[arg-type]
            return [(candidate, default) for candidate, default in seconds.tolist()]

        try:
            with workspace() as folder:
                candidate = self._model("candidate", baseline, job.candidate, folder / "candidate")
                self._install(models := [candidate, self._default(baseline)], folder)
                paired_timing.check_calls(call, baseline.setup, job.examples)
                return job.schedule, paired_timing.decide(rounds, baseline.setup, job.to_beat)
        except Unreachable:
            raise
        except RefcompError as error:
            return job.schedule, failure(error)

    def _default(self, baseline: TrialBaseline) -> ModelCode:
        if baseline.key not in self._defaults:
            folder = self._folder / str(len(self._defaults))
            self._defaults[baseline.key] = self._model(
                "default", baseline, baseline.default, folder
            )
        return self._defaults[baseline.key]

    def _model(self, name: str, baseline: TrialBaseline, code: Code, folder: Path) -> ModelCode:
        """One call of the kernel."""
        count, params = self._input_counts[baseline.key], baseline.setup.params
        tensors = [EdgeTensor(name, dtype, shape) for name, shape, dtype in params]
        entries = tuple(Entry(tensor.name, tensor.dtype, tensor.shape) for tensor in tensors)
        call = KernelCall(name, name, entries[:count], entries[count:], name)
        plan = Plan(call.inputs, (), (call,), tuple(Output(replace(e), e) for e in call.outputs))
        model = ModelCode(
            "trial", name, self._runtime, tensors[:count], tensors[count:], folder, name
        )
        folder.mkdir(exist_ok=True)
        model.build_from_sources(plan, {name: code[0]}, self._toolchain)
        return model

    def _install(self, models: Sequence[ModelCode], folder: Path) -> None:
        link("trial", models, self._toolchain, folder)
        self._installed = self._device.install("trial", {RUNNER: folder / RUNNER})

    def _run(
        self,
        baseline: TrialBaseline,
        models: Sequence[ModelCode],
        inputs: Sequence[Array],
        rounds: int,
    ) -> Results:
        least = baseline.setup.min_repeat_ms
        return self._device.run(self._abi, self._installed, models, inputs, rounds, least)
