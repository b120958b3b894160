"""Each lesson runs, has all its parts, and uses nothing before it is taught."""

import ast
import re
import runpy
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
LESSONS = sorted((DOCS / "course").glob("[0-9]*.py"))
each_lesson = pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)


def prose(lesson):
    cells = re.findall(r'# %% \[markdown\]\n"""(.*?)"""', lesson.read_text("utf-8"), re.DOTALL)
    return "\n".join(cells)


def new_words(lesson):
    words = re.findall(r"(?<![*\w])\*(\w[\w/\s]*)\*(?!\*)", re.sub(r"`.*?`", "", prose(lesson)))
    return {re.sub(r"(?<=[^su])s$", "", " ".join(word.split())).lower() for word in words}


def exercise_of(lesson):
    return re.search(r"^grade\((\w+)", lesson.read_text("utf-8"), re.MULTILINE)[1]


@each_lesson
def test_a_lesson_gives_a_hint_and_accepts_its_solution(lesson, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(lesson)])
    names = runpy.run_path(str(lesson), run_name="__main__")
    hint = re.search(r"\nNot yet: .+\nTry next: ([^\n]+)\n$", capsys.readouterr().out, re.DOTALL)
    assert hint[1].endswith("?") or lesson == LESSONS[-1]  # it must not give the answer away

    name, judges = exercise_of(lesson), names.get("judges") or names["project_judge"]
    monkeypatch.setattr(sys, "argv", [str(lesson), "--solution"])
    names["grade"](names[name], getattr(judges, name))
    assert capsys.readouterr().out.endswith(f"Right: {name} passes.\n")


@each_lesson
def test_a_lesson_has_a_question_a_picture_and_links_that_work(lesson):
    text = prose(lesson)
    assert re.match(r"\n# .*\n\n\*\*.*\?\*\*\n", text) and "\n## Exercise\n" in text
    links = re.findall(r"\]\(([^)#]+)", text)
    assert f"pictures/{lesson.stem}.svg" in links
    assert [link for link in links if not (lesson.parent / link).exists()] == []
    assert f"({lesson.name})" in (DOCS / "course" / "README.md").read_text("utf-8")


# These also have an everyday meaning, in which an earlier lesson may use them.
EVERYDAY = {"pass", "rule", "case", "finding", "weight", "store", "load", "intermediate"}


@each_lesson
def test_a_word_is_in_the_glossary_and_no_earlier_lesson_uses_it(lesson):
    glossary = (DOCS / "glossary.md").read_text("utf-8").lower()
    assert [word for word in new_words(lesson) if not re.search(rf"[|*,] ?{word}", glossary)] == []
    earlier = "\n".join(map(prose, LESSONS[: LESSONS.index(lesson)]))
    earlier = " ".join(
        re.sub(r"`.*?`|\w+\.py\]|\(\S*/\S*\)|\nNext: .*", "", earlier).lower().split()
    )
    assert [w for w in new_words(lesson) - EVERYDAY if re.search(rf"\b{w}s?\b", earlier)] == []


@each_lesson
def test_a_solution_needs_only_what_has_been_taught(lesson):
    solutions = ast.parse((DOCS / "course" / "solutions.py").read_text("utf-8")).body
    (solution,) = (node for node in solutions if getattr(node, "name", "") == exercise_of(lesson))
    used = {node.attr for node in ast.walk(solution) if isinstance(node, ast.Attribute)}
    taught = "".join(path.read_text("utf-8") for path in LESSONS[: LESSONS.index(lesson) + 1])
    of_python = {*dir(list), *dir(set), *dir(str), "ones"} - {"split"}
    assert [name for name in used - of_python if not re.search(rf"[.`]{name}\b", taught)] == []
