"""autotvm's templates, tasks and tuners, on `refcomp.tuning`, and its log of JSON lines."""

import json
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial, wraps
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from refcomp.compat.configs import Config
from refcomp.compat.import_hook import Partial
from refcomp.compat.modules import VERSION
from refcomp.compat.targets import Target, resolve
from refcomp.errors import ArgumentError
from refcomp.kernels.scheduling import Choices
from refcomp.kernels.scheduling.records import Picks, Records, append_lines, read_lines
from refcomp.lowering.entry_points import build
from refcomp.runtime import host
from refcomp.runtime.formats.archives import FilePath
from refcomp.runtime.formats.documents import reading
from refcomp.tuning.knobs import instantiate
from refcomp.tuning.tasks import template_task
from refcomp.tuning.trials import TuneOptions
from refcomp.tuning.tuner import run_tasks, tuning_target

_LOG_VERSION = 0.2
_FAILED, _NEVER = 4, 1e9  # autotvm's number for an error at run time, and the cost of one

_templates: dict[str, Callable[..., Any]] = {}
_history: ContextVar[Mapping[str, Mapping[str, Any]] | None] = ContextVar("history", default=None)
_logger = logging.getLogger("autotvm")


def _workload(name: str, args: Sequence[Any]) -> str:
    return json.dumps([name, args], default=str)


def template(task_name: Any, func: Callable[..., Any] | None = None) -> Any:
    """Register a function that returns `(schedule, args)`. Before v0.7 it took no name."""
    if callable(task_name):
        task_name, func = task_name.__name__, task_name
    if (function := func) is None:
        return partial(template, task_name)
    _templates[task_name] = function

    @wraps(function)
    def configured(*args: Any) -> Any:
        with Config((_history.get() or {}).get(_workload(task_name, args))).in_force():
            return function(*args)

    configured.task_name = task_name  # type: ignore[attr-defined]
    return configured


class Task(Partial):
    """`autotvm.task.create`: a template with its arguments."""

    def __init__(self, task_name: Any, args: Any, target: Any, target_host: Any = None) -> None:
        self.name: str = getattr(task_name, "task_name", task_name)
        if self.name not in _templates:
            raise ArgumentError(f"there is no template {self.name!r}; use @autotvm.template(name)")
        self.args, self.target, self._function = tuple(args), Target(target), _templates[self.name]
        self.config_space = self.config_at({})

    def program(self, config: Config | None = None) -> Any:
        with self.target, (Config() if config is None else config).in_force():
            return self._function(*self.args)

    def config_at(self, picks: Picks) -> Config:
        config = Config()
        try:
            instantiate(partial(self.program, config), Choices(picks))
        except Exception:
            if not picks:  # a template may refuse a candidate, which is then logged as failed
                raise
        return config

    def __repr__(self) -> str:
        return f"Task(func_name={self.name}, args={self.args})"


class MeasureInput(NamedTuple):
    target: Target
    task: Task
    config: Config


class MeasureResult(NamedTuple):
    costs: tuple[float, ...]
    error_no: int
    all_cost: float
    timestamp: float


def LocalBuilder(*settings: Any, **options: Any) -> str:
    return "local"


@dataclass(frozen=True)
class LocalRunner:
    timeout: float = 10
    number: int = 4
    repeat: int = 3
    min_repeat_ms: float = 0
    cooldown_interval: float = 0
    enable_cpu_cache_flush: bool = False


def measure_option(builder: Any, runner: LocalRunner | str) -> TuneOptions:
    runner = LocalRunner() if isinstance(runner, str) else runner
    return TuneOptions(
        timeout=runner.timeout,
        number=runner.number,
        repeat=runner.repeat,
        min_repeat_ms=runner.min_repeat_ms,
    )


class Tuner(Partial):
    """The guided search, which stands in for `XGBTuner` and `GATuner`."""

    strategy = "guided"

    def __init__(self, task: Task, *settings: Any, **options: Any) -> None:
        self.task, self.best_config, self._best = task, task.config_space, _NEVER

    def tune(
        self,
        n_trial: int,
        measure_option: TuneOptions,
        early_stopping: int | None = None,
        callbacks: Sequence[Callable[..., Any]] = (),
    ) -> None:
        """The first trial is the default, so that the best in a log is never slower than that."""
        options = replace(measure_option, trials=max(n_trial - 1, 1), tuner=self.strategy)
        options, start = replace(options, early_stopping=early_stopping), time.time()
        with closing(self._trials(options)) as trials:
            for number, (picks, seconds) in enumerate(islice(trials, n_trial), 1):
                config, now = self.task.config_at(picks), time.time()
                result = MeasureResult((seconds,), _FAILED * (seconds == _NEVER), now - start, now)
                if seconds < self._best:
                    self.best_config, self._best = config, seconds
                _logger.debug("No: %d\t%.4g ms\t%s", number, 1e3 * seconds, _entities(config))
                for callback in callbacks:
                    callback(self, [MeasureInput(self.task.target, self.task, config)], [result])
                start = now

    def _trials(self, options: TuneOptions) -> Any:
        """Picks and their seconds: the default's, times a ratio that drift leaves alone."""
        target = tuning_target(resolve(self.task.target), options)
        default = _seconds(*self.task.program(), target=target)
        yield {}, default
        tasks = [template_task(self.task.program, {})]
        with closing(run_tasks(tasks, target, options, Records(), time.monotonic())) as records:
            for record in records:
                outcome = record.outcome
                ratio = outcome.ratio if outcome.confirmed else max(outcome.ratio, 1)
                yield record.picks, min(default * ratio, _NEVER)


def _seconds(schedule: Any, args: Sequence[Any], *, target: Any) -> float:
    arrays = [np.zeros(arg.shape, arg.dtype) for arg in args]
    timer = build(schedule, args, target).time_evaluator(number=1, repeat=3, min_repeat_ms=2)
    return timer(*arrays).median


class RandomTuner(Tuner):
    strategy = "random"


class GridSearchTuner(Tuner):
    strategy = "gridsearch"


def _entities(config: Config) -> list[list[Any]]:
    return [[name, entity.kind, entity.logged] for name, entity in config.entities.items()]


def log_to_file(file_out: FilePath, protocol: str = "json") -> Callable[..., None]:
    """A callback that adds a line for each trial: autotvm's fields, and the CPU that ran it."""

    def callback(tuner: Tuner, inputs: Sequence[MeasureInput], results: Sequence[Any]) -> None:
        lines = [
            {
                "version": _LOG_VERSION,
                "input": [str(target), *json.loads(_workload(task.name, task.args)), {}],
                "config": {"index": config.index, "code_hash": None, "entity": _entities(config)},
                "result": result,
                "tvm_version": VERSION,
                "cpu": host.cpu(),
            }
            for (target, task, config), result in zip(inputs, results, strict=True)
        ]
        append_lines(file_out, lines)

    return callback


def progress_bar(total: int, **options: Any) -> Callable[..., None]:
    """The tuner shows its own bar on a terminal."""
    return lambda *trial: None


@contextmanager
def apply_history_best(records: FilePath) -> Iterator[None]:
    """Within, a template takes the values of its fastest line.

    Lines from another CPU are left out. TVM's name no CPU, and serve if none names this one.
    """
    best: dict[str, tuple[tuple[bool, float], dict[str, Any]]] = {}
    for what, line in read_lines(records):
        with reading(what):
            (_, name, args, _), (costs, error, *_) = line["input"], line["result"]
            if error or line.get("cpu", host.cpu()) != host.cpu():
                continue
            rank, key = ("cpu" not in line, sum(costs) / len(costs)), _workload(name, args)
            if key not in best or rank < best[key][0]:
                best[key] = rank, {knob: value for knob, _, value in line["config"]["entity"]}
    token = _history.set({**(_history.get() or {}), **{key: v for key, (_, v) in best.items()}})
    try:
        yield
    finally:
        _history.reset(token)
