"""Tuners on one machine compile side by side, and time a kernel alone."""

import tempfile
import threading

import pytest

from refcomp.tuning.measurement import sharing_the_machine


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("second", [False, True])
def test_whoever_must_be_alone_waits_and_is_waited_for(first, second, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    entered = threading.Event()

    def enter():
        with sharing_the_machine(alone=second):
            entered.set()

    with sharing_the_machine(alone=first):
        threading.Thread(target=enter, daemon=True).start()
        must_wait = first or second
        assert entered.wait(0.25 if must_wait else 60) != must_wait
    assert entered.wait(60)
