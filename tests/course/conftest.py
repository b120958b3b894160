from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def beside_the_lessons(monkeypatch):
    """A lesson imports the modules of its own folder."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "docs" / "course")
