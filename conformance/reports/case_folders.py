"""A case as files, in the layout of ONNX's test data, with its bounds and a script that runs it."""

import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from refcomp.conformance.adapters.tensor_files import bounds_file, fed_inputs, write_values
from refcomp.conformance.backend_under_test import Subject
from refcomp.conformance.case import Case
from refcomp.conformance.findings import Finding
from refcomp.conformance.judging.reference import CaseReference
from refcomp.conformance.overwrites import FAILURES, finding_folders, remove_case
from refcomp.conformance.reports.upstream import to_markdown
from refcomp.conformance.reproducers import reproducer
from refcomp.graph.values import tensors_in
from refcomp.oracle import Expectation

NOTE = "report.md"


def save_case(
    folder: Path,
    case: Case,
    reference: CaseReference | None,
    more: Mapping[str, bytes | Path] | None = None,
) -> None:
    """Write a case's folder, whole or not at all. It replaces the case of the same name.

    `more` has further files by name: the content of each, or the file to copy.
    """
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        draft = Path(scratch, "case")
        sets = [draft / f"test_data_set_{call}" for call in range(len(case.calls))]
        for data, inputs in zip(sets, case.calls, strict=True):
            write_values(data, "input", fed_inputs(case.model), inputs.values())
        (draft / "model.onnx").write_bytes(case.model.SerializeToString())
        for call, answer in enumerate(reference.calls if reference else ()):
            write_values(sets[call], "output", case.model.graph.output, answer.arrays)
            bounds = {
                f"{name}_{number}": getattr(expected, name)
                for number, expected in enumerate(tensors_in(answer.expected))
                if isinstance(expected, Expectation)
                for name in ("low", "high", "nan")
            }
            np.savez_compressed(bounds_file(draft, call), **bounds)
        for name, content in (more or {}).items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                shutil.copy(content, draft / name)
            else:
                (draft / name).write_bytes(content)
        if folder.exists():
            remove_case(folder)
        if folder.exists():  # it holds a user's files too
            shutil.copytree(draft, folder, dirs_exist_ok=True)
        else:
            draft.rename(folder)


def save_findings(out: Path, findings: Iterable[Finding], subject: Subject, title: str) -> None:
    """Write a folder for each finding on the back end `title`, and remove an earlier campaign's."""
    stale = set(finding_folders(out))
    for finding in findings:
        files = reproducer(subject.adapter, finding, subject.timeout)
        files[NOTE] = to_markdown(finding, title).encode()
        save_case(out / FAILURES / finding.id, finding.case, finding.reference, files)
        stale.discard(out / FAILURES / finding.id)
    for folder in stale:
        remove_case(folder)
