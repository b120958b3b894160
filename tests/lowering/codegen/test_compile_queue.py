"""Sources are compiled by workers while more are written, and by this process if workers fail."""

import os
import shutil
import sys
import time
from itertools import count, takewhile

import pytest

from refcomp.lowering.codegen import compile_queue, native
from refcomp.lowering.codegen.compile_queue import CompileJob, compile_all, workers_ahead
from refcomp.lowering.codegen.kernel_compiler import source_of
from refcomp.lowering.codegen.source import PythonSource
from refcomp.lowering.target import Target
from tests.runtime.small_kernels import adder

TARGET = Target.parse("numba")


@pytest.fixture(autouse=True)
def started(monkeypatch):
    """The workers that a test starts, with two cores. None may be left running."""
    monkeypatch.setenv("REFCOMP_NUM_THREADS", "2")
    workers, process = [], compile_queue.Process
    monkeypatch.setattr(
        compile_queue, "Process", lambda *given: workers.append(process(*given)) or workers[-1]
    )
    yield workers
    assert all(worker.popen.returncode is not None for worker in workers)


def compiled_in_a_stream(after_first=lambda: None):
    """Writes jobs until one comes back, which only a worker can bring about, and then some more."""
    source, compiled, jobs = source_of(adder().function, TARGET), {}, []

    def stream():
        deadline = time.monotonic() + 120
        for number in takewhile(lambda _: not compiled, count()):
            assert time.monotonic() < deadline
            jobs.append(CompileJob(source, f"early{number}", TARGET))
            yield jobs[-1]
            time.sleep(0.2)
        after_first()
        jobs.extend(late := [CompileJob(source, f"late{number}", TARGET) for number in range(5)])
        yield from late

    with workers_ahead(1):
        compile_all(stream(), compiled.__setitem__)
    assert compiled.keys() == set(jobs)
    return compiled


def test_a_worker_gives_the_code_that_this_process_would_before_the_last_source_is_written():
    assert all(code == native.emit(*job) for job, code in compiled_in_a_stream().items())


def test_the_jobs_of_a_worker_that_dies_are_taken_back(started):
    compiled = compiled_in_a_stream(after_first=lambda: started[0].kill())
    assert all(code == native.emit(*job) for job, code in compiled.items())


@pytest.mark.parametrize("python", [shutil.which("false"), os.devnull], ids=["dying", "missing"])
def test_without_a_worker_this_process_does_the_work(monkeypatch, python):
    job, compiled = CompileJob(source_of(adder().function, TARGET), "entry", TARGET), {}
    monkeypatch.setattr(sys, "executable", python)
    with workers_ahead(1):
        compile_all([job], compiled.__setitem__)
    assert compiled == {job: native.emit(*job)}


def test_much_source_starts_a_worker_and_a_fault_in_it_is_raised_here(started):
    source = PythonSource("(" + " " * 20_000, (), (), False)
    with pytest.raises(SyntaxError):
        compile_all([CompileJob(source, name, TARGET) for name in "ab"], print)
    assert len(started) == 1


def test_one_source_starts_no_worker(started):
    source = source_of(adder().function, TARGET)
    long = PythonSource(source.text + "#" * 100_000, source.signature, (), False)
    compile_all([CompileJob(long, "entry", TARGET)], lambda *_: None)
    assert not started
