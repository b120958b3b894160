"""`conform`: run a suite on a back end, shrink what fails, and write the reports."""

import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import onnx

from refcomp import __version__
from refcomp.conformance.backend_under_test import (
    DEFAULT_MEMORY_GB,
    DEFAULT_TIMEOUT,
    ONE_THREAD,
    Subject,
)
from refcomp.conformance.findings import Finding, by_kind, investigate, merged, ranked, unshrunk
from refcomp.conformance.journal import Journal
from refcomp.conformance.judging.precision import Precision
from refcomp.conformance.judging.slack import Tolerances
from refcomp.conformance.judging.verdicts import reference_for
from refcomp.conformance.overwrites import keep_baseline, protect_folder
from refcomp.conformance.reports.baseline import Baseline
from refcomp.conformance.reports.case_folders import save_case
from refcomp.conformance.reports.report import Report
from refcomp.conformance.reports.report_files import save_report
from refcomp.conformance.results import CaseResult, case_id, run_case
from refcomp.conformance.shared_causes import across_operators
from refcomp.conformance.shrinking import DEFAULT_SECONDS
from refcomp.conformance.suite import Address, Suite
from refcomp.driver.executors import Cluster, open_cluster
from refcomp.errors import ArgumentError

# Takes the name of a stage, how much of it is done, and how much there is if that is known.
Progress = Callable[[str, int, int | None], None]
PathLike = str | os.PathLike[str]

_BATCH = 16
_BATCH_SECONDS = 2.0  # then a task hands back the rest, so that an interruption loses little


def conform(
    backend: Any,
    out: PathLike,
    *,
    ops: Any = None,
    opset: int | None = None,
    dtypes: Any = None,
    sources: Any = None,
    seed: int = 0,
    cases: int | None = None,
    minutes: float | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    memory_gb: float = DEFAULT_MEMORY_GB,
    allowances: Mapping[str, float] | None = None,
    precision: str = "float32",
    supports: PathLike | None = None,
    shrink_seconds: float = DEFAULT_SECONDS,
    baseline: PathLike | None = None,
    resume: bool | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = lambda stage, done, total: None,
) -> Report:
    """Test a back end, and write reports and reproducers into the folder `out`.

    `backend` is a name, or a module or a class with ONNX's Backend interface. The keywords are
    the options of `refcomp conform`. An interrupted campaign reports what it has so far, and
    goes on from there when it is run again.
    """
    if minutes is not None and (cases is not None or not 0 < minutes < math.inf):
        raise ArgumentError("give a number of cases, or a number of minutes above 0, but not both")
    suite = Suite.of(ops, opset, dtypes, sources, seed)
    subject = Subject.of(backend, timeout, memory_gb, allowances, precision, supports)
    known = Baseline.load(baseline)
    protect_folder(out, [supports, *subject.adapter.paths])
    keep_baseline(out, baseline)
    planned = suite.addresses() if minutes else suite.first(cases)
    total = len(planned) if isinstance(planned, list) else None
    with open_cluster(scheduler, jobs, ONE_THREAD) as cluster:
        settings = {
            "backend": subject.adapter.name,
            "backend_version": next(cluster.completed(Subject.version, [subject])),
            **asdict(suite),
            **{"allowances": subject.allowances, "onnx": onnx.__version__, "refcomp": __version__},
            **{"precision": precision, "supports": asdict(subject.support)},
        }
        Path(out).mkdir(parents=True, exist_ok=True)
        journal = Journal(Path(out, "journal.jsonl"), settings, resume)
        done = {result.address for result in journal.results}
        waiting = (address for address in planned if address not in done)
        deadline = time.monotonic() + 60 * (minutes or math.inf)
        task = partial(_run_batch, subject, suite, shrink_seconds)
        findings: list[Finding] = []

        def results() -> list[CaseResult]:
            return known.with_losses(sorted(journal.results, key=lambda result: result.address))

        def saved(findings: list[Finding], complete: bool) -> Report:
            cases = results()
            report = Report(settings, cases, ranked(findings), known.accepted(cases), complete)
            save_report(Path(out), report, subject)
            return report

        try:
            for batch in _run_all(cluster, task, waiting, deadline):
                journal.add(batch)
                progress("Running cases", len(journal.results), total)
            kinds, task_of_kind = (
                by_kind(results()),
                partial(investigate, subject, suite, shrink_seconds),
            )
            for number, found in enumerate(cluster.completed(task_of_kind, kinds), 1):
                findings += found
                progress("Shrinking failures", number, len(kinds))
            findings = merged(findings)
            if shrink_seconds:  # or else no case shows what it needs
                findings = next(cluster.completed(partial(across_operators, subject), [findings]))
        except KeyboardInterrupt:
            saved(findings + _unexplained(subject, suite, results(), findings), complete=False)
            raise
    report = saved(findings, complete=True)
    journal.finish()
    return report


def _run_batch(
    subject: Subject, suite: Suite, shrink_seconds: float, batch: list[Address]
) -> tuple[list[CaseResult], list[Address]]:
    """The results of the first cases, and the addresses that are left."""
    results, deadline = [], time.monotonic() + _BATCH_SECONDS
    for address in batch:
        results.append(run_case(subject, suite, address, shrink_seconds))
        if time.monotonic() > deadline:
            break
    return results, batch[len(results) :]


def _run_all(
    cluster: Cluster, task: Any, waiting: Iterator[Address], deadline: float
) -> Iterator[list[CaseResult]]:
    returned: deque[list[Address]] = deque([list(islice(waiting, _BATCH))])

    def batches() -> Iterator[list[Address]]:
        while time.monotonic() < deadline:
            if not (batch := returned.popleft() if returned else list(islice(waiting, _BATCH))):
                return
            yield batch

    while returned and time.monotonic() < deadline:
        for results, rest in cluster.completed(task, batches()):
            returned.extend([rest] if rest else [])
            yield results


def _unexplained(
    subject: Subject, suite: Suite, results: list[CaseResult], findings: list[Finding]
) -> list[Finding]:
    """A finding for each kind of failure that has none yet, with no time spent on shrinking."""
    explained = {case for finding in findings for case in finding.cases}
    kinds = by_kind(result for result in results if result.id not in explained)
    return [
        replace(unshrunk(subject, suite, kind[0]), cases=[r.id for r in kind]) for kind in kinds
    ]


def export(
    folder: PathLike,
    *,
    cases: int | None = None,
    allowances: Mapping[str, float] | None = None,
    precision: str = "float32",
    **selection: Any,
) -> list[Path]:
    """Write a suite as files, and give the folder of each case.

    `selection` is any of `ops`, `opset`, `dtypes`, `sources` and `seed`, as for `conform`.
    """
    suite, folders = Suite.of(**selection), []
    tolerances = Tolerances(allowances, Precision.named(precision))
    for address in suite.first(cases):
        case = suite.case(address)
        folders.append(Path(folder, case_id(address, case)))
        save_case(folders[-1], case, reference_for(case, tolerances))
    return folders
