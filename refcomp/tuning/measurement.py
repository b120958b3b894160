"""The executor's side of a trial: compile, check and time in a worker that may crash or hang.

Any number of these may run on one machine. They compile side by side, but a kernel is timed alone.
"""

import os
import sqlite3
import tempfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from refcomp.errors import RefcompError
from refcomp.kernels.scheduling.records import Measurement
from refcomp.lowering.codegen.kernel_compiler import compile_sources
from refcomp.lowering.codegen.source import PythonSource
from refcomp.lowering.target import Target
from refcomp.oracle import Expectation
from refcomp.runtime.workers import SETUP_SECONDS, Worker, kept_worker
from refcomp.tuning import device_timing, paired_timing
from refcomp.tuning.paired_timing import Array, Runner, TimingSetup

Code = tuple[PythonSource, Sequence[Array]]  # with the constants that follow its arguments
Examples = Mapping[str, Sequence[Array | Expectation]]

_PATIENCE_SECONDS = 0.1  # for the lock at one go, during which Ctrl-C is not heard


@dataclass(frozen=True)
class TrialBaseline:
    """What the trials of one task have in common. `timeout` is for a candidate's first calls."""

    key: str
    default: Code
    setup: TimingSetup
    target: Target
    threads: int
    timeout: float


@dataclass(frozen=True)
class TrialJob:
    """One trial, which the tuner knows by the digest of its `schedule`."""

    baseline: TrialBaseline
    schedule: str
    candidate: Code
    examples: Examples
    to_beat: float


def time_default(baseline: TrialBaseline) -> tuple[str, float]:
    """A task's key, and the seconds of its default kernel: 0 if that does not run on zeros."""
    worker = _worker(baseline)
    try:
        with sharing_the_machine():
            default = _compiled(worker, baseline.default, baseline.target)
        with sharing_the_machine(alone=True):
            arguments = default, baseline.setup
            return baseline.key, worker.call(
                paired_timing.time_alone, *arguments, seconds=SETUP_SECONDS
            )
    except RefcompError:
        return baseline.key, 0.0


def measure(job: TrialJob) -> tuple[str, Measurement]:
    """The job's schedule, and how it fared."""
    baseline, setup = job.baseline, job.baseline.setup
    worker = _worker(baseline)
    *_, last = job.examples.values()
    inputs = {position: x for position, x in enumerate(last) if isinstance(x, np.ndarray)}
    try:
        with sharing_the_machine():
            default = _compiled(worker, baseline.default, baseline.target)
            candidate = _compiled(worker, job.candidate, baseline.target)
            worker.call(
                paired_timing.check, candidate, setup, job.examples, seconds=baseline.timeout
            )
        calls = 2 * (1 + paired_timing.CONFIRMING) * setup.repeat * setup.number
        limit = SETUP_SECONDS + calls * baseline.timeout
        with sharing_the_machine(alone=True):
            arguments = candidate, default, setup, inputs, job.to_beat
            return job.schedule, worker.call(paired_timing.race, *arguments, seconds=limit)
    except RefcompError as error:
        return job.schedule, failure(error)


def failure(error: Exception) -> Measurement:
    return Measurement(error=f"{type(error).__name__}: {error}"[:500])


@contextmanager
def sharing_the_machine(alone: bool = False) -> Iterator[None]:
    """Wait until no tuner here is timing a kernel. To be `alone`, until none is busy at all.

    The lock is that of an empty SQLite file: it is the same on every system, and a crash frees it.
    """
    user = zlib.crc32(os.fsencode(os.path.expanduser("~")))
    path = Path(tempfile.gettempdir(), f"refcomp-timing-{user:x}.db")
    with closing(sqlite3.connect(path, _PATIENCE_SECONDS, isolation_level=None)) as lock:
        while True:
            try:
                lock.execute("BEGIN EXCLUSIVE" if alone else "BEGIN")
                lock.execute("SELECT * FROM sqlite_master").fetchall()
                break
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise OSError(f"cannot lock {path}: {error}") from error
                lock.rollback()
        yield


def _worker(baseline: TrialBaseline) -> Worker:
    environment = {"REFCOMP_NUM_THREADS": str(baseline.threads), "OPENBLAS_NUM_THREADS": "1"}
    return kept_worker((__name__, baseline.threads), lambda: Worker(environment=environment))


def _compiled(worker: Worker, code: Code, target: Target) -> Runner:
    source, constants = code
    (kernel,) = worker.call(compile_sources, [source], target, seconds=SETUP_SECONDS)
    if target.traits.is_gpu:
        worker.call(device_timing.load, kernel, target, seconds=SETUP_SECONDS)
    return kernel, constants
