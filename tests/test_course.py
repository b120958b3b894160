"""Each lesson runs, and its grader can tell an answer from none."""

import re
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LESSONS = sorted((ROOT / "docs" / "course").glob("[0-9]*.py"))


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
@pytest.mark.parametrize(("options", "verdict"), [([], "Not yet"), (["--solution"], "Right")])
def test_a_lesson_grades_its_exercise(lesson, options, verdict, monkeypatch, capsys):
    monkeypatch.syspath_prepend(lesson.parent)
    monkeypatch.setattr(sys, "argv", [str(lesson), *options])
    runpy.run_path(str(lesson), run_name="__main__")
    assert capsys.readouterr().out.rpartition("\n\n")[2].startswith(verdict)


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_a_lesson_points_to_source_that_exists(lesson):
    paths = re.findall(r"\w+/[\w/]*(?:\.py)?", lesson.read_text().split('"""')[1])
    assert paths and all((ROOT / path).exists() for path in paths)
