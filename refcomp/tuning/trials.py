"""The trials of one task: lower each candidate here, and send it off to be measured."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from refcomp.checking.schedules import prepare_trials
from refcomp.driver.executors import Cluster
from refcomp.driver.scripts import Scheduled
from refcomp.errors import ArgumentError
from refcomp.ir.constants import value_at
from refcomp.ir.dtypes import to_numpy
from refcomp.kernels.scheduling import Choices
from refcomp.kernels.scheduling.keys import digest, schedule_key
from refcomp.kernels.scheduling.records import Measurement, Picks, Record, Records, Setting
from refcomp.lowering import pipeline
from refcomp.lowering.codegen.kernel_compiler import source_of
from refcomp.lowering.target import Target
from refcomp.runtime.host import thread_count
from refcomp.te import Tensor
from refcomp.tuning import measurement
from refcomp.tuning.measurement import Code, TrialBaseline, TrialJob
from refcomp.tuning.paired_timing import TimingSetup
from refcomp.tuning.search import STRATEGIES, Point, Search
from refcomp.tuning.tasks import Task

_REPLAYED = 16  # of the fastest earlier records, for the search to start from


@dataclass(frozen=True)
class TuneOptions:
    """As `tune` describes them."""

    strict: bool = False
    trials: int | None = None
    seconds: float | None = None
    tuner: str = "guided"
    early_stopping: int | None = None
    timeout: float = 10
    number: int = 1
    repeat: int = 9
    min_repeat_ms: float = 2
    parallel: int | None = None
    scheduler: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.tuner not in STRATEGIES:
            raise ArgumentError(f"there is no tuner {self.tuner!r}; use {', '.join(STRATEGIES)}")
        for name in (
            f.name for f in fields(self) if f.name not in ("strict", "tuner", "scheduler")
        ):
            value = getattr(self, name)
            may_be_zero = name in ("min_repeat_ms", "seed")
            kind = int | float if name in ("seconds", "timeout", "min_repeat_ms") else int
            if value is None and getattr(TuneOptions, name) is None:
                continue
            if not (isinstance(value, kind) and 0 <= value < 1e9 and (value or may_be_zero)):
                what = "a whole number" if kind is int else "a number"
                sign = "0 or more" if may_be_zero else "above 0"
                raise ArgumentError(f"{name} must be {what} {sign}, not {value!r}")


class Bench(NamedTuple):
    """Where kernels are measured: what `cluster` runs for each, on a CPU of the name `cpu`."""

    cluster: Cluster
    cpu: str
    time_default: Callable[[TrialBaseline], tuple[str, float]] = measurement.time_default
    measure: Callable[[TrialJob], tuple[str, Measurement]] = measurement.measure


class Trials:
    """`earlier` has the task's records from other runs; `best` is the fastest confirmed one."""

    def __init__(
        self, task: Task, target: Target, cpu: str, options: TuneOptions, history: Records
    ) -> None:
        self.task, self._target, self._options = task, target, options
        self._default = task.program(choices := Choices())
        self.has_choices = bool(choices.space)
        self._setting = Setting(task.key, target.processor, cpu, thread_count(), options.strict)
        self._default_key = schedule_key(self._default.schedule)
        self.earlier = history.measured(self._setting, self._default_key)
        self.best: Measurement | None = None

        self._search = Search(options.tuner, options.seed)
        self._search.observe(self._search.visit({}, choices.space), 1.0)
        self._ratios = {record.schedule: record.outcome.ratio for record in self.earlier}
        self._ratios[self._default_key] = 1.0
        self._pending: dict[str, Point] = {}
        self._refused: list[tuple[str, Measurement]] = []
        self._left, self._deadline = 0.0, 0.0

    def baseline(self) -> TrialBaseline:
        task, options = self.task, self._options
        at = {size.symbol: value for size, value in task.sizes.items()}
        params = [
            (tensor.name, tuple(value_at(extent, at) for extent in tensor.extents), tensor.dtype)
            for tensor in _tensors(self._default)
        ]
        timing = options.number, options.repeat, options.min_repeat_ms
        gpu = self._target if self._target.traits.is_gpu else None
        footprint = 0 if gpu else task.footprint
        setup = TimingSetup(params, task.weights, footprint, *timing, tuple(at.values()), gpu)
        default, threads = self._code(self._default), self._setting.threads
        return TrialBaseline(task.key, default, setup, self._target, threads, options.timeout)

    def run(self, bench: Bench, count: float, deadline: float) -> Iterator[Record]:
        """At most `count` trials, of which none but the first starts after the deadline."""
        self._left, self._deadline = count, deadline
        for record in self.earlier[:_REPLAYED]:
            is_same = self._visit(record.picks)[1] == record.schedule
            if is_same and record.outcome.confirmed and not self.best:
                self.best = record.outcome
        fruitless = 0
        for schedule, outcome in self._outcomes(bench):
            point = self._pending.pop(schedule)
            self._ratios[schedule] = outcome.ratio
            self._search.observe(point, outcome.ratio)
            fruitless += 1
            if outcome.confirmed and outcome.ratio < self._to_beat:
                self.best, fruitless = outcome, 0
            if fruitless == self._options.early_stopping:
                self._left = 0
            yield Record(self._setting, dict(point), schedule, self._default_key, outcome)

    @property
    def _to_beat(self) -> float:
        return self.best.ratio if self.best else 1.0

    def _outcomes(self, bench: Bench) -> Iterator[tuple[str, Measurement]]:
        for result in bench.cluster.completed(bench.measure, self._jobs()):
            yield from self._taken()
            yield result
        yield from self._taken()

    def _taken(self) -> list[tuple[str, Measurement]]:
        refused, self._refused = self._refused, []
        return refused

    def _jobs(self) -> Iterator[TrialJob]:
        with measurement.sharing_the_machine():
            baseline, examples = self.baseline(), self._examples()
        texts, deadline = {baseline.default[0].text: self._default_key}, math.inf
        while self._left > 0 and time.monotonic() < deadline:
            with measurement.sharing_the_machine():
                if (proposal := self._search.propose()) is None:
                    return
                point, schedule, program = self._visit(dict(proposal))
                if schedule in self._ratios or schedule in self._pending:
                    continue
                code = self._lowered(program) if isinstance(program, Scheduled) else program
            if not isinstance(code, Measurement) and not code[1] and code[0].text in texts:
                # Another schedule, but the same kernel.
                self._search.observe(point, self._ratios.get(texts[code[0].text], 1.0))
                continue
            self._pending[schedule], deadline = point, self._deadline
            self._left -= 1
            if isinstance(code, Measurement):
                self._refused.append((schedule, code))
            else:
                texts[code[0].text] = schedule
                yield TrialJob(baseline, schedule, code, examples, self._to_beat)

    def _visit(self, picks: Picks) -> tuple[Point, str, Scheduled | Measurement]:
        """The point, its digest, and its program or else the failure to make one."""
        choices = Choices(picks)
        program: Scheduled | Measurement
        try:
            program = self.task.program(choices)
        except Exception as error:  # a template may refuse a combination in any way that it likes
            program = measurement.failure(error)
        point = self._search.visit(picks, choices.space)
        key = (
            schedule_key(program.schedule) if isinstance(program, Scheduled) else digest(point)[:16]
        )
        if key in self._ratios:
            self._search.observe(point, self._ratios[key])
        return point, key, program

    def _lowered(self, program: Scheduled) -> Code | Measurement:
        try:
            if _signature(program) != _signature(self._default):
                raise ArgumentError("a knob must not change the shapes or dtypes of the arguments")
            return self._code(program)
        except Exception as error:  # one candidate's fault must not end hours of tuning
            return measurement.failure(error)

    def _code(self, program: Scheduled) -> Code:
        function = pipeline.lower(*program, "kernel", self._options.strict)
        constants = [np.require(x, to_numpy(b.dtype), ["C", "A"]) for b, x in function.constants]
        return source_of(function, self._target, self._options.strict), constants

    def _examples(self) -> measurement.Examples:
        args, options = self._default.args, self._options
        tensors = _tensors(self._default)
        trials = prepare_trials(
            args, self.task.sizes, self.task.inputs, options.seed, options.strict
        )
        return {t.label: [(t.feeds | t.expectations)[arg] for arg in tensors] for t in trials}


def _tensors(program: Scheduled) -> list[Tensor]:
    return [arg for arg in program.args if isinstance(arg, Tensor)]


def _signature(program: Scheduled) -> list[object]:
    return [(tensor.extents, tensor.dtype) for tensor in _tensors(program)]
