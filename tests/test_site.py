"""The site builds with no warning. To build it is also to run every lesson as a notebook."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.peers
def test_the_site_has_the_lessons_with_their_output_and_a_search(tmp_path):
    options = ["--fail-on-warning", "--nitpicky", "--conf-dir", "docs/site"]
    command = [sys.executable, "-m", "sphinx", *options, ".", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr

    index = (tmp_path / "searchindex.js").read_text("utf-8")
    assert "Stage.compute_at" in json.loads(index[index.index("{") : -1])["alltitles"]
    home = (tmp_path / "index.html").read_text("utf-8")
    for lesson in (ROOT / "docs" / "course").glob("[0-9]*.py"):
        page = f"docs/course/{lesson.stem}.html"
        assert page in home and 'class="output' in (tmp_path / page).read_text("utf-8")
