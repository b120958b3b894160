"""The kit inside a vendor's own tests."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from refcomp.checking.schedules import prepare_trials, run_trials
from refcomp.conformance.backend_under_test import (
    DEFAULT_MEMORY_GB,
    DEFAULT_TIMEOUT,
    Subject,
    worker_environment,
)
from refcomp.conformance.backends import address_of
from refcomp.conformance.case import Case
from refcomp.conformance.findings import shrunk
from refcomp.conformance.judging.verdicts import Outcome
from refcomp.conformance.overwrites import FAILURES
from refcomp.conformance.programs import Program, scheduled_programs
from refcomp.conformance.reports.baseline import Baseline
from refcomp.conformance.reports.case_folders import save_findings
from refcomp.conformance.results import run_case
from refcomp.conformance.seeded_examples import draw, simplify
from refcomp.conformance.shrinking import DEFAULT_SECONDS
from refcomp.conformance.suite import Address, Suite
from refcomp.errors import MismatchError, RefcompError, UnsupportedError
from refcomp.runtime.workers import Worker


def verdict(
    backend: Any,
    case: Case,
    *,
    timeout: float = DEFAULT_TIMEOUT,
    memory_gb: float = DEFAULT_MEMORY_GB,
    allowances: Mapping[str, float] | None = None,
    precision: str = "float32",
    supports: Any = None,
) -> Outcome:
    """Run one case on a back end, in a worker process that later calls use again."""
    options = timeout, memory_gb, tuple((allowances or {}).items()), precision, supports
    return _subject(backend, *options).trial(case)


@cache
def _subject(
    backend: Any, timeout: float, memory_gb: float, allowances: Any, *claims: Any
) -> Subject:
    return Subject.of(backend, timeout, memory_gb, dict(allowances), *claims)


def as_test(
    backend: Any,
    *,
    cases: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    memory_gb: float = DEFAULT_MEMORY_GB,
    allowances: Mapping[str, float] | None = None,
    precision: str = "float32",
    supports: Any = None,
    shrink_seconds: float = DEFAULT_SECONDS,
    baseline: Any = None,
    **selection: Any,
) -> Callable[..., None]:
    """A pytest test with a parameter for each case: `test_onnx = as_test(MyBackend, cases=500)`.

    The keywords are those of `conform`. An unsupported or undecided case is skipped, and a failure
    in the baseline is expected. Any other failure is shrunk, and saved in the test's `tmp_path`.
    """
    import pytest

    suite, known = Suite.of(**selection), Baseline.load(baseline)
    options = timeout, memory_gb, tuple((allowances or {}).items()), precision, supports

    @pytest.mark.parametrize("address", suite.first(cases), ids=str)
    def test(address: Address, tmp_path: Path) -> None:
        # Only now: a worker may have to import the module that calls `as_test`.
        subject = _subject(backend, *options)
        (result,) = known.with_losses([run_case(subject, suite, address, shrink_seconds)])
        if result.cause is None:
            if result.verdict != "pass":
                pytest.skip(f"{result.verdict}: {result.message}")
            return
        if known.accepted([result]):
            pytest.xfail(f"{result.verdict}: {result.message}")
        finding = shrunk(subject, suite, result, shrink_seconds)
        save_findings(tmp_path, [finding], subject, f"{subject.adapter.name} {subject.version()}")
        folder, message = tmp_path / FAILURES / finding.id, finding.outcome.message
        pytest.fail(
            f"{result.verdict}: {message}\n{finding.case}\nSaved in {folder}", pytrace=False
        )

    return test


def check_programs(
    build: Callable[..., Any],
    cases: int = 100,
    *,
    seed: int = 0,
    timeout: float = DEFAULT_TIMEOUT,
    memory_gb: float = DEFAULT_MEMORY_GB,
) -> int:
    """Test a back end that takes DSL programs or loop IR, on random programs and schedules.

    `build(schedule, args)` gives a function that is called as one from `refcomp.build` is, or
    raises NotImplementedError. It runs in a worker process. The result is how many programs it
    took. A failure is shrunk, and raises `MismatchError` with the program as a script.
    """
    address, strategy, failures = address_of(build), scheduled_programs(), []
    with Worker(None, int(memory_gb * 2**30), worker_environment()) as worker:
        worker.call(_load, *address)

        def outcome(program: Program) -> str:
            try:
                worker.call(_check_program, address, program.lines, seconds=timeout)
            except UnsupportedError:
                return "unsupported"
            except RefcompError as error:
                failures.append((len(repr(program)), f"{error}\n{program}"))
                return "failure"
            return "pass"

        taken = 0
        for number in range(cases):
            taken += outcome(draw(strategy, f"{seed} {number}")) == "pass"
            if failures:
                simplify(
                    strategy, f"{seed} {number}", lambda p: outcome(p) == "failure", DEFAULT_SECONDS
                )
                raise MismatchError(min(failures)[1])
    return taken


@cache
def _load(name: str, folder: str) -> Any:
    sys.path.insert(0, folder)
    module, _, attribute = name.partition(":")
    return getattr(import_module(module), attribute)


def _check_program(address: tuple[str, str], lines: Sequence[str]) -> None:
    program = Program()
    for line in lines:
        program.run(line)
    try:
        function = _load(*address)(program.schedule, program.args)
    except NotImplementedError as error:
        raise UnsupportedError(str(error)) from None
    run_trials(function, prepare_trials(program.args, inputs=program.inputs))
