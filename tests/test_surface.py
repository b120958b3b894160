import json

from tests import surface

STALE = "run `python -m tests.surface`"


def test_nothing_in_the_snapshot_is_lost_or_changed():
    now = surface.snapshot()
    for name, before in json.loads(surface.SNAPSHOT.read_text(encoding="utf-8")).items():
        assert name in now, f"{name} is gone, and programs use it"
        kept = [parameter for parameter in now[name] or () if parameter in (before or ())]
        assert kept == (before or []), f"the parameters of {name} have changed"


def test_the_snapshot_and_the_reference_are_current():
    assert json.loads(surface.SNAPSHOT.read_text(encoding="utf-8")) == surface.snapshot(), STALE
    assert surface.REFERENCE.read_text(encoding="utf-8") == surface.reference(), STALE


def test_every_public_name_has_a_docstring():
    assert [name for _, name, value in surface.entries() if not surface.description(value)] == []
