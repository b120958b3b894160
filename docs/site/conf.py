"""Sphinx's settings for `make site`. The site is made from the repository's pages as they are.

The README is the home page, and its table of pages is the navigation. Each lesson is run as a
notebook, and becomes a page with its output. A Python file that a page links to gets a page too.
"""

import re
import shutil
import textwrap
from functools import cache
from pathlib import Path

import jupytext
import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).resolve().parents[2]
COURSE = ROOT / "docs" / "course"
LESSONS = sorted(COURSE.glob("[0-9]*.py"))
PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *LESSONS]
LINKED_CODE = {
    (page.parent / link).resolve()
    for page in PAGES
    for link in re.findall(r"\]\(([\w./]+\.py)\)", page.read_text("utf-8"))
}

project = html_title = "refcomp"
root_doc = "README"
include_patterns = sorted(path.relative_to(ROOT).as_posix() for path in {*PAGES, *LINKED_CODE})
exclude_patterns = [".*", "build"]
source_suffix = {".md": "markdown", ".py": "markdown"}
extensions = ["myst_parser"]
myst_heading_anchors = 3
highlight_language = "none"
smartquotes = False  # it would turn --flag into a dash
html_theme = "furo"
html_static_path = html_css_files = ["style.css"]
html_copy_source = html_show_copyright = False


def setup(app):
    app.connect("source-read", adapt)
    app.connect("build-finished", add_index)


def adapt(app, name, source):
    text = source[0].replace("```python torch", "```python")
    if name == root_doc:
        text += navigation(text)
    elif name == "docs/api":
        text = with_headings(text)
    elif name == "docs/course/README":
        text += toctree("", [lesson.stem for lesson in LESSONS])
    elif ROOT / f"{name}.py" in LESSONS:
        text = "\n\n".join(map(markdown_of, run_lessons()[Path(name).name]))
    elif ROOT / f"{name}.py" in LINKED_CODE:
        text = f"---\norphan: true\nnosearch: true\n---\n# {name}.py\n\n````python\n{text}````\n"
    source[0] = text


def add_index(app, error):
    if not error:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def toctree(caption, entries):
    options = [":hidden:", f":caption: {caption}" * bool(caption)]
    return "\n".join(["", "```{toctree}", *options, "", *entries, "```", ""])


def navigation(readme):
    table = readme.partition("\n## Documentation\n")[2]
    rows = re.findall(r"^\| (.*?) \| (.*\]\(docs/.*)", table, re.MULTILINE)
    links = {topic: re.findall(r"\[([^]]*)\]\(([^)#]*)\.md\)", pages) for topic, pages in rows}
    return "".join(toctree(t, [f"{title} <{page}>" for title, page in links[t]]) for t in links)


def with_headings(reference):
    """A heading for each name, so that a search leads straight to it."""

    def entry(match):
        signature = f"```python\n{match[1]}{match[2]}\n```\n\n" if match[2] else ""
        return f"\n### {match[1]}\n\n{signature}{textwrap.dedent(match[3]).strip()}\n\n"

    pattern = r"^- \*\*`([^`(]+)(\([^`]*)?`\*\*(.*\n(?:(?:  .*)?\n)*)"
    return re.sub(pattern, entry, reference, flags=re.MULTILINE)


@cache
def run_lessons():
    """The cells of each lesson. One kernel runs them all, and forgets its names in between."""
    lessons = {path.stem: jupytext.read(path).cells for path in LESSONS}
    whole = nbformat.v4.new_notebook()
    for cells in lessons.values():
        whole.cells += [nbformat.v4.new_code_cell("%reset -f"), *cells]
    NotebookClient(whole, resources={"metadata": {"path": COURSE}}).execute()
    return lessons


def markdown_of(cell):
    if cell.cell_type == "markdown":
        return cell.source
    printed = "".join(output.get("text", "") for output in cell.outputs)
    printed = printed.partition("\nNot yet: ")[0].strip()  # the hint is for one who has tried
    printed = re.sub(r"\S*ipykernel\S*\.py:", "line ", printed)
    output = f"\n\n```{{code-block}} none\n:class: output\n\n{printed}\n```" if printed else ""
    return f"```python\n{cell.source}\n```{output}"
