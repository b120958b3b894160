"""`tune`: find the kernels, weigh them, and give each its share of the budget, heaviest first."""

import math
import os
import time
import warnings
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Column

from refcomp.driver.executors import open_cluster
from refcomp.errors import ArgumentError, MismatchError, UnsupportedError
from refcomp.kernels.scheduling.records import Record, RecordFiles, Records, append_lines
from refcomp.lowering.target import Target
from refcomp.runtime import cache, host
from refcomp.runtime.overwrites import protect_inputs
from refcomp.tuning import measurement
from refcomp.tuning.tasks import Task, tasks_of
from refcomp.tuning.trials import Bench, Trials, TuneOptions

DEFAULT_TRIALS = 200
_FEWEST_TRIALS = 4  # that are worth the oracle's work on a task


def tune(
    subject: Any,
    target: str = "numba",
    tuning_records: str | os.PathLike[str] | None = None,
    prior_records: RecordFiles = (),
    *,
    inputs: Mapping[Any, Any] | None = None,
    verbose: bool = False,
    **options: Any,
) -> Path:
    """Search for faster schedules, and return the path of the records.

    `subject` is a model or its path, the output tensors of a kernel, or a template: a function
    that calls `knob` and returns `(schedule, args)`. Each trial is added to `tuning_records` as it
    ends, and none that is there or in `prior_records` is repeated. `inputs` fixes inputs by name.
    `verbose` prints a line for each kernel. The options are:

    trials, seconds     the budget of this call; 200 trials if neither is given
    tuner               "guided", "random" or "gridsearch"
    early_stopping      leave a kernel after so many trials without a gain
    timeout             the seconds that a candidate has to pass its check
    repeat, number, min_repeat_ms    the rounds of a trial, and the least calls and time of a round
    parallel            how many trials are under way at once
    scheduler           the address of a Dask cluster to measure on
    strict, seed        as for `check`
    """
    if unknown := sorted(options.keys() - TuneOptions.__dataclass_fields__.keys()):
        known = ", ".join(TuneOptions.__dataclass_fields__)
        raise ArgumentError(f"tune has no option {unknown[0]}; the options are {known}")
    settings, start = TuneOptions(**options), time.monotonic()
    machine = tuning_target(target, settings)
    protect_inputs(tuning_records, getattr(subject, "files", ()))
    prior = Records(prior_records)
    tasks = tasks_of(subject, machine, settings.strict, inputs or {})
    with (
        _opened(tuning_records, prior) as path,
        closing(run_tasks(tasks, machine, settings, Records(path), start, verbose)) as records,
    ):
        for record in records:
            append_lines(path, [record.to_document()])
    return path


def tuning_target(target: str | Target, options: TuneOptions) -> Target:
    parsed = Target.parse(target)
    if parsed.traits.is_gpu:
        if options.scheduler:
            raise UnsupportedError(f"the target {parsed.kind} is tuned only on this machine")
        parsed.open_device()
    elif not parsed.traits.uses_llvm:
        raise UnsupportedError(f"only numba and a GPU's targets can be tuned, not {parsed.kind}")
    return parsed if options.scheduler else parsed.for_host()


@contextmanager
def _opened(given: str | os.PathLike[str] | None, prior: Records) -> Iterator[Path]:
    """The file to add to, known to hold nothing but records, and with the prior ones merged in."""
    path = cache.directory() / "tuning_records.jsonl" if given is None else Path(given)
    if given is None:
        path.parent.mkdir(parents=True, exist_ok=True)
    is_new = not path.exists()
    present = set(map(repr, () if is_new else Records(path)))
    missing = {repr(record): record for record in prior if repr(record) not in present}
    append_lines(path, [record.to_document() for record in missing.values()])
    try:
        yield path
    except BaseException:
        if is_new and not path.stat().st_size:
            path.unlink()
        raise


def run_tasks(
    tasks: Sequence[Task],
    target: Target,
    options: TuneOptions,
    history: Records,
    start: float,
    verbose: bool = False,
    bench: Bench | None = None,
) -> Generator[Record, None, None]:
    """The record of each trial, as it ends. The budget of time runs from `start`."""
    cpu = bench.cpu if bench else target.cpu if options.scheduler else host.cpu()
    searches = [Trials(task, target, cpu, options, history) for task in tasks]
    searches = [search for search in searches if search.has_choices]
    budget = options.trials or (math.inf if options.seconds else DEFAULT_TRIALS)
    seconds, done = options.seconds or math.inf, 0
    jobs = options.parallel or (None if options.scheduler else 1)
    opened = nullcontext(bench.cluster) if bench else open_cluster(options.scheduler, jobs, cpu=cpu)
    with opened as cluster, _progress_bar() as bar:
        bench = bench or Bench(cluster, cpu)
        row = bar.add_task("Timing the default kernels", total=1)
        weights = _weights(searches, bench)
        while weights and done < budget and (not done or time.monotonic() < start + seconds):
            search, share = (
                next(iter(weights)),
                next(iter(weights.values())) / sum(weights.values()),
            )
            # What earlier runs spent counts too, so that a resumed run goes on to other kernels.
            spent = sum(len(other.earlier) for other in weights)
            count = share * (budget - done + spent) - len(search.earlier)
            count = min(max(count, 0 if search.earlier else _FEWEST_TRIALS), budget - done)
            deadline = time.monotonic() + share * (start + seconds - time.monotonic())
            del weights[search]
            bar.update(row, description=f"Tuning {search.task.name}")
            records = []
            for record in _trials(search, bench, count, deadline, may_skip=len(tasks) > 1):
                yield record
                records.append(record)
                done += 1
                bar.update(row, completed=max(done / budget, (time.monotonic() - start) / seconds))
            if verbose:
                print(_describe(search, records), flush=True)


def _weights(searches: Sequence[Trials], bench: Bench) -> dict[Trials, float]:
    """The time of each task's default in one run of the model, heaviest first."""
    if len(searches) == 1:
        return {searches[0]: 1.0}
    with measurement.sharing_the_machine():
        baselines = [search.baseline() for search in searches]
    seconds = dict(bench.cluster.completed(bench.time_default, baselines))
    weights = {search: search.task.calls * seconds[search.task.key] for search in searches}
    return {s: weights[s] for s in sorted(weights, key=lambda s: -weights[s]) if weights[s]}


def _trials(
    search: Trials, bench: Bench, count: float, deadline: float, may_skip: bool
) -> Iterator[Record]:
    name = search.task.name
    try:
        for record in search.run(bench, count, deadline):
            if record.outcome.error.startswith(MismatchError.__name__):
                message = f"{name} with {record.picks} is wrong: {record.outcome.error}"
                warnings.warn(message, stacklevel=1)
            yield record
    except (ArgumentError, UnsupportedError) as error:
        if not may_skip:
            raise
        warnings.warn(f"{name} is not tuned, since it cannot be checked: {error}", stacklevel=1)


def _describe(search: Trials, records: Sequence[Record]) -> str:
    errors = [record.outcome.error for record in records if record.outcome.error]
    found = "the default stays"
    if best := search.best:
        found = f"{1e3 * best.default_seconds:.4g} ms -> {1e3 * best.seconds:.4g} ms"
    failures = f"; {len(errors)} failed, the first with {errors[0]}" if errors else ""
    return f"{search.task.name}: {found} after {len(records)} trials{failures}"


@contextmanager
def _progress_bar() -> Iterator[Progress]:
    console = Console(stderr=True)
    name = TextColumn("{task.description}", markup=False, table_column=Column(max_width=48))
    columns = name, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(
        *columns,
        console=console,
        transient=True,
        refresh_per_second=1,  # it runs beside the kernels that are timed
        redirect_stdout=Console().is_terminal,
        disable=not console.is_terminal,
    ) as bar:
        yield bar
