"""A back end under test: it runs a case in its worker, and gets a verdict."""

import math
import os
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from refcomp.conformance import adapter_host
from refcomp.conformance.backends import Adapter, adapter_for, known_names
from refcomp.conformance.case import Case
from refcomp.conformance.judging.precision import Precision
from refcomp.conformance.judging.reference import CaseReference
from refcomp.conformance.judging.slack import Tolerances
from refcomp.conformance.judging.verdicts import Outcome, judge, reference_for
from refcomp.conformance.messages import condensed, fingerprint, symptom_of
from refcomp.conformance.support.declaration import Support
from refcomp.conformance.support.file import load_support
from refcomp.errors import ArgumentError, RefcompError, UnsupportedError
from refcomp.runtime.processes import WorkerError
from refcomp.runtime.workers import Worker, WorkerCrash, WorkerTimeout, kept_worker

DEFAULT_TIMEOUT = 30.0
DEFAULT_MEMORY_GB = 4.0
# Cases are small and run side by side, and each thread's stack would count against the limit.
ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "TVM_NUM_THREADS"), "1")
_INSIDE = "REFCOMP_CONFORM_WORKER"


def worker_environment() -> dict[str, str]:
    """The variables for a back end's process, which must not start another in its turn."""
    if _INSIDE in os.environ:
        raise ArgumentError(
            "importing the back end starts the kit again; put that call under "
            "`if __name__ == '__main__':`"
        )
    return {**ONE_THREAD, _INSIDE: "1"}


@dataclass(frozen=True)
class Subject:
    """A back end, with its limits. `token` keeps a cluster from reusing an old worker."""

    adapter: Adapter
    timeout: float
    memory_gb: float
    allowances: Mapping[str, float]
    precision: Precision
    support: Support
    token: str = field(default_factory=lambda: secrets.token_hex(8))

    @classmethod
    def of(
        cls,
        backend: Any,
        timeout: float = DEFAULT_TIMEOUT,
        memory_gb: float = DEFAULT_MEMORY_GB,
        allowances: Mapping[str, float] | None = None,
        precision: str = "float32",
        supports: Any = None,
    ) -> "Subject":
        """Check the options. The back end is not loaded yet."""
        worker_environment()
        if not (0 < timeout < math.inf and 0 <= memory_gb < math.inf):
            raise ArgumentError("the timeout must be above 0, and the memory limit 0 or more")
        Tolerances(allowances)
        claims = dict(allowances or {}), Precision.named(precision), load_support(supports)
        return cls(adapter_for(backend), timeout, memory_gb, *claims)

    def worker(self) -> Worker:
        """This thread's worker, with the back end loaded."""
        worker = kept_worker(self.token, self._new_worker)
        try:
            worker.start()
        except WorkerError as error:
            raise ArgumentError(
                f"cannot load the back end {self.adapter.name!r}: {error}. A back end is one of "
                f"{', '.join(known_names())}, module:attribute, file.py:attribute or exec:COMMAND"
            ) from None
        return worker

    def _new_worker(self) -> Worker:
        setup = partial(adapter_host.load, self.adapter.source())
        return Worker(setup, int(self.memory_gb * 2**30), worker_environment())

    def version(self) -> str:
        """The back end's version, if it tells."""
        return self.worker().call(adapter_host.version)

    def reference(self, case: Case) -> CaseReference:
        """What the back end may give for a case."""
        return reference_for(case, Tolerances(self.allowances, self.precision))

    def trial(self, case: Case, reference: CaseReference | None = None) -> Outcome:
        """Run a case, and judge the result."""
        if lack := self.support.lack(case):
            return Outcome("unsupported", lack)
        worker, model = self.worker(), case.model.SerializeToString()
        calls = [dict(inputs) for inputs in case.calls]
        try:
            outputs = worker.call(adapter_host.execute, model, calls, seconds=self.timeout)
        except RefcompError as error:
            return self._outcome_of(error, case)
        try:
            reference = reference or self.reference(case)
        except RefcompError as error:
            return Outcome("undecided", condensed(f"the oracle has no answer: {error}"))
        return judge_calls(case, outputs, reference)

    def _outcome_of(self, error: RefcompError, case: Case) -> Outcome:
        message, output = str(error), getattr(error, "output", "")
        match error:
            case adapter_host.BreachError(args=(symptom, message)):
                is_generic = symptom.startswith("overwritten")
                mark = symptom if is_generic else fingerprint(message, case.ops)
                return Outcome("mismatch", condensed(message), symptom, mark)
            case WorkerTimeout():
                return Outcome("timeout", message)
            case WorkerCrash():
                whole, symptom = f"{message}\n{output}", message
                mark = fingerprint(output, case.ops)
            case _:
                whole, symptom = message, symptom_of(message)
                # A program's complaint is all that is known of it: the traceback is the kit's own.
                complaint = (
                    message.split(":", 2)[-1] if message.startswith("ChildProcessError") else None
                )
                mark = (
                    fingerprint(message, case.ops, output)
                    if complaint is None
                    else fingerprint(complaint, case.ops)
                )
        refused = isinstance(error, UnsupportedError) or self.support.refuses(whole)
        return Outcome("unsupported" if refused else "crash", condensed(whole), symptom, mark)


def judge_calls(case: Case, outputs: Sequence[Any], reference: CaseReference) -> Outcome:
    """The verdict on the outputs of every call: that of the first to fail, or to be undecided."""
    names, outcomes = [port.name for port in case.model.graph.output], []
    for number, pair in enumerate(zip(outputs, reference.calls, strict=True), 1):
        outcome = judge(*pair, names)
        if case.later and outcome.message:
            outcome = replace(outcome, message=f"in call {number}, {outcome.message}")
        outcomes.append(outcome)
    return max(outcomes, key=lambda outcome: (outcome.failed, outcome.verdict != "pass"))
