"""The kernel cache saves compiling, and no state of the disk can make a build fail."""

import errno
import os

import pytest

from refcomp.lowering.codegen import native
from refcomp.runtime import cache
from refcomp.runtime.kernel import Kernel
from tests.runtime.small_kernels import adder, adds_correctly, output_of, start_python


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    path = tmp_path / "caché of kernels"
    monkeypatch.setenv("REFCOMP_CACHE_DIR", str(path))
    return path


@pytest.fixture
def compiled(monkeypatch):
    """A list that grows by one with each compilation."""
    calls, emit = [], native.emit
    monkeypatch.setattr(native, "emit", lambda *args: calls.append(args) or emit(*args))
    return calls


def test_only_a_new_kernel_or_a_new_cpu_is_compiled(compiled):
    counts = []
    for options in ({}, {}, {"size": 1000}, {"target": "numba -mcpu=generic"}, {}):
        assert adds_correctly(adder(**options))
        counts.append(len(compiled))
    assert counts == [1, 1, 2, 3, 3]


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[:-40], lambda data: data[:-900] + b"\xcc" * 900],
    ids=["empty", "cut", "overwritten"],
)
def test_a_damaged_entry_is_compiled_again_and_replaced(folder, compiled, damage):
    adder()
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    assert adds_correctly(adder())
    assert (len(compiled), entry.read_bytes()) == (2, whole)


def test_a_cache_that_cannot_be_made_costs_only_time(folder):
    folder.write_text("a file is in the way")
    assert adds_correctly(adder())


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS], ids=errno.errorcode.get)
def test_a_failed_write_leaves_nothing_behind(folder, monkeypatch, code):
    def fail(_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(Kernel, "to_bytes", fail)  # called with the partial file open
    assert adds_correctly(adder())
    assert not list(folder.iterdir())


def test_processes_fill_one_cache_at_once_and_the_next_needs_no_numba(folder):
    script = """
        assert all(adds_correctly(adder(size), size) for size in range(1, 6))
        print("numba" in sys.modules)
    """
    racers = [start_python(script) for _ in range(3)]
    assert "True" in [output_of(racer) for racer in racers]
    assert len(list(folder.iterdir())) == 5
    assert output_of(start_python(script)) == "False"


def test_numbas_settings_are_part_of_the_key(compiled, monkeypatch):
    adder()
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "0")
    adder()
    assert len(compiled) == 2


def test_the_kernels_least_recently_used_are_evicted(folder, compiled, monkeypatch):
    monkeypatch.setattr(cache, "MOST_KERNELS", 2)
    monkeypatch.setattr(cache, "_PUTS_BETWEEN_TRIMS", 1)
    folder.mkdir()
    (folder / "tuning_records.jsonl").touch()
    counts = []
    for size in (10, 20, 10, 30, 10, 20):
        for path in folder.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 1))
        adder(size=size)
        counts.append(len(compiled))
    assert counts == [1, 2, 2, 3, 3, 4]
    assert sorted(path.suffix for path in folder.iterdir()) == [".jsonl", ".kernel", ".kernel"]
