"""The Python blocks of each page run in order, in one namespace. Some need PyTorch too."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, opening="python"):
    text = page.read_text(encoding="utf-8")
    for found in re.finditer(rf"^```{opening}\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        yield "\n" * text.count("\n", 0, found.start(1)) + found[1]


def name(page):
    return page.relative_to(ROOT).as_posix()


RUNS = [pytest.param(page, "python", id=name(page)) for page in PAGES if any(blocks(page))]
RUNS += [
    pytest.param(page, "python(?: torch)?", id=f"{name(page)} torch", marks=pytest.mark.peers)
    for page in PAGES
    if any(blocks(page, "python torch"))
]


@pytest.mark.parametrize(("page", "opening"), RUNS)
def test_examples_run(page, opening, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in blocks(page, opening):
        exec(compile(block, str(page), "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_readme_lists_every_page():
    """Its table is also the site's navigation."""
    table = (ROOT / "README.md").read_text(encoding="utf-8").partition("\n## Documentation\n")[2]
    assert [name(page) for page in PAGES[1:] if f"({name(page)})" not in table] == []
