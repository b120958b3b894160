"""The failures that are already known: an earlier campaign's report.json."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from refcomp.conformance.causes import Cause
from refcomp.conformance.reports.report import VERSION
from refcomp.conformance.results import Result
from refcomp.errors import ArgumentError
from refcomp.runtime.formats.documents import check_version, reading, typed


@dataclass(frozen=True)
class Baseline:
    """The verdict of each case by id, and the causes of the failures."""

    verdicts: Mapping[str, str]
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
            cases = typed(document["cases"], list)
            causes = [*document["findings"], *filter(None, (case.get("cause") for case in cases))]
            verdicts = {typed(case["id"], str): case["verdict"] for case in cases}
            return cls(verdicts, list(dict.fromkeys(map(Cause.from_json, causes))))

    def accepted(self, results: Iterable[Result]) -> frozenset[str]:
        """The ids of known failures. A case that the baseline lacks is known if its cause is."""
        return frozenset(
            result.id
            for result in results
            if result.cause
            and (
                self.verdicts[result.id] == result.verdict
                if result.id in self.verdicts
                else any(cause.explains(result.cause) for cause in self.causes)
            )
        )
