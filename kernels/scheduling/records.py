"""Tuning records: a line of JSON for each schedule that was measured, and which of them to use.

A record gives its picks by number, and another release may number its options differently. So it
also has digests of the schedule that the picks stood for and of the default that it was timed
against, and counts only while both still come out the same.
"""

import json
import math
import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from refcomp.errors import ArgumentError, FormatError
from refcomp.kernels.scheduling.keys import schedule_key
from refcomp.lowering.target import Target
from refcomp.runtime import host
from refcomp.runtime.formats.documents import check_version, reading, typed
from refcomp.runtime.formats.git_lfs import refuse_pointer
from refcomp.te import Schedule

VERSION = 1
_OPENING = '{"version"'

Picks = Mapping[str, int]
RecordFiles = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@dataclass(frozen=True)
class Setting:
    """All but the schedule that decides a time. `target` is a CPU or a device, and `cpu` ran it."""

    workload: str
    target: str
    cpu: str
    threads: int
    strict: bool


@dataclass(frozen=True)
class Measurement:
    """The times of a candidate and of the default, taken in turns, or else why there are none.

    It is `confirmed` if it was the best so far, and beat the default again in a longer run.
    """

    seconds: float = 0.0
    default_seconds: float = 0.0
    confirmed: bool = False
    error: str = ""

    @property
    def ratio(self) -> float:
        """Its time as a share of the default's."""
        return self.seconds / self.default_seconds if self.default_seconds else math.inf


@dataclass(frozen=True)
class Record:
    """One trial. `schedule` and `default` are digests from `schedule_key`."""

    setting: Setting
    picks: Picks
    schedule: str
    default: str
    outcome: Measurement

    def to_document(self) -> dict[str, Any]:
        fields = asdict(self)
        setting, outcome = fields.pop("setting"), fields.pop("outcome")
        return {"version": VERSION, **setting, **fields, **outcome}

    @staticmethod
    def from_document(document: Any, what: str) -> "Record":
        """Within `reading`, since it takes the structure for granted."""
        check_version(document, VERSION, what)
        workload, target, cpu, schedule, default, error = (
            typed(document[name], str)
            for name in ("workload", "target", "cpu", "schedule", "default", "error")
        )
        threads, strict = typed(document["threads"], int), typed(document["strict"], bool)
        picks = {name: typed(pick, int) for name, pick in document["picks"].items()}
        seconds, default_seconds = float(document["seconds"]), float(document["default_seconds"])
        if not error and not all(0 < time < math.inf for time in (seconds, default_seconds)):
            raise ValueError("its times must be positive numbers")
        outcome = Measurement(seconds, default_seconds, typed(document["confirmed"], bool), error)
        setting = Setting(workload, target, cpu, threads, strict)
        return Record(setting, picks, schedule, default, outcome)


class Records:
    """The records in a file, or in several."""

    def __init__(self, files: RecordFiles = ()) -> None:
        paths = list(files) if isinstance(files, list | tuple) else [files]
        self._by_workload: defaultdict[str, list[Record]] = defaultdict(list)
        self.files: list[Path] = []
        for path in paths:
            if not isinstance(path, str | os.PathLike):
                raise ArgumentError(f"tuning records are a path or a list of paths, not {path!r}")
            self.files.append(Path(path).absolute())
            for what, document in read_lines(path):
                with reading(what):
                    record = Record.from_document(document, what)
                self._by_workload[record.setting.workload].append(record)

    def __iter__(self) -> Iterator[Record]:
        return (record for records in self._by_workload.values() for record in records)

    def measured(self, setting: Setting, default: str) -> list[Record]:
        """Those that can be compared with each other, fastest first."""
        records = self._by_workload.get(setting.workload, [])
        comparable = [r for r in records if r.setting == setting and r.default == default]
        return sorted(comparable, key=lambda record: record.outcome.ratio)

    def best_picks(
        self, workload: str, target: Target, strict: bool, schedule: Callable[[Picks], Schedule]
    ) -> Picks:
        """The picks of the fastest confirmed record that still holds; none for the default."""
        if workload not in self._by_workload:
            return {}
        default, threads = schedule_key(schedule({})), host.thread_count()
        # Times from the CPU that is compiled for say more than times from this one.
        records = self.measured(
            Setting(workload, target.processor, target.cpu, threads, strict), default
        )
        records = records or self.measured(
            Setting(workload, target.processor, host.cpu(), threads, strict), default
        )
        winners = [record for record in records if record.outcome.confirmed]
        for record in winners:
            if schedule_key(schedule(record.picks)) == record.schedule:
                return record.picks
        if winners or not records:
            warnings.warn(
                f"some tuning records are left unused: they do not describe today's schedules for "
                f"{target.processor} with {threads} threads and strict={strict}. Tune again",
                stacklevel=1,
            )
        return {}


def read_lines(path: str | os.PathLike[str]) -> Iterator[tuple[str, Any]]:
    """Each line's place, in words, and its JSON. A last line that a crash cut is passed over."""
    refuse_pointer(path, os.fspath(path))
    try:
        with open(path, encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if line.strip() and not _is_cut(line):
                    what = f"the tuning record at {os.fspath(path)}:{number}"
                    with reading(what):
                        document = typed(json.loads(line), dict)
                    yield what, document
    except FileNotFoundError:
        raise ArgumentError(f"there is no file of tuning records {os.fspath(path)}") from None
    except UnicodeDecodeError:
        raise FormatError(f"{os.fspath(path)} is not tuning records: it is not UTF-8") from None


def append_lines(path: str | os.PathLike[str], documents: Iterable[Mapping[str, Any]]) -> None:
    """Add to a file, which is made if need be, in one write: other tuners may be adding too.

    If the disk takes only a part, that part is taken back and OSError says why.
    """
    text = "".join(json.dumps(document) + "\n" for document in documents).encode()
    with Path(path).open("a+b", buffering=0) as file:
        size = file.tell()
        file.seek(max(size - 1, 0))
        if file.read(1) not in (b"", b"\n"):
            last = Path(path).read_bytes().rpartition(b"\n")[2]
            if _is_cut(last.decode(errors="replace")):
                file.truncate(size - len(last))
            else:
                text = b"\n" + text
        start, written = file.seek(0, os.SEEK_END), 0
        try:
            while written < len(text):  # A short write raises nothing. The next one says why.
                written += file.write(text[written:])
        except OSError as error:
            with suppress(OSError):
                if file.seek(0, os.SEEK_END) == start + written:  # no other tuner has added any
                    file.truncate(start)
            error.filename = os.fspath(path)
            raise


def _is_cut(line: str) -> bool:
    if line.endswith("\n") or not _OPENING.startswith(line[: len(_OPENING)]):
        return False
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return True
    return False
