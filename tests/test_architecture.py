"""What docs/architecture.md says of the source is true."""

import re
from pathlib import Path

import numpy as np
import pytest

import refcomp as rc
from refcomp.compiler.pipeline import graph_passes
from refcomp.kernels.scheduling.scheduler import machine_for
from refcomp.lowering import pipeline
from refcomp.lowering.custom_passes import pass_name
from refcomp.lowering.target import Target
from tests.mutation.subjects import ScheduleSubject

ROOT = Path(__file__).parent.parent
TEXT = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")


def table(heading):
    """The cells of each row of the first table under a heading."""
    found = re.search(rf"# {re.escape(heading)}\n.*?^\|-[-|]*\n(.*?)\n\n", TEXT, re.M | re.S)
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in found[1].splitlines()]


def files(cell):
    """A bare name lies beside the last one that had its folder."""
    folder = ROOT
    for name in re.findall(r"`([^`]+)`", cell):
        path = (ROOT if "/" in name.rstrip("/") else folder) / name
        folder = path.parent
        yield path


def test_the_core_is_as_long_as_it_is_said_to_be():
    *steps, total = table("From `te.compute` to machine code")
    paths = [list(files(step[1])) for step in steps]
    counts = [sum(path.read_bytes().count(b"\n") for path in group) for group in paths]
    stated = [int(row[2].replace(",", "")) for row in (*steps, total)]
    assert stated == pytest.approx([*counts, sum(counts)], rel=0.1)
    assert f"the {sum(map(len, paths))} files below" in TEXT


def test_the_files_in_the_tables_exist():
    cells = [row[0] for row in (*table("Folders"), *table("What the core takes on trust"))]
    cells += [row[1] for row in table("From a model to a Plan")]
    paths = [path for cell in cells for path in files(cell)]
    assert [p for p in paths if not (p.exists() or (ROOT / p.name).is_dir())] == []


def test_the_passes_are_listed_in_order():
    passes = *pipeline.DEFAULT_PASSES, *pipeline.native_passes(Target.parse("numba"), False)
    listed = [row[0].strip("`") for row in table("The loop passes")]
    assert listed == list(dict.fromkeys(map(pass_name, passes)))


def test_the_graph_passes_are_listed_in_order():
    listed = [row[0] for row in table("The graph passes")]
    assert listed == list(graph_passes(machine_for("numba"), strict=False))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_passes_that_are_said_to_be_needed_are_enough(dtype, monkeypatch):
    needed = {name.strip("`") for name, is_needed, _ in table("The loop passes") if is_needed}
    every = pipeline.native_passes
    monkeypatch.setattr(
        pipeline, "native_passes", lambda *args: [p for p in every(*args) if pass_name(p) in needed]
    )
    schedule, (A, C) = ScheduleSubject(dtype).program()
    a = np.random.default_rng(0).integers(-4, 5, A.shape).astype(dtype)
    rc.build(schedule, [A, C], passes=())(a, c := np.zeros(C.shape, dtype))
    np.testing.assert_array_equal(c, rc.evaluate(C, {A: a}))
