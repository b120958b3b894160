"""What an earlier campaign's report.json knows: the failures, and the cases that ran."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from refcomp.conformance.causes import Cause
from refcomp.conformance.reports.report import VERSION
from refcomp.conformance.results import CaseResult
from refcomp.conformance.support.declaration import DECLARED
from refcomp.errors import ArgumentError
from refcomp.runtime.formats.documents import check_version, reading, typed

_RAN = ("pass", "undecided")
_ENOUGH = 3  # cases, to say whether a back end takes an operator on a dtype
_WITH_SUBGRAPHS = {"If", "Loop", "Scan", "SequenceMap"}


@dataclass(frozen=True)
class Baseline:
    """The result of each case by id, and the causes of the failures."""

    results: Mapping[str, CaseResult]
    causes: Sequence[Cause]

    @classmethod
    def load(cls, path: str | os.PathLike[str] | None) -> "Baseline":
        """With no path, nothing is known."""
        if path is None:
            return cls({}, ())
        try:
            data = Path(path).read_bytes()
        except OSError as error:
            raise ArgumentError(f"cannot read the baseline {path}: {error.strerror}") from error
        with reading(f"the baseline {path}"):
            document = json.loads(data)
            check_version(document, VERSION, f"the baseline {path}")
            results = list(map(CaseResult.from_json, typed(document["cases"], list)))
            causes = [
                *map(Cause.from_json, document["findings"]),
                *(r.cause for r in results if r.cause),
            ]
        # A fingerprint may hold a line number, which the back end's next version moves.
        causes += [replace(cause, fingerprint="") for cause in causes]
        return cls({result.id: result for result in results}, list(dict.fromkeys(causes)))

    def accepted(self, results: Iterable[CaseResult]) -> frozenset[str]:
        """The ids of known failures. A case that the baseline lacks is known if its cause is."""
        return frozenset(result.id for result in results if self._knows(result))

    def with_losses(self, results: Sequence[CaseResult]) -> list[CaseResult]:
        """The results, where a refusal is a failure if the back end used to run the case.

        For a case that the baseline lacks, all the cases of its operators and dtype must have run
        then, and none now. What `--supports` declares is no loss.
        """
        before, now = _verdicts(self.results.values()), _verdicts(results)

        def is_lost(result: CaseResult) -> bool:
            if result.verdict != "unsupported" or result.message.startswith(DECLARED):
                return False
            if result.id in self.results:
                return self.results[result.id].verdict in _RAN
            then, since = before[result.ops, result.dtype], now[result.ops, result.dtype]
            has_enough = min(len(then), len(since)) >= _ENOUGH
            return has_enough and {*then} <= {*_RAN} and {*since} == {"unsupported"}

        return [result.as_lost() if is_lost(result) else result for result in results]

    def _knows(self, result: CaseResult) -> bool:
        if (cause := result.cause) is None:
            return False
        if old := self.results.get(result.id):
            was_near = old.cause is not None and old.cause.symptom == "accuracy"
            return old.verdict == result.verdict and (cause.symptom == "accuracy" or not was_near)
        return any(_widened(known, cause).explains(cause) for known in self.causes)


def _widened(known: Cause, other: Cause) -> Cause:
    """The first release did not list the operators within subgraphs."""
    has_more = _WITH_SUBGRAPHS.intersection(known.ops) and {*known.ops} < {*other.ops}
    return replace(known, ops=other.ops) if has_more else known


def _verdicts(results: Iterable[CaseResult]) -> dict[Any, list[str]]:
    verdicts: dict[Any, list[str]] = defaultdict(list)
    for result in results:
        verdicts[result.ops, result.dtype].append(result.verdict)
    return verdicts
