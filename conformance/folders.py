"""A case as files, in the layout of ONNX's test data, with its bounds and a script that runs it."""

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from refcomp.conformance.adapters.tensor_files import bounds_file, fed_inputs, write_values
from refcomp.conformance.backends import Adapter
from refcomp.conformance.case import Case
from refcomp.conformance.findings import Finding
from refcomp.conformance.judging.reference import Reference
from refcomp.graph.values import tensors_in
from refcomp.oracle import Expectation

FAILURES = "failures"
_SCRIPT = "reproduce.py"
_MAIN = '\n\nif __name__ == "__main__":\n    replay(Path(__file__).parent, prepare)\n'


def save_case(folder: Path, case: Case, reference: Reference | None, script: str = "") -> None:
    """Write a case's folder, whole or not at all. It replaces one of the same name."""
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
        if script:
            (draft / _SCRIPT).write_text(script, encoding="utf-8")
        if folder.exists():
            folder.rename(Path(scratch, "old"))
        draft.rename(folder)


def save_findings(out: Path, findings: Iterable[Finding], adapter: Adapter) -> None:
    """Write a folder for each finding, and remove those of an earlier campaign."""
    stale = {script.parent for script in (out / FAILURES).glob(f"*/{_SCRIPT}")}
    source = adapter.source("replay")
    for finding in findings:
        summary = f"{finding.outcome.verdict} of {adapter.name} on {finding.cause}"
        # Python reads an encoding from a comment on the first two lines, so these are ours.
        heading = ["Runs the case in this folder, and exits with 1 while the fault remains.", ""]
        heading += f"{summary}:\n{finding.outcome.message}".splitlines()
        script = "".join(f"# {line}".rstrip() + "\n" for line in heading) + f"\n{source}{_MAIN}"
        save_case(out / FAILURES / finding.id, finding.case, finding.reference, script)
        stale.discard(out / FAILURES / finding.id)
    for folder in stale:
        shutil.rmtree(folder)
