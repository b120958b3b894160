"""What the kit may replace or remove in its folder: only what it wrote there, and never an input.

Earlier releases left no mark, so a report is known by how it begins, and a case's file by its name.
"""

import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

from refcomp.errors import ArgumentError
from refcomp.runtime.files import atomic_write
from refcomp.runtime.overwrites import protect_inputs

FAILURES = "failures"
_PREVIOUS = "previous-report.json"
_REPORT = rb'\{\s*"version": \d+,\s*"(complete|settings)"'
_BEGINNINGS = {
    "report.json": _REPORT,
    _PREVIOUS: _REPORT,
    "journal.jsonl": rb'\{"version": \d+, "backend"',
    "junit.xml": rb'<\?xml .*\s*<testsuites>\s*<testsuite name=".*" tests="\d+" failures=',
    "report.html": rb"<!doctype html>.*\s*.*\s*<title>Conformance of ",
}
_FINDING = re.compile(r".*-[a-z]+-[0-9a-f]{8}")
_CASE_FILE = re.compile(
    r"model\.onnx|reproduce\.py|report\.md|bounds(_\d+)?\.npz|backend/.*"
    r"|test_data_set_\d+/(in|out)put_\d+\.pb"
)


def protect_folder(
    out: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str] | None]
) -> None:
    """Refuse to report into `out` if that would lose one of `inputs`, or a stranger's file."""
    sources = [source for source in inputs if source is not None]
    for name, beginning in _BEGINNINGS.items():
        protect_inputs(path := Path(out, name), sources)
        if path.is_file() and not re.match(beginning, path.read_bytes()):
            raise ArgumentError(f"refcomp did not write {path}; move it, or choose another --out")
    for folder in finding_folders(Path(out)):
        for source in sources:
            if Path(source).resolve().is_relative_to(folder.resolve()):
                raise ArgumentError(
                    f"reporting into {out} would remove the input {source}; choose another --out"
                )


def keep_baseline(out: str | os.PathLike[str], baseline: str | os.PathLike[str] | None) -> None:
    """A baseline that is the last report in `out` is about to be replaced, so copy it."""
    report, kept = Path(out, "report.json"), Path(out, _PREVIOUS)
    if baseline is not None and report.exists() and report.samefile(baseline):
        with atomic_write(kept) as file:
            file.write(report.read_bytes())
        warnings.warn(
            f"the new report replaces the baseline, which is kept as {kept}", stacklevel=2
        )


def finding_folders(out: Path) -> list[Path]:
    """The folders that an earlier campaign left for its findings."""
    folders = (path for path in (out / FAILURES).glob("*") if _FINDING.fullmatch(path.name))
    return [folder for folder in folders if folder.is_dir() and not folder.is_symlink()]


def remove_case(folder: Path) -> None:
    """Remove a case's own files, and its folder unless something else has been put there."""
    for path in (*sorted(folder.rglob("*"), reverse=True), folder):
        if path.is_symlink() or not path.is_dir():
            if _CASE_FILE.fullmatch(path.relative_to(folder).as_posix()):
                path.unlink()
        elif not any(path.iterdir()):
            path.rmdir()
