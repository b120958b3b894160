"""A back end under test: it runs a case in its worker, and gets a verdict."""

import math
import os
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from refcomp.conformance import serving
from refcomp.conformance.backends import Adapter, adapter_for, known_names
from refcomp.conformance.case import Case
from refcomp.conformance.judging.reference import Reference
from refcomp.conformance.judging.slack import Tolerances
from refcomp.conformance.judging.verdicts import Outcome, judge, reference_for
from refcomp.errors import ArgumentError, RefcompError, UnsupportedError
from refcomp.runtime.processes import WorkerError
from refcomp.runtime.workers import Worker, WorkerCrash, WorkerTimeout, kept_worker

DEFAULT_TIMEOUT = 30.0
DEFAULT_MEMORY_GB = 4.0
# Cases are small and run side by side, and each thread's stack would count against the limit.
ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "TVM_NUM_THREADS"), "1")
_INSIDE = "REFCOMP_CONFORM_WORKER"
_LONGEST_MESSAGE = 1500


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
    token: str = field(default_factory=lambda: secrets.token_hex(8))

    @classmethod
    def of(
        cls,
        backend: Any,
        timeout: float = DEFAULT_TIMEOUT,
        memory_gb: float = DEFAULT_MEMORY_GB,
        allowances: Mapping[str, float] | None = None,
    ) -> "Subject":
        """Check the options. The back end is not loaded yet."""
        worker_environment()
        if not (0 < timeout < math.inf and 0 <= memory_gb < math.inf):
            raise ArgumentError("the timeout must be above 0, and the memory limit 0 or more")
        Tolerances(allowances)
        return cls(adapter_for(backend), timeout, memory_gb, dict(allowances or {}))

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
        setup = partial(serving.load, self.adapter.source())
        return Worker(setup, int(self.memory_gb * 2**30), worker_environment())

    def version(self) -> str:
        """The back end's version, if it tells."""
        return self.worker().call(serving.version)

    def reference(self, case: Case) -> Reference:
        """What the back end may give for a case."""
        return reference_for(case, Tolerances(self.allowances))

    def trial(self, case: Case, reference: Reference | None = None) -> Outcome:
        """Run a case, and judge the result."""
        worker, model = self.worker(), case.model.SerializeToString()
        calls = [dict(inputs) for inputs in case.calls]
        try:
            outputs = worker.call(serving.execute, model, calls, seconds=self.timeout)
        except serving.BreachError as error:
            return Outcome("mismatch", _clipped(error.args[1]), error.args[0])
        except UnsupportedError as error:
            return Outcome("unsupported", _clipped(str(error)))
        except WorkerTimeout as error:
            return Outcome("timeout", str(error))
        except WorkerCrash as error:
            return Outcome("crash", _clipped(f"{error}\n{error.output}"), str(error))
        except RefcompError as error:
            return Outcome("crash", _clipped(str(error)), _symptom(str(error)))
        try:
            reference = reference or self.reference(case)
        except RefcompError as error:
            return Outcome("undecided", _clipped(f"the oracle has no answer: {error}"))
        return judge_calls(case, outputs, reference)


def judge_calls(case: Case, outputs: Sequence[Any], reference: Reference) -> Outcome:
    """The verdict on the outputs of every call: that of the first to fail, or to be undecided."""
    names, outcomes = [port.name for port in case.model.graph.output], []
    for number, pair in enumerate(zip(outputs, reference.calls, strict=True), 1):
        outcome = judge(*pair, names)
        if case.later and outcome.message:
            outcome = replace(outcome, message=f"in call {number}, {outcome.message}")
        outcomes.append(outcome)
    return max(outcomes, key=lambda outcome: (outcome.failed, outcome.verdict != "pass"))


def printable(text: str) -> str:
    """The text, in characters that a terminal and XML can hold."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


def _clipped(message: str) -> str:
    text, half = printable(message).strip(), _LONGEST_MESSAGE // 2
    return text if len(text) <= _LONGEST_MESSAGE else f"{text[:half]} … {text[-half:]}"


def _symptom(message: str) -> str:
    """An error without what changes from case to case: numbers, lists, names and types."""
    text = " ".join(_clipped(message).split())
    text = re.sub(r"'[^' ]*'|\"[^\" ]*\"|\[[^][]*\]|\([^()]*\)|\{[^{}]*\}|\S*/\S*", " ", text)
    text = re.sub(r"\S*\d\S*|\b(float|double|bool)\b", " ", text)
    return " ".join(re.findall(r"\w+", text))[:200]
