"""The results of a campaign so far, on disk, so that it can go on after an interruption.

One line of JSON holds the settings, one each result, and a last one marks the end.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from refcomp.conformance.results import CaseResult
from refcomp.conformance.support.declaration import Support
from refcomp.errors import ArgumentError
from refcomp.runtime.files import atomic_write
from refcomp.runtime.formats.documents import check_version, reading

VERSION = 1
_FINISHED = "finished"
# What a journal of the first release leaves unsaid.
_FORMER_SETTINGS = json.loads(json.dumps({"precision": "float32", "supports": asdict(Support())}))


class Journal:
    """`results` starts with what is resumed: by default, only a campaign that did not finish."""

    def __init__(self, path: Path, settings: Mapping[str, Any], resume: bool | None) -> None:
        self._path = path
        header = json.loads(json.dumps({"version": VERSION, **settings}))
        self.results = (
            self._resumed(header, resume) if resume is not False and path.exists() else []
        )
        with atomic_write(path) as file:
            file.write(_lines([header, *(result.to_json() for result in self.results)]))

    def add(self, results: list[CaseResult]) -> None:
        """Record some more results."""
        self.results += results
        self._append(result.to_json() for result in results)

    def finish(self) -> None:
        """Record that the reports are written."""
        self._append([_FINISHED])

    def _append(self, entries: Iterable[Any]) -> None:
        with self._path.open("ab") as file:
            file.write(_lines(entries))

    def _resumed(self, header: dict[str, Any], resume: bool | None) -> list[CaseResult]:
        with reading(str(self._path)):
            # What follows the last line break is a line that was cut short.
            old, *entries = map(json.loads, self._path.read_bytes().split(b"\n")[:-1])
            check_version(old, VERSION, str(self._path))
            if not entries or (entries[-1] == _FINISHED and not resume):
                return []
            results = [CaseResult.from_json(entry) for entry in entries if entry != _FINISHED]
        old = {**_FORMER_SETTINGS, **old}
        if changed := [name for name in header if header[name] != old.get(name)]:
            raise ArgumentError(
                f"{self._path.parent} holds a campaign that differs in its {', '.join(changed)}. "
                "Give the same options to resume it, or --restart to discard it"
            )
        return results


def _lines(entries: Iterable[Any]) -> bytes:
    return "".join(f"{json.dumps(entry)}\n" for entry in entries).encode()
