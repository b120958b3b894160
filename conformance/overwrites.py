"""What the kit may replace or remove in its folder: only what it wrote there, and never an input.

Earlier releases left no mark, so a report is known by how it begins, and a case's file by its name.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from refcomp.errors import ArgumentError
from refcomp.runtime.overwrites import protect_inputs

FAILURES = "failures"
_BEGINNINGS = {
    "report.json": rb'\{\s*"version": \d+,\s*"(complete|settings)"',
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
